"""Ridge regression from sums of products, with the penalty that does best on folds that were not seen."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

Grams = Float[np.ndarray, "folds *batch inputs inputs"]
Products = Float[np.ndarray, "folds *batch inputs outputs"]


class Fit(NamedTuple):
    weights: Float[np.ndarray, "folds+1 *batch inputs outputs"]  # without each fold, and then from all
    changes: Float[np.ndarray, " folds"]  # that they make to the sum of squares of the fold that they have not seen

    @classmethod
    def of(cls, weights: np.ndarray, grams: Grams, products: Products) -> Self:
        changes = weights[:-1] * (grams @ weights[:-1] - 2 * products)
        return cls(weights, changes.reshape(len(grams), -1).sum(axis=1, dtype=float))

    @property
    def change(self) -> float:
        return float(self.changes.sum())


def from_the_others(sums: Float[np.ndarray, "folds *rest"]) -> Float[np.ndarray, "folds+1 *rest"]:
    """Return the total without each fold, and then that of all."""
    total = sums.sum(axis=0)
    return np.concatenate([total - sums, total[None]])


def cross_validated(grams: Grams, products: Products, penalties: Iterable[Float[np.ndarray, " inputs"]]) -> Fit:
    """Fit with the penalty that does best on unseen folds. `grams` and `products` are each fold's XᵀX and XᵀY."""
    seen_grams = from_the_others(grams)
    seen_products = from_the_others(products)

    def fit(penalty: np.ndarray) -> Fit:
        return Fit.of(np.linalg.solve(seen_grams + np.diag(penalty + 1e-20), seen_products), grams, products)

    return min(map(fit, penalties), key=lambda each: each.change)
