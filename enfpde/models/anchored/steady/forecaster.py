"""What the forms of a steady study share: from a design's field on the training points to a forecast anywhere."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.kriging import Kriging
from enfpde.inference.distribution import Bounds, Distribution, finite_bounds
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractForecaster, AbstractModel
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser


class Design(NamedTuple):
    """The inputs of a steady study, scaled and on the training grid."""

    parameters: Float[np.ndarray, "*designs parameters"]
    static: Float[np.ndarray, "*designs points static"]

    @classmethod
    def of(cls, conditions: Conditions, normaliser: Normaliser) -> Self:
        study_area = normaliser.study_area
        points = study_area.grid.coordinates
        parameters, coordinates, static, *_ = conditions
        on_grid = study_area.interpolate(coordinates, static, points) if static.size else np.zeros((len(points), 0))
        return cls(normaliser.parameters(parameters), normaliser.static(on_grid))


class Prediction(NamedTuple):
    """A design's field on the support, divided by the field's spread."""

    mean: Float[np.ndarray, "points channels"]
    variance: Float[np.ndarray, "points channels"]


Predictor = Callable[[Design], Prediction]


class AbstractSteadyModel(AbstractModel):
    place: AbstractGeometry = eqx.field(static=True)
    kriging: Kriging  # between the training points

    @abstractmethod
    def predictor(self, normaliser: Normaliser) -> Predictor:
        """Return the map from a design to its field, with the work done that all designs share."""

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    def summarise(self, static: Sample) -> Float[np.ndarray, "1 0"]:
        """Return nothing, since there are no dynamics to drive."""
        return np.zeros((1, 0))

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "SteadyForecaster":
        return SteadyForecaster(self, normaliser, finite_bounds(bounds))


@dataclass(frozen=True, eq=False)
class SteadyForecaster(AbstractForecaster):
    """It goes by the conditions alone, and gives the same field at every lead."""

    model: AbstractSteadyModel
    bounds: Bounds | None
    error_bars: bool = True

    def means_only(self) -> Self:
        return replace(self, error_bars=False)

    def state_of(self, observations: Observations) -> Design:
        return Design.of(observations.conditions, self.normaliser)

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        spread = self.normaliser.scaling.spread
        field = self._predictor(self.state_of(observations))
        stencil, beyond = self.model.kriging.stencil(self._support, self.normaliser.study_area.domain.places(at))
        mean = spread * stencil(field.mean)
        std = spread * np.sqrt(stencil.averaged(field.variance) + beyond)
        mean, std = (np.repeat(each[None], len(leads), axis=0) for each in (mean, std))
        distribution = Distribution(mean, std, self.bounds).with_mean_at_centre()
        mean, std = distribution.moments()
        return Forecast(mean, std, distribution) if self.error_bars else Forecast(mean)

    @cached_property
    def _predictor(self) -> Predictor:
        return self.model.predictor(self.normaliser)

    @cached_property
    def _support(self) -> KDTree:
        study_area = self.normaliser.study_area
        return KDTree(study_area.domain.places(study_area.grid.coordinates[study_area.support]))
