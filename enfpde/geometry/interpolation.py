"""From values at some points to values at others, in coordinates that know no seam or pole."""

import numpy as np
from jaxtyping import Float
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from enfpde.geometry.base import AbstractDomain

NEIGHBOURS = 16
SAME_POINT = 1e-6

Points = Float[np.ndarray, "points _dim"]
Known = Float[np.ndarray, "known _dim"]


def interpolate(
    domain: AbstractDomain, known: Known, values: Float[np.ndarray, "known columns"], at: Points, fade: float = np.inf
) -> Float[np.ndarray, "points columns"]:
    """Local radial basis functions. NaN values are left out, and a column that has no others becomes zero.

    Farther than about `fade` from any value, the result falls to zero.
    """
    sources, targets = domain.charted(known), domain.charted(at)
    result, alike = np.zeros((len(at), values.shape[1])), {}  # type: ignore[var-annotated]
    for column, seen in enumerate(np.isfinite(values).T):
        alike.setdefault(seen.tobytes(), []).append(column)
    for columns in alike.values():
        if (seen := np.isfinite(values[:, columns[0]])).any():
            result[:, columns] = _spread(sources[seen], values[np.ix_(seen, columns)], targets, fade)
    return result


def typical_spacing(domain: AbstractDomain, points: Points) -> float:
    """The distance to a fourth neighbour, which unlike that to the first is not misled by narrow cells."""
    charted = domain.charted(points)
    distances, _ = KDTree(charted).query(charted[:: len(points) // 1000 + 1], [min(5, len(points))])
    return max(float(np.median(distances)), SAME_POINT)


def _spread(
    sources: Known, values: Float[np.ndarray, "known columns"], targets: Points, fade: float
) -> Float[np.ndarray, "points columns"]:
    distances, nearest = KDTree(sources).query(targets)
    result, between = values[nearest].astype(float), (distances > SAME_POINT) & (distances < 4 * fade)
    if between.any():
        # The linear kernel needs no polynomial part, which neighbours on one ring would make singular.
        spline = RBFInterpolator(sources, values, neighbors=NEIGHBOURS, kernel="linear", smoothing=1e-9)
        result[between] = spline(targets[between])
    return result * np.exp(-((distances[:, None] / fade) ** 2))
