"""A small network that tells where a forecast errs more than is usual at its lead, as it does at a front.

It sees only the sizes of things, such as how rough the state is and how fast it changes. So it serves any form and
geometry, and keeps the model's symmetry. A node is a point of the lattice or an anchor.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

SMOOTHING_PASSES = 3  # over the neighbours, which give the wider of its two views of each node
SMALLEST_SQUARE = 1e-10  # of scaled values, below which single precision tells little

Features = Float[Array, "*nodes features"]


class ErrorNetwork(NamedTuple):
    """One hidden layer, from standardised features to the log of a factor for each channel."""

    hidden_weight: Float[Any, "features hidden"]
    hidden_bias: Float[Any, " hidden"]
    output_weight: Float[Any, "hidden channels"]
    output_bias: Float[Any, " channels"]

    def __call__(self, features: Features) -> Float[Array, "*nodes channels"]:
        hidden = jnp.tanh(features @ self.hidden_weight + self.hidden_bias)
        return hidden @ self.output_weight + self.output_bias


class ErrorHead(NamedTuple):
    neighbours: Int[Any, "nodes neighbours"]  # each node and its nearest. With no nodes, every factor is one.
    variability: Float[Any, "nodes channels"]  # of the climate there, against a typical place's
    feature_range: Float[Any, "2 features"]  # that it learned from
    network: ErrorNetwork

    @classmethod
    def none(cls) -> Self:
        nothing = np.zeros((0, 0), np.float32)
        return cls(nothing.astype(np.int32), nothing, nothing, ErrorNetwork(nothing, nothing, nothing, nothing))

    @property
    def is_trained(self) -> bool:
        return bool(self.feature_range.size)

    def features(
        self, state: Float[Array, "nodes groups width"], activity: Float[Array, "2 nodes groups"], age: Array
    ) -> Features:
        """Return the logs of the state's size, roughness and activity: at each node, around it, and overall."""
        roughness = jnp.sum((state - self._average(state)) ** 2, axis=-1)
        own = jnp.hstack([jnp.sum(state**2, axis=-1), roughness, activity[0], activity[1] / jnp.maximum(age, 1)])
        near = wide = self._average(own)
        for _ in range(SMOOTHING_PASSES):
            wide = self._average(wide)
        overall = jnp.append(own.mean(axis=0), age)
        local = jnp.log(jnp.hstack([near, wide, self.variability]) + SMALLEST_SQUARE)
        return jnp.hstack([local, jnp.tile(jnp.log(overall + SMALLEST_SQUARE), (len(own), 1))])

    def log_factor(self, features: Features) -> Float[Array, "*nodes channels"]:
        """Return the log of the error's variance over the usual one. Features beyond its range count as at the edge."""
        low, high = self.feature_range
        standardised = (2 * features - low - high) / (high - low + 1e-3)
        return self.network(jnp.clip(standardised, -1, 1))

    def _average(self, values: Float[Array, "nodes *rest"]) -> Float[Array, "nodes *rest"]:
        return sum(values[column] for column in self.neighbours.T) / self.neighbours.shape[1]
