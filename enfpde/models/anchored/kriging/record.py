"""The readings of train and val that the forms `kriging` and `linear` learn from, cut into folds of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.split import StoredRows
from enfpde.data.windows import slots
from enfpde.geometry.kriging import Places
from enfpde.geometry.places import place_numbers
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.data import TrainingData

SPLITS = ("train", "val")
FOLDS = 5  # so that each fit sees four fifths of the record
VALUES = 2**25  # of a record, which is held in memory
STRETCH = 32  # of a longer record, stretches of so many frames are taken at even distances
SHORTEST_FOLD = 8  # frames. Readings that are scored together may reach out of a shorter one.
PASSING_PLACES = 1024  # that were read only once, and yet become training points
FEWEST_VALUES = 8  # of a field. Fewer show neither a mean nor a covariance.
SURVEY_POINTS = 2**17  # of a larger survey, so many are drawn at random

Indices = Int[np.ndarray, " chosen"]


@dataclass(frozen=True, eq=False)
class Record:
    """The frames are in the order of trajectory and time, and the points are those that have any value."""

    data: TrainingData
    points: Indices  # among those of the dataset's grid. Sensors that move have none of those, and get the nearest.
    coordinates: Float[np.ndarray, "points axes"]
    values: Float[np.ndarray, "frames points channels"]  # in the dataset's units, with NaN for a gap
    covariates: Float[np.ndarray, "frames points covariates"]
    sides: Int[np.ndarray, "frames points channels"] | None  # as in `Observations`, if there are detection limits
    times: Float[np.ndarray, " frames"]  # on the dataset's clock
    splits: Int[np.ndarray, " frames"]  # among `SPLITS`
    trajectories: Int[np.ndarray, " frames"]  # within the split
    numbers: Int[np.ndarray, " frames"]  # through the split, as `TrainingData` counts them
    follows: Bool[np.ndarray, " frames"]  # whether each comes one step after the frame before it

    @classmethod
    def read(cls, data: TrainingData) -> Self:
        splits, trajectories, numbers, times = _timeline(data)
        steps = np.diff(slots(times, data.normaliser.study_area.frame_interval))
        unbroken = np.cumsum(np.append(0, (steps > 1) | (np.diff(times) <= 0) | (np.diff(trajectories) != 0)))

        if data.dataset.layout.moving:
            kept, frames = _frames_of_rows(data, splits)
        else:
            kept, frames = _frames_on_the_grid(data, splits, numbers)
        known: np.ndarray = np.any(np.isfinite(frames.values), axis=2)
        own = np.flatnonzero(known.any(axis=0))
        if data.dataset.is_survey:
            own = np.sort(np.random.default_rng(0).permutation(own)[:SURVEY_POINTS])
        read = np.flatnonzero(known.any(axis=1))[:, None], own
        kept = kept[known.any(axis=1)]

        record = cls(
            data=data,
            points=frames.points[own],
            coordinates=frames.coordinates[own],
            values=frames.values[read],
            covariates=_without_gaps(frames.covariates[read], frames.coordinates[own], data),
            sides=frames.sides[read] if frames.sides.any() else None,
            times=times[kept],
            splits=splits[kept],
            trajectories=trajectories[kept],
            numbers=numbers[kept],
            follows=np.append(False, (np.diff(kept) == 1) & (np.diff(unbroken[kept]) == 0)),
        )
        record._require_enough()
        return record

    @cached_property
    def known(self) -> Bool[np.ndarray, "frames points channels"]:
        return np.isfinite(self.values)

    @cached_property
    def is_read(self) -> Bool[np.ndarray, "frames points"]:
        """Whether any field is."""
        return np.any(self.known, axis=2)

    @cached_property
    def places(self) -> Places:
        return self.data.normaliser.study_area.domain.places(self.coordinates)

    @cached_property
    def revisited(self) -> Bool[np.ndarray, " points"]:
        """Whether each point was read more than once, as a fixed sensor's is."""
        return self.is_read.sum(axis=0) > 1

    @property
    def has_fixed_points(self) -> bool:
        """Whether most points are read again, as those of stations and grids are."""
        return bool(2 * self.revisited.sum() > len(self.revisited))

    @cached_property
    def support(self) -> Indices:
        """The training points, among the record's own: all of the fixed sensors, and a sample of the moving ones."""
        count = 1 if self.is_survey else PASSING_PLACES  # since a survey's mean is the same everywhere
        passing = np.random.default_rng(0).permutation(np.flatnonzero(~self.revisited))[:count]
        return np.union1d(np.flatnonzero(self.revisited), passing)

    @property
    def is_survey(self) -> bool:
        return self.data.dataset.is_survey

    @property
    def is_one_series(self) -> bool:
        return bool(np.all(np.diff(self.times) > 0) and not self.trajectories.any())

    @property
    def origin(self) -> float:
        return float(self.times.min() + self.times.max()) / 2

    @cached_property
    def frame_times(self) -> Float[np.ndarray, " frames"]:
        """The times in frames since the `origin`."""
        return (self.times - self.origin) / self.data.normaliser.study_area.frame_interval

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
                where = "" if self.is_survey else " in train and val"
                raise InputError(
                    f"{field} has {count} values{where}, which cannot show how it varies. "
                    f"A fit needs {FEWEST_VALUES} at the very least. Import more, or other fields with {Option.VAR}."
                )
        for name, values in zip(self.data.dataset.layout.covariates, self.covariates.T, strict=True):
            if np.isnan(values).all():
                raise InputError(f"The covariate {name} has no values beside the readings of train and val. Give some.")


