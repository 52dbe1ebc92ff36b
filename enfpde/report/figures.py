"""Truth, forecast and error side by side: as maps, a projection of the sphere, or a slice of the ball."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from enfpde.data.grid import Grid
from enfpde.data.store import Layout

COLUMNS = 5
Frames = Float[np.ndarray, "frames points channels"]


class View(NamedTuple):
    """A mesh of cells to draw, and the grid point that colours each."""

    x: Float[np.ndarray, "..."]
    y: Float[np.ndarray, "..."]
    points: Int[np.ndarray, "rows columns"]
    projection: str | None
    caption: str


def frames_to_show(count: int) -> Int[np.ndarray, " shown"]:
    return np.unique(np.linspace(0, count - 1, COLUMNS).round().astype(int))


def comparison(
    layout: Layout, leads: Float[np.ndarray, " frames"], truth: Frames, forecast: Frames, title: str
) -> Figure:
    """Truth and forecast share one colour scale, and each scale spans all that it shows."""
    view = _view(layout.grid)
    rows, width = 3 * len(layout.fields), 3.0 if view.projection else 2.0
    figure = Figure(
        figsize=(width * len(leads) + 1.6, (1.7 if view.projection else 2.0) * rows + 0.6),
        layout="constrained",
    )
    figure.suptitle(f"{title}\n{view.caption}", parse_math=False)
    panels = figure.subplots(rows, len(leads), squeeze=False, subplot_kw={"projection": view.projection})
    for panel, lead in zip(panels[0], leads, strict=True):
        panel.set_title(f"lead {lead:g} {_unit(layout.time_unit)}", parse_math=False)

    for channel, (field, unit) in enumerate(layout.fields.items()):
        true, predicted = truth[:, view.points, channel], forecast[:, view.points, channel]
        block, label = panels[3 * channel : 3 * channel + 3], f"{field} {_unit(unit)}"
        low, high = _extremes(true, predicted)
        limit = max(map(abs, _extremes(predicted - true)))
        _draw(block[0], view, true, "truth", cmap="viridis", vmin=low, vmax=high)
        values = _draw(block[1], view, predicted, "forecast", cmap="viridis", vmin=low, vmax=high)
        errors = _draw(block[2], view, predicted - true, "error", cmap="RdBu_r", vmin=-limit, vmax=limit)
        figure.colorbar(values, ax=block[:2], aspect=30).set_label(label, parse_math=False)
        figure.colorbar(errors, ax=block[2], aspect=15).set_label(label, parse_math=False)
    return figure


def _view(grid: Grid) -> View:
    points = np.arange(len(grid.coordinates)).reshape(grid.shape)
    if grid.geometry == "sphere":
        lon = grid.edges("lon") - grid.edges("lon")[0] - 180
        return View(np.radians(lon), np.radians(grid.edges("lat")), points.T, "mollweide", "Mollweide projection")
    if grid.geometry == "ball":
        ring = np.argmin(abs(grid.axes["lat"]))
        lon, r = np.radians(grid.edges("lon"))[:, None], grid.edges("r")
        caption = f"the slice at latitude {grid.axes['lat'][ring]:.0f}°"
        return View(r * np.cos(lon), r * np.sin(lon), points[:, ring], None, caption)
    (left, right), (bottom, top) = np.round(grid.bounds, 2)
    caption = f"x from {left:g} to {right:g} across, y from {bottom:g} to {top:g} up"
    return View(grid.edges("x"), grid.edges("y"), points.T, None, caption)


def _draw(panels: Any, view: View, frames: Float[np.ndarray, "frames rows columns"], name: str, **colours: Any) -> Any:
    for panel, frame in zip(panels, frames, strict=True):
        mesh = panel.pcolormesh(view.x, view.y, frame, **colours)
        panel.set(xticks=[], yticks=[], frame_on=False)
        if view.projection is None:
            panel.set_aspect("equal")
    panels[0].set_ylabel(name)
    return mesh


def _extremes(*arrays: np.ndarray) -> tuple[float, float]:
    finite = np.concatenate([array[np.isfinite(array)] for array in arrays])
    return (finite.min(), finite.max()) if finite.size else (-1, 1)


def _unit(unit: str) -> str:
    return "" if unit == "1" else f"({unit})"
