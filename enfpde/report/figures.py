"""Pictures of forecasts. A colour scale spans all that it shows, or ends in an arrow."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from enfpde.data.observations import Frames
from enfpde.geometry.grid import Grid
from enfpde.report.views import Marks, View, with_unit

COLUMNS = 5  # of maps that fit across a page
ABREAST = 3  # layers of one frame, or time series
DPI = 130  # sharp on a screen
BAR = 0.9  # inches for a colour bar
TITLE = 0.65  # inches for a title
ABOUT_ZERO = 0.3  # the ratio of a field's extremes of either sign, from which zero is its middle
COLOURS = {"mean": "viridis", "std": "magma", "chance": "PuBu", "error": "RdBu_r"}


class MapLayer(NamedTuple):
    name: str
    unit: str
    kind: str  # one of `COLOURS`
    frames: Float[np.ndarray, "frames points"]
    vectors: Float[np.ndarray, "2 frames points"] | None = None  # to draw as arrows
    view: View | None = None  # if it lies on another grid than the rest
    scale: Float[np.ndarray, "_"] | None = None  # values that set its colours, if not its own


class SiteSeries(NamedTuple):
    """The forecast of one field at one site."""

    site: str
    label: str
    times: np.ndarray
    mean: Float[np.ndarray, " times"]
    band: Float[np.ndarray, "2 times"] | None


class ExampleForecast(NamedTuple):
    leads: Float[np.ndarray, " frames"]
    truth: Frames
    forecasts: dict[str, Frames]  # by method
    grid: Grid


def frames_to_show(count: int, most: int = COLUMNS) -> Int[np.ndarray, " shown"]:
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def lead_label(lead: float, unit: str) -> str:
    return f"lead {lead:.6g}" + (
        f" {unit.removesuffix('s') if lead == 1 and len(unit) > 2 else unit}" if unit != "1" else ""
    )


def maps(
    view: View,
    layers: Sequence[MapLayer],
    labels: Sequence[str],
    title: str,
    marks: Sequence[Marks] = (),
    series: Sequence[SiteSeries] = (),
    abreast: int = ABREAST,
) -> Figure:
    """Draw a row for each layer and a column for each of the `labels`, or for one frame the layers side by side.

    The layers may have more frames, which count towards the scales. Any `series` stand below.
    """
    single = len(labels) == 1 or view.is_line
    width, height = view.size
    columns = (2 if len(layers) == 4 else min(len(layers), abreast)) if single else len(labels)
    rows = -(-len(layers) // columns) if single else len(layers)
    heights = [rows * (height + 0.45 * single) + 1.5 * TITLE, 2.2 * -(-len(series) // ABREAST)]
    size = (
        max(columns * width + (columns if single else 1) * (BAR + 0.5), 6.4, 3 * min(len(series), ABREAST)),
        sum(heights),
    )
    figure = Figure(size, DPI, layout="constrained")
    parts: Any = figure.subfigures(2, height_ratios=heights) if series else [figure]
    upper, *lower = parts
    upper.suptitle(heading_of(title, labels[0] if len(labels) == 1 else "", view), parse_math=False, fontsize="medium")
    panels = view.panels(upper, rows, columns)
    for layer, own in zip(layers, panels.reshape(-1, 1) if single else panels, strict=False):
        _row(own, layer.view or view, layer._replace(name="") if single else layer, labels, marks)
        if single:
            own[0].set_title(layer.name, parse_math=False, fontsize="medium")
    if single:
        for panel in panels.ravel()[len(layers) :]:
            panel.remove()
    for panel, label in zip(panels[0], [] if single else labels, strict=False):
        panel.set_title(label, parse_math=False, fontsize="medium")
    if not single and not view.flat.projection:
        for inner, name in ((panels[:-1], "xaxis"), (panels[:, 1:], "yaxis")):
            for panel in inner.ravel():
                getattr(panel, name).set_visible(False)  # ticks take most of the time of a layout
    if (keys := panels[0, 0].get_legend_handles_labels())[0]:
        upper.legend(*keys, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    if series:
        _time_series(lower[0], series)
    return figure


def filmstrip(view: View, example: ExampleForecast, channel: int, errors: bool, title: str) -> Figure:
    """Draw a row for each method, all on a scale that the truth sets. One that blows up must not hide the others."""
    truth = example.truth[..., channel]
    field = list(view.run.dataset["fields"].items())[channel]
    known = np.isfinite(truth).any(axis=0)
    colours = _colours("mean", view.shown(truth))
    rows = {name: np.where(known, frames[..., channel], np.nan) for name, frames in example.forecasts.items()}
    if errors:
        colours = _colours("error", np.array([colours["vmax"] - colours["vmin"]]) / 4)
    rows = {name: frames - truth for name, frames in rows.items()} if errors else {"truth": truth} | rows
    labels = [lead_label(lead, view.run.clock.time_unit) for lead in example.leads]
    width, height = np.multiply(view.size, 0.48)
    columns = 1 if view.is_line else len(labels)
    figure = Figure((max(width * columns + 2.6, 6), height * len(rows) + 2 * TITLE), layout="constrained")
    figure.suptitle(heading_of(title, "", view), parse_math=False, fontsize="medium")
    panels = view.panels(figure, len(rows), columns)
    for row, (name, frames) in zip(panels, rows.items(), strict=True):
        for index, panel in enumerate(row):
            drawn = view.draw(panel, frames[index:], labels, **colours)
            panel.set(xticks=[], yticks=[], xlabel="", ylabel="", frame_on=False)
        row[0].set_ylabel(fill(name, 14), parse_math=False, fontsize="small", rotation=0, ha="right", va="center")
    for panel, label in zip(panels[0], [] if view.is_line else labels, strict=False):
        panel.set_title(label, parse_math=False, fontsize="small")
    figure.colorbar(drawn, ax=panels, aspect=30, extend="both").set_label(with_unit(*field), parse_math=False)
    return figure


def heading_of(title: str, label: str, view: View) -> str:
    return "\n".join(filter(None, [", ".join(filter(None, [title, *label.splitlines()])), view.flat.caption]))


def _row(panels: Any, view: View, layer: MapLayer, labels: Sequence[str], marks: Sequence[Marks]) -> None:
    colours = _colours(layer.kind, view.shown(layer.frames) if layer.scale is None else layer.scale)
    for index, panel in enumerate(panels):
        drawn = view.draw(panel, layer.frames[index:], labels, **colours)
        if layer.vectors is not None:
            view.arrows(panel, np.roll(layer.vectors, -index, axis=1))
        view.mark(panel, marks)
    bar = drawn.figure.colorbar(
        drawn, cax=None if view.flat.projection else panels[-1].inset_axes((1.04, 0, 0.05, 1)), ax=panels, shrink=0.8
    )
    bar.set_label(fill(with_unit(layer.name, layer.unit), 28), parse_math=False, fontsize="small")
    bar.ax.ticklabel_format(scilimits=(-3, 5))  # longer labels would run into the next panel
    bar.ax.tick_params(labelsize="x-small")
    bar.ax.yaxis.get_offset_text().set_fontsize("x-small")


def _colours(kind: str, values: np.ndarray) -> dict[str, Any]:
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([-1, 1])
    low, high = (0, 1) if kind == "chance" else (0 if kind == "std" else finite.min(), finite.max())
    if kind == "error" or min(-low, high) > ABOUT_ZERO * max(-low, high):
        return {"cmap": COLOURS["error"], "vmin": -max(-low, high), "vmax": max(-low, high)}
    return {"cmap": COLOURS[kind], "vmin": low, "vmax": high}


def _time_series(figure: Any, series: Sequence[SiteSeries]) -> None:
    columns = min(len(series), ABREAST)
    for index, (site, label, times, mean, band) in enumerate(series):
        panel = figure.add_subplot(-(-len(series) // columns), columns, index + 1)
        panel.plot(times, mean, marker="." if len(times) < 30 else "")
        if band is not None:
            panel.fill_between(times, *band, alpha=0.25, linewidth=0)
        if times.dtype.kind == "M":
            panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
            panel.xaxis.get_offset_text().set_fontsize("x-small")
        else:
            panel.set_xlabel("lead", fontsize="small")
        panel.set_title(
            site + (", with its 90% interval" if band is not None and not index else ""),
            parse_math=False,
            fontsize="small",
        )
        panel.set_ylabel(label, parse_math=False, fontsize="small")
        panel.tick_params(labelsize="x-small")
        panel.grid(alpha=0.3)
