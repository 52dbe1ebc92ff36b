"""Running dynamics that take whole frames over any duration, with a forcing."""

from functools import partial
from math import ceil
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from enfpde.inference.model import Forcing
from enfpde.inference.programs import compiled

WHOLE = 1e-3  # of a frame. Times that are so near to a whole frame count as one.

State = TypeVar("State", bound=Any)  # a named tuple with `drivers`, and the part of a frame that is `pending`


class Stepper(Protocol[State]):
    def stepped(self, state: State, frames: Float[Array, ""]) -> State:
        """Return the state at most one frame later."""


class Extrapolation(NamedTuple):
    """What the dynamics do with parameters beyond those of the training data was never checked."""

    distance: Float[Array, ""]  # from their range, in their standard deviations
    sensitivity: Float[Array, ""]  # the change that one standard deviation makes to the field in a frame

    def variance(self, frames: Float[Array, ""]) -> Float[Array, ""]:
        """Return the size of the error, which is taken to be as large as the effect that is extrapolated."""
        return (self.distance * jnp.tanh(self.sensitivity * frames)) ** 2


@compiled
def advance(
    stepper: Stepper[State], state: State, frames: float | Array, forcing: Forcing | None, settles: bool | Array
) -> tuple[State, State]:
    """Advance a state by some frames. The times of the `forcing` count from now.

    The dynamics run whole frames alone, so any durations with one sum give one result. `grad` passes through unless
    `frames` is an array.

    Returns:
        The state to go on from, in which a part of a frame may be pending. If it `settles`, also the state with that
        part run. One loop takes both kinds of step, so that the dynamics compile once.
    """
    pending = state.pending
    held = state.drivers.forcing
    total = pending + frames
    whole = jnp.floor(total + WHOLE)
    partly = settles & (total - whole > WHOLE)

    def forced(state: State, start: Array, end: Array) -> State:
        """Give a state the forcing of its next span. A frame that had begun keeps the forcing that it began with."""
        if forcing is None or held is None:
            return state
        span = forcing.over(start - pending, end - pending)
        begun = (start == 0) & (pending > WHOLE)
        span = jax.tree.map(lambda new, old: new.at[0].set(jnp.where(begun, old[0], new[0])), span, held)
        return state._replace(drivers=state.drivers._replace(forcing=span))

    def step(index: Array, last: tuple[State, State]) -> tuple[State, State]:
        end = jnp.where(index < whole, index + 1.0, total)
        return last[1], stepper.stepped(forced(last[1], index + 0.0, end), end - index)

    def step_if_due(index: Array, last: tuple[State, State]) -> tuple[State, State]:
        return jax.lax.cond(index < whole + partly, step, lambda _, last: last, index, last)

    if isinstance(frames, Array):
        before, after = jax.lax.fori_loop(0, (whole + partly).astype(int), step, (state, state))
    else:
        before, after = jax.lax.fori_loop(0, ceil(frames + WHOLE) + int(settles), step_if_due, (state, state))
    later = jax.tree.map(partial(jnp.where, partly), before, after)
    return forced(later, whole, total)._replace(pending=total - whole), after._replace(pending=jnp.zeros(()))


@compiled
def settle(stepper: Stepper[State], state: State) -> State:
    """Run the part of a frame that is pending."""
    state = jax.lax.cond(state.pending > WHOLE, lambda: stepper.stepped(state, state.pending), lambda: state)
    return state._replace(pending=jnp.zeros(()))
