"""Fields on a regular grid: smoothing them, and moving them by semi-Lagrangian steps.

Lengths count cells and times count frames. The same code runs in NumPy and in JAX.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry.grid import Grid
from enfpde.inference.algebra import namespace

Fields = Float[Any, "*space fields"]
Vectors = Float[Any, "*space axes"]  # velocities, or positions
Map = Float[Any, "*space 1"]


@dataclass(frozen=True)
class Raster:
    """A raster is the cells of a regular grid. Beyond an edge that is not periodic, a field keeps its last value."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        return cls(grid.shape, tuple(axis in grid.periodic for axis in grid.axes))

    def positions(self, like: Any) -> Vectors:
        """Return the position of each cell, in the library of the array `like`."""
        xp = namespace(like)
        return xp.moveaxis(xp.indices(self.shape, dtype=np.float32), 0, -1)

    def cascade(self, fields: Fields, levels: int) -> list[Fields]:
        """Return the fields, and then `levels` copies of them, each smoothed over twice the width of the last.

        This is the à trous algorithm. The widths, as standard deviations, are 0.7, 1.6, 3.2, 6.5 cells and so on.
        """
        smoothed = [fields]
        for level in range(levels):
            for axis in range(len(self.shape)):
                behind, ahead = self._neighbours(fields, axis, 2**level)
                fields = (behind + 2 * fields + ahead) / 4
            smoothed.append(fields)
        return smoothed

    def gradient(self, fields: Fields) -> Float[Any, "*space fields axes"]:
        """Return the centred differences along each axis."""
        pairs = (self._neighbours(fields, axis, 1) for axis in range(len(self.shape)))
        return namespace(fields).stack([(ahead - behind) / 2 for behind, ahead in pairs], axis=-1)

    def sample(self, fields: Fields, positions: Vectors) -> Fields:
        """Return the fields at the positions, by cubic Lagrange interpolation along each axis."""
        xp = namespace(fields, positions)
        positions = self._clipped(positions).reshape(-1, len(self.shape))
        cells = xp.zeros((1, len(positions)), np.int32)
        weights = xp.ones((1, len(positions)), np.float32)
        for axis, size in enumerate(self.shape):
            below = xp.floor(positions[:, axis])
            taps = self._index(below.astype(np.int32) + np.arange(-1, 3, dtype=np.int32)[:, None], axis)
            cells = (size * cells[:, None] + taps).reshape(-1, len(positions))
            weights = (weights[:, None] * _cubic_weights(positions[:, axis] - below)).reshape(cells.shape)
        around = xp.take(fields.reshape(-1, fields.shape[-1]), cells, axis=0, mode="clip")
        return xp.einsum("tp,tpf->pf", weights, around).reshape(fields.shape)

    def departures(self, velocity: Vectors, arrivals: Vectors | None = None) -> Vectors:
        """Return where the fluid was a frame before it came to `arrivals`, or to each cell, by the midpoint rule."""
        if arrivals is None:
            arrivals = self.positions(velocity)
            first_guess = velocity
        else:
            first_guess = self.sample(velocity, arrivals)
        return arrivals - self.sample(velocity, arrivals - first_guess / 2)

    def trajectories(self, velocities: Sequence[Vectors]) -> list[Vectors]:
        """Follow the fluid of each cell back in time, through velocities of which the latest is first."""
        path: list[Vectors] = []
        for velocity in velocities:
            path.append(self.departures(velocity, path[-1] if path else None))
        return path

    def outside(self, positions: Vectors) -> Map:
        """Return how far each position lies beyond the edges, up to one cell."""
        xp = namespace(positions)
        return xp.minimum(abs(positions - self._clipped(positions)).sum(axis=-1, keepdims=True), 1)

    def _clipped(self, positions: Vectors) -> Vectors:
        lowest = np.where(self.periodic, -np.inf, 0).astype(np.float32)
        highest = np.where(self.periodic, np.inf, np.subtract(self.shape, 1)).astype(np.float32)
        return positions.clip(lowest, highest)

    def _neighbours(self, fields: Fields, axis: int, distance: int) -> tuple[Fields, Fields]:
        cells = np.arange(self.shape[axis])
        behind = fields.take(self._index(cells - distance, axis), axis=axis, mode="clip")
        ahead = fields.take(self._index(cells + distance, axis), axis=axis, mode="clip")
        return behind, ahead

    def _index(self, cells: Int[Any, "*cells"], axis: int) -> Int[Any, "*cells"]:
        size = self.shape[axis]
        return cells % size if self.periodic[axis] else cells.clip(0, size - 1)


def _cubic_weights(share: Float[Any, " points"]) -> Float[Any, "4 points"]:
    """Return the weights of the nodes −1, 0, 1 and 2, for points that lie this `share` of the way from 0 to 1."""
    first, second, third, fourth = (share - node for node in range(-1, 3))
    weights = [
        -second * third * fourth / 6,
        first * third * fourth / 2,
        -first * second * fourth / 2,
        first * second * third / 6,
    ]
    return namespace(share).stack(weights)
