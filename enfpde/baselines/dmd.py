"""Dynamic mode decomposition: a linear map on the leading principal components of the anomalies."""

from typing import ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from enfpde.baselines.base import AbstractMemoryless, TrainingSet
from enfpde.data.observations import Frames, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast
from enfpde.inference.study_area import StudyArea

RANKS = (1, 2, 4, 8, 16, 32, 64, 128)  # val chooses
PAIRS = 1024  # of frames to learn from, or as many as `VALUES` allows
VALUES = 2**25  # of the pairs of frames, which are all held in memory
VAL_WINDOWS = 32  # few, so that scoring on val stays cheap


class Dmd(AbstractMemoryless):
    description: ClassVar = "dynamic mode decomposition: a linear map on principal components"

    modes: Float[np.ndarray, "rank values"] = eqx.field(default_factory=lambda: np.zeros((0, 0)))
    step: Float[np.ndarray, "rank rank"] = eqx.field(default_factory=lambda: np.zeros((0, 0)))

    needs_val: ClassVar = True

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self:
        pairs = int(np.clip(VALUES // whole.study_area.climate.mean.size, 4, PAIRS))
        fullest = cls._decomposed(thinned, pairs)
        candidates = [fullest._cut(rank) for rank in RANKS if rank < 2 * len(fullest.modes) or rank == 1]
        errors = np.zeros(len(candidates))
        for frames in thinned.anomalies("val", thinned.dataset.horizon, VAL_WINDOWS):
            truth = _flat(thinned.study_area, frames)
            known = np.isfinite(frames).reshape(len(frames), -1)
            forecasts = (each._evolve(truth[0], np.arange(len(frames))) for each in candidates)
            errors += [np.sum((forecast - truth) ** 2, where=known) for forecast in forecasts]
        return (fullest if thinned is whole else cls._decomposed(whole, pairs))._cut(RANKS[np.argmin(errors)])

    @classmethod
    def _decomposed(cls, training_set: TrainingSet, pairs: int) -> Self:
        pairs = min(pairs, len(training_set.dataset.windows("train", 2)))
        before, after = np.zeros((2, pairs, training_set.study_area.climate.mean.size), np.float32)
        for row, pair in enumerate(
            each for each in training_set.anomalies("train", 2, pairs) if np.isfinite(each[1]).any()
        ):
            before[row], after[row] = _flat(training_set.study_area, pair)
        energies, mixes = (np.flip(part, -1) for part in np.linalg.eigh((before @ before.T).astype(float)))
        rank = int(np.clip(np.sum(energies > 1e-6 * energies.max(initial=0)), 0, RANKS[-1]))
        projector = (mixes[:, :rank] / np.sqrt(energies[:rank])).astype(np.float32)
        modes = projector.T @ before
        return cls(training_set.study_area, modes, projector.T @ (after @ modes.T))

    def _cut(self, rank: int) -> Self:
        return type(self)(self.study_area, self.modes[:rank], self.step[:rank, :rank])

    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        study_area = self.study_area
        nodes = study_area.grid.coordinates
        start = study_area.interpolate(observations.coordinates, study_area.anomalies(observations), nodes)
        frames = self._evolve(_flat(study_area, start[None])[0], leads / study_area.frame_interval).reshape(
            -1, *start.shape
        )
        usual = study_area.climate_at(at).frames(observations.start + leads)
        return Forecast(usual + study_area.frames_at(frames * _scale(study_area), at))

    def _evolve(self, start: Float[np.ndarray, " values"], frames: Leads) -> Float[np.ndarray, "leads values"]:
        factors, directions = np.linalg.eig(self.step.T.astype(float))
        factors = factors.astype(complex) / np.maximum(abs(factors), 1)  # no mode may grow for ever
        amounts = np.linalg.lstsq(directions, self.modes @ start)[0]
        return ((factors ** frames[:, None] * amounts) @ directions.T).real.astype(np.float32) @ self.modes


def _scale(study_area: StudyArea) -> Float[np.ndarray, "points channels"]:
    """Makes the channels alike, and lets each point count by its area."""
    spread = study_area.climate.spread
    weights = study_area.grid.fitting_weights[:, None]
    return np.divide(spread, np.sqrt(weights), dtype=np.float32)


def _flat(study_area: StudyArea, anomalies: Frames) -> Float[np.ndarray, "frames values"]:
    shaped = anomalies.reshape(-1, *study_area.climate.mean.shape) / _scale(study_area)
    return np.nan_to_num(shaped, copy=False).reshape(-1, study_area.climate.mean.size).astype(np.float32, copy=False)
