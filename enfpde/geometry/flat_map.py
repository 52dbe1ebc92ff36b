"""How each kind of grid lies on a page: as a map, a projection of the sphere, a slice of the ball, or dots."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry.grid import Grid


class FlatMap(NamedTuple):
    """Cell edges or dots, and the grid point that colours each."""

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
    x, y = grid.axes.values() if grid.mesh else map(grid.edges, grid.axes)
    if "lon" in grid.periodic:
        lon, middle = x - x.min() - 180, x.min() + 180
        return FlatMap(
            np.radians(lon), np.radians(y), points.T, f"Mollweide projection about {middle:.0f}°E", "mollweide"
        )
    (left, right), (bottom, top), (across, up) = *grid.bounds, grid.axes
    caption = f"{across} from {left:.4g} to {right:.4g} across, {up} from {bottom:.4g} to {top:.4g} up"
    return FlatMap(x, y, points.T, caption, aspect=1 / np.cos(np.radians((bottom + top) / 2)) if grid.regional else 1)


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
