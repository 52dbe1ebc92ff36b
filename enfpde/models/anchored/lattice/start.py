"""The lattice model before any training: its layout, its best linear filter, its constraints and its error model."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float, Int, PRNGKeyArray

from enfpde.geometry.kriging import Kriging
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.fine import LEAST_NOISE, Fine
from enfpde.inference.ensemble.localisation import MEMBERS, Localisation
from enfpde.inference.ensemble.support import Support, in_harmonics
from enfpde.models.anchored.lattice.filters import Filters, padded_shape
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.network import LatticeNetwork, LatticeStepper
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training.survey import TrainingSummary
from enfpde.models.data import TrainingData

SURVEYED_VALUES = 2**23  # in the pairs of frames that set the filter
RIDGE = 1e-5  # as a share of the mean power of a wave
ABSENT = 1e-9  # the share of that power below which the data lacks a wave
HEADROOM = 3  # times the largest value that was seen
EXAMPLES = 16  # frames, that show the correlation of the errors


class PaddedLayout(NamedTuple):
    """How the support lies in the padded grid. `LatticeStepper` describes each part."""

    nearest: Int[np.ndarray, "*space"]
    own: Int[np.ndarray, " points"]
    void: Float[np.ndarray, "points #one"]


def untrained_lattice(
    settings: AnchoredSettings, data: TrainingData, survey: TrainingSummary, key: PRNGKeyArray
) -> LatticeModel:
    normaliser = data.normaliser
    sizes = data.sizes
    pairs = np.nan_to_num(data.spread("train", affordable_windows(SURVEYED_VALUES, data), 2)[:, :, data.support])
    places = normaliser.study_area.domain.places(data.grid.coordinates[data.support])
    weights = data.weights[data.support]
    examples = pairs[:: -(-len(pairs) // EXAMPLES), 0]
    kriging = Kriging.fitted(places, examples.swapaxes(0, 1))

    support = Support.empty()._replace(places=places, weights=weights, of_anomalies=kriging)
    mean = np.zeros_like(pairs[0, 0])
    if normaliser.scaling.anomalies:
        climate = in_harmonics(normaliser.study_area.climate_at(data.grid.coordinates))[data.support]
        support = Support.of(places, weights, climate, normaliser.scaling.spread, kriging)
        mean = ((climate[:, 0] - climate[:, 0].mean(axis=0)) / normaliser.scaling.spread).astype(np.float32)

    variability = normaliser.variability()[data.support]
    errors = ErrorModel.none(1, sizes.channels)._replace(
        noise=np.full(sizes.channels, LEAST_NOISE, np.float32),
        fine=Fine.of(places, variability, kriging.correlation),
        variability=variability,
    )
    if mean.size > MEMBERS:
        errors = errors._replace(localisation=Localisation.of(places, len(data.grid.axes), survey.degrees_of_freedom))

    layout = _layout(data)
    filters = Filters.of(data.grid)
    network = eqx.filter_jit(LatticeNetwork)(
        channels=sizes.channels,
        drivers=sizes.scalars + sizes.static + layout.void.shape[1],
        units=settings.lattice.units,
        hidden=settings.lattice.hidden,
        layers=settings.lattice.layers,
        sources=len(places) if settings.static == "mean" else 1,
        identity=filters.identity(),
        key=key,
    )
    fields = np.moveaxis(pairs + mean, -1, -2)
    propagator, passband, pace = _best_filter(filters, fields[..., layout.nearest])
    limit = np.asarray(HEADROOM * (survey.extent.max() + abs(mean).max()), np.float32)
    stepper = LatticeStepper(network, filters, *layout, mean, propagator, passband, pace, limit)
    return LatticeModel(errors, _constraints(data, survey), support, data.geometry, stepper, data.points[data.support])


def affordable_windows(values: int, data: TrainingData) -> int:
    """Return how many frames hold about so many values."""
    return int(np.clip(values // data.observed.size, 8, 256))


def _constraints(data: TrainingData, survey: TrainingSummary) -> Constraints:
    """Return the constraints. If the climate has a cycle, the bounds on its anomalies are the widest of any phase."""
    cycle = data.normaliser.study_area.climate.cycle
    times = cycle.origin + cycle.period * np.arange(cycle.phases) / cycle.phases if cycle.phases else np.zeros(1)
    shape = (len(times), *data.observed.shape)
    lower, upper = (
        data.normaliser.frames(np.broadcast_to(bound, shape), times)[:, data.support] for bound in data.bounds
    )
    return Constraints(
        lower=np.nan_to_num(lower.min(axis=0).ravel(), nan=-np.inf, neginf=-np.inf),
        upper=np.nan_to_num(upper.max(axis=0).ravel(), nan=np.inf, posinf=np.inf),
        integrals=survey.conserved.fields().reshape(lower[0].size, -1 if survey.conserved.combinations.size else 0),
        extent=survey.extent.astype(np.float32),
    )


def _layout(data: TrainingData) -> PaddedLayout:
    """Return the layout, in which margins lie on both sides of the grid."""
    numbers = np.full(len(data.points), -1)
    numbers[data.support] = np.arange(len(data.support))
    margins = np.subtract(padded_shape(data.grid), data.grid.shape)
    sides = np.transpose([margins // 2, margins - margins // 2])
    numbers = np.pad(numbers.reshape(data.grid.shape), sides, constant_values=-1)
    own = np.flatnonzero(numbers >= 0)
    distance_transform = scipy.ndimage.distance_transform_edt
    nearest = numbers[tuple(distance_transform(numbers < 0, return_distances=False, return_indices=True))]
    has_edges = len(own) < numbers.size
    void = np.exp(1 - distance_transform(numbers >= 0).ravel()[own, None])[:, : int(has_edges)]
    return PaddedLayout(nearest.astype(np.int32), own.astype(np.int32), void.astype(np.float32))


def _best_filter(filters: Filters, pairs: Float[np.ndarray, "pairs 2 channels *space"]) -> list[np.ndarray]:
    """Return `LatticeStepper.propagator`, `passband` and `pace`, by least squares on the spectra of pairs of frames."""
    now, later = np.moveaxis(np.fft.rfftn(pairs, axes=range(3, pairs.ndim)), 1, 0)
    channels = now.shape[1]

    def mean_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.mean(first.conj() * second, axis=0).reshape(channels, -1).astype(complex)

    def regress(functions: np.ndarray, cross_power: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
        return np.linalg.lstsq((functions * amplitude).T, cross_power / amplitude, 1e-6)[0]

    power = mean_product(now, now).real
    later_power = mean_product(later, later).real
    amplitudes = np.sqrt(power + RIDGE * power.mean(axis=1, keepdims=True) + 1e-30)
    propagator = np.array(
        [
            np.concatenate([regress(filters.even, cross.real, amplitude), regress(filters.odd, cross.imag, amplitude)])
            for cross, amplitude in zip(mean_product(now, later), amplitudes, strict=True)
        ]
    )
    passband = later_power / (later_power + ABSENT * later_power.mean(axis=1, keepdims=True) + 1e-30)
    passband = passband.reshape(now.shape[1:])
    factors = np.asarray(filters(jnp.asarray(propagator), jnp.ones(passband.shape)))
    residuals = np.fft.irfftn(factors * now - later, pairs.shape[3:], range(2, now.ndim))
    pace = np.sqrt(np.mean(np.moveaxis(residuals, 1, 0).reshape(channels, -1) ** 2, axis=1)) + 1e-6
    return [each.astype(np.float32) for each in (propagator, passband, pace)]
