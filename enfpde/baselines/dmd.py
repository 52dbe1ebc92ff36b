"""Dynamic mode decomposition: a linear map on the leading principal components of the anomalies."""

from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from enfpde.baselines.base import AbstractBaseline, anomaly_windows
from enfpde.data.dataset import Dataset
from enfpde.forecaster import Coordinates, Forecast, Frames, Leads, Observations
from enfpde.inference.world import World

RANKS = (1, 2, 4, 8, 16, 32, 64, 128)  # val chooses
PAIRS = 1024  # of frames to learn from, or as many as `VALUES` allows
VALUES = 2**25
VAL_WINDOWS = 32


class Dmd(AbstractBaseline):
    modes: Float[np.ndarray, "rank values"] = eqx.field(default_factory=lambda: np.zeros((0, 0)))
    step: Float[np.ndarray, "rank rank"] = eqx.field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def learn(cls, world: World, dataset: Dataset) -> Self:
        limit = int(np.clip(VALUES // world.climate.mean.size, 4, PAIRS))
        pairs = [pair for pair in anomaly_windows(world, dataset, "train", 2, limit) if np.isfinite(pair[1]).any()]
        before, after = (_flat(world, np.array([pair[i] for pair in pairs], np.float32)) for i in (0, 1))
        energies, mixes = (np.flip(part, -1) for part in np.linalg.eigh((before @ before.T).astype(float)))
        rank = int(np.clip(np.sum(energies > 1e-6 * energies.max(initial=0)), 0, RANKS[-1]))
        projector = (mixes[:, :rank] / np.sqrt(energies[:rank])).astype(np.float32)
        modes = projector.T @ before
        step = projector.T @ (after @ modes.T)

        candidates = [cls(world, modes[:size], step[:size, :size]) for size in RANKS if size < 2 * rank or size == 1]
        errors = np.zeros(len(candidates))
        for frames in anomaly_windows(world, dataset, "val", dataset.horizon, VAL_WINDOWS):
            truth, known = _flat(world, frames), np.isfinite(frames).reshape(len(frames), -1)
            forecasts = (each._evolve(truth[0], np.arange(len(frames))) for each in candidates)
            errors += [np.sum((forecast - truth) ** 2, where=known) for forecast in forecasts]
        return candidates[np.argmin(errors)]

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        world, nodes = self.world, self.world.grid.coordinates
        start = world.interpolate(observations.coordinates, world.anomalies(observations), nodes)
        frames = self._evolve(_flat(world, start[None])[0], leads / world.frame_interval).reshape(-1, *start.shape)
        local = world.interpolate(nodes, np.hstack(list(frames * _scale(world))), at).reshape(len(at), len(leads), -1)
        return Forecast(world.climate_at(at).frames(observations.start + leads) + local.swapaxes(0, 1))

    def _evolve(self, start: Float[np.ndarray, " values"], frames: Leads) -> Float[np.ndarray, "leads values"]:
        factors, directions = np.linalg.eig(self.step.T.astype(float))
        factors = factors.astype(complex) / np.maximum(abs(factors), 1)  # no mode may grow for ever
        amounts = np.linalg.lstsq(directions, self.modes @ start)[0]
        return ((factors ** frames[:, None] * amounts) @ directions.T).real.astype(np.float32) @ self.modes


def _scale(world: World) -> Float[np.ndarray, "points channels"]:
    """Makes the channels alike, and lets each point count by its area."""
    spread = np.sqrt(np.nanmean(world.climate.variance, axis=0))
    return np.where(spread > 0, spread, 1) / np.sqrt(world.grid.fitting_weights[:, None])


def _flat(world: World, anomalies: Frames) -> Float[np.ndarray, "frames values"]:
    shaped = anomalies.reshape(-1, *world.climate.mean.shape) / _scale(world).astype(np.float32)
    return np.nan_to_num(shaped, copy=False).reshape(-1, world.climate.mean.size).astype(np.float32, copy=False)
