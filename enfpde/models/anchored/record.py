"""The readings of train and val that the forms `kriging` and `linear` learn from, cut into folds of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.data.windows import slots
from enfpde.errors import InputError
from enfpde.geometry.kriging import Places
from enfpde.models.data import TrainingData

SPLITS = ("train", "val")
FOLDS = 5
VALUES, STRETCH = 2**25, 32  # of a longer record, stretches of so many frames are taken at even distances
SHORTEST_FOLD = 8  # frames. Readings that are scored together may reach out of a shorter one.
PASSING_PLACES = 1024  # that were read only once, and yet become training points
FEWEST_VALUES = 8

Indices = Int[np.ndarray, " chosen"]


@dataclass(frozen=True, eq=False)
class Record:
    """The frames are in the order of trajectory and time, and the points are those that have any value."""

    data: TrainingData
    points: Indices  # among those of the dataset
    values: Float[np.ndarray, "frames points channels"]  # in the dataset's units, with NaN for a gap
    times: Float[np.ndarray, " frames"]  # on the dataset's clock
    splits: Int[np.ndarray, " frames"]  # among `SPLITS`
    trajectories: Int[np.ndarray, " frames"]  # within the split
    numbers: Int[np.ndarray, " frames"]  # through the split, as `TrainingData` counts them
    follows: Bool[np.ndarray, " frames"]  # whether each comes one step after the frame before it

    @classmethod
    def read(cls, data: TrainingData) -> Self:
        splits, trajectories, numbers, times = _timeline(data)
        steps = np.diff(slots(times, data.normaliser.world.frame_interval))
        unbroken = np.cumsum(np.append(0, (steps > 1) | (np.diff(times) <= 0) | (np.diff(trajectories) != 0)))

        kept = _affordable_frames(len(times), len(data.points) * (data.sizes.channels + data.sizes.static))
        values = np.zeros((len(kept), *data.observed.shape), np.float32)
        for index, split in enumerate(SPLITS):
            own = splits[kept] == index
            values[own] = data.read_unscaled(split, numbers[kept][own])
        known: np.ndarray = np.any(np.isfinite(values), axis=2)
        points = np.flatnonzero(known.any(axis=0))
        kept = kept[known.any(axis=1)]
        values = values[np.ix_(known.any(axis=1), points)]

        follows = np.append(False, (np.diff(kept) == 1) & (np.diff(unbroken[kept]) == 0))
        record = cls(data, points, values, times[kept], splits[kept], trajectories[kept], numbers[kept], follows)
        record._require_enough()
        return record

    @cached_property
    def known(self) -> Bool[np.ndarray, "frames points channels"]:
        return np.isfinite(self.values)

    @cached_property
    def coordinates(self) -> Float[np.ndarray, "points axes"]:
        return self.data.grid.coordinates[self.points]

    @cached_property
    def places(self) -> Places:
        return self.data.normaliser.world.domain.places(self.coordinates)

    @cached_property
    def revisited(self) -> Bool[np.ndarray, " points"]:
        """Whether each point was read more than once, as a fixed sensor's is."""
        return self.known.any(axis=2).sum(axis=0) > 1

    @cached_property
    def support(self) -> Indices:
        """The training points, among the record's own: all of the fixed sensors, and a sample of the moving ones."""
        passing = np.random.default_rng(0).permutation(np.flatnonzero(~self.revisited))[:PASSING_PLACES]
        return np.union1d(np.flatnonzero(self.revisited), passing)

    @property
    def is_one_series(self) -> bool:
        return bool(np.all(np.diff(self.times) > 0) and not self.trajectories.any())

    @property
    def origin(self) -> float:
        return float(self.times.min() + self.times.max()) / 2

    @cached_property
    def frame_times(self) -> Float[np.ndarray, " frames"]:
        """The times in frames since the `origin`."""
        return (self.times - self.origin) / self.data.normaliser.world.frame_interval

    @cached_property
    def folds(self) -> list[Indices]:
        """Stretches of time, since neighbouring frames are too alike to test each other."""
        return np.array_split(np.arange(len(self.times)), min(FOLDS, len(self.times)))

    @cached_property
    def fold_of(self) -> Int[np.ndarray, " frames"]:
        return np.repeat(np.arange(len(self.folds)), list(map(len, self.folds)))

    def around(self, frame: int, offsets: Indices) -> Indices:
        """Return the frames at those offsets from one, as far as they lie in its trajectory and its fold."""
        frames = frame + offsets[(frame + offsets >= 0) & (frame + offsets < len(self.times))]
        return frames[self._segments[frames] == self._segments[frame]]

    @cached_property
    def _segments(self) -> Int[np.ndarray, " frames"]:
        ends = (np.diff(self.times) <= 0) | (np.diff(self.trajectories) != 0)
        if len(self.folds[-1]) >= SHORTEST_FOLD:
            ends |= np.diff(self.fold_of) != 0
        return np.cumsum(np.append(0, ends))

    def _require_enough(self) -> None:
        for field, count in zip(self.data.dataset.layout.fields, self.known.sum(axis=(0, 1)), strict=True):
            if count < FEWEST_VALUES:
                raise InputError(
                    f"{field} has {count} values in train and val, which cannot show how it varies. "
                    f"A fit needs {FEWEST_VALUES} at the very least. Import more, or other fields with --var."
                )


def _timeline(data: TrainingData) -> tuple[Indices, Indices, Indices, Float[np.ndarray, " frames"]]:
    """Return the split, trajectory, number and time of each frame. A trajectory of val may continue one of train."""
    rows = []
    for index, split in enumerate(SPLITS):
        timelines = data.windows(split, 1).times
        trajectories = np.repeat(np.arange(len(timelines)), list(map(len, timelines)))
        numbers = np.arange(len(trajectories))
        rows.append((np.full_like(numbers, index), trajectories, numbers, np.concatenate(timelines)))
    splits, trajectories, numbers, times = map(np.concatenate, zip(*rows, strict=True))
    order = np.lexsort((numbers, splits, trajectories))
    return splits[order], trajectories[order], numbers[order], times[order]


def _affordable_frames(count: int, frame_size: int) -> Indices:
    stretches = np.arange(count) // STRETCH
    affordable = max(-(-VALUES // (frame_size * STRETCH)), 2)
    chosen = np.linspace(0, stretches[-1], min(affordable, stretches[-1] + 1)).round()
    return np.flatnonzero(np.isin(stretches, chosen))
