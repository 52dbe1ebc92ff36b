"""Draws of a posterior's error that are coherent in space and time, by sequential Gaussian simulation.

The first targets are a random sample, and are drawn together. The others follow in ever larger rounds, a cluster at a
time, each given its nearest readings and the nearest targets of earlier rounds. So the cost is linear in the targets.
"""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.inference.algebra import cholesky, solve_lower
from enfpde.inference.gaussian_process import Queries
from enfpde.inference.neighbours import Locations, Rows, split_into_clusters
from enfpde.inference.posterior import EXACT, Posterior, factorise

FIRST_ROUND = 1024  # targets that are drawn exactly, and give the members their large scales
CLUSTER = 128  # later targets that are drawn together
NEIGHBOURS = 1024  # the most that they are conditioned on
JITTER = 1e-9  # of the prior variance, as if the earlier targets had so much noise

Draws = Float[np.ndarray, "targets members"]


def draw_standard_errors(posterior: Posterior, targets: Queries, count: int, rng: np.random.Generator) -> Draws:
    """Return `count` draws of what sound sensors would read, less the mean, each over its standard deviation."""
    locations = posterior.locations_of(targets)
    order = np.random.default_rng(0).permutation(len(locations))
    errors = np.zeros((len(locations), count), np.float32)
    prediction = posterior.predict(targets)
    reading_tree = KDTree(posterior.locations_of(posterior.readings.queries))

    first = order[:FIRST_ROUND]
    near_readings = _nearest(reading_tree, locations[first], EXACT)
    draws, variance = _draw(posterior, near_readings, targets, first[:0], first, errors, rng)
    errors[first] = draws * np.sqrt(prediction.variance[first] / variance)[:, None]  # which matters only if not exact

    done = len(first)
    while done < len(order):
        earlier = order[:done]
        round_ = order[done : 2 * done]
        target_tree = KDTree(locations[earlier])
        for cluster in split_into_clusters(locations[round_], CLUSTER):
            rows = round_[cluster]
            near_readings = _nearest(reading_tree, locations[rows], NEIGHBOURS // 2)
            near_targets = earlier[_nearest(target_tree, locations[rows], NEIGHBOURS // 2)]
            errors[rows] = _draw(posterior, near_readings, targets, near_targets, rows, errors, rng)[0]
        done += len(round_)

    errors += np.sqrt(prediction.noise, dtype=np.float32)[:, None] * rng.standard_normal(errors.shape, np.float32)
    errors /= np.sqrt(prediction.variance + prediction.noise, dtype=np.float32)[:, None]
    return errors


def _nearest(tree: KDTree, locations: Locations, most: int) -> Rows:
    """Return up to `most` of the tree's points: each location's nearest, then each one's second nearest, and so on."""
    if tree.n <= most:
        return np.arange(tree.n)
    ranked = tree.query(locations, min(4 * most // len(locations) + 2, tree.n))[1].T.ravel()
    first_mentions = np.sort(np.unique(ranked, return_index=True)[1])
    return ranked[first_mentions[:most]]


def _draw(
    posterior: Posterior,
    readings: Rows,
    targets: Queries,
    drawn: Rows,
    wanted: Rows,
    errors: Draws,
    rng: np.random.Generator,
) -> tuple[Draws, Float[np.ndarray, " wanted"]]:
    """Draw the errors at the `wanted` targets, given some readings and the errors at the `drawn` ones.

    Returns:
        The draws, and the variance that the readings alone leave at those targets.
    """
    process = posterior.process
    covariance = process.covariance
    factor = factorise(process, posterior.readings.only(readings))
    features = process.features(targets.only(np.concatenate([drawn, wanted])))
    whitened = solve_lower(factor.root, covariance.between(factor.features, features))
    unexplained = covariance.among(features) - whitened.T @ whitened
    root = cholesky(unexplained, JITTER * covariance.variance(features))

    split = len(drawn)
    earlier = solve_lower(root[:split, :split], errors[drawn])
    new = rng.standard_normal((len(wanted), errors.shape[1]))
    return root[split:, :split] @ earlier + root[split:, split:] @ new, np.sum(root[split:] ** 2, axis=1)
