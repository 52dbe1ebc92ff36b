"""One frame from the last, as a pseudo-spectral solver takes it: filter, react at each point, and filter again."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from enfpde.inference.ensemble.belief import Map
from enfpde.models.anchored.lattice.filters import EVEN, ODD, Filters, Spectra, from_spectrum, to_spectrum

FIRST_SIZE = 0.03  # of the random weights by which a new filter departs from the identity
SOURCE_PACE = 0.1  # against the other weights, which each learn from every point


class Reaction(eqx.Module):
    """A pointwise MLP, which can learn any local function of the filtered fields."""

    hidden: Float[Array, "hidden 2*units"]
    bias: Float[Array, " hidden"]
    output: Float[Array, "units hidden"]

    def __init__(self, units: int, hidden: int, *, key: PRNGKeyArray) -> None:
        weight_key, bias_key = jax.random.split(key)
        self.hidden = jax.random.normal(weight_key, (hidden, 2 * units)) / (2 * units) ** 0.5
        self.bias = jax.random.normal(bias_key, (hidden,)) / 2
        self.output = jnp.zeros((units, hidden))

    def __call__(self, fields: Float[Array, "2*units points"]) -> Float[Array, "units points"]:
        return self.output @ jax.nn.squareplus(self.hidden @ fields + self.bias[:, None], 1)


class LatticeLayer(eqx.Module):
    """A layer of units. Each is the product of two filtered fields, as in advection, plus a reaction of all of them."""

    mixing: Float[Array, "2*units inputs"]
    inner: Float[Array, "2*units functions"]
    bias: Float[Array, " 2*units"]
    saturation: Float[Array, " units"]  # the inverse of the size that the second factor levels off at
    reaction: Reaction
    outer: Float[Array, "units functions"]

    def __init__(
        self, inputs: int, units: int, hidden: int, identity: Float[Any, " functions"], *, key: PRNGKeyArray
    ) -> None:
        keys = jax.random.split(key, 4)
        self.mixing = jax.random.normal(keys[0], (2 * units, inputs)) / inputs**0.5
        self.inner = identity + FIRST_SIZE * jax.random.normal(keys[1], (2 * units, EVEN + ODD))
        self.bias = jnp.zeros(2 * units)
        self.saturation = jnp.ones(units)
        self.reaction = Reaction(units, hidden, key=keys[3])
        self.outer = identity + FIRST_SIZE * jax.random.normal(keys[2], (units, EVEN + ODD))

    def __call__(self, inputs: Spectra, filters: Filters, shape: tuple[int, ...]) -> Spectra:
        filtered = from_spectrum(filters(self.inner, _mix(self.mixing, inputs)), shape)
        fields = filtered.reshape(len(filtered), -1) + self.bias[:, None]
        first, second = jnp.split(fields, 2)
        gate = second * jax.lax.rsqrt(1 + (self.saturation[:, None] * second) ** 2)  # a plain product would explode
        units = first * gate + self.reaction(fields)
        return filters(self.outer, to_spectrum(units.reshape(-1, *shape)))


class LatticeNetwork(eqx.Module):
    """All that learns. Each layer sees the inputs and all earlier units, so two of them hold a Runge-Kutta step."""

    linear: Float[Array, "channels functions"]
    layers: list[LatticeLayer]
    head: Float[Array, "channels features"]
    source: Float[Array, "#points channels"]  # what each point gains in any frame

    def __init__(
        self,
        channels: int,
        drivers: int,
        units: int,
        hidden: int,
        layers: int,
        sources: int,
        identity: Float[Any, " functions"],
        *,
        key: PRNGKeyArray,
    ) -> None:
        inputs = 2 * channels + drivers
        keys = jax.random.split(key, layers)
        self.linear = jnp.zeros((channels, EVEN + ODD))
        self.layers = [
            LatticeLayer(inputs + units * depth, units, hidden, identity, key=each) for depth, each in enumerate(keys)
        ]
        self.head = jnp.zeros((channels, drivers + units * layers))
        self.source = jnp.zeros((sources, channels))


class LatticeStepper(eqx.Module):
    network: LatticeNetwork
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
        """Return the anomalies so many frames later. A part of a frame takes that part of a whole frame's change."""
        network = self.network
        shape = self.nearest.shape
        channels = anomalies.shape[1]
        inputs = self.spectra(jnp.hstack([anomalies + self.mean, drivers, self.void]))
        moved = self.filters(self.propagator + self.pace[:, None] * network.linear, inputs[:channels])
        features = jnp.concatenate([moved, inputs])
        for layer in network.layers:
            features = jnp.concatenate([features, layer(features, self.filters, shape)])
        later = moved + _mix(self.pace[:, None] * network.head, features[2 * channels :])
        values = from_spectrum(self.passband * later, shape).reshape(channels, -1)[:, self.own].T
        values = jnp.clip(values + SOURCE_PACE * self.pace * network.source, -self.limit, self.limit)
        return anomalies + frames * (values - self.mean - anomalies)

    def spectra(self, fields: Float[Array, "points fields"]) -> Spectra:
        """Return the spectra of fields on the support, laid out on the padded grid."""
        return to_spectrum(fields.T[:, self.nearest])


def _mix(matrix: Float[Array, "outputs inputs"], spectra: Spectra) -> Spectra:
    return jax.lax.complex(jnp.tensordot(matrix, spectra.real, 1), jnp.tensordot(matrix, spectra.imag, 1))
