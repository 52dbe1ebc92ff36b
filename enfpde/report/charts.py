"""Line charts of records, with a panel for each field. Over several seeds a line is the mean, and a band the range."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import color_sequences
from matplotlib.figure import Figure

from enfpde.baselines import BASELINES
from enfpde.data.store import Layout
from enfpde.data.units import is_worth_showing
from enfpde.geometry.spectrum import wave_number_label
from enfpde.report.records import SPANS
from enfpde.report.table import Row
from enfpde.report.views import with_unit

PANEL = (4.2, 3.2)  # inches
MAX_COLUMNS = 3
DASHES = ("-", "--", ":", "-.")
LINEAR = 30  # the ratio of the heights in a panel, up to which its axis is linear
DECADES = 8  # on a logarithmic axis, so that rounding errors do not flatten the rest
HEADROOM = 10  # above the peaks of most lines, so that a blow-up does not either


def error_by_lead(records: pd.DataFrame, layout: Layout, horizon: int | None, root: bool = False) -> Figure:
    """Draw the MSE, or its `root`, against the lead. Any `horizon` is shaded."""
    groups = records.groupby(["field", "observed"], sort=False)
    figure, panels = _panels(len(groups))
    styles = _styles(records)
    for panel, ((field, observed), group) in zip(panels, groups, strict=True):
        for method, seeds in group.groupby("method", sort=False):
            errors = np.array(list(seeds.by_lead), float) ** (0.5 if root else 1)
            errors[:, 0] *= np.nan if observed == 1 and errors.shape[1] > 2 else 1  # which was read, and not forecast
            _line(panel, layout.frame_interval * np.arange(errors.shape[1]), errors, method, styles)
        if horizon:
            panel.axvspan(0, (horizon - 1) * layout.frame_interval, color="0.93", zorder=0, label="training horizon")
        up = with_unit("RMSE", layout.fields[field]) if root else _squared("MSE", layout, field)
        title = field + (f", from {100 * observed:g}% of the points" if observed < 1 else "")
        _label(panel, title, with_unit("lead", layout.clock.time_unit), up, DECADES // (1 + root))
    return _with_legend(figure)


def calibration(model: Row, layout: Layout) -> Figure:
    """Draw how often the truth lay in the 90% interval, and in each tenth of the forecast's distribution."""
    by_distance = model.get("coverage_by_distance")
    leads = layout.frame_interval * np.arange(len(model["mse_by_lead"]))
    figure, panels = _panels(1 + (len(leads) > 1) + bool(by_distance))
    *covering, ranks = panels
    if len(leads) > 1:
        for field, channel in model["channels"].items():
            panels[0].plot(leads, 100 * np.array(channel["coverage_90_by_lead"], float), label=field.lstrip("_"))
            panels[0].set_xlabel(with_unit("lead", layout.clock.time_unit), parse_math=False)
    if by_distance:
        covering[-1].plot(by_distance["distance"], 100 * np.array(by_distance["coverage_90"]), "o-", color="black")
        covering[-1].set_xlabel(with_unit("distance from the nearest sensor", by_distance["unit"]), parse_math=False)
    for panel in covering:
        panel.axhspan(85, 95, color="0.9", zorder=0)
        panel.axhline(90, color="0.5", linewidth=0.8, zorder=1)
        panel.set(ylabel="in the 90% interval (%)", ylim=(min(panel.get_ylim()[0], 70), 100.5))
    shares = 100 * np.array(model["rank_histogram"])
    ranks.bar(np.arange(len(shares)) + 1, shares, color="0.6")
    ranks.axhline(100 / len(shares), color="black", linewidth=0.8)
    ranks.set(xlabel="the truth's rank, in tenths", ylabel="share (%)")
    return _with_legend(figure) if len(leads) > 1 < len(model["channels"]) else figure


def error_against(records: pd.DataFrame, layout: Layout, values: pd.Series, label: str) -> Figure:
    """Draw the error against `values`, which give each record's place on a logarithmic axis."""
    records = records.assign(place=values)
    groups = [(field, span, group) for field, group in records.groupby("field", sort=False) for span in SPANS]
    groups = [(field, span, group) for field, span, group in groups if span == SPANS[0] or group[span].notna().any()]
    figure, panels = _panels(len(groups))
    styles = _styles(records)
    for panel, (field, span, group) in zip(panels, groups, strict=True):
        for method, own in group.groupby("method", sort=False):
            by_place = own.groupby("place")[span]
            errors = np.array([list(seeds) for _, seeds in by_place], float).T
            _line(panel, np.array(list(by_place.groups)), errors, method, styles, marker="o")
        panel.set_xscale("log")
        panel.set_xticks(ticks := sorted(set(values)), [f"{tick:g}" for tick in ticks])
        panel.set_xticks([], minor=True)
        _label(panel, f"{field}, {span}", label, _squared("MSE", layout, field))
    return _with_legend(figure)


