"""Steady studies: a Gaussian process from a design to its field, with one kernel for all points.

A design is its parameters and the leading patterns of its static fields, among which is its shape. The kernel's lengths
minimise the error of each design given the others, which has a closed form (Rasmussen and Williams, 2006, 5.4.2).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Float, PyTree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.data.windows import evenly
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.kriging import Kriging
from enfpde.inference.distribution import HALF_WIDTH_90, Bounds, Distribution, finite_bounds
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractForecaster, AbstractModel
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.messages.console import notice
from enfpde.models.anchored.linear.series import fill_gaps
from enfpde.models.data import TrainingData

DESIGNS = 2048  # that it learns from at most, since their covariance is factorised
VALUES = 2**26  # of their fields, which the run stores
TUNED_ON = 256  # designs
PATTERNS = 32  # of the static fields
LOG_LENGTHS = (-2, 5)  # the bounds of the search, in standard deviations of an input
LOG_NUGGETS = (-18, 0)  # from an exact solver to pure noise

Inputs = Float[np.ndarray, "designs inputs"]


class Kernel(NamedTuple):
    """Matérn of order 5⁄2, about a linear trend."""

    lengths: Float[np.ndarray, " inputs"]
    nugget: float

    def between(self, first: Inputs, second: Inputs) -> Float[np.ndarray, "first second"]:
        first = first / self.lengths
        second = second / self.lengths
        distance = 5**0.5 * cdist(first, second)
        return (1 + distance + distance**2 / 3) * np.exp(-distance) + 1 + first @ second.T

    def precision(self, inputs: Inputs) -> Float[np.ndarray, "designs designs"]:
        return np.linalg.inv(self.between(inputs, inputs) + self.nugget * np.eye(len(inputs)))

    @classmethod
    def tuned(cls, inputs: Inputs, parameters: int, fields: Float[np.ndarray, "designs values"]) -> "Kernel":
        """Fit the kernel's lengths. Each of the `parameters` has one, and the other inputs share one."""
        owners = np.minimum(np.arange(inputs.shape[1]), parameters)
        products = (fields @ fields.T).astype(float)

        def kernel(logs: np.ndarray) -> Kernel:
            return cls(np.exp(logs[owners]), float(np.exp(logs[-1])))

        def left_out_error(logs: np.ndarray) -> float:
            precision = kernel(logs).precision(inputs)
            squares = np.sum(precision @ products * precision, axis=1) / np.diag(precision) ** 2
            return float(np.log(abs(squares).mean() + 1e-9 * np.trace(products) / len(products) + 1e-30))

        bounds = [*[LOG_LENGTHS] * (parameters + 1), LOG_NUGGETS]
        starts = ([*[length] * (parameters + 1), -8.0] for length in (0.5, 2.0))
        fits = (
            scipy.optimize.minimize(left_out_error, start, bounds=bounds, options={"eps": 1e-3, "maxiter": 40})
            for start in starts
        )
        return kernel(min(fits, key=lambda fit: fit.fun).x)


class SteadyModel(AbstractModel):
    """The map from a design to its field. The fields that it holds are scaled, and lie on the support."""

    place: AbstractGeometry = eqx.field(static=True)
    patterns: Float[np.ndarray, "static_values patterns"]
    centre: Float[np.ndarray, " inputs"]
    inputs: Inputs
    kernel: Kernel
    fields: Float[np.ndarray, "designs points channels"]  # about the mean
    mean: Float[np.ndarray, "points channels"]
    variance: Float[np.ndarray, "points channels"]  # of the error, where the kernel's own is one
    kriging: Kriging

    @classmethod
    def empty(cls, geometry: AbstractGeometry) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        return cls(geometry, array, array, array, Kernel(array, 0.0), array, array, array, Kriging.empty())

    @property
    def form(self) -> str:
        return "steady"

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    @property
    def learned(self) -> PyTree:
        return self.kernel, self.fields

    def summarise(self, static: Sample) -> Float[np.ndarray, "1 patterns"]:
        """Return the scores of static fields, given at the training points, on their principal components."""
        return np.ravel(static.values)[None] @ self.patterns

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "SteadyForecaster":
        return SteadyForecaster(self, normaliser, finite_bounds(bounds))


