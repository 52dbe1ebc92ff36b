"""Charts of lines as one picture, with a panel for each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from enfpde.report.charts import Chart

PANEL = (4.2, 3.2)  # inches
MAX_COLUMNS = 3
DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}


def plot(charts: Iterable[Chart]) -> Figure:
    charts = list(charts)
    rows = -(-len(charts) // MAX_COLUMNS)
    columns = -(-len(charts) // rows)
    figure = Figure(figsize=(PANEL[0] * columns + 1.6, PANEL[1] * rows), dpi=110, layout="constrained")
    for index, chart in enumerate(charts, 1):
        _draw(figure.add_subplot(rows, columns, index), chart)
    pairs = (pair for panel in figure.axes for pair in zip(*panel.get_legend_handles_labels(), strict=True))
    entries = {label: handle for handle, label in pairs}
    legend = figure.legend(entries.values(), entries.keys(), loc="outside right upper", fontsize="small", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _draw(panel: Any, chart: Chart) -> None:
    for name, x, y, style, band in chart.lines:
        marker = "o" if "markers" in style.marks else ""
        look = {"color": style.colour, "linewidth": 0.75 * style.width, "linestyle": DASHES[style.dash]}
        panel.plot(x, y, label=name, marker=marker, markersize=2 * style.width, **look)
        if band is not None:
            panel.fill_between(x, *np.asarray(band), color=style.colour, alpha=0.2, linewidth=0)
    if chart.shaded_x:
        panel.axvspan(*chart.shaded_x, color="0.93", zorder=0, label="training horizon")
    panel.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear", ylim=chart.y_range)
    panel.set_title(chart.title, parse_math=False, fontsize="medium")
    panel.set_xlabel(chart.x_label, parse_math=False)
    panel.set_ylabel(chart.y_label, parse_math=False)
    panel.grid(alpha=0.3)
