from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

Step = Callable[[PyTree], PyTree]


def repeated(step: Step, count: int) -> Step:
    return lambda state: jax.lax.fori_loop(0, count, lambda _, state: step(state), state)


def trajectory(to_first: Step, to_next: Step, start: PyTree, frames: int) -> PyTree:
    """Return the state at each frame, along a new first axis."""
    first = to_first(start)
    _, later = jax.lax.scan(lambda state, _: (to_next(state),) * 2, first, length=frames - 1)
    return jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, later)