@dataclass(frozen=True, eq=False)
class SteadyForecaster(AbstractForecaster):
    """It goes by the conditions alone, and gives the same field at every lead."""

    model: SteadyModel
    bounds: Bounds | None
    error_bars: bool = True

    def means_only(self) -> Self:
        return replace(self, error_bars=False)

    def state_of(self, observations: Observations) -> Float[np.ndarray, " inputs"]:
        return _inputs(self.model, self.normaliser, observations.conditions) - self.model.centre

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        model = self.model
        spread = self.normaliser.scaling.spread
        design = self.state_of(observations)[None]
        (across,) = model.kernel.between(design, model.inputs)
        weights = self._precision @ across
        own = max(model.kernel.between(design, design).item() - across @ weights, 0) + model.kernel.nugget
        stencil, beyond = model.kriging.stencil(self._support, self.normaliser.study_area.domain.places(at))
        mean = spread * stencil(model.mean + np.tensordot(weights, model.fields, 1))
        std = spread * np.sqrt(own * stencil.averaged(model.variance) + beyond)
        mean, std = (np.repeat(each[None], len(leads), axis=0) for each in (mean, std))
        distribution = Distribution(mean, std, self.bounds).with_mean_at_centre()
        mean, std = distribution.moments()
        return Forecast(mean, std, distribution) if self.error_bars else Forecast(mean)

    @cached_property
    def _precision(self) -> Float[np.ndarray, "designs designs"]:
        return self.model.kernel.precision(self.model.inputs)

    @cached_property
    def _support(self) -> KDTree:
        study_area = self.normaliser.study_area
        return KDTree(study_area.domain.places(study_area.grid.coordinates[study_area.support]))


def fit_steady(data: TrainingData) -> SteadyModel:
    """Fit on train and val together, since each design is tested on the others."""
    normaliser = data.normaliser
    splits = data.dataset.splits
    designs = [(split, index) for split in ("train", "val") for index in range(data.count(split))]
    designs = evenly(designs, int(np.clip(VALUES // data.observed.size, 8, DESIGNS)))
    conditions = [splits[split].conditions(index) for split, index in designs]
    places = normaliser.study_area.domain.places(data.grid.coordinates[data.support])
    fields = np.concatenate([splits[split].read(index)[:, data.support] for split, index in designs])
    fields = fill_gaps(fields / normaliser.scaling.spread.astype(np.float32), places)

    model = replace(SteadyModel.empty(data.geometry), patterns=_patterns(normaliser, conditions))
    inputs = np.array([_inputs(model, normaliser, each) for each in conditions])
    mean = fields.mean(axis=0)
    kriging = Kriging.fitted(places, fields.swapaxes(0, 1))
    fields = fields - mean
    centre = inputs.mean(axis=0)
    some = evenly(range(len(designs)), TUNED_ON)
    inputs = inputs - centre
    weighted = np.sqrt(data.weights[data.support, None]) * fields[some]
    kernel = Kernel.tuned(inputs[some], len(normaliser.parameters.mean), weighted.reshape(len(some), -1))

    precision = kernel.precision(inputs)
    residuals = np.tensordot(precision / np.diag(precision)[:, None], fields, 1)
    notice(
        f"A design that is left out is missed by {np.sum(residuals**2) / (np.sum(fields**2) + 1e-30):.1e} of the "
        "variance."
    )
    squares = residuals**2 * np.diag(precision)[:, None, None]
    variance = squares.mean(axis=0) + 1e-30
    variance *= np.quantile(squares / variance, 0.9) / HALF_WIDTH_90**2
    parts: dict[str, Any] = {"centre": centre, "inputs": inputs, "kernel": kernel, "fields": fields, "mean": mean}
    return replace(model, **parts, variance=variance.astype(np.float32), kriging=kriging)


def _inputs(model: SteadyModel, normaliser: Normaliser, conditions: Conditions) -> Float[np.ndarray, " inputs"]:
    study_area = normaliser.study_area
    parameters, coordinates, static, *_ = conditions
    static = study_area.interpolate(coordinates, static, study_area.grid.coordinates) if static.size else static
    patterns = model.summarise(normaliser.static_fields(Conditions(parameters, study_area.grid.coordinates, static)))
    return np.append(normaliser.parameters(parameters), patterns).astype(float)


def _patterns(normaliser: Normaliser, conditions: list[Conditions]) -> Float[np.ndarray, "static_values patterns"]:
    """Return the principal components, scaled so that together they vary as one parameter does."""
    from sklearn.utils.extmath import randomized_svd  # slow to load, and no forecast needs it

    static = np.array([normaliser.static(each.static).ravel() for each in conditions])
    if not np.ptp(static, axis=0).any():
        return np.zeros((static.shape[1], 0), np.float32)
    _, sizes, directions = randomized_svd(static - static.mean(axis=0), min(PATTERNS, *static.shape), random_state=0)
    return directions.T * np.float32(len(static) ** 0.5 / np.linalg.norm(sizes))
