"""From a dataset's points, values and conditions to the normalised ones that a model sees, and back."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import ArrayLike, Float

from enfpde.data.scaling import Scaling, Standard
from enfpde.forecaster import Conditions, Coordinates, Frames, Observations
from enfpde.inference.model import Drivers, Sample, Scalars, Sizes
from enfpde.inference.world import World

LEAST_VARIABILITY = 1e-2


@dataclass(frozen=True, eq=False)
class Normaliser:
    world: World
    scaling: Scaling
    parameters: Standard
    static: Standard

    @property
    def sizes(self) -> Sizes:
        scalars = len(self.parameters.mean) + 2 * bool(self.world.climate.cycle.phases)
        return Sizes(len(self.scaling.spread), scalars, len(self.static.mean))

    @property
    def conditioned(self) -> bool:
        """Whether trajectories have parameters or static fields."""
        return bool(len(self.parameters.mean) or len(self.static.mean))

    def embed(self, coordinates: Coordinates) -> Float[np.ndarray, "points dim"]:
        return self.world.domain.embed(coordinates).astype(np.float32)

    def frames(self, values: Frames, times: Float[np.ndarray, " frames"]) -> Frames:
        """Of the training grid."""
        grid, climate = self.world.grid, self.world.climate
        background = climate.frames(times) if self.scaling.anomalies else self.scaling.background(grid.coordinates)
        return ((values - background) / self.scaling.spread).astype(np.float32)

    def sample(self, readings: Observations) -> Sample:
        values = self.world.anomalies(readings) if self.scaling.anomalies else readings.values
        scaled = (values - self.scaling.background(readings.coordinates)) / self.scaling.spread
        return Sample.of(self.embed(readings.coordinates), scaled, readings.weights)

    def unscaled(self, scaled: Frames, times: Float[np.ndarray, " frames"], at: Coordinates) -> Frames:
        values = scaled * self.scaling.spread + self.scaling.background(at)
        return values + self.world.climate_at(at).frames(times) if self.scaling.anomalies else values

    def variability(self) -> Float[np.ndarray, "points channels"]:
        """The variance at each training point, against the typical one. A model that keeps a symmetry may not know."""
        variance = np.nan_to_num(self.world.climate.variance / self.scaling.spread**2, nan=1)
        return (np.maximum(variance, LEAST_VARIABILITY) if self.scaling.anomalies else np.ones_like(variance)).astype(
            np.float32
        )

    def plain(self) -> "Normaliser":
        """For values that are scaled already."""
        ones = np.ones_like(self.scaling.spread)
        return replace(self, scaling=Scaling(0, np.zeros(1), 0 * ones[None], ones))

    def static_fields(self, conditions: Conditions) -> Sample:
        return Sample.of(self.embed(conditions.coordinates), self.static(conditions.static))

    def scalars(self, parameters: Float[np.ndarray, "*batch parameters"], start: np.ndarray | float) -> Scalars:
        return Scalars.of(self.parameters(parameters), start, self.world.climate.cycle, self.world.frame_interval)

    def drivers(self, summarise: Callable[[Sample], ArrayLike], conditions: Conditions, start: float) -> Drivers:
        return Drivers(summarise(self.static_fields(conditions)), self.scalars(conditions.parameters, start))
