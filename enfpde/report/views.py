"""How each kind of grid is drawn: as a map, a projection of the sphere, a slice of the ball, or dots."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from enfpde.geometry.grid import Grid


class View(NamedTuple):
    """Cell edges or dots, and the grid point that colours each."""

    x: Float[np.ndarray, "..."]
    y: Float[np.ndarray, "..."]
    points: Int[np.ndarray, "..."]
    caption: str
    projection: str | None = None
    aspect: float = 1.0

    def figure(self, rows: int, columns: int, title: str, size: float = 1.0) -> tuple[Figure, Any]:
        """With a table of panels."""
        shape = np.clip(np.ptp(self.x) / np.ptp(self.y) / self.aspect, 0.5, 2.5)
        width, height = (3.0, 1.7) if self.projection else (2.2 * shape**0.5, 2.2 / shape**0.5)
        figure = Figure(
            figsize=(max(size * width * columns + 1.6, 6), size * height * rows + 0.8), layout="constrained"
        )
        figure.suptitle(f"{title}\n{self.caption}", parse_math=False, fontsize="medium")
        return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"projection": self.projection})

    def draw(self, panel: Any, values: Float[np.ndarray, " points"], **colours: Any) -> Any:
        panel.set(xticks=[], yticks=[], frame_on=False)
        if self.projection is None:
            panel.set_aspect(self.aspect)
        if self.points.ndim == 2:
            return panel.pcolormesh(self.x, self.y, values[self.points], **colours)
        return panel.scatter(self.x, self.y, min(2e4 / len(self.x), 30), values[self.points], lw=0, **colours)


def view_of(grid: Grid) -> View:
    points = np.arange(len(grid.coordinates)).reshape(grid.shape)
    if "r" in grid.axes:
        return _slice_of_ball(grid, points)
    x, y = grid.axes.values() if grid.mesh else map(grid.edges, grid.axes)
    if "lon" in grid.periodic:
        lon, middle = x - x.min() - 180, x.min() + 180
        return View(np.radians(lon), np.radians(y), points.T, f"Mollweide projection about {middle:.0f}°E", "mollweide")
    (left, right), (bottom, top), (across, up) = *grid.bounds, grid.axes
    caption = f"{across} from {left:.4g} to {right:.4g} across, {up} from {bottom:.4g} to {top:.4g} up"
    return View(x, y, points.T, caption, aspect=1 / np.cos(np.radians((bottom + top) / 2)) if grid.regional else 1)


def _slice_of_ball(grid: Grid, points: Int[np.ndarray, "..."]) -> View:
    if grid.mesh:
        lon, lat, r = grid.coordinates.T
        near = np.argsort(abs(lat))[: len(lat) // 4 + 2]
        x, y = r * np.cos(np.radians(lon)), r * np.sin(np.radians(lon))
        return View(x[near], y[near], near, "the points nearest the equator")
    ring = np.argmin(abs(grid.axes["lat"]))
    lon, r = np.radians(grid.edges("lon"))[:, None], grid.edges("r")
    return View(
        r * np.cos(lon), r * np.sin(lon), points[:, ring], f"the slice at latitude {grid.axes['lat'][ring]:.0f}°"
    )