def spectra(records: pd.DataFrame, layout: Layout) -> Figure:
    groups = records.dropna(subset="spectra").groupby("field", sort=False)
    styles = _styles(records)
    figure, panels = _panels(2 * len(groups), columns=2)
    for (field, group), pair in zip(groups, panels.reshape(-1, 2), strict=True):
        for panel, kind in zip(pair, ("forecast", "error"), strict=True):
            truth = group.spectra.iloc[0]["truth"][1:]
            panel.plot(numbers := np.arange(len(truth)) + 1, truth, color="0.75", linewidth=5, label="truth")
            for method, seeds in group.groupby("method", sort=False):
                _line(panel, numbers, np.array([each[kind][1:] for each in seeds.spectra], float), method, styles)
            panel.set_xscale("log")
            _label(panel, f"{field}: {kind}", wave_number_label(layout.grid), _squared("power", layout, field))
    return _with_legend(figure)


def training_curves(logs: Mapping[str, Sequence[Row]]) -> Figure:
    figure, panels = _panels(len(logs))
    for panel, (title, log) in zip(panels, logs.items(), strict=True):
        earlier = 0
        for (phase, group), colour in zip(groupby(log, lambda entry: entry["phase"]), _colours(), strict=False):
            entries = pd.DataFrame(list(group))
            panel.plot(earlier + entries.step, entries.val_mse, color=colour, label=f"{phase}, val")
            panel.plot(earlier + entries.step, entries.train_mse, ":", color=colour, label=f"{phase}, train")
            earlier += entries.step.max()
        _label(panel, title, "step", "scaled MSE")
        if log:
            panel.legend(fontsize="x-small")
    return figure


def _panels(count: int, columns: int = MAX_COLUMNS) -> tuple[Figure, Any]:
    rows = -(-count // columns)
    columns = -(-count // rows)
    figure = Figure(figsize=(PANEL[0] * columns + 1.6, PANEL[1] * rows), dpi=110, layout="constrained")
    return figure, np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])


def _colours() -> Iterator[Any]:
    while True:
        yield from (colour for colour in color_sequences["tab10"] if len(set(colour)) > 1)  # grey is taken


def _styles(records: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Models have colours, and the simple baselines are grey. Beside one model alone, they have the colours."""
    models = [method for method in records.method.unique() if method not in BASELINES]
    styles = {name: {"color": colour} for name, colour in zip(models, _colours(), strict=False)}
    if alone := len(models) == 1:
        styles[models[0]] = {"color": "black", "linewidth": 2.2, "zorder": 3}
    for index, (name, colour) in enumerate(zip(BASELINES, _colours(), strict=False)):
        dashes = DASHES[index % len(DASHES)]
        styles[name] = {"color": colour if alone else "0.55", "linewidth": 1.2, "linestyle": dashes, "markersize": 2}
    return styles


def _line(panel: Any, places: np.ndarray, seeds: np.ndarray, method: str, styles: Mapping, **options: Any) -> None:
    seeds = np.where(seeds > 0, seeds, np.nan)
    panel.plot(places, seeds.mean(axis=0), label=method, **styles[method], **options)
    if len(seeds) > 1:
        panel.fill_between(places, seeds.min(axis=0), seeds.max(axis=0), color=styles[method]["color"], alpha=0.2, lw=0)


def _label(panel: Any, title: str, across: str, up: str, decades: int = DECADES) -> None:
    panel.set_title(title, parse_math=False, fontsize="medium")
    panel.set_xlabel(across, parse_math=False)
    panel.set_ylabel(up, parse_math=False)
    panel.grid(alpha=0.3)
    heights = (np.asarray(line.get_ydata(), float) for line in panel.lines)
    if lines := [each[each > 0] for each in heights if np.any(each > 0)]:
        peaks = [line.max() for line in lines]
        top = min(max(peaks), HEADROOM * np.quantile(peaks, 0.75, method="lower"))
        bottom = max(min(line.min() for line in lines), top / 10**decades)
        linear = top < LINEAR * bottom and panel.get_xscale() == "linear"
        panel.set(yscale="linear" if linear else "log", ylim=(0, 1.05 * top) if linear else (bottom / 2, top * 2))


def _squared(name: str, layout: Layout, field: str) -> str:
    unit = layout.fields.get(field, "")
    if not is_worth_showing(unit):
        return name
    return f"{name} ({unit}²)" if unit.isalpha() else f"{name} (({unit})²)"


def _with_legend(figure: Figure) -> Figure:
    pairs = (pair for panel in figure.axes for pair in zip(*panel.get_legend_handles_labels(), strict=True))
    entries = {label: handle for handle, label in pairs}
    legend = figure.legend(entries.values(), entries.keys(), loc="outside right upper", fontsize="small", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
