"""The frames that a linear model learns from, with their gaps filled and their climate removed, in folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.windows import slots
from enfpde.errors import InputError
from enfpde.forecaster import Frames
from enfpde.geometry.kriging import Kriging, Places
from enfpde.inference.atlas import harmonics
from enfpde.law import Warp
from enfpde.models.anchored.linear.climate import Climates, climates_of
from enfpde.models.anchored.linear.propagator import Driving
from enfpde.models.anchored.linear.ridge import folds_of
from enfpde.models.data import TrainingData

VALUES = 2**25  # of a longer series, stretches are taken at even distances
STRETCH = 32  # frames
MODES, MODE_VALUES = 200, 2**24
SPANNED = 512  # directions, within which each fold finds its own modes

Indices = Int[np.ndarray, " chosen"]


@dataclass(frozen=True, eq=False)
class Series:
    """A fold is a stretch of time. What has a row for each fold was learned without it, and its last row from all."""

    support: Indices  # among the training points
    places: Places
    areas: Float[np.ndarray, " points"]
    anomalies: Frames
    known: Bool[np.ndarray, "frames points channels"]
    depth: Int[np.ndarray, " frames"]  # how many frames precede each without a break
    turns: Float[np.ndarray, " frames"]
    climates: Climates  # scaled, about the training mean
    mean: Float[np.ndarray, "points channels"]  # that mean, scaled, if the frames are anomalies from it
    root: Warp  # of the scaled fields that are bounded at zero
    rooted: bool  # whether it has been applied
    numbers: Float[np.ndarray, "frames numbers"]  # as `Driving` has them, of the step that leads to each frame
    maps: Float[np.ndarray, "frames points maps"]

    @classmethod
    def of(cls, data: TrainingData, splits: Sequence[str], rooted: bool) -> Self:
        world, scaling, support = data.normaliser.world, data.normaliser.scaling, data.support
        frames, times, follows, drivers = _read(data, splits, support)
        if not follows.any():
            raise InputError("No two frames of train or val follow each other, so there is no change to learn.")
        if scaling.anomalies and (climate := world.climate).cycle.phases:
            own = climate._replace(mean=np.zeros(frames.shape[1:]), swing=climate.swing[:, support])
            frames += own.frames(times) / scaling.spread
        known, places = np.isfinite(frames), world.domain.places(data.grid.coordinates[support])
        removed = scaling.anomalies * world.climate_at(world.grid.coordinates).mean[support] / scaling.spread
        root = Warp((data.positive * removed.mean(axis=0).clip(0)).astype(np.float32))
        if rooted:
            frames = (root(frames + removed) - removed).astype(np.float32)
        frames, turns = filled(frames, places), world.climate.cycle.turns(times)
        climates = climates_of(frames, removed, turns, world.climate.cycle.phases)
        frames -= np.tensordot(harmonics(turns, climates.shape[1]).astype(np.float32), climates[-1], 1)
        numbers = np.arange(len(frames))
        depth = numbers - np.maximum.accumulate(np.where(follows, 0, numbers))
        areas = (data.weights[support] / data.weights[support].mean()).astype(np.float32)
        turns = turns.astype(np.float32)
        return cls(support, places, areas, frames, known, depth, turns, climates, removed, root, rooted, *drivers)

    @property
    def warp(self) -> Warp:
        return Warp(self.rooted * self.root.typical)

    @cached_property
    def folds(self) -> list[Indices]:
        return folds_of(len(self.depth))

    def frames(self, fold: int, numbers: Int[np.ndarray, "*numbers"], points: Indices | slice = slice(None)) -> Frames:
        """As anomalies from a climate that has not seen the fold, like those that a forecast meets."""
        waves = harmonics(self.turns[numbers], self.climates.shape[1]).astype(np.float32)
        offsets = np.tensordot(waves, (self.climates[-1] - self.climates[fold])[:, points], 1)
        return self.anomalies[:, points][numbers] + offsets

    def driving(self, numbers: Int[np.ndarray, "*leads batch"]) -> Driving:
        """Of the steps that lead to those frames."""
        return Driving(np.moveaxis(self.numbers[numbers], -2, -1), np.moveaxis(self.maps[numbers], -3, -1))

    def usual(self, fold: int, numbers: Int[np.ndarray, "*numbers"], points: Indices) -> Frames:
        """That climate."""
        waves = harmonics(self.turns[numbers], self.climates.shape[1])
        return self.mean[points] + np.tensordot(waves, self.climates[fold][:, points], 1)

    @cached_property
    def variance(self) -> Float[np.ndarray, "points channels"]:
        """Of those anomalies. A point with few readings leans on the others."""
        squares = sum(
            (self.known[own] * self.frames(fold, own) ** 2).sum(axis=0) for fold, own in enumerate(self.folds)
        )
        counts = self.known.sum(axis=0)
        return (squares + np.sum(squares, axis=0) / np.maximum(counts.sum(axis=0), 1)) / (counts + 1)

    @cached_property
    def span(self) -> Float[np.ndarray, "points channels directions"]:
        """Orthonormal over the areas."""
        from sklearn.utils.extmath import randomized_svd  # slow to load, and no forecast needs it

        roots = np.sqrt(self.areas)[:, None]
        flat = (roots * self.anomalies).reshape(len(self.depth), -1)
        rank = min(SPANNED, *flat.shape, max(2 * MODE_VALUES // flat.shape[1], 2))
        directions = randomized_svd(flat, rank, n_iter=1, random_state=0)[2]
        return directions.T.reshape(*self.anomalies.shape[1:], -1) / roots[..., None]

    def projected(
        self, frames: Float[np.ndarray, "*frames points channels"]
    ) -> Float[np.ndarray, "*frames directions"]:
        return np.tensordot(self.areas[:, None] * frames, self.span, 2)

    @cached_property
    def spectra(self) -> list[tuple[Float[np.ndarray, " modes"], Float[np.ndarray, "directions modes"]]]:
        """Each fold's modes, as their variances and their directions in the span."""
        scores, (points, channels, rank) = self.projected(self.anomalies).astype(float), self.span.shape
        count = max(min(MODES, rank, 2 * len(scores) // 3, MODE_VALUES // (points * channels)), 1)

        def spectrum(without: Indices) -> tuple[np.ndarray, np.ndarray]:
            own = np.delete(scores, without, axis=0)
            variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(own, rowvar=False, bias=True)))
            return np.maximum(variances[::-1][:count], 0), directions[:, ::-1][:, :count].astype(np.float32)

        return [spectrum(fold) for fold in (*self.folds, np.zeros(0, int))]

    def modes(self, fold: int, points: Indices | slice = slice(None)) -> Float[np.ndarray, "points channels modes"]:
        return np.tensordot(self.span[points], self.spectra[fold][1], 1)


