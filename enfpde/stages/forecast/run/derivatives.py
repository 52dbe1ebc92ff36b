"""The slopes of a forecast's mean, by differences of fourth order at the data's own spacing.

Finer differences would show how the model interpolates, and not the field.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Frames
from enfpde.geometry.grid import Coordinates, Grid

NODES = np.arange(-2, 3)


def stencil(at: Float[np.ndarray, " places"], step: float, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes about each place and their weights in its derivative, both of shape (nodes, places).

    Near `low` or `high`, the nodes lie to one side.
    """
    step = min(step, (high - low) / (2 * len(NODES))) or step
    room_below = np.clip(np.floor((at - low) / step + 1e-6), 0, NODES[-1])
    room_above = np.clip(np.floor((high - at) / step + 1e-6), 0, NODES[-1])
    offsets = NODES + (room_above - room_below)[:, None]
    vandermonde = offsets[:, :, None] ** np.arange(len(NODES))
    weights = np.linalg.inv(vandermonde)[:, 1]  # the row that gives a polynomial's linear coefficient
    return at + step * offsets.T, weights.T / step


def gradient(mean_at: Callable[[Coordinates], Frames], at: Coordinates, grid: Grid) -> Iterator[tuple[str, Frames]]:
    """Yield each axis of the training `grid`, with the slope along it per unit of that axis."""
    at = grid.wrapped(at)
    for index, (axis, nodes) in enumerate(grid.axes.items()):
        ends = (-np.inf, np.inf) if axis in grid.periodic else (nodes.min(), nodes.max())
        spacing = float(np.median(np.diff(grid.edges(axis))))
        terms = []
        for positions, weights in zip(*stencil(at[:, index], spacing, *ends), strict=True):
            moved = at.astype(float)
            moved[:, index] = positions
            terms.append(weights[:, None] * mean_at(moved))
        yield axis, np.sum(terms, axis=0)
