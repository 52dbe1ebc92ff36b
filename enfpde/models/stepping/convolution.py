"""A convolution over three nodes along each axis, as one matrix product: on a CPU its gradient is the quicker."""

from itertools import product

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.models.layers import Dense


class Convolution(eqx.Module):
    """Periodic axes wrap round, and the others are padded with zeros."""

    periodic: tuple[bool, ...] = eqx.field(static=True)
    dilation: int = eqx.field(static=True)
    mix: Dense

    def __init__(
        self, inputs: int, outputs: int, periodic: tuple[bool, ...], dilation: int = 1, *, key: PRNGKeyArray
    ) -> None:
        self.periodic = periodic
        self.dilation = dilation
        self.mix = Dense(3 ** len(periodic) * inputs, outputs, key=key)

    def __call__(self, field: Float[Array, "*shape inputs"]) -> Float[Array, "*shape outputs"]:
        shape = field.shape[:-1]
        step = self.dilation
        for axis, periodic in enumerate(self.periodic):
            margins = [(step, step) if each == axis else (0, 0) for each in range(field.ndim)]
            field = jnp.pad(field, margins, "wrap" if periodic else "constant")
        shifts = ([slice(start, start + size) for start in (0, step, 2 * step)] for size in shape)
        return self.mix(jnp.concatenate([field[shift] for shift in product(*shifts)], axis=-1))
