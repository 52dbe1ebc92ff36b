"""A sharper prior for sparse readings: that of the training states which resemble a first guess.

The states of a nonlinear flow lie near a curved surface. One Gaussian must hold all of it, and a local one need not.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.inference.extended.belief import Belief

NEIGHBOURS = 1024
LARGEST_SHARE = 1 / 8  # of all the states, beyond which neighbours are no longer local
GLOBAL_SHARE = 0.2  # of the covariance, so that what no neighbour shows stays possible
SHARP_GUESS = 0.25  # its variance, against the square radius of its neighbourhood


class Analogues(NamedTuple):
    """Every example counts once in each of the orders."""

    examples: Float[Any, "examples size"]
    orders: Int[Any, "orders size"]

    @classmethod
    def none(cls) -> "Analogues":
        return cls(np.zeros((0, 0), np.float32), np.zeros((0, 0), int))

    @property
    def neighbours(self) -> int:
        return min(NEIGHBOURS, int(LARGEST_SHARE * len(self.examples) * len(self.orders)))

    def sharpened(self, prior: Belief, guess: Belief, level: Float[Array, ""]) -> Belief:
        """`level` is the factor by which the beliefs' variances exceed those of the states."""
        nearness, pairs = jax.lax.top_k(-self._square_distances(guess.state).ravel(), self.neighbours + 1)
        radius, weights = -nearness[-1], nearness - nearness[-1]  # none at the rim, so the prior is continuous

        def local() -> Belief:
            examples, orders = jnp.divmod(pairs[:-1], len(self.orders))
            states, shares = self.examples[examples[:, None], self.orders[orders]], weights[:-1] / weights.sum()
            departures = jnp.sqrt((1 - GLOBAL_SHARE) * level * shares + 1e-12)[:, None] * (states - shares @ states)
            root = jnp.linalg.qr(jnp.vstack([departures, GLOBAL_SHARE**0.5 * prior.root.T]), mode="r").T
            return prior._replace(state=shares @ states, root=root)

        # The neighbours of a vague guess would claim more than the readings know.
        sharp = (jnp.sum(guess.root**2) <= level * SHARP_GUESS * radius) & (weights[0] > 0)
        return jax.lax.cond(sharp, local, lambda: prior)

    def reordered(self, order: Int[np.ndarray, " size"]) -> "Analogues":
        return self._replace(orders=self.orders[:, order]) if self.orders.size else self

    def _square_distances(self, state: Float[Array, " size"]) -> Float[Array, "examples orders"]:
        products = self.examples @ state[jnp.argsort(self.orders)].T
        return jnp.sum(self.examples**2, axis=1)[:, None] - 2 * products + state @ state
