"""How much the field varies at each point, against a typical one."""

import numpy as np
import scipy
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.models.anchored.kriging.record import Record, without_each_fold
from enfpde.models.anchored.kriging.rough_mean import Frames

MOST_WEIGHT = 4  # in readings, of the typical variance in the estimate of one point's
POOLED_READINGS = 256  # at the least, that give the spread where a moving sensor has passed
POOLED_POINTS = 16  # and the fewest points that they are from


def log_spreads(record: Record, anomalies: Frames) -> Float[np.ndarray, "folds+1 points channels"]:
    """Return each point's spread against the typical one, without each fold and then from all.

    The anomalies are zero in the gaps. A point with few readings leans on the others.
    """
    if record.is_survey:
        return np.zeros((2, *anomalies.shape[1:]))
    squares = without_each_fold([np.einsum("tpc,tpc->pc", anomalies[fold], anomalies[fold]) for fold in record.folds])
    counts = without_each_fold([record.known[fold].sum(axis=0) for fold in record.folds])
    typical = squares[-1].sum(axis=0) / counts[-1].sum(axis=0) + 1e-30
    if not record.has_fixed_points:
        squares, counts = (_pooled_with_neighbours(record, each) for each in (squares, counts))
    weight = [_weight_of_the_others(*own) for own in zip((squares[-1] / typical).T, counts[-1].T, strict=True)]
    return np.log((squares / typical + weight) / (counts + weight)) / 2


def _pooled_with_neighbours(record: Record, sums: Float[np.ndarray, "folds points channels"]) -> np.ndarray:
    """Return for each point the sums over those around it, since its own one reading says nothing of its spread."""
    tree = KDTree(record.places[record.support])
    owners = tree.query(record.places)[1]
    of_support = np.zeros((tree.n, len(sums), sums.shape[2]))
    np.add.at(of_support, owners, sums.swapaxes(0, 1))
    count = int(np.clip(POOLED_READINGS * tree.n / len(owners), min(POOLED_POINTS, tree.n), tree.n))
    near = tree.query(tree.data, range(1, count + 1))[1]
    return of_support[near].sum(axis=1)[owners].swapaxes(0, 1)


def _weight_of_the_others(squares: Float[np.ndarray, " points"], counts: Float[np.ndarray, " points"]) -> float:
    """Return how many readings the typical variance is worth at any one point (empirical Bayes, as in Smyth, 2004).

    It is worth little where variances differ far more than chance makes them, as they do between land and sea.
    """
    read = counts > 0
    log_variances = np.log(squares[read] / counts[read] + 1e-6)
    excess = log_variances.var() - scipy.special.polygamma(1, counts[read] / 2).mean()
    return 2 / max(excess, 2 / MOST_WEIGHT)
