"""Small pieces that both models use."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

# The least-squares odd polynomial for sin 2πu on [−½, ½], highest power first. It is good to 1e-7.
SINE_COEFFICIENTS = (-12.26885994, 41.20374363, -76.57968785, 81.59613876, -41.34141939, 6.28318279)


@jax.custom_jvp
def sine(turns: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """sin 2π·turns. XLA's own sine is not vectorised on CPUs, and would take most of a training step."""
    reduced = turns - jnp.floor(turns + 0.5)
    series = jnp.zeros_like(reduced)
    for coefficient in SINE_COEFFICIENTS:
        series = series * reduced**2 + coefficient
    return reduced * series


sine.defjvps(lambda tangent, _, turns: 2 * np.pi * sine(turns + 0.25) * tangent)


class Dense(eqx.Module):
    """An affine map of the last axis. Its outputs start `gain` times the size of its inputs."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, *, key: PRNGKeyArray) -> None:
        self.weight = gain / inputs**0.5 * jax.random.normal(key, (inputs, outputs))
        self.bias = jnp.zeros(outputs)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return x @ self.weight + self.bias


class FourierFeatures(eqx.Module):
    """Sines and cosines of random projections. `frequency` is their spread, in cycles per unit."""

    frequencies: Float[Array, "inputs features"]
    phases: Float[Array, " features"]

    def __init__(self, inputs: int, features: int, frequency: float, *, key: PRNGKeyArray) -> None:
        self.frequencies = jnp.tile(frequency * jax.random.normal(key, (inputs, features // 2)), 2)
        self.phases = jnp.repeat(jnp.array([0, 0.25]), features // 2)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        return sine(jnp.matmul(x, self.frequencies, precision="highest") + self.phases)


def normalise(x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
    """Layer normalisation. A dense layer always follows, so it needs no scale or shift of its own."""
    return jax.nn.standardize(x, variance=jnp.var(x, axis=-1, keepdims=True))
