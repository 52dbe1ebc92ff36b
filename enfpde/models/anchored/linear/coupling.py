"""How the modes act on each other: a linear inverse model, of what the kernel leaves."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.models.anchored.linear.ridge import Fit
from enfpde.models.anchored.linear.series import AnomalySeries

POWERS = (0, 0.25)  # of each input's sum of squares, by which it is divided
RIDGES = 10.0 ** np.arange(-5, 2.1, 0.5)
TAPERS = list(product((0, 0.25, 0.5, 0.75, 1), (2, 4, 8, 16, 32, 64, np.inf)))  # height, and the mode where it halves

Scores = Float[np.ndarray, "frames lags directions"]
Left = Float[np.ndarray, "candidates frames directions"]


class Spectral(NamedTuple):
    """A regression in the eigenvectors of its inputs, from which the weights follow for any ridge."""

    values: Float[np.ndarray, " inputs"]
    vectors: Float[np.ndarray, "inputs inputs"]
    products: Float[np.ndarray, "candidates inputs modes"]

    @classmethod
    def of(cls, gram: np.ndarray, products: np.ndarray, power: float) -> Self:
        scale = (np.diagonal(gram) + 1e-9 * np.trace(gram) + 1e-30) ** -power
        scale /= np.sqrt(np.mean(scale**2 * np.diagonal(gram)) + 1e-30)
        values, vectors = np.linalg.eigh(scale[:, None] * gram * scale)
        vectors = scale[:, None] * vectors
        return cls(np.maximum(values, 0), vectors, (vectors.T @ products).astype(np.float32))

    def weights(self, candidate: int, ridge: float) -> Float[np.ndarray, "inputs modes"]:
        return self.vectors / (self.values + ridge) @ self.products[candidate]

    def changes(
        self, x: np.ndarray, y: np.ndarray, tapers: np.ndarray
    ) -> Float[np.ndarray, "candidates ridges tapers"]:
        """Return how much each ridge and taper changes the sum of squares of `y`."""
        turned = (x @ self.vectors).astype(np.float32)
        forecasts = ((turned / (self.values + ridge).astype(np.float32)) @ self.products for ridge in RIDGES)
        changes = [np.sum(own**2, axis=1) @ tapers.T**2 - 2 * np.sum(own * y, axis=1) @ tapers.T for own in forecasts]
        return np.stack(changes, axis=1)


def couplings(series: AnomalySeries, scores: list[Scores], left: list[Left]) -> list[Fit]:
    """Fit the modes' coupling to what each candidate kernel leaves. Weak modes keep less of what is fitted."""
    modes = len(series.spectra[0][0])
    folds = range(len(scores))
    tapers = np.array([height / (1 + (np.arange(modes) / half) ** 2) for height, half in TAPERS])
    solutions = []
    changes = []
    for fold, (_, directions) in enumerate(series.spectra):  # each fold has modes of its own
        inputs = [(each @ directions).reshape(len(each), each.shape[1] * modes).astype(float) for each in scores]
        outputs = [each @ directions for each in left]
        x = np.concatenate([inputs[other] for other in folds if other != fold])
        y = np.concatenate([outputs[other] for other in folds if other != fold], axis=1)
        gram = x.T @ x
        products = x.T @ y
        solutions.append([Spectral.of(gram, products, power) for power in POWERS])
        if fold in folds:
            changes.append([each.changes(inputs[fold], outputs[fold], tapers) for each in solutions[-1]])

    def best(candidate: int) -> Fit:
        own = np.array(changes)[:, :, candidate]
        power, ridge, taper = np.unravel_index(np.argmin(own.sum(axis=0)), own.shape[1:])
        weights = tapers[taper] * [each[power].weights(candidate, RIDGES[ridge]) for each in solutions]
        return Fit(weights.reshape(len(weights), -1, modes, modes).astype(np.float32), own[:, power, ridge, taper])

    return list(map(best, range(len(left[0]))))
