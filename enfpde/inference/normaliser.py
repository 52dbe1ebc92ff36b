"""From a dataset's points, values and conditions to the normalised ones that a model sees, and back."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from enfpde.data.scaling import Scaling, Standard
from enfpde.forecaster import Conditions, Coordinates, Frames, Observations
from enfpde.geometry.base import AbstractDomain
from enfpde.inference.memory import remember
from enfpde.inference.model import AbstractModel, Drivers, Sample, Scalars, Sizes
from enfpde.inference.world import World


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

    def embed(self, coordinates: Coordinates) -> Float[np.ndarray, "points dim"]:
        return _embedded(self.world.domain, coordinates)

    def frames(self, values: Frames, times: Float[np.ndarray, " frames"]) -> Frames:
        """Of the training grid."""
        grid, climate = self.world.grid, self.world.climate
        background = climate.frames(times) if self.scaling.anomalies else _background(self.scaling, grid.coordinates)
        return ((values - background) / self.scaling.spread).astype(np.float32)

    def sample(self, readings: Observations) -> Sample:
        values = self.world.anomalies(readings) if self.scaling.anomalies else readings.values
        scaled = (values - _background(self.scaling, readings.coordinates)) / self.scaling.spread
        return Sample.of(self.embed(readings.coordinates), scaled, readings.weights)

    def to_anomalies(self, scaled: Frames, usual: Frames, at: Coordinates) -> Frames:
        values = scaled * self.scaling.spread + _background(self.scaling, at)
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


_background = remember(2)(Scaling.background)


@remember(3)
def _embedded(domain: AbstractDomain, coordinates: Coordinates) -> Float[np.ndarray, "points dim"]:
    return domain.embed(coordinates).astype(np.float32)
