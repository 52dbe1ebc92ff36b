"""Learning the dynamics without decoding: the field's MSE is δᵀGδ, with G the Gram matrix of the basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from pydantic import Field

from enfpde.model.anchored.dynamics import Dynamics, State, to_flat, to_state
from enfpde.model.anchored.encoder import Square
from enfpde.model.integrator import midpoint_step
from enfpde.training.anchored.latents import EncodedData
from enfpde.training.anchored.prior import moments
from enfpde.training.anchored.rollouts import Rollouts, RolloutTable
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

VAL_WINDOWS = 64
SLIP_BATCHES = 16
SLIP_SHRINKAGE = 0.05  # added to the covariance, as a share of its mean variance


class RolloutSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # added to the whitened starts, so that stray directions learn to decay
    scarcity_noise: float = Field(0.0, ge=0)  # more of it, over the root of the number of examples: a ridge
    weight_decay: float = Field(0.05, ge=0)


class Batch(NamedTuple):
    rollouts: Rollouts
    gram: Float[Array, "size size"]


@dataclass
class LatentRollout(AbstractPhase[Dynamics]):
    name: str
    settings: RolloutSettings
    encoded: EncodedData

    def __post_init__(self) -> None:
        examples = len(self.encoded.data.windows("train", self.settings.frames + 1))
        self.settings = self.settings.capped(examples)
        self._noise = self.settings.noise + self.settings.scarcity_noise / examples**0.5

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network

    def optimiser(self) -> optax.GradientTransformation:
        return optax.contrib.muon(self.settings.schedule(), weight_decay=self.settings.weight_decay)

    def batch(self, rng: np.random.Generator) -> Batch:
        rollouts = self._train.draw(self.settings.batch, rng)
        rollouts.contexts[0] += self._noise * rng.standard_normal(rollouts.contexts[0].shape, np.float32)
        return Batch(rollouts, self._gram)

    def loss(self, model: Dynamics, batch: Batch) -> Loss:
        errors, counted = _errors(model, batch, unroll=True)
        # The root lets calm stretches, whose errors are small, still teach.
        return jnp.sum(counted * jnp.sqrt(errors + 1e-14)), jnp.sum(counted * errors)

    def validate(self, model: Dynamics) -> float:
        errors, counted = _errors(model, self._val, unroll=False)
        return float(jnp.sum(counted * errors))

    @cached_property
    def _train(self) -> RolloutTable:
        return RolloutTable(self.encoded, "train", self.settings.frames + 1)

    @cached_property
    def _val(self) -> Batch:
        return Batch(RolloutTable(self.encoded, "val").spread(VAL_WINDOWS), self._gram)

    @cached_property
    def _gram(self) -> Float[Array, "size size"]:
        unwhiten = np.kron(np.eye(len(self.encoded.basis.anchors)), self.encoded.whitening.inverse.matrix)
        return jnp.asarray(unwhiten @ self.encoded.home.gram @ unwhiten.T, jnp.float32)


class LinearRollout(LatentRollout):
    """Trains the linear kernel alone."""

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network.edge, model.network.linear_kernel

    def loss(self, model: Dynamics, batch: Batch) -> Loss:
        # The layers' output is still zero, so leave them out.
        return super().loss(eqx.tree_at(lambda d: (d.network.layers, d.network.kernels), model, ((), ())), batch)


def slip_covariance(dynamics: Dynamics, encoded: EncodedData) -> Square:
    """Of the errors that the dynamics make in one frame: their pattern is from train, and their size from val."""
    rng, unwhiten = np.random.default_rng(0), encoded.whitening.inverse.apply

    def slips(rollouts: Rollouts) -> Float[np.ndarray, "pairs size"]:
        (misses,) = np.asarray(_misses(dynamics, rollouts, unroll=False))
        return unwhiten(misses[np.isfinite(rollouts.contexts).all(axis=(0, 2))])

    train, size = RolloutTable(encoded, "train", 2, at_home=encoded.with_mean), encoded.basis.size
    batches = (slips(train.draw(VAL_WINDOWS * 4, rng)) for _ in range(SLIP_BATCHES))
    mean, covariance = moments(batches, [np.arange(size)])
    square, on_val = covariance + np.outer(mean, mean), slips(RolloutTable(encoded, "val", 2).spread(VAL_WINDOWS * 4))
    variance = np.diag(square).mean() + 1e-20
    excess = max(np.sum(on_val**2) / max(on_val.size, 1) / variance, 1)
    return (excess * (square + SLIP_SHRINKAGE * variance * np.eye(size))).astype(np.float32)


@eqx.filter_jit
def _misses(dynamics: Dynamics, rollouts: Rollouts, unroll: bool) -> Float[Array, "leads batch size"]:
    velocity, steps = dynamics.velocity(rollouts.drivers), dynamics.steps_per_frame
    contexts, times = jnp.nan_to_num(rollouts.contexts), jnp.asarray(rollouts.times)[..., None]

    def next_frame(state: State, ends: tuple[Array, Array]) -> tuple[State, Float[Array, "batch size"]]:
        size = (ends[1] - ends[0]) / steps
        for step in range(steps):
            state, *_slopes = midpoint_step(velocity, jnp.add, ends[0] + step * size, state, size)
        return state, to_flat(state)

    start = to_state(contexts[0], len(dynamics.graph.orbits))
    return jax.lax.scan(next_frame, start, (times[:-1], times[1:]), unroll=unroll)[1] - contexts[1:]


@eqx.filter_jit
def _errors(dynamics: Dynamics, batch: Batch, unroll: bool) -> tuple[Float[Array, "leads batch"], ...]:
    """The field's MSE at each lead, and weights that average it over the frames that exist."""
    misses, known = _misses(dynamics, batch.rollouts, unroll), jnp.isfinite(batch.rollouts.contexts)[..., 0]
    errors = jnp.sum(jnp.matmul(misses, batch.gram, precision="highest") * misses, axis=-1)
    counted = known[0] & known[1:]
    return jnp.maximum(errors, 0), counted / jnp.maximum(counted.sum(), 1)
