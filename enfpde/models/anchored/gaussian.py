"""A Gaussian over states with a dense covariance, and its posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_solve, cholesky, solve_triangular

from enfpde.inference.memory import remember
from enfpde.models.anchored.linear import Square, States
from enfpde.models.anchored.space import Evidence


class Posterior(NamedTuple):
    mean: Float[np.ndarray, " size"]
    precision_root: Square  # upper triangular

    def departures(self, noise: States) -> States:
        """Standard normal noise becomes samples, less the mean."""
        return solve_triangular(self.precision_root, noise.T, check_finite=False).T


class Gaussian(NamedTuple):
    mean: Float[np.ndarray, " size"]
    precision: Square
    noise: float  # the variance of what the basis cannot show

    def given(self, evidence: Evidence) -> Posterior:
        root, pull = _factorised(self, evidence.gram)
        return Posterior(cho_solve((root, False), evidence.projection / self.noise + pull, check_finite=False), root)


@remember(1)
def _factorised(prior: Gaussian, gram: Square) -> tuple[Square, Float[np.ndarray, " size"]]:
    return cholesky(gram / prior.noise + prior.precision), prior.precision @ prior.mean
