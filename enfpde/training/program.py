"""Many steps of training as one compiled program, with their batches, checks on val, and setbacks."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from enfpde.training.devices import Replicas
from enfpde.training.feed import draw
from enfpde.training.phase import AbstractPhase, Model, PhaseData

WARM_UP = 100  # steps, or a tenth of a short phase
CHECKS = 12  # validations in a phase, beside the one before it
DIVERGED_ABOVE = 10  # times the training error at the last good check
PATIENCE = 4  # checks in a row that bring no gain on val, after which a phase ends
A_GAIN = 0.01  # the share by which val must fall for a check to count as progress
CONFIRMED_ABOVE = 2  # times the error on val there, which unlike a few batches does not vary by chance

Log = Float[Array, "checks 2"]  # the errors on train and val; NaN for a check that was not passed


class Iterate(NamedTuple):
    step: Int[Array, ""]
    weights: PyTree
    optimiser: optax.OptState


class TrainingState(NamedTuple):
    """All that a phase remembers."""

    steps: Int[Array, ""]  # that it is to take; zero until a budget of time has been turned into them
    now: Iterate
    error_sum: Float[Array, ""]  # over the steps since `good`
    good: Iterate  # at the last check that passed
    good_error: Float[Array, ""]
    setbacks: Int[Array, ""]  # each halves the learning rate
    best_weights: PyTree
    best_val: Float[Array, ""]  # NaN before the first check
    # Gains count from the last check, not the best: a high learning rate does harm until it has decayed.
    last_val: Float[Array, ""]
    stale: Int[Array, ""]  # checks in a row without one

    @property
    def improving(self) -> Bool[Array, ""]:
        return self.stale < PATIENCE

    @property
    def checks(self) -> Int[Array, " checks"]:
        """The steps after which they come."""
        return -(-self.steps * np.arange(CHECKS + 1) // CHECKS)

    @property
    def rate(self) -> Float[Array, ""]:
        """The learning rate as a share of its peak. It rises in a line, and falls to zero along a cosine."""
        step = self.now.step
        warm_up = jnp.minimum(self.steps // 10, WARM_UP)
        rising = 0.01 + 0.99 * step / jnp.maximum(warm_up, 1)
        falling = jnp.cos(np.pi / 2 * (step - warm_up) / (self.steps - warm_up)) ** 2
        return 0.5**self.setbacks * jnp.where(step < warm_up, rising, falling)


@dataclass(frozen=True, eq=False)
class Program(Generic[Model]):
    phase: AbstractPhase[Model]
    skeleton: Model  # the model without its arrays
    replicas: Replicas
    timed: bool = False  # a phase with a budget of time uses all of it

    @cached_property
    def optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(1.0), self.phase.optimiser())

    def start(self, weights: PyTree, steps: Int[Array, ""]) -> TrainingState:
        first = Iterate(jnp.zeros((), int), weights, self.optimiser.init(weights))
        none = first.step
        worst = jnp.float32(np.inf)
        return TrainingState(steps, first, jnp.zeros(()), first, worst, none, weights, jnp.float32(np.nan), worst, none)

    def advance(
        self, arrays: Model, data: PhaseData, seed: Array, state: TrainingState, until: Int[Array, ""]
    ) -> tuple[TrainingState, Log]:
        """Train to the step `until`, a setback or the last gain. The result does not depend on where the stops fall."""
        model = eqx.combine(arrays, self.skeleton)
        checks = state.checks
        key = jax.random.key(seed)

        def to_next_check(last: tuple[TrainingState, Log]) -> tuple[TrainingState, Log]:
            state, log = last
            index = jnp.where(jnp.isnan(state.best_val), 0, jnp.sum(checks <= state.good.step))
            end = jnp.minimum(checks[index], until)
            state = jax.lax.while_loop(
                lambda state: (state.now.step < end) & jnp.isfinite(state.error_sum),
                lambda state: self.step(model, data, key, state),
                state,
            )
            due = (state.now.step == checks[index]) | ~jnp.isfinite(state.error_sum)
            state, errors = jax.lax.cond(
                due, lambda: self._check(model, data.val, state), lambda: (state, jnp.full(2, np.nan, float))
            )
            return state, log.at[index].set(errors)

        def goes_on(last: tuple[TrainingState, Log]) -> Bool[Array, ""]:
            return (last[0].now.step < until) & (last[0].setbacks == state.setbacks) & last[0].improving

        return jax.lax.while_loop(goes_on, to_next_check, (state, jnp.full((len(checks), 2), np.nan, float)))

    def step(self, model: Model, data: PhaseData, key: PRNGKeyArray, state: TrainingState) -> TrainingState:
        phase = self.phase
        step, weights, memory = state.now
        examples_key, batch_key = jax.random.split(jax.random.fold_in(key, step))
        batch = phase.batch(draw(data.examples, phase.examples_per_step, examples_key), data.common, batch_key)
        slope = jax.grad(lambda weights, share: phase.loss(phase.with_weights(weights, model), share), has_aux=True)
        gradients, error = self.replicas.mean(partial(slope, weights), batch, phase.batch_axes)
        updates, memory = self.optimiser.update(gradients, memory, weights)
        weights = optax.apply_updates(weights, optax.tree.scale(state.rate, updates))
        return state._replace(
            now=Iterate(step + 1, weights, memory),
            error_sum=state.error_sum + error,
            good_error=jnp.where(step == 0, error, state.good_error),
        )

    def _check(
        self, model: Model, val_examples: PyTree, state: TrainingState
    ) -> tuple[TrainingState, Float[Array, "2"]]:
        now = state.now
        first = jnp.isnan(state.best_val)
        train = state.error_sum / jnp.maximum(now.step - state.good.step, 1)
        val = self.phase.validate(self.phase.with_weights(now.weights, model), val_examples)
        jumped = (train > DIVERGED_ABOVE * state.good_error + 1e-9) & (val > CONFIRMED_ABOVE * state.last_val)
        failed = ~first & (jumped | ~jnp.isfinite(train + val))

        def passed() -> TrainingState:
            better = first | (val < state.best_val)
            own = now.weights, jnp.nan_to_num(val, nan=np.inf, posinf=np.inf)
            weights, least = jax.lax.cond(better, lambda: own, lambda: (state.best_weights, state.best_val))
            return state._replace(
                good=now,
                good_error=train,
                best_weights=weights,
                best_val=least,
                last_val=val,
                stale=jnp.where(self.timed | first | (val < (1 - A_GAIN) * state.last_val), 0, state.stale + 1),
            )

        state = jax.lax.cond(failed, lambda: state._replace(now=state.good, setbacks=state.setbacks + 1), passed)
        return state._replace(error_sum=jnp.zeros(())), jnp.where(failed | first, np.nan, jnp.stack([train, val]))
