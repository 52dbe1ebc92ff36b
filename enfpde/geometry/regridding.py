"""Weights from some places to others, by local radial basis functions."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from enfpde.geometry.grid import Grid

NEIGHBOURS = 16  # enough to surround a target in three dimensions
SAME_POINT = 1e-6  # a distance that single precision cannot tell from zero
SMOOTHING = 1e-9  # so that two values may share a place
POINTS_AT_ONCE = 2048  # which bounds the memory
FINEST = 4  # points of a common grid, for each of a typical mesh
FEWEST_NODES = 4  # along an axis of a common grid
MOST_POINTS = 2**18  # of a common grid, which every trajectory is stored on


def common_grid(meshes: Sequence[Grid]) -> Grid:
    """Return an even grid that covers all the meshes, and is as fine as their finer parts."""
    first = meshes[0]
    low, high = (end([end(mesh.coordinates, axis=0) for mesh in meshes], axis=0) for end in (np.min, np.max))
    spacing = np.quantile(KDTree(first.coordinates).query(first.coordinates, [2])[0], 0.25)
    typical = np.median([mesh.shape[0] for mesh in meshes])
    count = min(np.clip(np.prod(high - low) / (spacing + 1e-30) ** len(low), typical, FINEST * typical), MOST_POINTS)
    sides = high - low
    sizes = np.maximum(np.round(sides * (count / sides.prod()) ** (1 / len(low))), FEWEST_NODES).astype(int)
    axes = {axis: np.linspace(*ends) for axis, *ends in zip(first.axes, low, high, sizes, strict=True)}
    return Grid(first.geometry, axes, periodic=first.periodic)


def regridding(mesh: Grid, grid: Grid) -> csr_array:
    """Return the matrix that takes values from a mesh to a grid. A hole is filled from its rim."""
    cell = np.ptp(grid.bounds, axis=1) / [len(grid.edges(axis)) - 1 for axis in grid.axes]

    def in_cells(coordinates: np.ndarray) -> np.ndarray:
        if "lon" not in grid.axes:
            return coordinates / cell
        lon, lat = np.radians(coordinates[:, :2]).T
        globe = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        return np.hstack([globe / np.radians(cell[1]), (coordinates / cell)[:, 2:]])

    return weights_between(in_cells(mesh.coordinates), in_cells(grid.coordinates)).astype(np.float32)


def weights_between(
    sources: Float[np.ndarray, "known dim"], targets: Float[np.ndarray, "points dim"], fade: float = np.inf
) -> csr_array:
    """Farther than about `fade` from any source, they fall to zero."""
    tree = KDTree(sources)
    distances, nearest = tree.query(targets)
    between = (distances > SAME_POINT) & (distances < 4 * fade)
    fading = np.exp(-((distances / fade) ** 2))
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
    """Return the weights of interpolation with the linear radial kernel.

    That kernel needs no polynomial part beyond a constant, which neighbours on one ring would make singular.
    """
    system = np.ones((len(around), around.shape[1] + 1, around.shape[1] + 1))
    among = np.sqrt(sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in np.moveaxis(around, -1, 0)))
    system[:, :-1, :-1] = among - SMOOTHING * np.eye(around.shape[1])
    system[:, -1, -1] = 0
    return np.linalg.solve(system, np.pad(distances, ((0, 0), (0, 1)), constant_values=1)[..., None])[:, :-1, 0]
