"""The settings under `fit.anchored`."""

from typing import Annotated, Literal

from pydantic import Field

from enfpde.models.anchored.architecture import AnchoredArchitecture
from enfpde.training.phase import MAX_STEPS, PhaseSettings


class RolloutSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # added to the starts, so that stray directions learn to decay
    scarcity_noise: float = Field(0.0, ge=0)  # more of it, over the root of the number of examples: a ridge
    optimiser: Literal["adam", "muon"] = "muon"
    momentum: float = Field(0.95, ge=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)


class LatticeSettings(PhaseSettings):
    use: bool | Literal["auto"] = "auto"  # where anchors cannot resolve the data
    units: int = Field(6, ge=1, le=256)  # products in each layer
    layers: int = Field(3, ge=1, le=16)
    steps: int = Field(6000, ge=1, le=MAX_STEPS)
    batch: int = Field(4, ge=1, le=4096)
    learning_rate: float = Field(2e-2, gt=0)
    passes: float | None = Field(20, gt=0)


class AnchoredSettings(AnchoredArchitecture):
    network: bool | Literal["auto"] = True
    form: Literal["auto", "kriging", "linear"] = "auto"  # where there is no network
    length: float | None = Field(None, gt=0)  # of the residual's correlation, if it is known
    noise: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)  # by field, where it is known
    covariance_steps: int = Field(250, ge=2, le=MAX_STEPS)  # of gradient ascent on the residual's likelihood
    ridge: float = Field(1e-5, ge=1e-6)
    placements: int = Field(8, ge=1, le=256)
    lattice: LatticeSettings = LatticeSettings()  # before the other phases, or a budget would keep time for it
    basis: PhaseSettings
    linear: RolloutSettings = RolloutSettings(steps=0, batch=16, learning_rate=1e-2)
    linear_below: int = Field(0, ge=0)  # pairs of frames; so short a val would pass layers that only fit its noise
    one_step: RolloutSettings
    multi_step: RolloutSettings
