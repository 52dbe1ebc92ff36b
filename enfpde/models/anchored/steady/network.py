"""A neural operator whose layers are like the iterations of a spectral solver.

Such a solver multiplies the gradient by the coefficient at each point, and applies a Green's function to that flux
(Moulinec and Suquet, 1998). Each layer here learns both steps.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.models.anchored.steady.waves import Waves

GATE_LIMIT = 2  # that the second factor of a product levels off at, so that layers cannot explode
FILTER_SPREAD = 0.15  # of the random weights by which a new filter departs from a constant


class PointwiseMLP(eqx.Module):
    hidden: Float[Array, "hidden inputs"]
    bias: Float[Array, " hidden"]
    output: Float[Array, "outputs hidden"]

    def __init__(self, inputs: int, hidden: int, outputs: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.hidden = _random_matrix(hidden, inputs, keys[0])
        self.bias = jax.random.normal(keys[1], (hidden,)) / 3
        self.output = _random_matrix(outputs, hidden, keys[2])

    def __call__(self, fields: Float[Array, "inputs points"]) -> Float[Array, "outputs points"]:
        return self.output @ jax.nn.squareplus(self.hidden @ fields + self.bias[:, None], 1)


class OperatorLayer(eqx.Module):
    factors: Float[Array, "2*width width"]
    bias: Float[Array, " 2*width"]
    inner: Float[Array, "width functions"]
    mixing: Float[Array, "width width"]
    outer: Float[Array, "width functions"]
    local: Float[Array, "width width"]
    distant: Float[Array, "width width"]

    def __init__(self, width: int, functions: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 5)
        filters = FILTER_SPREAD * jax.random.normal(keys[0], (2, width, functions))
        self.inner, self.outer = filters.at[..., 0].add(0.5)
        self.factors = _random_matrix(2 * width, width, keys[1])
        self.bias = jnp.zeros(2 * width)
        self.mixing = _random_matrix(width, width, keys[2])
        self.local = _random_matrix(width, width, keys[3]) / 3
        self.distant = _random_matrix(width, width, keys[4]) / 3

    def __call__(self, state: Float[Array, "width points"], waves: Waves) -> Float[Array, "width points"]:
        first, second = jnp.split(self.factors @ state + self.bias[:, None], 2)
        products = first * second * jax.lax.rsqrt(1 + (second / GATE_LIMIT) ** 2)
        spectra = (self.inner @ waves.filters) * waves.to_spectrum(products)
        spectra = (self.outer @ waves.filters) * (self.mixing @ spectra)
        return state + self.local @ products + self.distant @ waves.from_spectrum(spectra)


class OperatorNetwork(eqx.Module):
    lift: PointwiseMLP
    layers: list[OperatorLayer]
    head: Float[Array, "channels width"]
    error_head: PointwiseMLP

    def __init__(
        self, inputs: int, channels: int, width: int, layers: int, functions: int, *, key: PRNGKeyArray
    ) -> None:
        lift_key, error_key, *layer_keys = jax.random.split(key, layers + 2)
        self.lift = PointwiseMLP(inputs, 2 * width, width, key=lift_key)
        self.layers = [OperatorLayer(width, functions, key=each) for each in layer_keys]
        self.head = jnp.zeros((channels, width))
        self.error_head = PointwiseMLP(width, width, channels, key=error_key)

    def __call__(
        self, inputs: Float[Array, "inputs points"], waves: Waves
    ) -> tuple[Float[Array, "points channels"], Float[Array, "points channels"]]:
        """Return the field, and the logarithm of the size of its error, up to a constant."""
        state = self.lift(inputs)
        for layer in self.layers:
            state = layer(state, waves)
        # The layers are there to get the field right, and not to foretell their errors.
        return (self.head @ state).T, self.error_head(jax.lax.stop_gradient(state)).T


def _random_matrix(rows: int, columns: int, key: PRNGKeyArray) -> Float[Array, "rows columns"]:
    return jax.random.normal(key, (rows, columns)) / columns**0.5
