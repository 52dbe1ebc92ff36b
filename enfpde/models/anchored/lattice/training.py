"""Fitting it: the best filter in closed form, then the network on pairs of frames, then its errors on val."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from enfpde.console import notice
from enfpde.geometry.kriging import Kriging
from enfpde.inference.extended.atlas import Atlas, in_harmonics
from enfpde.inference.extended.fine import LEAST_NOISE, Fine
from enfpde.inference.model import Drivers
from enfpde.models.anchored.errors import Errors
from enfpde.models.anchored.lattice.filters import Filters, padded_shape
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.network import Network, Stepper
from enfpde.models.anchored.settings import AnchoredSettings, LatticeSettings
from enfpde.models.anchored.training.errors import val_variances
from enfpde.models.data import TrainingData
from enfpde.training.budget import Budget
from enfpde.training.feed import gathered, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData

BATCH_POINTS = 4096  # beyond which a batch takes no further frame
SURVEYED_VALUES, CHECKED_VALUES = 2**23, 2**20  # in the pairs that set the filter, and those that are checked
RIDGE, ABSENT = 1e-5, 1e-9  # of the mean power of a wave
HEADROOM = 3  # times the largest value that was seen
EXAMPLES = 16  # frames, that show the correlation of the errors


class Pairs(NamedTuple):
    frames: Float[ArrayLike, "batch 2 points channels"]  # of the whole grid, with NaN in the gaps
    times: Float[ArrayLike, "batch 2"]
    drivers: Drivers


@dataclass
class OneStep(AbstractPhase[Stepper]):
    settings: LatticeSettings
    data: TrainingData
    model: LatticeModel
    name: str = "lattice"

    def __post_init__(self) -> None:
        batch = min(self.settings.batch, max(BATCH_POINTS // len(self.data.support), 1))
        self.settings = self.settings.model_copy(update={"batch": batch}).capped(len(self.data.windows("train", 2)))

    def trainable(self, model: Stepper) -> PyTree:
        return model.network

    def prepare(self) -> PhaseData:
        return PhaseData(self._pairs("train"), (), load(self._pairs("val", _affordable(CHECKED_VALUES, self.data))))

    def batch(self, examples: Pairs, common: PyTree, key: PRNGKeyArray) -> Pairs:
        return gathered(examples)

    def loss(self, model: Stepper, batch: Pairs) -> Loss:
        squares = jax.vmap(lambda pair: self._square_misses(model, pair))(batch)
        # The root lets calm frames, whose errors are small, still teach.
        return jnp.mean(jnp.sqrt(jnp.mean(squares / model.pace**2, axis=1) + 1e-14)), squares.mean()

    def validate(self, model: Stepper, val: Pairs) -> Float[Array, ""]:
        return jax.lax.map(lambda pair: self._square_misses(model, pair), gathered(val)).mean()

    def optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(1.0), super().optimiser())

    def _pairs(self, split: str, limit: int | None = None) -> Pairs:
        table = self.data.table(split, 2, limit)
        frames: PyTree = self.data.frames(table)
        return Pairs(frames, table.times, self.data.drivers(self.model, table))

    def _square_misses(self, model: Stepper, pair: Pairs) -> Float[Array, " channels"]:
        now, later = jnp.asarray(pair.frames)[:, self.data.support]
        forecast = model(jnp.nan_to_num(now), pair.drivers.at(0.0), jnp.asarray(pair.times)[1])
        known = jnp.isfinite(now + later)
        return jnp.sum(known * (forecast - jnp.nan_to_num(later)) ** 2, axis=0) / jnp.maximum(known.sum(axis=0), 1)


def train_lattice(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: LatticeModel | None
) -> LatticeModel:
    notice(f"Using an anchor at each of the {len(data.support):,} points.")
    model = _untrained(settings, data, jax.random.key(trainer.seed, impl="rbg"))
    if earlier and eqx.tree_equal(*jax.tree.map(np.shape, (earlier.stepper, model.stepper))):
        model = replace(model, stepper=replace(earlier.stepper, mean=model.stepper.mean))
    elif earlier:
        notice("The earlier run has another grid or network, so its weights are of no use here.", "yellow")
    trainer = replace(trainer, budget=trainer.budget and Budget(trainer.budget.seconds, {OneStep.name: 1.0}))
    stepper = trainer.train(OneStep(settings.lattice, data, model), model.stepper)
    model = replace(model, stepper=jax.device_get(stepper))
    notice("Measuring its errors on val.")
    return replace(model, errors=model.errors.grown(val_variances(model, data), large=True))


def _untrained(settings: AnchoredSettings, data: TrainingData, key: PRNGKeyArray) -> LatticeModel:
    normaliser, world, support, sizes = data.normaliser, data.normaliser.world, data.support, data.sizes
    pairs = np.nan_to_num(data.spread("train", _affordable(SURVEYED_VALUES, data), 2)[:, :, support])
    places, weights, examples = (
        world.domain.places(data.grid.coordinates[support]),
        data.weights[support],
        pairs[:: -(-len(pairs) // EXAMPLES), 0],
    )
    kriging, variability = Kriging.fitted(places, examples.swapaxes(0, 1)), normaliser.variability()[support]
    atlas, mean = Atlas.empty()._replace(places=places, weights=weights, of_anomalies=kriging), 0 * pairs[0, 0]
    if normaliser.scaling.anomalies:
        climate = in_harmonics(world.climate_at(data.grid.coordinates))[support]
        atlas = Atlas.of(places, weights, climate, normaliser.scaling.spread, kriging)
        mean = ((climate[:, 0] - climate[:, 0].mean(axis=0)) / normaliser.scaling.spread).astype(np.float32)
    noise, fine = np.full(sizes.channels, LEAST_NOISE, np.float32), Fine.of(places, variability, kriging.correlation)
    errors = Errors.none(1, sizes.channels)._replace(noise=noise, fine=fine, variability=variability)

    nearest, own, void = _layout(data)
    drivers, sources = sizes.scalars + sizes.static + void.shape[1], len(support) if settings.static == "mean" else 1
    network = eqx.filter_jit(Network)(
        sizes.channels, drivers, settings.lattice.units, settings.lattice.layers, sources, key=key
    )
    filters, fields = Filters.of(data.grid), np.moveaxis(pairs + mean, -1, -2)
    (propagator, passband, pace), limit = _best_filter(filters, fields[..., nearest]), HEADROOM * abs(fields).max()
    stepper = Stepper(network, filters, nearest, own, void, mean, propagator, passband, pace, np.asarray(limit))
    return LatticeModel(data.geometry, stepper, errors, atlas, data.points[support])


def _layout(data: TrainingData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Stepper.nearest`, `own` and `void`. Margins lie on both sides of the grid."""
    numbers, margins = np.full(len(data.points), -1), np.subtract(padded_shape(data.grid), data.grid.shape)
    numbers[data.support] = np.arange(len(data.support))
    numbers = np.pad(
        numbers.reshape(data.grid.shape), np.transpose([margins // 2, margins - margins // 2]), constant_values=-1
    )
    own, transform = np.flatnonzero(numbers >= 0), scipy.ndimage.distance_transform_edt
    nearest = numbers[tuple(transform(numbers < 0, return_distances=False, return_indices=True))]
    void = np.exp(1 - transform(numbers >= 0).ravel()[own, None])[:, : int(len(own) < numbers.size)]
    return nearest.astype(np.int32), own.astype(np.int32), void.astype(np.float32)


def _best_filter(filters: Filters, pairs: Float[np.ndarray, "pairs 2 channels *space"]) -> list[np.ndarray]:
    """`Stepper.propagator`, `passband` and `pace`."""
    now, later = np.moveaxis(np.fft.rfftn(pairs, axes=range(3, pairs.ndim)), 1, 0)
    before, after, shared = (
        np.mean(a.conj() * b, axis=0).reshape(now.shape[1], -1).astype(complex)
        for a, b in ((now, now), (later, later), (now, later))
    )
    roots = np.sqrt(before.real + RIDGE * before.real.mean(axis=1, keepdims=True) + 1e-30)
    propagator = np.array(
        [
            np.concatenate(
                [
                    np.linalg.lstsq((each * root).T, part / root, 1e-6)[0]
                    for each, part in zip(filters, (own.real, own.imag), strict=True)
                ]
            )
            for root, own in zip(roots, shared, strict=True)
        ]
    )
    passband = (after.real / (after.real + ABSENT * after.real.mean(axis=1, keepdims=True) + 1e-30)).reshape(
        now.shape[1:]
    )
    factors = np.asarray(filters(jnp.asarray(propagator), jnp.ones(passband.shape)))
    misses = np.fft.irfftn(factors * now - later, pairs.shape[3:], range(2, now.ndim))
    pace = np.sqrt(np.mean(np.moveaxis(misses, 1, 0).reshape(len(passband), -1) ** 2, axis=1)) + 1e-6
    return [each.astype(np.float32) for each in (propagator, passband, pace)]


def _affordable(values: int, data: TrainingData) -> int:
    return int(np.clip(values // data.observed.size, 8, 256))
