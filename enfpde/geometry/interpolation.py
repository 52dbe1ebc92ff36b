"""From values at some points to values at others, in coordinates that know no seam or pole."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from enfpde.geometry.base import AbstractDomain

NEIGHBOURS = 16
SAME_POINT = 1e-6
SMOOTHING = 1e-9  # so that two values may share a place
POINTS_AT_ONCE = 2048
KEPT_WEIGHTS = 4

Points = Float[np.ndarray, "points _dim"]
Known = Float[np.ndarray, "known _dim"]


class Interpolator:
    """Local radial basis functions. It keeps the weights of its last few sets of points, which cost the most."""

    def __init__(self, domain: AbstractDomain) -> None:
        self.domain, self._weights = domain, lru_cache(KEPT_WEIGHTS)(_weights)

    def __call__(
        self, known: Known, values: Float[np.ndarray, "known columns"], at: Points, fade: float = np.inf
    ) -> Float[np.ndarray, "points columns"]:
        """NaN values are left out, and a column that has no others becomes zero.

        Farther than about `fade` from any value, the result falls to zero.
        """
        sources, targets = (np.asarray(self.domain.charted(each), float) for each in (known, at))
        result, alike = np.zeros((len(at), values.shape[1])), defaultdict(list)
        for column, seen in enumerate(np.isfinite(values).T):
            alike[seen.tobytes()].append(column)
        for columns in alike.values():
            if (seen := np.isfinite(values[:, columns[0]])).any():
                weights = self._weights(sources[seen].tobytes(), targets.tobytes(), targets.shape[1], fade)
                result[:, columns] = weights @ values[np.ix_(seen, columns)]
        return result


def interpolate(
    domain: AbstractDomain, known: Known, values: Float[np.ndarray, "known columns"], at: Points, fade: float = np.inf
) -> Float[np.ndarray, "points columns"]:
    return Interpolator(domain)(known, values, at, fade)


def _weights(known: bytes, at: bytes, dim: int, fade: float) -> csr_array:
    sources, targets = (np.frombuffer(each).reshape(-1, dim) for each in (known, at))
    tree = KDTree(sources)
    distances, nearest = tree.query(targets)
    between, fading = (distances > SAME_POINT) & (distances < 4 * fade), np.exp(-((distances / fade) ** 2))
    parts = [(fading[~between], np.flatnonzero(~between), nearest[~between])]
    for rows in np.array_split(np.flatnonzero(between), between.sum() // POINTS_AT_ONCE + 1):
        distances, near = tree.query(targets[rows], range(1, min(NEIGHBOURS, len(sources)) + 1))
        weights = fading[rows, None] * _linear_kernel_weights(sources[near], distances)
        parts.append((weights.ravel(), np.repeat(rows, near.shape[1]), near.ravel()))
    weights, *indices = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((weights, tuple(indices)), shape=(len(targets), len(sources)))


def _linear_kernel_weights(
    around: Float[np.ndarray, "points near _dim"], distances: Float[np.ndarray, "points near"]
) -> Float[np.ndarray, "points near"]:
    """That kernel needs no polynomial part beyond a constant, which neighbours on one ring would make singular."""
    system = np.ones((len(around), around.shape[1] + 1, around.shape[1] + 1))
    among = np.sqrt(sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in np.moveaxis(around, -1, 0)))
    system[:, :-1, :-1], system[:, -1, -1] = among - SMOOTHING * np.eye(around.shape[1]), 0
    return np.linalg.solve(system, np.pad(distances, ((0, 0), (0, 1)), constant_values=1)[..., None])[:, :-1, 0]
