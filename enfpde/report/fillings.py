"""Filled gaps, as a page or as a picture: of a frame before and after, or of the records of a few stations."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from enfpde.data.observations import Frames
from enfpde.geometry.grid import Grid
from enfpde.geometry.places import place_numbers
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.report.explorer import MOST_PLACES, FieldMaps, Layer, Scene, Series, Surface, frames_affordable
from enfpde.report.figures import DPI, MapLayer, frames_to_show, maps
from enfpde.report.pages import maps_page
from enfpde.report.views import View, with_unit
from enfpde.workspace.runs import Run

LAYERS = 6  # the arrays that a page keeps of each field
PANELS = 4  # stations that are shown
SHOWN_ROWS = 300  # of a station, around its gaps
GIVEN_COLOUR = "0.25"
FILLED_COLOUR = "tab:orange"

Values = Float[np.ndarray, "rows fields"]


class FilledFrames(NamedTuple):
    """Gridded data as it was given, with the mean and the standard deviation in its gaps."""

    run: Run
    grid: Grid
    labels: Sequence[str]
    given: Frames
    mean: Frames
    std: Frames

    def save(self, path: Path) -> None:
        if path.suffix.lower() != ".html":
            self._picture().savefig(path)
            return
        surface = Surface.of(View(self.run, self.grid))
        shown = frames_to_show(len(self.labels), frames_affordable(len(surface.points), LAYERS * self.given.shape[2]))
        labels = [self.labels[frame] for frame in shown]
        fields = _field_maps(self.run, surface, self.given[shown], self.mean[shown], self.std[shown])
        path.write_text(maps_page(self.run.name, [Scene("", labels, shown, "frame", fields)]), encoding="utf-8")

    def _picture(self) -> Figure:
        """Draw a frame with a typical number of gaps: as given, as filled, and the standard deviation in its gaps."""
        counts = np.isfinite(self.mean).sum(axis=(1, 2))
        frame = int(np.argmin(abs(counts - np.median(counts[counts >= min(counts.max(), 1)]))))
        given = self.given[frame]
        filled = np.where(np.isnan(self.mean[frame]), given, self.mean[frame])
        layers = []
        for index, (name, unit) in enumerate(self.run.dataset["fields"].items()):
            layers += [
                MapLayer(f"{name}, as given", unit, "mean", given[None, :, index], scale=filled[:, index]),
                MapLayer(f"{name}, filled", unit, "mean", filled[None, :, index]),
                MapLayer(f"{name}_std", unit, "std", self.std[[frame], :, index]),
            ]
        return maps(View(self.run, self.grid), layers, [self.labels[frame]], self.run.name, abreast=3)


class FilledRows(NamedTuple):
    """A table as it was given, with the mean and the standard deviation in its gaps."""

    run: Run
    grid: Grid  # the run's
    places: pd.DataFrame
    names: pd.DataFrame  # the cells of each row that may name its station
    times: np.ndarray
    given: Values
    mean: Values
    std: Values

    def save(self, path: Path) -> None:
        if path.suffix.lower() == ".html":
            path.write_text(maps_page(self.run.name, [self._scene()]), encoding="utf-8")
            return
        _record_picture(self).savefig(path)

    def title(self, rows: Int[np.ndarray, " rows"]) -> str:
        """Return the name and the position of the station that these rows are of."""
        names = [str(cells.iloc[0]) for _, cells in self.names.iloc[rows].items() if cells.nunique(dropna=False) == 1]
        position = ", ".join(f"{axis} {value:g}" for axis, value in self.places.iloc[rows[0]].items())
        return f"{', '.join(names)}, at {position}" if any(names) else position

    @property
    def has_stations(self) -> bool:
        return not (self.run.is_survey or self.run.dataset["moving"])

    def _scene(self) -> Scene:
        """Lay the latest rows out by time and station. Where no place is read again and again, all share one frame."""
        at = self.places.to_numpy()
        cells = place_numbers(at) if self.has_stations else np.arange(len(at))
        _, first, cells = np.unique(cells, return_index=True, return_inverse=True)
        step = -(-len(first) // MOST_PLACES)
        surface = Surface.of_places(View(self.run, self.grid), at[first[::step]])
        times, frames = np.unique(self.times if self.has_stations else np.zeros(len(at)), return_inverse=True)
        skipped = max(len(times) - frames_affordable(len(surface.points), LAYERS * self.given.shape[1]), 0)
        rows = np.flatnonzero((frames >= skipped) & (cells % step == 0))
        laid_out = np.full((3, len(times) - skipped, len(surface.points), self.given.shape[1]), np.nan)
        laid_out[:, frames[rows] - skipped, cells[rows] // step] = self.given[rows], self.mean[rows], self.std[rows]
        labels = [str(time) if self.has_stations else "" for time in pd.Index(times[skipped:])]
        return Scene("", labels, times[skipped:], "time", _field_maps(self.run, surface, *laid_out))


def _field_maps(run: Run, surface: Surface, given: Frames, mean: Frames, std: Frames) -> list[FieldMaps]:
    fields = []
    for index, (name, unit) in enumerate(run.dataset["fields"].items()):
        before, guess, spread = (surface.take(each[..., index]) for each in (given, mean, std))
        guess, spread = np.where(np.isnan(before), [guess, spread], np.nan)
        layers = [
            Layer("filled", "mean", unit, surface, np.where(np.isnan(before), guess, before)),
            Layer("as given", "mean", unit, surface, before),
            Layer("spread", "std", unit, surface, spread),
        ]
        interval = np.array([guess - HALF_WIDTH_90 * spread, guess + HALF_WIDTH_90 * spread])
        fields.append(FieldMaps(name, unit, layers, Series(surface, {"filled": guess, "given": before}, interval)))
    return fields


def _record_picture(table: FilledRows) -> Figure:
    """Draw the stations and fields with the most gaps. With no stations, all rows of a field share a panel."""
    run, _, places, _, times, given, mean, std = table
    stations = places.groupby(list(places)).ngroup().to_numpy() if table.has_stations else np.zeros(len(times), int)
    gaps = np.isnan(given) & np.isfinite(mean)
    counts = pd.DataFrame(gaps).groupby(stations).sum().stack().nlargest(PANELS)
    figure = Figure((9, 0.7 + 1.9 * len(counts)), DPI, layout="constrained")
    figure.suptitle(run.name, parse_math=False, fontsize="medium")
    for panel, (station, field) in zip(figure.subplots(len(counts), squeeze=False)[:, 0], counts.index, strict=True):
        rows = np.flatnonzero(stations == station)
        rows = rows[np.argsort(times[rows], kind="stable")]
        # The stretch that best shows gaps beside readings.
        shares = pd.Series(gaps[rows, field]).rolling(min(SHOWN_ROWS, len(rows))).mean()
        rows = rows[: int(abs(shares - 1 / 3).idxmin()) + 1][-SHOWN_ROWS:]
        filled = rows[gaps[rows, field]]
        line = "-" if table.has_stations else ""
        panel.plot(times[rows], given[rows, field], f".{line}", color=GIVEN_COLOUR, ms=3, lw=0.7, label="given")
        bars = HALF_WIDTH_90 * std[filled, field]
        panel.errorbar(
            times[filled],
            mean[filled, field],
            bars,
            fmt=".",
            color=FILLED_COLOUR,
            ms=4,
            elinewidth=0.5,
            label="filled, ± 1.645 σ",
        )
        panel.set_ylabel(with_unit(*list(run.dataset["fields"].items())[field]), parse_math=False)
        if times.dtype.kind == "M":
            panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
        if table.has_stations:
            panel.set_title(table.title(rows), fontsize="small", loc="left", parse_math=False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