def _timeline(data: TrainingData) -> tuple[Indices, Indices, Indices, Float[np.ndarray, " frames"]]:
    """Return the split, trajectory, number and time of each frame. A trajectory of val may continue one of train."""
    rows = []
    for index, split in enumerate(SPLITS):
        timelines = data.windows(split, 1).times
        trajectories = np.repeat(np.arange(len(timelines)), np.array(list(map(len, timelines)), int))
        numbers = np.arange(len(trajectories))
        rows.append((np.full_like(numbers, index), trajectories, numbers, np.concatenate([[], *timelines])))
    splits, trajectories, numbers, times = map(np.concatenate, zip(*rows, strict=True))
    order = np.lexsort((numbers, splits, trajectories))
    return splits[order], trajectories[order], numbers[order], times[order]


class _Frames(NamedTuple):
    """Some frames, with the parts that `Record` has of them."""

    points: Indices
    coordinates: Float[np.ndarray, "points axes"]
    values: Float[np.ndarray, "frames points channels"]
    covariates: Float[np.ndarray, "frames points covariates"]
    sides: Int[np.ndarray, "frames points channels"]

    @classmethod
    def blank(cls, count: int, points: Indices, coordinates: np.ndarray, data: TrainingData) -> Self:
        values = np.full((count, len(points), data.sizes.channels), np.nan, np.float32)
        covariates = np.full((count, len(points), len(data.dataset.layout.covariates)), np.nan, np.float32)
        return cls(points, coordinates, values, covariates, np.zeros(values.shape, np.int8))


def _frames_on_the_grid(data: TrainingData, splits: Indices, numbers: Indices) -> tuple[Indices, _Frames]:
    """Return which frames are affordable, and those frames."""
    layout = data.dataset.layout
    frame_size = len(data.points) * (data.sizes.channels + data.sizes.static + len(layout.covariates))
    kept = _affordable_frames(len(splits), VALUES / frame_size)
    frames = _Frames.blank(len(kept), np.arange(len(data.points)), data.grid.coordinates, data)
    for index, name in enumerate(SPLITS):
        own = np.flatnonzero(splits[kept] == index)
        split = data.dataset.splits[name]
        for rows, trajectory, wanted in data.chunks(name, numbers[kept][own]):
            span = slice(wanted[0], wanted[-1] + 1)
            chosen = wanted - wanted[0]
            frames.values[own[rows]] = split.read(trajectory, span)[chosen]
            frames.covariates[own[rows]] = split.read_variables(trajectory, span, layout.covariates)[chosen]
            if layout.censored:
                frames.sides[own[rows]] = split.read_sides(trajectory, span)[chosen]
    return kept, frames


def _frames_of_rows(data: TrainingData, splits: Indices) -> tuple[Indices, _Frames]:
    """Do as `_frames_on_the_grid` for sensors that move, whose every reading adds a point to all frames."""
    parts = [data.dataset.splits[name].rows for name in SPLITS if data.count(name)]
    rows = StoredRows.joined(parts)
    frame_of = rows.frames + np.sum(splits == 0) * (np.arange(len(rows.frames)) >= len(parts[0].frames))
    budget = VALUES / (data.sizes.channels + rows.covariates.shape[1])
    kept = _affordable_frames(len(splits), np.sqrt(budget * len(splits) / len(frame_of)))
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(frame_of, kept)))[: int(budget / len(kept))]
    rows = rows.only(chosen := np.sort(chosen))

    point = place_numbers(rows.coordinates)
    coordinates = rows.coordinates[np.unique(point, return_index=True)[1]]
    frames = _Frames.blank(len(kept), KDTree(data.grid.coordinates).query(coordinates)[1], coordinates, data)
    read = np.searchsorted(kept, frame_of[chosen]), point
    frames.values[read] = rows.values
    frames.covariates[read] = rows.covariates
    frames.sides[read] = rows.sides
    return kept, frames


def _without_gaps(
    covariates: Float[np.ndarray, "frames points covariates"], coordinates: np.ndarray, data: TrainingData
) -> Float[np.ndarray, "frames points covariates"]:
    """Fill each gap of a covariate with the usual value of its point, or of the nearest point that has one."""
    places = data.normaliser.study_area.domain.places(coordinates)
    for name, values in zip(data.dataset.layout.covariates, np.moveaxis(covariates, -1, 0), strict=True):
        given = np.isfinite(values)
        if len(points := np.flatnonzero(given.any(axis=0))) and not given.all():
            is_category = name in data.dataset.settings.get("categories", {})
            usual = (
                np.nanmax(values[:, points], axis=0)
                if is_category
                else np.nanmean(values[:, points], axis=0, dtype=float)
            )
            np.copyto(values, usual[KDTree(places[points]).query(places)[1]], where=~given)
    return covariates


def _affordable_frames(count: int, most: float) -> Indices:
    stretches = np.arange(count) // STRETCH
    affordable = max(int(np.ceil(most / STRETCH)), 2)
    chosen = np.linspace(0, stretches[-1], min(affordable, stretches[-1] + 1)).round()
    return np.flatnonzero(np.isin(stretches, chosen))


def without_each_fold(sums: list[np.ndarray]) -> np.ndarray:
    """Return for each fold the sum over the other folds, and last the sum over all."""
    total = np.sum(sums, axis=0, dtype=float)
    return np.array([*(total - own for own in sums), total])
