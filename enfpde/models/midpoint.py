"""The midpoint rule. It is of second order, between steps too."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PyTree

Velocity = Callable[[Any, PyTree], PyTree]  # time, state → tangent
Advance = Callable[[PyTree, PyTree], PyTree]  # state, tangent → state


def integrate_flat(velocity: Velocity, start: Array, times: Float[Array, " times"], steps_per_frame: int) -> Array:
    """Return the states at ascending `times`, in a vector space and with no gradient. It traces sooner than diffrax."""
    size = 1 / steps_per_frame

    def step(last: tuple[Array, ...]) -> tuple[Array, ...]:
        taken, _, state, *_ = last
        return taken + 1, state, *midpoint_step(velocity, jnp.add, taken * size, state, size)

    def reach(last: tuple[Array, ...], time: Array) -> tuple[tuple[Array, ...], Array]:
        last = taken, before, _, first, second = jax.lax.while_loop(lambda last: last[0] < time, step, last)
        return last, before + partial_increment(time - (taken - 1), first, second)

    unstarted: tuple[Array, ...] = jnp.zeros(()), start, start, 0 * start, 0 * start
    return jax.lax.scan(reach, unstarted, times * steps_per_frame)[1]


def midpoint_step(velocity: Velocity, advance: Advance, time: Any, state: PyTree, size: Any) -> tuple[PyTree, ...]:
    """Return the next state, and the increments found at the start and in the middle."""
    first = scaled(velocity(time, state), size)
    second = scaled(velocity(time + size / 2, advance(state, scaled(first, 0.5))), size)
    return advance(state, second), first, second


def partial_increment(share: Any, first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: (share - share**2) * a + share**2 * b, first, second)


def scaled(tangent: PyTree, factor: ArrayLike) -> PyTree:
    return jax.tree.map(lambda leaf: factor * leaf, tangent)
