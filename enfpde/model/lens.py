"""How a model sees a dataset's points, values and conditions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from enfpde.data.scaling import Scaling, Standard
from enfpde.forecaster import Conditions, Coordinates, Observations
from enfpde.model.base import AbstractModel, Drivers, Sample, Scalars, Sizes
from enfpde.model.world import World

Frames = Float[np.ndarray, "frames points channels"]


@dataclass(frozen=True, eq=False)
class Lens:
    world: World
    scaling: Scaling
    parameters: Standard
    static: Standard

    @property
    def sizes(self) -> Sizes:
        scalars = len(self.parameters.mean) + 2 * bool(self.world.climate.cycle.phases)
        return Sizes(len(self.scaling.spread), scalars, len(self.static.mean))

    def embed(self, coordinates: Coordinates) -> Float[np.ndarray, "points dim"]:
        return self.world.domain.embed(coordinates).astype(np.float32)

    def frames(self, values: Frames, times: Float[np.ndarray, " frames"]) -> Frames:
        """Of the training grid."""
        background = self.world.climate.frames(times) if self.scaling.anomalies else self._background
        return ((values - background) / self.scaling.spread).astype(np.float32)

    def sample(self, readings: Observations) -> Sample:
        values = self.world.anomalies(readings) if self.scaling.anomalies else readings.values
        scaled = self.scaling.to_model(values, readings.coordinates)
        return Sample.of(self.embed(readings.coordinates), scaled, readings.weights)

    def to_anomalies(self, scaled: Frames, usual: Frames, at: Coordinates) -> Frames:
        values = self.scaling.to_data(scaled, at)
        return values if self.scaling.anomalies else values - usual

    def unrest(self, at: Coordinates) -> Float[np.ndarray, "points channels"]:
        """How much a point varies, against the typical one. A model that keeps the symmetry may not know."""
        if not self.scaling.anomalies:
            return np.ones((len(at), len(self.scaling.spread)))
        variance = self.world.interpolate(self.world.grid.coordinates, self.world.climate.variance, at)
        return np.sqrt(np.maximum(variance / self.scaling.spread**2, 1e-2))

    def static_fields(self, conditions: Conditions) -> Sample:
        return Sample.of(self.embed(conditions.coordinates), self.static(conditions.static))

    def scalars(self, parameters: Float[np.ndarray, "*batch parameters"], start: np.ndarray | float) -> Scalars:
        return Scalars.of(self.parameters(parameters), start, self.world.climate.cycle, self.world.frame_interval)

    def drivers(self, model: AbstractModel, conditions: Conditions, start: float) -> Drivers:
        return Drivers(model.summarise(self.static_fields(conditions)), self.scalars(conditions.parameters, start))

    @cached_property
    def _background(self) -> Float[np.ndarray, "points channels"]:
        return self.scaling.background(self.world.grid.coordinates)
