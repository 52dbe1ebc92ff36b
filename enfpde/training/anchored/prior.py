"""The prior on contexts: the moments of the training latents, shrunk and made local as far as val asks."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from enfpde.model.anchored.analogues import Analogues
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.encoder import Evidence, Prior, Ridge
from enfpde.training.data import SPARSE, TrainingData

SHRINKAGES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # added to the covariance, as shares of its mean variance
NOISE_FACTORS = (1, 8)  # the residual is not white, so it can act as more noise than its size suggests
TUNING_FRAMES = 8
WORTH_KEEPING = 0.9  # the error with analogues, against that without. They make a run larger and slower.
Moments = tuple[Float[np.ndarray, " size"], Float[np.ndarray, "size size"]]


def moments(batches: Iterable[Float[np.ndarray, "states size"]], orders: Iterable[Int[np.ndarray, " size"]]) -> Moments:
    """The mean and covariance of the states, averaged over reorderings of their entries."""
    count, first, second = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        batch = batch.astype(float)
        count, first, second = count + len(batch), first + batch.sum(0), second + batch.T @ batch
    orders = list(orders)
    mean = np.mean([first[order] for order in orders], axis=0) / count
    return mean, averaged(second, orders) / count - np.outer(mean, mean)


def averaged(
    matrix: Float[np.ndarray, "size size"], orders: list[Int[np.ndarray, " size"]]
) -> Float[np.ndarray, "size size"]:
    return sum((matrix[np.ix_(order, order)] for order in orders), np.zeros(1)) / len(orders)


class Recovery:
    """How well priors recover frames of val from a share of their points."""

    def __init__(self, basis: Basis, data: TrainingData, fraction: float = SPARSE) -> None:
        rng, self._basis, self._points = np.random.default_rng(0), basis, data.points
        self._frames = np.stack([stretch.frames[0] for stretch in data.spread("val", TUNING_FRAMES)])
        self._evidence = [Evidence.of(basis, data.observe(frame, fraction, rng)) for frame in self._frames]

    def error(self, prior: Prior, analogues: Analogues | None = None) -> float:
        sharpen = (analogues or Analogues.none()).sharpen
        contexts = np.stack([sharpen(prior, seen).given(seen).mean for seen in self._evidence])
        squares = (self._basis.decode(contexts, self._points) - self._frames) ** 2
        return float(np.nansum(squares) / max(np.isfinite(self._frames).sum(), 1))


def tuned_prior(latent_moments: Moments, ridge: Ridge, data: TrainingData) -> Prior:
    """Of a few candidates, the one that best recovers frames of val from a few of their points."""
    (mean, covariance), weight = latent_moments, ridge.total_weight
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 1e-12)
    # With gaps in the frames the ridge is no guide to the noise, so take the residual of the posterior itself.
    loose = Prior(mean, np.eye(len(mean)) / variances.max(), 1e-6, ridge.penalty, weight)
    noise = max(Recovery(ridge.basis, data, 1.0).error(loose), 1e-10)

    precisions = ((directions / (variances + shrinkage * variances.mean())) @ directions.T for shrinkage in SHRINKAGES)
    candidates = (
        Prior(mean, precision, factor * noise, ridge.penalty, weight)
        for precision in precisions
        for factor in NOISE_FACTORS
    )
    return min(candidates, key=Recovery(ridge.basis, data).error)


def if_helpful(analogues: Analogues, prior: Prior, basis: Basis, data: TrainingData) -> Analogues:
    recovery = Recovery(basis, data)
    helpful = recovery.error(prior, analogues) < WORTH_KEEPING * recovery.error(prior)
    return analogues if helpful else Analogues.none()
