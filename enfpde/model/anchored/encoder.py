"""The inner loop, solved exactly: ridge regression, or with a prior a Gaussian posterior.

It runs in NumPy, because a posterior from few points needs float64, which JAX offers only process-wide.
"""

from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_solve, cholesky, solve_triangular

from enfpde.model.anchored.basis import Basis
from enfpde.model.base import Sample

Points = Float[np.ndarray, "points dim"]
Weights = Float[np.ndarray, "points channels"]
Square = Float[np.ndarray, "size size"]


def gram_matrix(basis: Basis, points: Points, weights: Weights, dtype: type = np.float32) -> Square:
    """FᵀWF."""
    gram, roots = np.zeros((basis.size, basis.size)), np.sqrt(weights.reshape(-1, 1).astype(dtype))
    for rows, block in basis.blocks(points):
        weighted = roots[rows] * block
        gram += weighted.T @ weighted
    return gram


def project(
    basis: Basis, points: Points, weighted_values: Float[np.ndarray, "frames points channels"]
) -> Float[np.ndarray, "frames size"]:
    """FᵀWy, in the precision of the values."""
    flat = weighted_values.reshape(len(weighted_values), -1)
    return np.sum([flat[:, rows] @ block for rows, block in basis.blocks(points)], axis=0, dtype=float)


class Ridge:
    """Encodes frames that share their points, with one factorisation."""

    def __init__(self, basis: Basis, points: Points, weights: Weights, strength: float) -> None:
        self.basis, self.points, self.weights = basis, points, (weights / weights.sum()).astype(np.float32)
        self.total_weight = float(weights.sum())
        gram = gram_matrix(basis, points, self.weights)
        self.penalty = strength * float(np.diag(gram).mean())
        self.gram = gram + self.penalty * np.eye(basis.size)  # δᵀ·gram·δ is the field's MSE
        self._factor = cholesky(self.gram)

    def __call__(self, frames: Float[np.ndarray, "frames points channels"]) -> Float[np.ndarray, "frames size"]:
        """Gaps count as zero, the background."""
        projections = project(self.basis, self.points, self.weights * np.nan_to_num(frames))
        return cho_solve((self._factor, False), projections.T).T.astype(np.float32)


def local_shapes(basis: Basis, fields: Sample) -> Float[np.ndarray, "anchors features"]:
    """Static fields, as their products with the basis. Unlike contexts, these stay tame beside a mask."""
    points, values, weights = (np.asarray(part) for part in fields)
    if values.size == 0:
        return np.zeros((len(basis.anchors), 0), np.float32)
    shares = weights / np.maximum(weights.sum(axis=0), 1e-12)
    products = project(basis, points, np.repeat((shares * values).T[..., None], basis.channels, axis=2))
    return np.hstack(list(products.reshape(len(products), len(basis.anchors), -1))).astype(np.float32)


class Evidence(NamedTuple):
    """All that observations say about the contexts."""

    gram: Square
    projection: Float[np.ndarray, " size"]
    weight: float

    @classmethod
    def of(cls, basis: Basis, observed: Sample) -> "Evidence":
        seen = np.any(observed.weights, axis=1)
        if not seen.any():
            return cls(np.zeros((basis.size, basis.size)), np.zeros(basis.size), 0.0)
        points, values, weights = (np.asarray(part)[seen] for part in observed)
        (projection,) = project(basis, points, (weights.astype(float) * values)[None])
        return cls(_remembered_gram(basis, points, weights), projection, float(weights.sum()))


class Posterior(NamedTuple):
    mean: Float[np.ndarray, " size"]
    precision_root: Square  # upper triangular

    def departures(self, noise: Float[np.ndarray, "count size"]) -> Float[np.ndarray, "count size"]:
        """Standard normal noise becomes samples, less the mean."""
        return solve_triangular(self.precision_root, noise.T).T


class Prior(NamedTuple):
    mean: Float[np.ndarray, " size"]
    precision: Square
    noise: float  # the variance of what the basis cannot show
    penalty: float  # the ridge of the training latents
    full_weight: float  # of a whole training frame

    def given(self, evidence: Evidence) -> Posterior:
        # A whole frame meets the ridge that the dynamics were trained with. Few points are left to the prior.
        ridge = self.penalty * evidence.weight * min(evidence.weight / self.full_weight, 1)
        root = cholesky((evidence.gram + ridge * np.eye(len(self.mean))) / self.noise + self.precision)
        return Posterior(cho_solve((root, False), evidence.projection / self.noise + self.precision @ self.mean), root)

    def reordered(self, order: Int[np.ndarray, " size"]) -> "Prior":
        return self._replace(mean=self.mean[order], precision=self.precision[np.ix_(order, order)])


_last_gram: list[tuple[tuple[Basis, Points, Weights], Square]] = []


def _remembered_gram(basis: Basis, points: Points, weights: Weights) -> Square:
    """Forecasts often follow each other from the same points, and this is most of their cost."""
    arguments = (basis, points, weights)
    for known, gram in _last_gram:
        if eqx.tree_equal(known, arguments):
            return gram
    gram = gram_matrix(basis, points, weights, np.float64)
    _last_gram[:] = [(arguments, gram)]
    return gram
