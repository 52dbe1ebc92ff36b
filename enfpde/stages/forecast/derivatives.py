"""The slopes of a forecast's mean, by differences of fourth order at the data's own spacing.

Finer differences would show how the model interpolates, and not the field.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from enfpde.forecaster import Coordinates, Frames
from enfpde.geometry.grid import Grid

NODES = np.arange(-2, 3)


def stencil(at: Float[np.ndarray, " places"], step: float, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Places about each of `at`, and their weights, each (nodes, places). Near `low` or `high` they lie to one side."""
    step = min(step, (high - low) / (2 * len(NODES))) or step
    room = (np.clip(np.floor(each / step + 1e-6), 0, NODES[-1]) for each in (at - low, high - at))
    offsets = NODES + np.subtract(*list(room)[::-1])[:, None]
    weights = np.linalg.inv(offsets[:, :, None] ** np.arange(len(NODES)))[:, 1]
    return at + step * offsets.T, weights.T / step


def gradient(mean_at: Callable[[Coordinates], Frames], at: Coordinates, grid: Grid) -> Iterator[tuple[str, Frames]]:
    """Along each axis of the training `grid`, per unit of that axis."""
    at = grid.wrapped(at)
    for index, (axis, nodes) in enumerate(grid.axes.items()):
        ends = (-np.inf, np.inf) if axis in grid.periodic else (nodes.min(), nodes.max())
        places, weights = stencil(at[:, index], float(np.median(np.diff(grid.edges(axis)))), *ends)
        moved = (np.where(np.arange(at.shape[1]) == index, each[:, None], at) for each in places)
        yield (
            axis,
            np.sum([weight[:, None] * mean_at(each) for weight, each in zip(weights, moved, strict=True)], axis=0),
        )
