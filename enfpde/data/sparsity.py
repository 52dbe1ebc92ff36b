"""Which points of a frame a sparse forecast may see."""

import numpy as np
from jaxtyping import Float

from enfpde.data.grid import Grid
from enfpde.data.store import SPLITS
from enfpde.forecaster import Observations


def observe(
    frame: Float[np.ndarray, "points channels"], grid: Grid, fraction: float, split: str, trajectory: int
) -> Observations:
    """The points depend on the trajectory alone, so every run and method gets the same ones."""
    rng = np.random.default_rng([SPLITS.index(split), trajectory])
    chosen = np.sort(rng.permutation(len(frame))[: max(round(fraction * len(frame)), 1)])
    return Observations(grid.coordinates[chosen], frame[chosen], grid.fitting_weights[chosen])
