"""A sharper prior for sparse readings: that of the training states which resemble a first guess.

The states of a nonlinear flow lie near a curved surface. One Gaussian must hold all of it, and a local one need not.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.inference.ensemble.belief import Belief

NEIGHBOURS = 1024  # training states that a prior is made from, at most
LARGEST_SHARE = 1 / 8  # of all the states, beyond which neighbours are no longer local
VAGUE = 0.25  # the variance of a guess, against the square radius of its neighbourhood, from which that tells nothing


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

    def sharpen(self, prior: Belief, guess: Belief) -> Belief:
        """Return the Gaussian of the guess' neighbours, with a share of the prior's covariance.

        The vaguer the guess, the larger that share, or the neighbours would claim more than the readings know.
        """
        nearness, pairs = jax.lax.top_k(-self._square_distances(guess.state).ravel(), self.neighbours + 1)
        square_radius = -nearness[-1]
        weights = nearness[:-1] - nearness[-1] + 1e-20  # none at the rim, so that the result is continuous
        weights = weights / weights.sum()
        vagueness = jnp.sum(guess.root**2) / (VAGUE * square_radius + 1e-20)

        def blend() -> Belief:
            examples, orders = jnp.divmod(pairs[:-1], len(self.orders))
            states = self.examples[examples[:, None], self.orders[orders]]
            mean = weights @ states
            departures = jnp.sqrt((1 - vagueness) * weights + 1e-12)[:, None] * (states - mean)
            root = jnp.linalg.qr(jnp.vstack([departures, jnp.sqrt(vagueness + 1e-12) * prior.root.T]), mode="r").T
            return prior._replace(state=mean, root=root)

        return jax.lax.cond(vagueness < 1, blend, lambda: prior)

    def reordered(self, order: Int[np.ndarray, " size"]) -> "Analogues":
        return self._replace(orders=self.orders[:, order]) if self.orders.size else self

    def _square_distances(self, state: Float[Array, " size"]) -> Float[Array, "examples orders"]:
        products = self.examples @ state[jnp.argsort(self.orders)].T
        return jnp.sum(self.examples**2, axis=1)[:, None] - 2 * products + state @ state
