"""The settings under `fit.paper`."""

from typing import Literal

from pydantic import Field

from enfpde.models.paper.model import PaperArchitecture
from enfpde.training.phase import PhaseSettings, SampledPhaseSettings


class PathSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # on the starts' contexts, against their spread
    optimiser: Literal["adam", "muon"] = "muon"
    momentum: float = Field(0.95, ge=0, lt=1)
    weight_decay: float = Field(0.1, ge=0)


class PaperSettings(PaperArchitecture):
    observed_points: int = Field(256, ge=1, le=2**16)  # that the encoder sees while it learns
    encoded_points: int = Field(4096, ge=1, le=2**20)  # that it sees on val, and in frames that are encoded once
    prior: bool = True  # whether fewer points than `observed_points` are encoded under a prior on the latents
    windows: int = Field(512, ge=1, le=2**20)  # the most that are encoded
    placements: int = Field(1, ge=1, le=256)  # of the data against the initial poses
    reconstruction: SampledPhaseSettings
    one_step: PathSettings = PathSettings(steps=0, batch=32, learning_rate=1e-2)
    multi_step: PathSettings = PathSettings(steps=0, batch=16, learning_rate=2e-3, frames=4)
    dynamics: SampledPhaseSettings
    joint: SampledPhaseSettings
