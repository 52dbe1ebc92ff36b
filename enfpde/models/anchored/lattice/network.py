"""One frame from the last, as a pseudo-spectral solver takes it: filter, multiply at each point, and filter again."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from enfpde.inference.extended.belief import Map
from enfpde.models.anchored.lattice.filters import EVEN, ODD, Filters, Spectra, inverted, transformed

FIRST_SIZE = 0.3  # of a filter's weights
SOURCE_PACE = 0.1  # against the other weights, which each learn from every point


class Layer(eqx.Module):
    """Each of its units is the product of two filtered fields, filtered."""

    mixing: Float[Array, "2*units inputs"]
    inner: Float[Array, "2*units functions"]
    bias: Float[Array, " 2*units"]
    outer: Float[Array, "units functions"]

    def __init__(self, inputs: int, units: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.mixing = jax.random.normal(keys[0], (2 * units, inputs)) / inputs**0.5
        self.inner = FIRST_SIZE * jax.random.normal(keys[1], (2 * units, EVEN + ODD))
        self.bias = jnp.zeros(2 * units)
        self.outer = FIRST_SIZE * jax.random.normal(keys[2], (units, EVEN + ODD))

    def __call__(self, inputs: Spectra, filters: Filters, shape: tuple[int, ...]) -> Spectra:
        factors = inverted(filters(self.inner, _mixed(self.mixing, inputs)), shape)
        first, second = jnp.split(factors + self.bias.reshape(-1, *[1] * len(shape)), 2)
        return filters(self.outer, transformed(first * second))


class Network(eqx.Module):
    """All that learns. Each layer sees the inputs and all earlier units, so two of them hold a Runge-Kutta step."""

    linear: Float[Array, "channels functions"]
    layers: list[Layer]
    head: Float[Array, "channels features"]
    source: Float[Array, "#points channels"]  # what each point gains in any frame

    def __init__(
        self, channels: int, drivers: int, units: int, layers: int, sources: int, *, key: PRNGKeyArray
    ) -> None:
        inputs, keys = 2 * channels + drivers, jax.random.split(key, layers)
        self.linear = jnp.zeros((channels, EVEN + ODD))
        self.layers = [Layer(inputs + units * depth, units, key=each) for depth, each in enumerate(keys)]
        self.head = jnp.zeros((channels, drivers + units * layers))
        self.source = jnp.zeros((sources, channels))


class Stepper(eqx.Module):
    network: Network
    filters: Filters
    nearest: Int[Any, "*space"]  # the point of the support whose value each of the padded grid has
    own: Int[Any, " points"]  # where each point of the support lies in that grid
    void: Float[Any, "points #one"]  # its nearness to a wall or a hole, if there are any
    mean: Map  # that the values are anomalies from
    propagator: Float[Any, "channels functions"]  # the best filter alone, which the network corrects
    passband: Float[Any, "channels *waves"]  # no frame has the other waves, so nothing could teach them to decay
    pace: Float[Any, " channels"]  # the RMS error of that filter
    limit: Float[Any, ""]  # beyond which no value goes, since products would explode

    def __call__(self, anomalies: Map, drivers: Float[Array, "points drivers"], frames: Float[Array, ""]) -> Map:
        network, shape, (_, channels) = self.network, self.nearest.shape, anomalies.shape
        inputs = transformed(self.laid(jnp.hstack([anomalies + self.mean, drivers, self.void])))
        moved = self.filters(self.propagator + self.pace[:, None] * network.linear, inputs[:channels])
        features = jnp.concatenate([moved, inputs])
        for layer in network.layers:
            features = jnp.concatenate([features, layer(features, self.filters, shape)])
        later = moved + _mixed(self.pace[:, None] * network.head, features[2 * channels :])
        values = inverted(self.passband * later, shape).reshape(channels, -1)[:, self.own].T
        values = jnp.clip(values + SOURCE_PACE * self.pace * network.source, -self.limit, self.limit)
        return anomalies + frames * (values - self.mean - anomalies)

    def laid(self, values: Float[Any, "points fields"]) -> Float[Any, "fields *space"]:
        return values.T[:, self.nearest]


def _mixed(matrix: Float[Array, "outputs inputs"], spectra: Spectra) -> Spectra:
    return jax.lax.complex(jnp.tensordot(matrix, spectra.real, 1), jnp.tensordot(matrix, spectra.imag, 1))
