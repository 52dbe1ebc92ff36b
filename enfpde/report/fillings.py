"""Pictures of filled gaps: a frame before and after, or the records of a few stations."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from enfpde.geometry.grid import Grid
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.report.figures import DPI, MapLayer, maps
from enfpde.report.views import View, with_unit
from enfpde.workspace.runs import Run

PANELS = 4  # stations that are shown
SHOWN_ROWS = 300  # of a station, around its gaps
GIVEN_COLOUR = "0.25"
FILLED_COLOUR = "tab:orange"

Values = Float[np.ndarray, "rows fields"]


def frame_picture(run: Run, grid: Grid, when: str, given: Values, mean: Values, std: Values) -> Figure:
    """Draw each field as it was given, as it is filled, and the standard deviation in its gaps."""
    layers = []
    filled = np.where(np.isnan(mean), given, mean)
    for index, (name, unit) in enumerate(run.dataset["fields"].items()):
        # The second frame is not drawn, and gives both maps one scale.
        before, after = (np.array([each[:, index], filled[:, index]]) for each in (given, filled))
        layers += [
            MapLayer(f"{name}, as given", unit, "mean", before),
            MapLayer(f"{name}, filled", unit, "mean", after),
        ]
        layers.append(MapLayer(f"{name}_std", unit, "std", std[None, :, index]))
    return maps(View(run, grid), layers, [when], run.name, abreast=3)


def record_picture(
    run: Run, places: pd.DataFrame | None, times: np.ndarray, given: Values, mean: Values, std: Values
) -> Figure:
    """Draw the stations and fields with the most gaps. With no `places`, all rows of a field share a panel."""
    stations = np.zeros(len(times), int) if places is None else places.groupby(list(places)).ngroup().to_numpy()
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
        line = "" if places is None else "-"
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
        if places is not None:
            where = ", ".join(f"{axis} {value:g}" for axis, value in places.iloc[rows[0]].items())
            panel.set_title(where, fontsize="small", loc="left")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
