"""The settings under `fit.anchored`."""

from typing import Literal

from pydantic import Field

from enfpde.models.anchored.architecture import AnchoredArchitecture
from enfpde.training.phase import PhaseSettings


class RolloutSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # added to the starts, so that stray directions learn to decay
    scarcity_noise: float = Field(0.0, ge=0)  # more of it, over the root of the number of examples: a ridge
    optimiser: Literal["adam", "muon"] = "muon"
    momentum: float = Field(0.95, ge=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)


class AnchoredSettings(AnchoredArchitecture):
    network: bool | Literal["auto"] = True  # without one, the model is linear
    ridge: float = Field(1e-5, ge=1e-6)
    placements: int = Field(8, ge=1, le=256)
    basis: PhaseSettings
    linear: RolloutSettings = RolloutSettings(steps=0, batch=16, learning_rate=1e-2)
    linear_below: int = Field(0, ge=0)  # pairs of frames; so short a val would pass layers that only fit its noise
    one_step: RolloutSettings
    multi_step: RolloutSettings
