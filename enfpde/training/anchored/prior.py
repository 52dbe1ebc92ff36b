"""The Gaussian prior on contexts: the moments of the training latents, shrunk as far as val asks."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

from enfpde.model.anchored.encoder import Evidence, Prior, Ridge
from enfpde.training.data import SPARSE, TrainingData

SHRINKAGES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # added to the covariance, as shares of its mean variance
NOISE_FACTORS = (1, 8)  # the residual is not white, so it can act as more noise than its size suggests
TUNING_FRAMES = 4
Moments = tuple[Float[np.ndarray, " size"], Float[np.ndarray, "size size"]]


def moments(batches: Iterable[Float[np.ndarray, "states size"]], orders: Iterable[Int[np.ndarray, " size"]]) -> Moments:
    """The mean and covariance of the states, averaged over reorderings of their entries."""
    count, first, second = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        batch = batch.astype(float)
        count, first, second = count + len(batch), first + batch.sum(0), second + batch.T @ batch
    orders = list(orders)
    mean = np.mean([first[order] for order in orders], axis=0) / count
    return mean, sum(second[np.ix_(order, order)] for order in orders) / (count * len(orders)) - np.outer(mean, mean)


def tuned_prior(latent_moments: Moments, ridge: Ridge, data: TrainingData) -> Prior:
    """Of a few candidates, the one that best recovers frames of val from a few of their points."""
    basis, rng = ridge.basis, np.random.default_rng(0)
    frames = np.stack([stretch.frames[0] for stretch in data.spread("val", TUNING_FRAMES)])
    evidence = [Evidence.of(basis, data.observe(frame, SPARSE, rng)) for frame in frames]

    def error(contexts: Float[np.ndarray, "frames size"]) -> float:
        squares = (basis.decode(contexts, data.points) - frames) ** 2
        return float(np.nansum(squares) / max(np.isfinite(frames).sum(), 1))

    mean, covariance = latent_moments
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 1e-12)
    weight = ridge.total_weight
    # With gaps in the frames the ridge is no guide to the noise, so take the residual of the posterior itself.
    loose = Prior(mean, np.eye(basis.size) / variances.max(), 1e-6, ridge.penalty, weight)
    whole = [loose.given(Evidence.of(basis, data.observe(frame, 1.0, rng))).mean for frame in frames]
    noise = max(error(np.stack(whole)), 1e-10)

    precisions = ((directions / (variances + shrinkage * variances.mean())) @ directions.T for shrinkage in SHRINKAGES)
    candidates = (
        Prior(mean, precision, factor * noise, ridge.penalty, weight)
        for precision in precisions
        for factor in NOISE_FACTORS
    )
    return min(candidates, key=lambda prior: error(np.stack([prior.given(seen).mean for seen in evidence])))
