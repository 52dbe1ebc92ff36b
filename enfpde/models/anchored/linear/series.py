"""The frames that a linear model learns from, with their gaps filled and their mean removed, in folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.observations import Frames
from enfpde.geometry.kriging import Kriging, Places
from enfpde.inference.mean import Mean
from enfpde.models.anchored.kriging.record import SPLITS, Indices, Record
from enfpde.models.anchored.linear.propagator import Driving

MODES = 200  # at most, since each adds a column to every covariance
MODE_VALUES = 2**24  # of their patterns, which the run stores
SPANNED = 512  # directions, within which each fold finds its own modes


@dataclass(frozen=True, eq=False)
class AnomalySeries:
    """A fold is a stretch of time. What has a row for each fold was learned without it, and its last row from all."""

    support: Indices  # among the dataset's points
    places: Places
    areas: Float[np.ndarray, " points"]
    folds: list[Indices]
    anomalies: Frames  # from the mean of all folds
    known: Bool[np.ndarray, "frames points channels"]
    depth: Int[np.ndarray, " frames"]  # how many frames precede each without a break
    turns: Float[np.ndarray, " frames"]  # of the dataset's cycle
    phases: int  # of that cycle, or zero
    regressors: Float[np.ndarray, "frames regressors"]
    means: Float[np.ndarray, "folds+1 regressors points channels"]
    numbers: Float[np.ndarray, "frames numbers"]  # as `Driving` has them, of the step that leads to each frame
    maps: Float[np.ndarray, "frames points maps"]

    @classmethod
    def of(cls, record: Record, scaled: Frames, means: Sequence[Mean]) -> Self:
        data = record.data
        support = record.points[record.support]
        places = record.places[record.support]
        regressors = means[-1].regressors(record.frame_times).astype(np.float32)
        coefficients = np.array([(mean.smooth + mean.offsets).swapaxes(0, 1) for mean in means], np.float32)
        anomalies = fill_gaps(scaled[:, record.support] - np.tensordot(regressors, coefficients[-1], 1), places)
        frames = np.arange(len(anomalies))
        cycle = data.normaliser.study_area.climate.cycle
        areas = data.grid.fitting_weights[support]
        numbers, maps = _drivers(record, support)
        return cls(
            support=support,
            places=places,
            areas=(areas / areas.mean()).astype(np.float32),
            folds=record.folds,
            anomalies=anomalies,
            known=record.known[:, record.support],
            depth=frames - np.maximum.accumulate(np.where(record.follows, 0, frames)),
            turns=cycle.turns(record.times).astype(np.float32),
            phases=cycle.phases,
            regressors=regressors,
            means=coefficients,
            numbers=numbers,
            maps=maps,
        )

    def frames(self, fold: int, numbers: Int[np.ndarray, "*numbers"]) -> Frames:
        """Return those frames as anomalies from a mean that has not seen the fold, like those that a forecast meets."""
        return self.anomalies[numbers] + np.tensordot(self.regressors[numbers], self.means[-1] - self.means[fold], 1)

    def driving(self, numbers: Int[np.ndarray, "*leads batch"]) -> Driving:
        """Return what drives the steps that lead to those frames."""
        return Driving(np.moveaxis(self.numbers[numbers], -2, -1), np.moveaxis(self.maps[numbers], -3, -1))

    @cached_property
    def ahead(self) -> Int[np.ndarray, " frames"]:
        """How many frames follow each one without a break."""
        ends = np.flatnonzero(np.append(self.depth[1:] == 0, True))
        numbers = np.arange(len(self.depth))
        return ends[np.searchsorted(ends, numbers)] - numbers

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
        scores = self.projected(self.anomalies).astype(float)
        points, channels, rank = self.span.shape
        count = max(min(MODES, rank, 2 * len(scores) // 3, MODE_VALUES // (points * channels)), 1)

        def spectrum(without: Indices) -> tuple[np.ndarray, np.ndarray]:
            own = np.delete(scores, without, axis=0)
            variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(own, rowvar=False, bias=True)))
            return np.maximum(variances[::-1][:count], 0), directions[:, ::-1][:, :count].astype(np.float32)

        return [spectrum(fold) for fold in (*self.folds, np.zeros(0, int))]

    def modes(self, fold: int) -> Float[np.ndarray, "points channels modes"]:
        return np.tensordot(self.span, self.spectra[fold][1], 1)


def fill_gaps(frames: Frames, places: Places) -> Frames:
    """Fill gaps in place, by kriging from the rest of each frame. A field that a frame wholly lacks is as usual."""
    if not (gaps := np.isnan(frames)).any():
        return frames
    fullest = np.argsort(gaps.sum(axis=(1, 2)), kind="stable")[: len(frames) // 4 + 1]
    kriging = Kriging.fitted(places, np.nan_to_num(frames[fullest]).swapaxes(0, 1))
    last = None
    for channel, frame in np.argwhere(gaps.any(axis=1).T):
        values = frames[frame, :, channel]
        missing = gaps[frame, :, channel]
        if not missing.all() and not np.array_equal(missing, last):  # type: ignore[arg-type]
            last = missing
            stencil, _ = kriging.stencil(KDTree(places[~missing]), places[missing])
        values[missing] = 0 if missing.all() else stencil(values[~missing])
    return frames


def _drivers(
    record: Record, support: Indices
) -> tuple[Float[np.ndarray, "frames numbers"], Float[np.ndarray, "frames points maps"]]:
    """Return what drives the step to each frame."""
    data = record.data
    parts = record.splits
    trajectories = record.trajectories
    numbers = record.numbers
    normaliser = data.normaliser
    layout = data.dataset.layout
    parameters, forcing = (
        np.zeros((len(parts), len(names)), np.float32) for names in (layout.parameters, layout.forcing)
    )
    static, fields = (
        np.zeros((len(parts), len(support), len(names)), np.float32) for names in (layout.static, layout.forcing_fields)
    )
    for part, split in enumerate(SPLITS):
        if not (own := parts == part).any():
            continue
        parameters[own] = normaliser.parameters(data.dataset.splits[split].parameters[trajectories[own]])
        forcing[own] = data.forcing(split)[numbers[own]]
        if layout.forcing_fields:
            blocks = data.forcing_fields(split, numbers[own])
            fields[own] = np.concatenate([normaliser.forcing_fields(block[:, support]) for block in blocks])
        if layout.static:
            for trajectory in np.unique(trajectories[own]).tolist():
                static[own & (trajectories == trajectory)] = np.asarray(data.static(split, trajectory).values)[support]

    def with_changes(values: np.ndarray) -> list[np.ndarray]:
        return [before := np.roll(values, 1, axis=0), values - before]

    # A long series is as likely to rise as to fall. Trajectories that start somewhere are not, and need a constant.
    constant = np.ones((len(parts), int(parameters.size + forcing.size > 0 or trajectories.any())), np.float32)
    return np.hstack([constant, parameters, *with_changes(forcing)]), np.concatenate([static, *with_changes(fields)], 2)
