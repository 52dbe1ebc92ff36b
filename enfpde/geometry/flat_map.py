"""How each kind of grid lies on a page: as a map, a projection of the sphere, slices of a volume, a line, or dots."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.shapes import Shape

BLANK = -1  # in place of the number of a point, for a cell that has none
EARTH_RADIUS = 6371  # km
GAP = 0.08  # between two slices, as a share of their width
MOST_DOTS = 1000  # more would overlap, and are drawn as a map
PIXELS = {2: 200, 3: 48}  # along the longer side of a mesh, by its number of axes
ARROWS = 18  # along the longer side

Pair = tuple[np.ndarray, np.ndarray]
Ticks = dict[float, str]


class FlatMap(NamedTuple):
    """Cell edges or dots, and the grid point that colours each, or `BLANK`. A line has no `y`, which time may take."""

    x: Float[np.ndarray, "..."]
    y: Float[np.ndarray, "..."]
    points: Int[np.ndarray, "..."]
    position: Callable[[Coordinates], Pair]  # on the page, of any place
    axes: tuple[str, str]  # across and up, or "" where that is no one coordinate
    caption: str = ""
    projection: str | None = None
    aspect: float = 1.0
    ticks: tuple[Ticks | None, Ticks | None] = None, None  # where the page's coordinates are not the user's
    level: Int[np.ndarray, "..."] | None = None  # the part of `points` in which a vector's first two components lie

    @property
    def unprojected_axes(self) -> tuple[str, str]:
        """The coordinates across and up, if a globe is drawn as a plain map."""
        return ("lon", "lat") if self.projection else self.axes

    def arrows(self) -> Int[np.ndarray, " points"]:
        """Return some points, evenly spread, at which to draw a vector."""
        if self.level is None:
            return np.zeros(0, int)
        step = -(-max(self.level.shape) // (ARROWS if self.level.ndim == 2 else ARROWS**2))
        chosen = np.unique(self.level[(slice(step // 2, None, step),) * self.level.ndim])
        return chosen[chosen != BLANK]


def is_geographic(grid: Grid) -> bool:
    """Return whether a grid may be a map of the Earth."""
    return "lon" in grid.axes and "r" not in grid.axes


def flat_map_of(grid: Grid, signed_longitudes: bool = False) -> FlatMap:
    points = np.arange(len(grid.coordinates)).reshape(grid.shape)
    if len(grid.axes) == 1:
        ((axis, nodes),) = grid.axes.items()
        nodes, first = np.unique(nodes, return_index=True)
        return FlatMap(nodes, np.zeros(0), first, lambda at: (at[:, 0], 0 * at[:, 0]), (axis, ""))
    if grid.mesh:
        return _of_mesh(grid, signed_longitudes)
    if "r" in grid.axes:
        return _slice_of_ball(grid, points)
    if len(grid.axes) == 3:
        return _slices_of_box(grid, points)
    return _globe(grid, points, signed_longitudes) if grid.curved else _map(grid, points)


def _map(grid: Grid, points: Int[np.ndarray, "x y"]) -> FlatMap:
    across, up, *_ = grid.axes
    aspect = np.cos(np.radians(np.mean(grid.bounds[1]))) ** -grid.regional
    x = grid.edges(across)
    y = grid.edges(up)
    return FlatMap(x, y, points.T, lambda at: tuple(grid.wrapped(at).T[:2]), (across, up), aspect=aspect, level=points)


def _globe(grid: Grid, points: Int[np.ndarray, "lon lat"], signed: bool) -> FlatMap:
    lon = grid.edges("lon")
    lat = np.radians(grid.edges("lat"))
    turn = int(np.searchsorted(grid.axes["lon"], 180)) % len(points) * signed
    lon = np.append(lon[turn:-1] - 360 * bool(turn), lon[: turn + 1] if turn else lon[-1])
    points = np.roll(points, -turn, 0)

    def position(at: Coordinates) -> Pair:
        return np.radians((at[:, 0] - lon[0]) % 360 - 180), np.radians(at[:, 1])

    marks = np.array([-90, 0, 90]) + 180 * (not turn)
    across = dict(zip(position(np.column_stack([marks, marks]))[0], map("{}°".format, marks), strict=True))
    up = {np.radians(each): f"{each}°" for each in (-60, -30, 0, 30, 60)}
    x = np.radians(lon - lon[0] - 180).clip(-np.pi, np.pi)
    return FlatMap(x, lat, points.T, position, ("", ""), "", "mollweide", ticks=(across, up), level=points)


def _of_mesh(grid: Grid, signed: bool) -> FlatMap:
    """Stations are dots. The nodes of a solver each colour what is nearest to them."""
    raster = grid.regular(PIXELS[len(grid.axes)])
    shape = Shape.of(grid, grid)
    flat = flat_map_of(raster, signed)
    points = np.arange(len(grid.coordinates))
    if len(grid.axes) == 2 and len(points) <= MOST_DOTS and not shape.is_evident:
        x, y = flat.position(grid.coordinates)
        return flat._replace(x=x, y=y, points=points, level=points)
    shown = raster.coordinates[pixels := np.unique(flat.points[flat.points != BLANK])]
    scales = np.ptp(grid.bounds, axis=1)
    nearest = np.full(len(raster.coordinates) + 1, BLANK)
    nearest[pixels] = KDTree(grid.coordinates / scales).query(shown / scales)[1]
    if shape.is_evident:
        nearest[pixels[shape.is_void(shown)]] = BLANK
    return flat._replace(points=nearest[flat.points], level=None if flat.level is None else nearest[flat.level])


def _slices_of_box(grid: Grid, points: Int[np.ndarray, "x y z"]) -> FlatMap:
    """Lay out two slices through the middle of a volume: one across the last axis, and above it one along that axis."""
    _, deep, up = grid.axes
    row, level = (size // 2 for size in grid.shape[1:])
    below = _map(grid, points[:, :, level])
    heights = grid.edges(up)
    width = np.ptp(below.x) / below.aspect
    height = np.ptp(heights)
    stretch = np.clip(height, width / 4, width / 2 if grid.regional else width) / height
    above = below.y[-1] + GAP * width + stretch * (heights - heights[0])
    ticks = {
        np.convolve(edges, [0.5, 0.5], "valid")[end]: f"{axis} {grid.axes[axis][end]:.4g}"
        for axis, edges in ((deep, below.y), (up, above))
        for end in (0, -1)
    }
    return below._replace(
        y=np.append(below.y, above),
        points=np.vstack([below.points, np.full(len(points), BLANK), points[:, row].T]),
        axes=(below.axes[0], ""),
        caption=f"The slices at {deep} = {grid.axes[deep][row]:.4g} above, and {up} = {grid.axes[up][level]:.4g} below",
        ticks=(None, ticks),
    )


def _slice_of_ball(grid: Grid, points: Int[np.ndarray, "lon lat r"]) -> FlatMap:
    def position(at: Coordinates) -> Pair:
        return at[:, 2] * np.cos(np.radians(at[:, 0])), at[:, 2] * np.sin(np.radians(at[:, 0]))

    ring = np.argmin(abs(grid.axes["lat"]))
    lon = np.radians(grid.edges("lon"))[:, None]
    r = grid.edges("r")
    caption = f"The slice at latitude {grid.axes['lat'][ring]:.0f}°, with longitude 0° to the right"
    return FlatMap(r * np.cos(lon), r * np.sin(lon), points[:, ring], position, ("r", ""), caption)


def grid_to_draw(grid: Grid) -> Grid:
    """Return the grid on which to draw a forecast, which has points between stations too."""
    scattered = grid.mesh and not Shape.of(grid, grid).is_evident
    return grid.regular(PIXELS.get(len(grid.axes), 256) // 2) if scattered else grid
