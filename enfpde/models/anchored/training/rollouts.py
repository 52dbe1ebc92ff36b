"""Batches of windows, gathered from the encoded data."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from enfpde.data.windows import MISSING
from enfpde.inference.model import Drivers
from enfpde.models.anchored.training.latents import EncodedData


class Rollouts(NamedTuple):
    states: Float[np.ndarray, "batch frames size"]  # NaN where a frame is missing
    times: Float[ArrayLike, "batch frames"]
    drivers: Drivers


class RolloutTable:
    """Where each window of a split lies among the latents."""

    def __init__(self, encoded: EncodedData, split: str, length: int | None = None, at_home: bool = False) -> None:
        data, self._split = encoded.data, split
        self._data, self._placed = data, encoded.train[: 1 if at_home else None] if split == "train" else [encoded.val]
        windows = data.windows(split, length).spread()
        self._trajectories, frames, self._times = map(np.array, zip(*windows, strict=True))
        self._missing = frames == MISSING
        self._rows = np.cumsum([0, *data.lengths(split)])[self._trajectories, None] + frames

    def draw(self, count: int, rng: np.random.Generator) -> Rollouts:
        return self._gather(rng.integers(len(self._rows), size=count), rng.integers(len(self._placed), size=count))

    def spread(self, limit: int) -> Rollouts:
        count = min(limit, len(self._rows))
        return self._gather(np.arange(count) * len(self._rows) // count, np.zeros(count, int))

    def _gather(self, windows: Int[np.ndarray, " batch"], placements: Int[np.ndarray, " batch"]) -> Rollouts:
        placed, trajectories = [self._placed[index] for index in placements], self._trajectories[windows]
        states = np.stack([each.states[rows] for each, rows in zip(placed, self._rows[windows], strict=True)])
        states[self._missing[windows]] = np.nan
        static = [each.static[index % len(each.static)] for each, index in zip(placed, trajectories, strict=True)]
        times = self._times[windows]
        drivers = Drivers(np.stack(static), self._data.scalars(self._split, trajectories, times[:, 0]))
        frames = (times - times[:, :1]) / self._data.normaliser.world.frame_interval
        return Rollouts(states, frames.astype(np.float32), drivers)
