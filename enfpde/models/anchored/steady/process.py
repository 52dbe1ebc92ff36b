"""The form `steady`: a Gaussian process from a design to its field, with one kernel for all points.

Its inputs are the parameters and the leading patterns of the static fields, among which is the shape. The kernel's
lengths minimise the error of each design given the others, which has a closed form (Rasmussen and Williams, 2006).
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float, PyTree
from scipy.spatial.distance import cdist

from enfpde.data.windows import evenly
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import Kriging
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.inference.normaliser import Normaliser
from enfpde.messages.console import notice
from enfpde.models.anchored.linear.series import fill_gaps
from enfpde.models.anchored.steady.forecaster import AbstractSteadyModel, Design, Prediction, Predictor
from enfpde.models.anchored.steady.study import Case, Study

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


class SteadyModel(AbstractSteadyModel):
    """The map from a design to its field. The fields that it holds are scaled, and lie on the support."""

    patterns: Float[np.ndarray, "static_values patterns"]
    centre: Float[np.ndarray, " inputs"]
    inputs: Inputs
    kernel: Kernel
    fields: Float[np.ndarray, "designs points channels"]  # about the mean
    mean: Float[np.ndarray, "points channels"]
    variance: Float[np.ndarray, "points channels"]  # of the error, where the kernel's own is one

    @classmethod
    def empty(cls, geometry: AbstractGeometry) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        return cls(geometry, Kriging.empty(), array, array, array, Kernel(array, 0.0), array, array, array)

    @property
    def form(self) -> str:
        return "steady"

    @property
    def learned(self) -> PyTree:
        return self.kernel, self.fields

    def predictor(self, normaliser: Normaliser) -> Predictor:
        precision = self.kernel.precision(self.inputs)

        def predict(design: Design) -> Prediction:
            inputs = _inputs(design, self.patterns)[None] - self.centre
            (across,) = self.kernel.between(inputs, self.inputs)
            weights = precision @ across
            unexplained = max(self.kernel.between(inputs, inputs).item() - across @ weights, 0) + self.kernel.nugget
            return Prediction(self.mean + np.tensordot(weights, self.fields, 1), unexplained * self.variance)

        return predict


def fit_process(study: Study) -> tuple[SteadyModel, dict[Case, float]]:
    """Return the model, and the MSE of each design given the others. So it can learn from train and val together."""
    data = study.data
    cases = evenly(study.cases("train", "val"), int(np.clip(VALUES // data.observed.size, 8, DESIGNS)))
    designs = study.designs(cases)
    patterns = _patterns(designs.static)
    inputs = _inputs(designs, patterns)
    centre = inputs.mean(axis=0)
    inputs = inputs - centre

    places = data.normaliser.study_area.domain.places(data.grid.coordinates[data.support])
    fields = study.fields(cases)
    known = np.isfinite(fields)
    fields = fill_gaps(fields, places)
    kriging = Kriging.fitted(places, fields.swapaxes(0, 1))
    mean = fields.mean(axis=0)
    fields = fields - mean

    some = evenly(range(len(cases)), TUNED_ON)
    weighted = np.sqrt(data.weights[data.support, None]) * fields[some]
    kernel = Kernel.tuned(inputs[some], designs.parameters.shape[1], weighted.reshape(len(some), -1))
    precision = kernel.precision(inputs)
    squares = np.tensordot(precision / np.diag(precision)[:, None], fields, 1) ** 2
    notice(f"A design that is left out is missed by {squares.sum() / (np.sum(fields**2) + 1e-30):.1e} of the variance.")

    standardised = squares * np.diag(precision)[:, None, None]
    variance = standardised.mean(axis=0) + 1e-30
    variance *= np.quantile(standardised / variance, 0.9) / HALF_WIDTH_90**2
    model = SteadyModel(
        data.geometry, kriging, patterns, centre, inputs, kernel, fields, mean, variance.astype(np.float32)
    )
    errors = np.sum(squares, axis=(1, 2), where=known) / np.maximum(known.sum(axis=(1, 2)), 1)
    return model, dict(zip(cases, errors.tolist(), strict=True))


def _inputs(
    design: Design, patterns: Float[np.ndarray, "static_values patterns"]
) -> Float[np.ndarray, "*designs inputs"]:
    """Return the parameters, and the scores of the static fields on their principal components."""
    scores = design.static.reshape(*design.static.shape[:-2], len(patterns)) @ patterns
    return np.concatenate([design.parameters, scores], axis=-1).astype(float)


def _patterns(static: Float[np.ndarray, "designs points static"]) -> Float[np.ndarray, "static_values patterns"]:
    """Return the principal components, scaled so that together they vary as one parameter does."""
    from sklearn.utils.extmath import randomized_svd  # slow to load, and no forecast needs it

    static = static.reshape(len(static), static[0].size)
    if not np.ptp(static, axis=0).any():
        return np.zeros((static.shape[1], 0), np.float32)
    _, sizes, directions = randomized_svd(static - static.mean(axis=0), min(PATTERNS, *static.shape), random_state=0)
    return directions.T * np.float32(len(static) ** 0.5 / np.linalg.norm(sizes))
