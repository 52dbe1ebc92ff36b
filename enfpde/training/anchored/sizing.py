"""How many anchors the data needs.

Learning a basis for each candidate would take minutes, so they are compared untrained.
"""

from collections.abc import Callable

import numpy as np

from enfpde.console import notice
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.encoder import Ridge
from enfpde.training.data import TrainingData

COUNTS = (16, 36, 64, 100, 144)
GOOD_ENOUGH = 1e-3  # reconstruction error, as a share of the mean square change from one frame to the next
NEARLY_BEST = 1.2  # times the least error; on noisy data, more anchors buy no more than this
MAX_SIZE = 1600  # values in a state, beyond which a fit takes more than minutes
VALUES_PER_UNKNOWN = 3
TRAJECTORIES = 4


def smallest_adequate(basis_with: Callable[[int], Basis], data: TrainingData, ridge: float) -> Basis:
    trajectories = np.stack(list(data.stream("val", TRAJECTORIES)))
    change = np.nan_to_num(np.diff(trajectories, axis=1) ** 2).mean()
    frames = np.where(np.isnan(trajectories), np.nan_to_num(data.mean), trajectories).reshape(-1, *data.mean.shape)
    weights = data.weights[:, None] * np.isfinite(data.mean)

    tried: list[tuple[Basis, float]] = []
    for basis in map(basis_with, COUNTS):
        if tried and basis.size > min(MAX_SIZE, np.count_nonzero(weights) / VALUES_PER_UNKNOWN):
            break
        decoded = basis.decode(Ridge(basis, data.points, weights, ridge)(frames), data.points)
        error = np.average(np.mean((decoded - frames) ** 2, axis=0), weights=weights)
        notice(f"{len(basis.anchors)} untrained anchors reconstruct val to {error:.1e}; a frame changes {change:.1e}.")
        tried.append((basis, error))
        if error <= GOOD_ENOUGH * change:
            break
    least = min(error for _, error in tried)
    return next(basis for basis, error in tried if error <= NEARLY_BEST * least)
