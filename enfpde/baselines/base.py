"""What a baseline may know, and how it gets from some points to others."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from enfpde.data.grid import Grid
from enfpde.data.statistics import Climate
from enfpde.forecaster import Coordinates
from enfpde.geometry.base import AbstractDomain

NEIGHBOURS = 16
SAME_POINT = 1e-6


class Knowledge(NamedTuple):
    """Of the training data."""

    domain: AbstractDomain
    grid: Grid
    climate: Climate


def interpolate(
    domain: AbstractDomain,
    known: Float[np.ndarray, "known axes"],
    values: Float[np.ndarray, "known channels"],
    at: Coordinates,
) -> Float[np.ndarray, "points channels"]:
    """Local radial basis functions, in coordinates that know no seam or pole. NaN values are left out."""
    sources, targets = (domain.charted(domain.embed(points)) for points in (known, at))
    channels = [_spread(sources[np.isfinite(channel)], channel[np.isfinite(channel)], targets) for channel in values.T]
    return np.stack(channels, axis=1)


def _spread(
    sources: Float[np.ndarray, "known chart"],
    values: Float[np.ndarray, " known"],
    targets: Float[np.ndarray, "points chart"],
) -> Float[np.ndarray, " points"]:
    if len(sources) == 0:
        return np.full(len(targets), np.nan)
    distances, nearest = KDTree(sources).query(targets)
    result, between = values[nearest].astype(float), distances > SAME_POINT
    if between.any():
        # The linear kernel needs no polynomial part, which neighbours on one ring would make singular.
        spline = RBFInterpolator(sources, values, neighbors=NEIGHBOURS, kernel="linear", smoothing=1e-9)
        result[between] = spline(targets[between])
    return result
