"""A sharper prior for sparse readings: that of the training states which resemble a first guess.

The states of a nonlinear flow lie near a curved surface. One Gaussian must hold all of it, and a local one need not.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_solve, inv

from enfpde.model.anchored.encoder import Evidence, Prior, Square

NEIGHBOURS = 1024
LARGEST_SHARE = 1 / 8  # of all the states, beyond which neighbours are no longer local
GLOBAL_SHARE = 0.2  # of the covariance, so that what no neighbour shows stays possible
NEARLY_WHOLE = 0.9  # of a frame, which then needs no prior
SHARP_GUESS = 0.25  # its variance, against the square radius of its neighbourhood


class Analogues(NamedTuple):
    """Every example counts once in each of the orders."""

    examples: Float[np.ndarray, "examples size"]
    orders: Int[np.ndarray, "orders size"]
    metric: Square  # of the field's MSE. The anchors' symmetries leave it unchanged.

    @classmethod
    def none(cls) -> "Analogues":
        return cls(np.zeros((0, 0), np.float32), np.zeros((0, 0), int), np.zeros((0, 0), np.float32))

    def sharpen(self, prior: Prior, evidence: Evidence) -> Prior:
        count = min(NEIGHBOURS, int(LARGEST_SHARE * len(self.examples) * len(self.orders)))
        if count < 2 or evidence.weight > NEARLY_WHOLE * prior.full_weight:
            return prior
        guess = prior.given(evidence)
        distances = self._square_distances(guess.mean)
        radius = np.partition(distances, count, axis=None)[count]
        examples, orders = np.nonzero(distances < radius)
        # The neighbours of a vague guess would claim more than the readings know.
        if not len(examples) or np.trace(cho_solve((guess.precision_root, False), self.metric)) > SHARP_GUESS * radius:
            return prior
        states = self.examples[examples[:, None], self.orders[orders]]
        weights = radius - distances[examples, orders]  # none at the rim, so the prior is continuous in the readings
        local = np.cov(states, rowvar=False, aweights=weights, bias=True)
        covariance = (1 - GLOBAL_SHARE) * local + GLOBAL_SHARE * inv(prior.precision)
        return prior._replace(mean=np.average(states, axis=0, weights=weights), precision=inv(covariance))

    def reordered(self, order: Int[np.ndarray, " size"]) -> "Analogues":
        return self._replace(orders=self.orders[:, order]) if self.orders.size else self

    def _square_distances(self, state: Float[np.ndarray, " size"]) -> Float[np.ndarray, "examples orders"]:
        pull, squares = self.metric @ state, np.sum(self.examples @ self.metric * self.examples, axis=1)
        return squares[:, None] - 2 * self.examples @ pull[np.argsort(self.orders)].T + state @ pull
