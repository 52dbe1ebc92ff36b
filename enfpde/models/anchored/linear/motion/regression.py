"""Regressions over all points of many hindcasts, whose weights are the same everywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Float

from enfpde.models.anchored.linear.ridge import cross_validated, from_the_others

RIDGES = 10.0 ** np.arange(-4, 2)  # relative to each regressor's sum of squares


@dataclass
class PooledRegression:
    """Each channel is fitted by itself: without each fold, and then from all."""

    folds: Sequence[int]  # of each hindcast
    fold_count: int
    scored: Float[np.ndarray, "hindcasts points channels"]  # the weight of each value, which is zero in a gap

    def ridge(
        self, regressors: Sequence[Float[np.ndarray, "points regressors"]], targets: np.ndarray, earlier: np.ndarray
    ) -> Float[np.ndarray, "folds+1 regressors channels"]:
        """Return weights that are drawn towards the `earlier` step's, since smooth forecasts pin few of them down."""
        shape = self.fold_count + 1, regressors[0].shape[1], targets.shape[2]
        weights = np.broadcast_to(earlier, shape).astype(np.float32)
        for channel in range(shape[2]):
            residuals = targets[..., channel] - [each @ weights[-1, :, channel] for each in regressors]
            grams, products = self._sums(regressors, residuals, self.scored[..., channel])
            scale = np.diagonal(grams.sum(axis=0))
            change = cross_validated(grams, products[..., None], (ridge * scale for ridge in RIDGES)).weights
            weights[..., channel] = weights[-1, :, channel] + change[..., 0]
        return weights

    def non_negative(
        self, regressors: Sequence[Float[np.ndarray, "points channels regressors"]], targets: np.ndarray
    ) -> Float[np.ndarray, "folds+1 channels regressors"]:
        """Return the least-squares weights among those that are not negative, as the terms of a variance need."""
        weights = np.zeros((self.fold_count + 1, *regressors[0].shape[1:]), np.float32)
        for channel in range(weights.shape[1]):
            own = [each[:, channel] for each in regressors]
            sums = self._sums(own, targets[..., channel], self.scored[..., channel])
            weights[:, channel] = list(map(_non_negative_solution, *map(from_the_others, sums)))
        return weights

    def totals(self, values: Float[np.ndarray, "hindcasts points channels"]) -> Float[np.ndarray, "folds channels"]:
        """Return each fold's weighted sum of the values."""
        return self._by_fold(np.sum(self.scored * values, axis=1, dtype=float))

    def _sums(
        self, regressors: Sequence[np.ndarray], targets: np.ndarray, weights: np.ndarray
    ) -> tuple[Float[np.ndarray, "folds regressors regressors"], Float[np.ndarray, "folds regressors"]]:
        grams = []
        products = []
        for own, target, weight in zip(regressors, targets, weights, strict=True):
            weighted = weight * own.T.astype(float)
            grams.append(weighted @ own)
            products.append(weighted @ target)
        return self._by_fold(np.array(grams)), self._by_fold(np.array(products))

    def _by_fold(self, values: Float[np.ndarray, "hindcasts *rest"]) -> Float[np.ndarray, "folds *rest"]:
        totals = np.zeros((self.fold_count, *values.shape[1:]))
        np.add.at(totals, self.folds, values)
        return totals


def _non_negative_solution(
    gram: Float[np.ndarray, "regressors regressors"], product: Float[np.ndarray, " regressors"]
) -> Float[np.ndarray, " regressors"]:
    """Solve the normal equations under the constraint, through a square system that has the same solution."""
    scale = np.sqrt(np.diagonal(gram)) + 1e-30
    root = np.linalg.cholesky(gram / np.outer(scale, scale) + 1e-6 * np.eye(len(gram)))
    return scipy.optimize.nnls(root.T, np.linalg.solve(root, product / scale))[0] / scale
