"""The training data's domain, grid and climate: what a model or baseline knows beside its own weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.climate import Climate
from enfpde.data.observations import Frames, Observations
from enfpde.geometry.base import AbstractDomain
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.interpolation import Interpolator
from enfpde.geometry.regridding import SAME_POINT

Values = Float[np.ndarray, "points columns"]


@dataclass(frozen=True, eq=False)
class StudyArea:
    """The domain, grid and climate of the training data."""

    domain: AbstractDomain
    grid: Grid
    climate: Climate
    frame_interval: float
    cell_means: bool = False  # whether a training value is the mean of its cell, rather than the value at its point

    @cached_property
    def support(self) -> Int[np.ndarray, " support"]:
        """The points at which the training frames had any value."""
        return np.flatnonzero(np.isfinite(self.climate.mean).any(axis=1))

    def thinned(self, points: int) -> "StudyArea":
        """Return the study area at the points of `Grid.thinned`. The domain stays."""
        grid, kept = self.grid.thinned(points)
        mean, variance, swing, cycle = self.climate
        return replace(self, grid=grid, climate=Climate(mean[kept], variance[kept], swing[:, kept], cycle))

    def interpolate(self, known: Coordinates, values: Values, at: Coordinates) -> Values:
        if np.array_equal(known, at) and np.isfinite(values).all():
            return values
        return self._interpolator(self.domain.embed(known), values, self.domain.embed(at))

    def frames_at(self, frames: Frames, at: Coordinates) -> Frames:
        """Interpolate frames of the training grid to other points."""
        local = self.interpolate(self.grid.coordinates, np.hstack(list(frames)), at)
        return local.reshape(len(at), len(frames), -1).swapaxes(0, 1)

    def charted(self, coordinates: Coordinates) -> Float[np.ndarray, "points chart"]:
        """Return coordinates whose plain distances are those of the domain."""
        return self.domain.charted(self.domain.embed(coordinates))

    def trained_at(self, at: Coordinates) -> Bool[np.ndarray, "points channels"]:
        """Mark the places and channels at which the training frames had values."""
        distances, nearest = KDTree(self.charted(self.grid.coordinates)).query(self.charted(at))
        return (distances < SAME_POINT)[:, None] & np.isfinite(self.climate.mean[nearest])

    def climate_at(self, at: Coordinates) -> Climate:
        """Return the climate at some places, with no gaps. Its variance is left as it was."""
        if np.array_equal(at, self.grid.coordinates):
            return self._filled_climate
        return self._interpolated_climate(at)

    def anomalies(self, observations: Observations) -> Float[np.ndarray, "observed channels"]:
        usual = self.climate_at(observations.coordinates).readings(observations.start + observations.leads)
        return observations.values - usual

    @cached_property
    def _interpolator(self) -> Interpolator:
        return Interpolator(self.domain)

    @cached_property
    def _filled_climate(self) -> Climate:
        return self._interpolated_climate(self.grid.coordinates)

    def _interpolated_climate(self, at: Coordinates) -> Climate:
        climate = self.climate
        maps = np.hstack([climate.mean, *(climate.swing + 0 * climate.mean)])
        local = self.interpolate(self.grid.coordinates, maps, at).reshape(len(at), -1, climate.mean.shape[1])
        return climate._replace(mean=local[:, 0], swing=local[:, 1:].swapaxes(0, 1))