def filled(frames: Frames, places: Places) -> Frames:
    """In place, by kriging from the rest of each frame. A field that a frame lacks wholly is as usual."""
    if not (gaps := np.isnan(frames)).any():
        return frames
    fullest = np.argsort(gaps.sum(axis=(1, 2)), kind="stable")[: len(frames) // 4 + 1]
    kriging, last = Kriging.fitted(places, np.nan_to_num(frames[fullest]).swapaxes(0, 1)), None
    for channel, frame in np.argwhere(gaps.any(axis=1).T):
        values, missing = frames[frame, :, channel], gaps[frame, :, channel]
        if not missing.all() and not np.array_equal(missing, last):  # type: ignore[arg-type]
            last, (stencil, _) = missing, kriging.stencil(KDTree(places[~missing]), places[missing])
        values[missing] = 0 if missing.all() else stencil(values[~missing])
    return frames


def _read(
    data: TrainingData, splits: Sequence[str], support: Indices
) -> tuple[Frames, np.ndarray, np.ndarray, tuple[np.ndarray, Frames]]:
    """The frames that have values, their times, whether each follows the one before, and what drives them."""
    timelines = [data.windows(split, 1).times for split in splits]
    rows = np.array(
        [
            (part, trajectory, time)
            for part, own in enumerate(timelines)
            for trajectory, times in enumerate(own)
            for time in times
        ]
    )
    numbers = np.concatenate([np.arange(data.frame_count(split)) for split in splits])
    order = np.lexsort((numbers, rows[:, 0], rows[:, 1]))  # a trajectory of val may continue that of train
    (parts, trajectories, times), numbers = rows[order].T, numbers[order]
    steps = np.diff(slots(times, data.normaliser.world.frame_interval))
    lines = np.cumsum(np.append(0, (steps > 1) | (np.diff(times) <= 0) | (np.diff(trajectories) != 0)))

    most = max(VALUES // (len(support) * (data.sizes.channels + data.sizes.static)), 2 * STRETCH)
    stretches = np.arange(len(times)) // STRETCH
    kept = np.isin(stretches, np.linspace(0, stretches[-1], min(-(-most // STRETCH), stretches[-1] + 1)).round())
    frames = np.zeros((kept.sum(), len(support), data.sizes.channels), np.float32)
    for part, split in enumerate(splits):
        wanted = np.flatnonzero(parts[kept] == part)
        for block in np.array_split(wanted, len(wanted) // STRETCH + 1):
            frames[block] = data.read(split, numbers[kept][block])[:, support]
    kept[kept] = seen = np.isfinite(frames).any(axis=(1, 2))
    follows = np.append(False, (np.diff(np.flatnonzero(kept)) == 1) & (np.diff(lines[kept]) == 0))
    drivers = _drivers(data, splits, parts[kept], trajectories[kept].astype(int), numbers[kept])
    return frames if seen.all() else frames[seen], times[kept], follows, drivers


def _drivers(
    data: TrainingData, splits: Sequence[str], parts: np.ndarray, trajectories: Indices, numbers: Indices
) -> tuple[Float[np.ndarray, "frames numbers"], Float[np.ndarray, "frames points maps"]]:
    """Of frames with those numbers and trajectories, in the splits that `parts` number."""
    normaliser, layout, support = data.normaliser, data.dataset.layout, data.support
    parameters, forcing = (
        np.zeros((len(parts), len(names)), np.float32) for names in (layout.parameters, layout.forcing)
    )
    static, fields = (
        np.zeros((len(parts), len(support), len(names)), np.float32) for names in (layout.static, layout.forcing_fields)
    )
    for part, split in enumerate(splits):
        if not (own := parts == part).any():
            continue
        parameters[own] = normaliser.parameters(data.dataset.splits[split].parameters[trajectories[own]])
        forcing[own] = data.forcing(split)[numbers[own]]
        if layout.forcing_fields:
            blocks = data.forcing_fields(split, numbers[own])
            fields[own] = np.concatenate([normaliser.forcing_fields(block[:, support]) for block in blocks])
        for trajectory in np.unique(trajectories[own]).tolist() if layout.static else ():
            static[own & (trajectories == trajectory)] = np.asarray(data.static(split, trajectory).values)[support]

    def with_changes(values: np.ndarray) -> list[np.ndarray]:
        return [before := np.roll(values, 1, axis=0), values - before]

    # A long series is as likely to rise as to fall. Trajectories that start somewhere are not, and need a constant.
    constant = np.ones((len(parts), int(parameters.size + forcing.size > 0 or trajectories.any())), np.float32)
    return np.hstack([constant, parameters, *with_changes(forcing)]), np.concatenate([static, *with_changes(fields)], 2)
