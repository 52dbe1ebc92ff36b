"""Learning the dynamics without decoding: the field's MSE is δᵀGδ, with G the Gram matrix of the basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree
from pydantic import Field

from enfpde.model.anchored.dynamics import Dynamics, State, to_flat, to_state
from enfpde.model.integrator import midpoint_step
from enfpde.training.anchored.latents import EncodedData
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

VAL_TRAJECTORIES = 32


class RolloutSettings(PhaseSettings):
    frames: int = Field(1, ge=1, le=64)  # forecast from each start, as far as the horizon allows
    noise: float = Field(0.0, ge=0)  # added to the whitened starts, so that stray directions learn to decay
    weight_decay: float = Field(0.05, ge=0)


class Windows(NamedTuple):
    contexts: Float[ArrayLike, "frames batch size"]  # whitened; NaN where a frame is missing
    static: Float[ArrayLike, "static #batch anchors"]
    gram: Float[Array, "size size"]


@dataclass
class LatentRollout(AbstractPhase[Dynamics]):
    name: str
    settings: RolloutSettings
    encoded: EncodedData

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network

    def optimiser(self) -> optax.GradientTransformation:
        return optax.contrib.muon(self.settings.schedule(), weight_decay=self.settings.weight_decay)

    def batch(self, rng: np.random.Generator) -> Windows:
        encoded, horizon, size = self.encoded, self.encoded.data.horizon, self.settings.batch
        length = min(self.settings.frames + 1, horizon)
        placements, train = rng.integers(encoded.placements, size=size), encoded.train
        starts = horizon * rng.integers(encoded.data.count("train"), size=size)
        starts += rng.integers(horizon - length + 1, size=size)
        windows = [
            train[placement][start : start + length] for placement, start in zip(placements, starts, strict=True)
        ]
        static = encoded.statics[placements].transpose(2, 0, 1)
        contexts = encoded.whitening.apply(np.stack(windows, axis=1))
        contexts[0] += self.settings.noise * rng.standard_normal(contexts[0].shape, np.float32)
        return Windows(contexts, static, self._gram)

    def loss(self, model: Dynamics, batch: Windows) -> Loss:
        errors, counted = _errors(model, batch, unroll=True)
        # The root lets calm stretches, whose errors are small, still teach.
        return jnp.sum(counted * jnp.sqrt(errors + 1e-14)), jnp.sum(counted * errors)

    def validate(self, model: Dynamics) -> float:
        errors, counted = _errors(model, self._val_windows, unroll=False)
        return float(jnp.sum(counted * errors))

    @cached_property
    def _val_windows(self) -> Windows:
        encoded = self.encoded
        contexts = encoded.val.reshape(-1, encoded.data.horizon, encoded.basis.size)[:VAL_TRAJECTORIES]
        return Windows(encoded.whitening.apply(contexts.swapaxes(0, 1)), encoded.statics[0].T[:, None], self._gram)

    @cached_property
    def _gram(self) -> Float[Array, "size size"]:
        unwhiten = np.kron(np.eye(len(self.encoded.basis.anchors)), self.encoded.whitening.inverse.matrix)
        return jnp.asarray(unwhiten @ self.encoded.home.gram @ unwhiten.T, jnp.float32)


@eqx.filter_jit
def _errors(dynamics: Dynamics, windows: Windows, unroll: bool) -> tuple[Float[Array, "leads batch"], ...]:
    """The field's MSE at each lead, and weights that average it over the frames that exist."""
    velocity, steps = dynamics.velocity(jnp.asarray(windows.static)), dynamics.steps_per_frame
    known, contexts = jnp.isfinite(windows.contexts)[..., 0], jnp.nan_to_num(windows.contexts)

    def next_frame(state: State, _: None) -> tuple[State, Float[Array, "batch size"]]:
        for _step in range(steps):
            state, *_slopes = midpoint_step(velocity, jnp.add, state, 1 / steps)
        return state, to_flat(state)

    start = to_state(contexts[0], len(dynamics.graph.orbits))
    misses = jax.lax.scan(next_frame, start, length=len(contexts) - 1, unroll=unroll)[1] - contexts[1:]
    errors = jnp.sum(jnp.matmul(misses, windows.gram, precision="highest") * misses, axis=-1)
    counted = known[0] & known[1:]
    return jnp.maximum(errors, 0), counted / jnp.maximum(counted.sum(), 1)
