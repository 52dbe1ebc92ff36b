"""How each kind of grid lies on a page: as a map, a projection of the sphere, slices of a volume, a line, or dots."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry.grid import Grid

BLANK = -1
GAP = 0.06  # between two slices, as a share of their width


class FlatMap(NamedTuple):
    """Cell edges or dots, and the grid point that colours each, or `BLANK`. A line has no `y`, which time may take."""

    x: Float[np.ndarray, "..."]
    y: Float[np.ndarray, "..."]
    points: Int[np.ndarray, "..."]
    caption: str
    projection: str | None = None
    aspect: float = 1.0


def flattened(grid: Grid) -> FlatMap:
    points = np.arange(len(grid.coordinates)).reshape(grid.shape)
    if "r" in grid.axes:
        return _slice_of_ball(grid, points)
    if len(grid.axes) == 1:
        ((axis, nodes),), ((left, right),) = grid.axes.items(), grid.bounds
        nodes, first = np.unique(nodes, return_index=True)
        return FlatMap(nodes, np.zeros(0), first, f"{axis} from {left:.4g} to {right:.4g} across")
    if len(grid.axes) == 3:
        return _slices_of_box(grid, points)
    x, y = grid.axes.values() if grid.mesh else map(grid.edges, grid.axes)
    if grid.curved:
        lon, middle = x - x.min() - 180, x.min() + 180
        return FlatMap(
            np.radians(lon), np.radians(y), points.T, f"Mollweide projection about {middle:.0f}°E", "mollweide"
        )
    (left, right), (bottom, top), (across, up) = *grid.bounds, grid.axes
    caption = f"{across} from {left:.4g} to {right:.4g} across, {up} from {bottom:.4g} to {top:.4g} up"
    return FlatMap(x, y, points.T, caption, aspect=1 / np.cos(np.radians((bottom + top) / 2)) if grid.regional else 1)


def _slices_of_box(grid: Grid, points: Int[np.ndarray, "..."]) -> FlatMap:
    """One across the last axis, and above it one along that axis. Both go through the middle."""
    (across, deep, up), nodes = grid.axes, list(grid.axes.values())
    if grid.mesh:
        near = np.argsort(abs(nodes[2] - (middle := np.median(nodes[2]))), kind="stable")[: len(points) // 4 + 2]
        return FlatMap(nodes[0][near], nodes[1][near], near, f"the points nearest {up} = {middle:.4g}")
    (width, depth, height), (row, level) = grid.shape, (size // 2 for size in grid.shape[1:])
    rows = np.append(
        np.arange(depth + 1), depth + GAP * width + np.arange(height + 1) * np.clip(width / 4 / height, 1, None)
    )
    shown = np.vstack([points[:, :, level].T, np.full(width, BLANK), points[:, row].T])
    caption = (
        f"{across} across. Below: {deep} up, at {up} = {nodes[2][level]:.4g}. "
        f"Above: {up} up, at {deep} = {nodes[1][row]:.4g}."
    )
    return FlatMap(np.arange(width + 1.0), rows, shown, caption)


def _slice_of_ball(grid: Grid, points: Int[np.ndarray, "..."]) -> FlatMap:
    if grid.mesh:
        lon, lat, r = grid.coordinates.T
        near = np.argsort(abs(lat))[: len(lat) // 4 + 2]
        x, y = r * np.cos(np.radians(lon)), r * np.sin(np.radians(lon))
        return FlatMap(x[near], y[near], near, "the points nearest the equator")
    ring = np.argmin(abs(grid.axes["lat"]))
    lon, r = np.radians(grid.edges("lon"))[:, None], grid.edges("r")
    return FlatMap(
        r * np.cos(lon), r * np.sin(lon), points[:, ring], f"the slice at latitude {grid.axes['lat'][ring]:.0f}°"
    )
