"""What is known of a dataset from its training frames alone: its climate, and the scaling that follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline

from enfpde.data.grid import Grid

Map = Float[np.ndarray, "points channels"]
Values = Float[np.ndarray, "*frames points channels"]


class Climate(NamedTuple):
    """NaN where a point was never observed."""

    mean: Map
    variance: Map


def measure_climate(trajectories: Iterable[Float[np.ndarray, "frames points channels"]]) -> Climate:
    totals = sum(
        np.stack([np.isfinite(frames).sum(0), np.nansum(frames, 0), np.nansum(frames**2, 0)])
        for frames in (frames.astype(float) for frames in trajectories)
    )
    count, first, second = np.asarray(totals)
    count[count == 0] = np.nan
    return Climate(first / count, np.maximum(second / count - (first / count) ** 2, 0))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Removes a background and divides by a spread, per channel.

    A map as background would break the symmetry. So it is constant, or varies only along the one axis that the
    symmetry leaves alone: latitude on a rotating planet, radius in a ball.
    """

    axis: int
    nodes: Float[np.ndarray, " nodes"]
    profile: Float[np.ndarray, "nodes channels"]  # a single row when the background is constant
    spread: Float[np.ndarray, " channels"]

    @classmethod
    def of(cls, climate: Climate, grid: Grid, invariant_axis: str | None) -> "Scaling":
        axis, nodes, profile = 0, np.zeros(1), np.nanmean(climate.mean, axis=0, keepdims=True)
        if invariant_axis:
            along = grid.profile(climate.mean, invariant_axis)
            if (known := np.isfinite(along).all(axis=1)).any():
                axis = list(grid.axes).index(invariant_axis)
                nodes, profile = grid.axes[invariant_axis][known], along[known]
        unscaled = cls(axis, nodes, profile, np.ones(profile.shape[1]))
        spread = np.sqrt(np.nanmean(unscaled.mean_square(climate, grid), axis=0))
        return cls(axis, nodes, profile, np.where(spread > 0, spread, 1))

    def background(self, coordinates: Float[np.ndarray, "points axes"]) -> Map:
        if len(self.nodes) == 1:
            return np.repeat(self.profile, len(coordinates), axis=0)
        return CubicSpline(self.nodes, self.profile)(coordinates[:, self.axis].clip(*self.nodes[[0, -1]]))

    def to_model(self, values: Values, coordinates: Float[np.ndarray, "points axes"]) -> Values:
        return (values - self.background(coordinates)) / self.spread

    def to_data(self, values: Values, coordinates: Float[np.ndarray, "points axes"]) -> Values:
        return values * self.spread + self.background(coordinates)

    def mean_square(self, climate: Climate, grid: Grid) -> Map:
        """Of the scaled training frames, point by point."""
        return self.to_model(climate.mean, grid.coordinates) ** 2 + climate.variance / self.spread**2
