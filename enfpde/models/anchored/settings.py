"""The settings under `fit.anchored`."""

from typing import Annotated, Literal

from pydantic import Field

from enfpde.models.anchored.anchors.architecture import AnchoredArchitecture
from enfpde.training.phase import MAX_STEPS, PhaseSettings


class RolloutSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # added to the starts, so that stray directions learn to decay
    scarcity_noise: float = Field(0.0, ge=0)  # more of it, over the root of the number of examples: a ridge
    optimiser: Literal["adam", "muon", "soap"] = "muon"
    momentum: float = Field(0.95, ge=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)


class LatticePhaseSettings(PhaseSettings):
    frames: int = Field(3, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(3.0, ge=0)  # on the starts, at most, in one-step errors of the network as the phase begins
    steps: int = Field(1000, ge=0, le=MAX_STEPS)
    batch: int = Field(8, ge=1, le=4096)
    learning_rate: float = Field(2e-3, gt=0)
    optimiser: Literal["adam", "muon", "soap"] = "soap"
    momentum: float = Field(0.95, ge=0, lt=1)


class LatticeSettings(LatticePhaseSettings):
    """The network's size, and its first phase."""

    use: bool | Literal["auto"] = "auto"
    units: int = Field(4, ge=1, le=256)  # in each layer
    hidden: int = Field(16, ge=0, le=1024)  # units of each layer's pointwise MLP
    layers: int = Field(5, ge=1, le=16)
    frames: int = Field(1, ge=1, le=64)
    noise: float = Field(0.1, ge=0)
    steps: int = Field(6000, ge=1, le=MAX_STEPS)
    learning_rate: float = Field(1e-2, gt=0)
    passes: float | None = Field(40, gt=0)
    share: float = Field(2.0, gt=0)
    rollouts: LatticePhaseSettings = LatticePhaseSettings()


class OperatorSettings(PhaseSettings):
    """The network of a steady study, and its one phase."""

    use: bool | Literal["auto"] = "auto"
    width: int = Field(16, ge=8, le=256, multiple_of=8)  # since each of up to eight kinds of wave has its share
    layers: int = Field(8, ge=1, le=32)
    steps: int = Field(20_000, ge=1, le=MAX_STEPS)
    batch: int = Field(1, ge=1, le=4096)
    learning_rate: float = Field(6e-3, gt=0)
    passes: float | None = Field(100, gt=0)
    optimiser: Literal["adam", "muon", "soap"] = "soap"
    momentum: float = Field(0.95, ge=0, lt=1)


class AnchoredSettings(AnchoredArchitecture):
    network: bool | Literal["auto"] = True
    form: Literal["auto", "kriging", "linear"] = "auto"  # where there is no network
    length: float | None = Field(None, gt=0)  # of the residual's correlation, if it is known
    noise: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)  # by field, where it is known
    covariance_steps: int = Field(250, ge=2, le=MAX_STEPS)  # of gradient ascent on the residual's likelihood
    ridge: float = Field(1e-5, ge=1e-6)
    placements: int = Field(8, ge=1, le=256)
    # These two stand before the other phases, or a budget would keep time for them.
    operator: OperatorSettings = OperatorSettings()
    lattice: LatticeSettings = LatticeSettings()
    basis: PhaseSettings
    linear: RolloutSettings = RolloutSettings(steps=0, batch=16, learning_rate=1e-2)
    linear_below: int = Field(0, ge=0)  # pairs of frames; so short a val would pass layers that only fit its noise
    one_step: RolloutSettings
    multi_step: RolloutSettings
