"""Which points of a frame a sparse forecast may see."""

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.observations import Observations
from enfpde.data.split import Split
from enfpde.data.store import SPLITS
from enfpde.data.windows import Window

SPARSE = 0.05  # the share of points on which to tune for sparse observations

Frame = Float[np.ndarray, "points channels"]


def sensors_of(split: Split, window: Window, frame: Frame, fraction: float) -> Int[np.ndarray, " sensors"]:
    """Return a share of the points of a window's first frame.

    They depend on the window alone, so all methods get the same.
    """
    rng = np.random.default_rng([SPLITS.index(split.name), window.trajectory, window.frames[0]])
    known = np.flatnonzero(np.isfinite(frame).any(axis=1))
    return np.sort(rng.permutation(known)[: max(round(fraction * len(known)), 1)])


def observe(split: Split, window: Window, frame: Frame, fraction: float) -> Observations:
    chosen = sensors_of(split, window, frame, fraction)
    grid = split.layout.grid
    return Observations(
        grid.coordinates[chosen],
        frame[chosen],
        grid.fitting_weights[chosen],
        np.zeros(len(chosen)),
        float(window.times[0]),
        split.conditions(window.trajectory)._replace(forcing=split.schedule(window.trajectory, *window.times[[0, -1]])),
    )
