"""A sharper prior for sparse readings: that of the training states which resemble a first guess.

The states of a nonlinear flow lie near a curved surface. One Gaussian must hold all of it, and a local one need not.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import lapack

from enfpde.models.anchored.gaussian import Gaussian
from enfpde.models.anchored.linear import inverse
from enfpde.models.anchored.space import NEARLY_WHOLE, Evidence

NEIGHBOURS = 1024
LARGEST_SHARE = 1 / 8  # of all the states, beyond which neighbours are no longer local
GLOBAL_SHARE = 0.2  # of the covariance, so that what no neighbour shows stays possible
SHARP_GUESS = 0.25  # its variance, against the square radius of its neighbourhood


class Analogues(NamedTuple):
    """Every example counts once in each of the orders."""

    examples: Float[np.ndarray, "examples size"]
    orders: Int[np.ndarray, "orders size"]

    @classmethod
    def none(cls) -> "Analogues":
        return cls(np.zeros((0, 0), np.float32), np.zeros((0, 0), int))

    def sharpen(self, prior: Gaussian, evidence: Evidence) -> Gaussian:
        count = min(NEIGHBOURS, int(LARGEST_SHARE * len(self.examples) * len(self.orders)))
        if count < 2 or evidence.share > NEARLY_WHOLE:
            return prior
        guess = prior.given(evidence)
        distances = self._square_distances(guess.mean)
        radius = np.partition(distances, count, axis=None)[count]
        examples, orders = np.nonzero(distances < radius)
        # The neighbours of a vague guess would claim more than the readings know.
        if not len(examples) or np.sum(lapack.dtrtri(guess.precision_root)[0] ** 2) > SHARP_GUESS * radius:
            return prior
        states = self.examples[examples[:, None], self.orders[orders]]
        weights = radius - distances[examples, orders]  # none at the rim, so the prior is continuous in the readings
        local = np.cov(states, rowvar=False, aweights=weights, bias=True)
        covariance = (1 - GLOBAL_SHARE) * local + GLOBAL_SHARE * inverse(prior.precision)
        return prior._replace(mean=np.average(states, axis=0, weights=weights), precision=inverse(covariance))

    def reordered(self, order: Int[np.ndarray, " size"]) -> "Analogues":
        return self._replace(orders=self.orders[:, order]) if self.orders.size else self

    def _square_distances(self, state: Float[np.ndarray, " size"]) -> Float[np.ndarray, "examples orders"]:
        products = self.examples @ state[np.argsort(self.orders)].T
        return np.sum(self.examples**2, axis=1)[:, None] - 2 * products + state @ state
