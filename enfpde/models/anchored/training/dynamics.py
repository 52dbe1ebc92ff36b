"""Learning the dynamics without decoding: the MSE of states is that of their fields."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from enfpde.models.anchored.dynamics import Dynamics, State, to_flat, to_state
from enfpde.models.anchored.linear import States
from enfpde.models.anchored.settings import RolloutSettings
from enfpde.models.anchored.training.latents import EncodedData
from enfpde.models.anchored.training.rollouts import Rollouts, RolloutTable
from enfpde.models.integrator import midpoint_step
from enfpde.training.phase import AbstractPhase, Loss

VAL_WINDOWS = 64
SLIP_BATCHES = 64
SPEED = 1.5  # of the layers, against the RMS change of a state over one frame
CHECKED_VALUES = 2**18  # of the states that are checked at once. Many anchors are many examples.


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
        return optax.contrib.muon(
            self.settings.schedule(),
            beta=self.settings.momentum,
            weight_decay=self.settings.weight_decay,
            muon_weight_dimension_numbers=_matrices,
        )

    def batch(self, rng: np.random.Generator) -> Rollouts:
        rollouts = self._train.draw(self.settings.batch, rng)
        if self._noise:
            rollouts.states[:, 0] += self._noise * rng.standard_normal(rollouts.states[:, 0].shape, np.float32)
        return rollouts

    def loss(self, model: Dynamics, batch: Rollouts) -> Loss:
        errors, counted = _errors(model, batch, unroll=True)
        # The root lets calm stretches, whose errors are small, still teach.
        return jnp.sum(counted * jnp.sqrt(errors + 1e-14)), jnp.sum(counted * errors)

    def validate(self, model: Dynamics) -> float:
        errors, counted = map(np.asarray, _errors(model, self._val, unroll=False))
        return float(np.sum(counted * errors))

    @cached_property
    def _train(self) -> RolloutTable:
        return RolloutTable(self.encoded, "train", self.settings.frames + 1)

    @cached_property
    def _val(self) -> Rollouts:
        return RolloutTable(self.encoded, "val").spread(_affordable(VAL_WINDOWS, self.encoded))


class LinearRollout(LatentRollout):
    """Trains the linear kernel alone."""

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network.edge, model.network.linear

    def loss(self, model: Dynamics, batch: Rollouts) -> Loss:
        # The layers' output is still zero, so leave them out.
        return super().loss(eqx.tree_at(lambda d: d.network.layers, model, None, is_leaf=lambda x: x is None), batch)


def paced(dynamics: Dynamics, encoded: EncodedData) -> Dynamics:
    """With outputs on the scale at which the data changes."""
    changes = np.diff(RolloutTable(encoded, "train", 2).spread(_affordable(4 * VAL_WINDOWS, encoded)).states, axis=1)
    speed = SPEED * np.sqrt(np.nansum(changes**2) / max(np.isfinite(changes).sum(), 1))
    return replace(dynamics, speed=max(float(speed), 1e-6))


def slips(dynamics: Dynamics, encoded: EncodedData, split: str) -> Iterator[States]:
    """Errors that the dynamics make in one frame."""
    table, rng = RolloutTable(encoded, split, 2, at_home=encoded.with_mean), np.random.default_rng(0)
    for _ in range(SLIP_BATCHES if split == "train" else SLIP_BATCHES // 8):
        rollouts = table.draw(_affordable(VAL_WINDOWS, encoded), rng)
        yield np.asarray(_misses(dynamics, rollouts, unroll=False))[np.isfinite(rollouts.states).all(axis=(1, 2)), 0]


def _affordable(windows: int, encoded: EncodedData) -> int:
    return int(np.clip(CHECKED_VALUES // encoded.basis.size, 4, windows))


def _matrices(weights: PyTree) -> PyTree:
    """Muon takes the weight matrices, stacked or not, and Adam the rest."""

    def axes(path: jax.tree_util.KeyPath, _: Any) -> optax.contrib.MuonDimensionNumbers | None:
        return optax.contrib.MuonDimensionNumbers(-2, -1) if str(path[-1]) == ".weight" else None

    return jax.tree.map_with_path(axes, weights)


@eqx.filter_jit
def _misses(dynamics: Dynamics, rollouts: Rollouts, unroll: bool) -> Float[Array, "batch leads size"]:
    velocity, steps = dynamics.velocity(rollouts.drivers), dynamics.steps_per_frame
    states, times = jnp.nan_to_num(rollouts.states), jnp.asarray(rollouts.times).T[..., None]

    def next_frame(state: State, ends: tuple[Array, Array]) -> tuple[State, Float[Array, "batch size"]]:
        size = (ends[1] - ends[0]) / steps
        for step in range(steps):
            state, *_slopes = midpoint_step(velocity, jnp.add, ends[0] + step * size, state, size)
        return state, to_flat(state)

    start = to_state(states[:, 0], len(dynamics.graph))
    return jax.lax.scan(next_frame, start, (times[:-1], times[1:]), unroll=unroll)[1].swapaxes(0, 1) - states[:, 1:]


@eqx.filter_jit
def _errors(dynamics: Dynamics, rollouts: Rollouts, unroll: bool) -> tuple[Float[Array, "batch leads"], ...]:
    """The field's MSE at each lead, and weights that average it over the frames that exist."""
    known = jnp.isfinite(rollouts.states[..., 0])
    counted = known[:, :1] & known[:, 1:]
    return jnp.mean(_misses(dynamics, rollouts, unroll) ** 2, axis=-1), counted / jnp.maximum(counted.sum(), 1)
