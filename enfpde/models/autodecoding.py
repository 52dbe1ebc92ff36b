"""Autodecoding (Park et al., 2019): a frame's code is whatever many steps of gradient descent find."""

from collections.abc import Callable

import jax
import optax
from jaxtyping import Array, Float, Int, PyTree
from pydantic import Field

from enfpde.configuration.settings import Settings


class AutodecodingSettings(Settings):
    steps: int = Field(300, ge=1, le=10_000)
    rate: float = Field(0.05, gt=0)  # Adam's, for codes, in training too


def descend(
    error: Callable[[PyTree, Int[Array, ""]], Float[Array, ""]], code: PyTree, steps: int, rate: float
) -> PyTree:
    """Lower a code's `error`, which also gets the number of the step. No gradient passes through the result."""
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def step(index: Int[Array, ""], last: tuple[PyTree, optax.OptState]) -> tuple[PyTree, optax.OptState]:
        code, memory = last
        change, memory = optimiser.update(jax.grad(error)(code, index), memory)
        return optax.apply_updates(code, change), memory

    return jax.lax.stop_gradient(jax.lax.fori_loop(0, steps, step, (code, optimiser.init(code)))[0])
