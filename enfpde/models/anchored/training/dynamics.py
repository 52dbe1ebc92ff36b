"""Learning the dynamics without decoding: the MSE of states is that of their fields."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from enfpde.models.anchored.anchors.algebra import States
from enfpde.models.anchored.anchors.dynamics import Dynamics, State, to_flat, to_state
from enfpde.models.anchored.settings import RolloutSettings
from enfpde.models.anchored.training.latents import EncodedFrames
from enfpde.models.anchored.training.rollouts import StateWindows, rollouts_of
from enfpde.models.midpoint import midpoint_step
from enfpde.training.feed import gather_rows, load
from enfpde.training.phase import AbstractPhase, Loss, PhaseData

VAL_WINDOWS = 64  # few, so that scoring on val stays cheap
ERROR_BATCHES = 64  # from which the pattern of the errors is measured
SPEED = 1.5  # of the layers, against the RMS change of a state over one frame
CHECKED_VALUES = 2**18  # of the states that are checked at once. Many anchors are many examples.

Weights = Float[Array, "batch leads"]


@dataclass
class LatentRollout(AbstractPhase[Dynamics]):
    name: str
    settings: RolloutSettings
    encoded: EncodedFrames

    def __post_init__(self) -> None:
        examples = len(self.encoded.data.windows("train", self.settings.frames + 1))
        self.settings = self.settings.capped(examples)
        self._noise = self.settings.noise + self.settings.scarcity_noise / examples**0.5

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network

    def prepare(self) -> PhaseData:
        val = load(rollouts_of(self.encoded, "val", limit=_affordable(VAL_WINDOWS, self.encoded)))
        return PhaseData(rollouts_of(self.encoded, "train", self.settings.frames + 1), (), val)

    def batch(self, examples: StateWindows, common: PyTree, key: PRNGKeyArray) -> tuple[StateWindows, Weights]:
        states = (rollouts := gather_rows(examples)).states
        if self._noise:
            states = states.at[:, 0].add(self._noise * jax.random.normal(key, states[:, 0].shape))
        return rollouts._replace(states=states), _weights(rollouts)

    def loss(self, model: Dynamics, batch: tuple[StateWindows, Weights]) -> Loss:
        rollouts, weights = batch
        errors = jnp.mean(_misses(model, rollouts, unroll=True) ** 2, axis=-1)
        # The root lets calm stretches, whose errors are small, still teach.
        return jnp.mean(weights * jnp.sqrt(errors + 1e-14)), jnp.mean(weights * errors)

    def validate(self, model: Dynamics, val: StateWindows) -> Float[Array, ""]:
        rollouts = gather_rows(val)
        return jnp.mean(_weights(rollouts)[..., None] * _misses(model, rollouts, unroll=False) ** 2)


class LinearRollout(LatentRollout):
    """Trains the linear kernel alone."""

    def trainable(self, model: Dynamics) -> PyTree:
        return model.network.edge, model.network.linear, model.network.drive

    def loss(self, model: Dynamics, batch: tuple[StateWindows, Weights]) -> Loss:
        # The layers' output is still zero, so leave them out.
        return super().loss(eqx.tree_at(lambda d: d.network.layers, model, None, is_leaf=lambda x: x is None), batch)


def scale_to_data(dynamics: Dynamics, encoded: EncodedFrames) -> Dynamics:
    """Return the dynamics with their outputs on the scale at which the data changes."""
    pairs = gather_rows(load(rollouts_of(encoded, "train", 2, _affordable(4 * VAL_WINDOWS, encoded))))
    changes = np.diff(pairs.states, axis=1)
    speed = SPEED * np.sqrt(np.nansum(changes**2) / max(np.isfinite(changes).sum(), 1))
    return replace(dynamics, speed=max(float(speed), 1e-6))


def step_errors(dynamics: Dynamics, encoded: EncodedFrames) -> Iterator[States]:
    """Errors that the dynamics make in one frame."""
    examples = rollouts_of(encoded, "train", 2, at_home=encoded.with_mean)
    rng = np.random.default_rng(0)
    for _ in range(ERROR_BATCHES):
        chosen = rng.integers(np.shape(examples.times)[0], size=_affordable(VAL_WINDOWS, encoded))
        rollouts = gather_rows(load(examples, chosen))
        yield np.asarray(_misses(dynamics, rollouts, unroll=False))[np.isfinite(rollouts.states).all(axis=(1, 2)), 0]


def _affordable(windows: int, encoded: EncodedFrames) -> int:
    return int(np.clip(CHECKED_VALUES // encoded.basis.size, 4, windows))


@eqx.filter_jit
def _misses(dynamics: Dynamics, rollouts: StateWindows, unroll: bool) -> Float[Array, "batch leads size"]:
    velocity = partial(dynamics.velocity(), rollouts.drivers)
    steps = dynamics.steps_per_frame
    states = jnp.nan_to_num(rollouts.states)
    times = jnp.asarray(rollouts.times).T[..., None]

    def next_frame(state: State, ends: tuple[Array, Array]) -> tuple[State, Float[Array, "batch size"]]:
        size = (ends[1] - ends[0]) / steps
        for step in range(steps):
            state, *_slopes = midpoint_step(velocity, jnp.add, ends[0] + step * size, state, size)
        return state, to_flat(state)

    start = to_state(states[:, 0], len(dynamics.graph))
    return jax.lax.scan(next_frame, start, (times[:-1], times[1:]), unroll=unroll)[1].swapaxes(0, 1) - states[:, 1:]


def _weights(rollouts: StateWindows) -> Weights:
    """Return weights with a mean of one, which leave out the leads at which a frame is missing."""
    known = jnp.isfinite(jnp.asarray(rollouts.states)[..., 0])
    counted = known[:, :1] & known[:, 1:]
    return counted * counted.size / jnp.maximum(counted.sum(), 1)
