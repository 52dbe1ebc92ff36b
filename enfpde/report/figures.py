"""Pictures of forecasts. A colour scale spans all that it shows, or ends in an arrow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure

from enfpde.data.store import Layout
from enfpde.forecaster import Forecast, Frames
from enfpde.geometry.grid import Grid
from enfpde.report.views import View, view_of

COLUMNS = 5
FRAMES_PER_SECOND = 4


class Example(NamedTuple):
    leads: Float[np.ndarray, " frames"]
    truth: Frames
    forecasts: dict[str, Frames]  # by method
    grid: Grid


def frames_to_show(count: int, most: int = COLUMNS) -> Int[np.ndarray, " shown"]:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def lead_label(lead: float, unit: str) -> str:
    return _label(f"lead {lead:g}", unit)


def comparison(
    layout: Layout, leads: Float[np.ndarray, " frames"], truth: Frames, forecast: Frames, title: str
) -> Figure:
    """Truth, forecast and error."""
    view = view_of(layout.grid)
    figure, panels = view.figure(
        3 * len(layout.fields), [lead_label(lead, layout.clock.time_unit) for lead in leads], title
    )
    for channel, field in enumerate(layout.fields.items()):
        true, block = truth[..., channel], panels[3 * channel : 3 * channel + 3]
        predicted = np.where(np.isfinite(true).any(axis=0), forecast[..., channel], np.nan)
        shared, limit = _scale(view, true, predicted), max(map(abs, _scale(view, predicted - true).values()))
        _row(block[0], view, true, "truth", **shared)
        _bar(block[:2], _row(block[1], view, predicted, "forecast", **shared), *field)
        _bar(block[2], _row(block[2], view, predicted - true, "error", cmap="RdBu_r", vmin=-limit, vmax=limit), *field)
    return figure


def filmstrip(layout: Layout, example: Example, channel: int, errors: bool, title: str) -> Figure:
    """A row for each method, all on a scale that the truth sets: one that blows up must not hide the others."""
    view, truth = view_of(example.grid), example.truth[..., channel]
    known = np.isfinite(truth).any(axis=0)
    rows = {name: np.where(known, frames[..., channel], np.nan) for name, frames in example.forecasts.items()}
    colours: dict[str, Any] = _scale(view, truth)
    if errors:
        rows, limit = {name: frames - truth for name, frames in rows.items()}, (colours["vmax"] - colours["vmin"]) / 4
        colours = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    else:
        rows = {"truth": truth} | rows
    labels = [lead_label(lead, layout.clock.time_unit) for lead in example.leads]
    figure, panels = view.figure(len(rows), labels, title, size=0.62)
    for row, (name, frames) in zip(panels, rows.items(), strict=True):
        drawn = _row(row, view, frames, name.replace(", ", ",\n"), **colours)
    _bar(panels, drawn, *list(layout.fields.items())[channel], extend="both")
    return figure


def maps(grid: Grid, fields: dict[str, str], labels: Sequence[str], forecast: Forecast, title: str) -> Figure:
    """A column for each of `labels`. The forecast may have more frames, which count towards the scales."""
    view, layers = view_of(grid), _layers(fields, forecast)
    figure, panels = view.figure(len(layers), labels, title)
    for row, (name, unit, frames, colours) in zip(panels, layers, strict=True):
        _bar(row, _row(row, view, frames[: len(labels)], name, cmap=colours, **_scale(view, frames)), "", unit)
    return figure


def save_animation(
    path: Path, grid: Grid, fields: dict[str, str], labels: Sequence[str], forecast: Forecast, title: str
) -> None:
    figure, view, layers = maps(grid, fields, labels[:1], forecast, title), view_of(grid), _layers(fields, forecast)

    def show(index: int) -> list[Any]:
        figure.axes[0].title.set_text(labels[index])
        for panel, (_, _, frames, _) in zip(figure.axes, layers, strict=False):  # the colour bars come last
            panel.collections[0].set_array(view.shown(frames[index]))
        return []

    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # or the panels would jitter
    FuncAnimation(figure, show, len(labels)).save(path, writer="pillow", fps=FRAMES_PER_SECOND)


def _layers(fields: dict[str, str], forecast: Forecast) -> list[tuple[str, str, np.ndarray, str]]:
    parts = [("", forecast.mean, "viridis"), ("_std", forecast.std, "magma")]
    return [
        (name + suffix, unit, frames[..., channel], colours)
        for channel, (name, unit) in enumerate(fields.items())
        for suffix, frames, colours in parts
        if frames is not None
    ]


def _row(panels: Any, view: View, frames: Float[np.ndarray, "frames points"], name: str, **colours: Any) -> Any:
    panels[0].set_ylabel(name, parse_math=False)
    return view.draw(panels, frames, **colours)


def _bar(panels: Any, drawn: Any, name: str, unit: str, **options: Any) -> None:
    bar = drawn.figure.colorbar(drawn, ax=panels, aspect=15 * panels.ndim, **options)
    bar.set_label(_label(name, unit), parse_math=False)


def _scale(view: View, *arrays: Float[np.ndarray, "frames points"]) -> dict[str, float]:
    shown = view.shown(np.concatenate(arrays))
    finite = shown[np.isfinite(shown)] if np.isfinite(shown).any() else np.array([-1, 1])
    return {"vmin": finite.min(), "vmax": finite.max()}


def _label(name: str, unit: str) -> str:
    return name if unit == "1" else f"{name} ({unit})".strip()
