"""The settings under `fit.anchored`."""

from pydantic import Field

from enfpde.models.anchored.architecture import AnchoredArchitecture
from enfpde.models.anchored.training.dynamics import RolloutSettings
from enfpde.training.phase import PhaseSettings


class AnchoredSettings(AnchoredArchitecture):
    ridge: float = Field(1e-5, ge=1e-6)
    placements: int = Field(8, ge=1, le=256)
    basis: PhaseSettings
    linear: RolloutSettings = RolloutSettings(steps=0, batch=16, learning_rate=1e-2)
    linear_below: int = Field(0, ge=0)  # pairs of frames; so short a val would pass layers that only fit its noise
    one_step: RolloutSettings
    multi_step: RolloutSettings
