"""From values at some points to values at others, in coordinates that know no seam or pole."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from enfpde.geometry.base import AbstractDomain
from enfpde.geometry.regridding import weights_between

KEPT_WEIGHTS = 4  # sets of points, since a caller alternates between a few

Points = Float[np.ndarray, "points _dim"]
Known = Float[np.ndarray, "known _dim"]


class Interpolator:
    """Local radial basis functions. It keeps the weights of its last few sets of points, which cost the most."""

    def __init__(self, domain: AbstractDomain) -> None:
        self.domain = domain
        self._weights = lru_cache(KEPT_WEIGHTS)(_weights)

    def __call__(
        self, known: Known, values: Float[np.ndarray, "known columns"], at: Points, fade: float = np.inf
    ) -> Float[np.ndarray, "points columns"]:
        """Interpolate each column of values from the `known` points.

        NaN values are left out, and a column that has no others becomes zero. Farther than about `fade` from any value,
        the result falls to zero.
        """
        sources, targets = (np.asarray(self.domain.charted(each), float) for each in (known, at))
        result = np.zeros((len(at), values.shape[1]))
        alike = defaultdict(list)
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
    return weights_between(np.frombuffer(known).reshape(-1, dim), np.frombuffer(at).reshape(-1, dim), fade)
