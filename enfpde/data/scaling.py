"""From a dataset's values to those that a model sees, by statistics of the training frames."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from enfpde.data.climate import Climate, Map
from enfpde.geometry.grid import Grid

Values = Float[np.ndarray, "*frames points channels"]
Channels = tuple[tuple[int, ...], ...]  # of each vector


class Scaling(NamedTuple):
    """Removes a background and divides by a spread, per channel.

    A map as background would break the symmetry. So it is constant, or varies only along the one axis that the
    symmetry leaves alone: latitude on a rotating planet, radius in a ball. Imported data has no exact symmetry
    to keep, and most of its variance is often in the map: there the model sees anomalies from the climate.
    """

    axis: int
    nodes: Float[np.ndarray, " nodes"]
    profile: Float[np.ndarray, "nodes channels"]  # a single row when the background is constant
    spread: Float[np.ndarray, " channels"]
    anomalies: bool = False  # whether the climate is removed first

    @classmethod
    def of(cls, climate: Climate, grid: Grid, invariant_axis: str | None) -> "Scaling":
        axis = 0
        nodes = np.zeros(1)
        profile = np.nanmean(climate.mean, axis=0, keepdims=True)
        if invariant_axis and not grid.mesh:
            along = grid.profile(climate.mean, invariant_axis)
            if (known := np.isfinite(along).all(axis=1)).any():
                axis = list(grid.axes).index(invariant_axis)
                nodes = grid.axes[invariant_axis][known]
                profile = along[known]
        unscaled = cls(axis, nodes, profile, np.ones(profile.shape[1]))
        spread = np.sqrt(np.nanmean(unscaled.mean_square(climate, grid), axis=0))
        return cls(axis, nodes, profile, np.where(spread > 0, spread, 1))

    @classmethod
    def of_anomalies(cls, climate: Climate) -> "Scaling":
        return cls(0, np.zeros(1), np.zeros((1, climate.mean.shape[1])), climate.spread, anomalies=True)

    def isotropic(self, vectors: Channels, climate: Climate) -> "Scaling":
        """Give the components of a vector one spread and no background, so that it stays a vector when scaled."""
        profile = self.profile.copy()
        spread = self.spread.copy()
        squares = np.nanmean(climate.variance + (not self.anomalies) * climate.mean**2, axis=0)
        for vector in map(list, vectors):
            profile[:, vector] = 0
            spread[vector] = np.sqrt(squares[vector].mean()) or 1
        return self._replace(profile=profile, spread=spread)

    def background(self, coordinates: Float[np.ndarray, "points axes"]) -> Map:
        if len(self.nodes) == 1:
            return np.repeat(self.profile, len(coordinates), axis=0)
        return scipy.interpolate.CubicSpline(self.nodes, self.profile)(
            coordinates[:, self.axis].clip(*self.nodes[[0, -1]])
        )

    def to_model(self, values: Values, coordinates: Float[np.ndarray, "points axes"]) -> Values:
        return (values - self.background(coordinates)) / self.spread

    def mean_square(self, climate: Climate, grid: Grid) -> Map:
        """Return the mean square of the scaled training frames, point by point."""
        mean = 0 if self.anomalies else self.to_model(climate.mean, grid.coordinates)
        return mean**2 + climate.variance / self.spread**2


class Standard(NamedTuple):
    """Gives each column a mean of zero and a spread of one. A missing value becomes the mean."""

    mean: Float[np.ndarray, " columns"]
    spread: Float[np.ndarray, " columns"]

    @classmethod
    def of(cls, batches: Iterable[Float[np.ndarray, "rows columns"]]) -> "Standard":
        totals = np.zeros((3, 1))
        for batch in batches:
            values = batch.astype(float)
            totals = totals + np.stack([np.isfinite(values).sum(0), np.nansum(values, 0), np.nansum(values**2, 0)])
        mean, square = totals[1:] / np.maximum(totals[0], 1)
        # A column that never varied has taught the model nothing, so any value of it counts as the mean.
        variance = square - mean**2
        return cls(mean, np.sqrt(np.where(variance > 1e-12 * square, variance, np.inf)))

    def __call__(self, values: Float[np.ndarray, "*rows columns"]) -> Float[np.ndarray, "*rows columns"]:
        scaled = (values - self.mean) / self.spread
        return scaled.__array_namespace__().nan_to_num(scaled).astype(np.float32)  # which JAX can differentiate too
