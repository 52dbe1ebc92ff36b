"""What is usual at each point and time, from the training frames alone."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.data.observations import Frames
from enfpde.geometry.grid import Grid

Map = Float[np.ndarray, "points channels"]
Times = Float[np.ndarray, " frames"]

RARELY = 4  # readings at a point, below which their mean says little
POOLED_POINTS = 64  # the neighbours from which a point with few values borrows


class Cycle(NamedTuple):
    """A day or a year, say. With no phases there is none."""

    phases: int = 0
    period: float = np.inf
    origin: float = 0.0

    def turns(self, times: Float[np.ndarray, "*times"]) -> Float[np.ndarray, "*times"]:
        return (times - self.origin) / self.period % 1


def cycles_in(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the arguments of each `Cycle` in a dataset's settings, with the longest first."""
    return [settings["cycle"], *settings.get("shorter_cycles", [])] if "cycle" in settings else []


class Climate(NamedTuple):
    """The mean, variance and cycle of the training data at each point, with NaN where one was never observed."""

    mean: Map
    variance: Map  # about the mean and its cycle
    swing: Float[np.ndarray, "phases points channels"]  # of the mean, through the cycle
    cycle: Cycle

    @property
    def spread(self) -> Float[np.ndarray, " channels"]:
        """The standard deviation of each channel's anomalies, or one where there are none."""
        known = np.isfinite(self.variance)
        spread = np.sqrt(self.variance.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1))
        return np.where(spread > 0, spread, 1)

    def frames(self, times: Times) -> Frames:
        return self._at(times[:, None], np.arange(len(self.mean))[None])

    def readings(self, times: Float[np.ndarray, " points"]) -> Map:
        """Return the climate with a time of its own at each point."""
        return self._at(times, np.arange(len(self.mean)))

    def _at(self, times: np.ndarray, points: np.ndarray) -> np.ndarray:
        mean = np.broadcast_to(self.mean, (*np.broadcast_shapes(times.shape, points.shape), self.mean.shape[1]))
        if not self.cycle.phases or np.isnan(times).any():
            return mean
        whole, share = np.divmod(self.cycle.turns(times) * self.cycle.phases, 1)
        before, after = (self.swing[(whole.astype(int) + step) % self.cycle.phases, points] for step in (0, 1))
        return mean + before + share[..., None] * (after - before)


def measure_climate(
    blocks: Iterable[tuple[Times, Frames]], grid: Grid, cycle: Cycle, is_survey: bool = False
) -> Climate:
    count, first, second = _totals(blocks, cycle)
    seen = count.sum(axis=0)
    if is_survey:  # whose only climate is that of the whole
        count, first, second = (
            np.ones_like(total) * total.sum(axis=1, keepdims=True) for total in (count, first, second)
        )
    elif grid.mesh and np.median(seen[seen > 0]) < RARELY:
        # Drifting sensors: a point's own mean would be its reading, which leaves nothing to forecast.
        _, near = KDTree(grid.coordinates).query(grid.coordinates, range(1, min(POOLED_POINTS, len(seen)) + 1))
        count, first, second = (sum(total[:, column] for column in near.T) for total in (count, first, second))
    seen = np.where(count.any(axis=0), count.sum(axis=0), np.nan)
    mean = first.sum(axis=0) / seen
    by_phase = first / np.maximum(count, 1)
    second -= np.multiply(first, by_phase, out=first)  # in place, as a map of a large grid takes much memory
    swing = np.where(count[: cycle.phases] > 0, by_phase[: cycle.phases] - mean, 0)
    return Climate(mean, np.maximum(second.sum(axis=0), 0) / seen, swing, cycle)


def _totals(blocks: Iterable[tuple[Times, Frames]], cycle: Cycle) -> Float[np.ndarray, "3 phases points channels"]:
    """Return the count, sum and sum of squares of the values."""
    bins = max(cycle.phases, 1)
    totals = np.zeros(0)
    for times, frames in blocks:
        totals = totals if totals.size else np.zeros((3, bins, *frames.shape[1:]))
        phases = np.round(cycle.turns(times) * bins).astype(int) % bins
        for phase in np.unique(phases):
            known = np.isfinite(part := frames[phases == phase])
            part[~known] = 0
            totals[0, phase] += known.sum(axis=0, dtype=np.int32)
            totals[1, phase] += part.sum(axis=0, dtype=float)
            totals[2, phase] += np.einsum("t...,t...->...", part, part, dtype=float)
    return totals
