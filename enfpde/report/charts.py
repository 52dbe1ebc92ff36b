"""The charts of a report, as numbers. A page draws them in the browser, and `plots.py` draws them as pictures.

Over several seeds a line is the mean, and a band the range.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float

from enfpde.baselines import BASELINES
from enfpde.data.store import Layout
from enfpde.data.units import is_worth_showing, labelled
from enfpde.geometry.spectrum import wave_number_label
from enfpde.report.records import SPANS
from enfpde.report.table import Row

# These show on white and on black, and stay apart for readers who confuse red and green.
COLOURS = ("#2f7ed8", "#e08214", "#1b9e77", "#d6409f", "#8e6bd1", "#a6761d", "#17b1c9", "#d6453d")
GREY = "#8c8c8c"
DASHES = ("dash", "dot", "dashdot", "solid")
LINEAR = 30  # the ratio of the heights in a chart, up to which its axis is linear
DECADES = 8  # on a logarithmic axis, so that rounding errors do not flatten the rest
HEADROOM = 10  # above the peaks of most lines, so that a blow-up does not either

Ends = tuple[float, float]


class Style(NamedTuple):
    colour: str = COLOURS[0]
    width: float = 2
    dash: str = "solid"
    marks: Literal["lines", "lines+markers", "markers", "bars"] = "lines"


class Line(NamedTuple):
    name: str
    x: Float[ArrayLike, " points"]
    y: Float[ArrayLike, " points"]
    style: Style = Style()
    band: Float[ArrayLike, "2 points"] | None = None


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    y_range: Ends | None = None
    shaded_x: Ends | None = None
    shaded_y: Ends | None = None

    def scaled(self, decades: int = DECADES) -> "Chart":
        """Return the chart with an axis that suits its heights, which are errors or other positive sizes."""
        heights = (np.asarray(line.y, float) for line in self.lines)
        if not (lines := [each[each > 0] for each in heights if np.any(each > 0)]):
            return self
        peaks = [line.max() for line in lines]
        top = min(max(peaks), HEADROOM * np.quantile(peaks, 0.75, method="lower"))
        bottom = max(min(line.min() for line in lines), top / 10**decades)
        if top < LINEAR * bottom and not self.log_x:
            return self._replace(y_range=(0, 1.05 * top))
        return self._replace(log_y=True, y_range=(bottom / 2, top * 2))


def error_by_lead(records: pd.DataFrame, layout: Layout, horizon: int | None, root: bool = False) -> Iterator[Chart]:
    """Yield the MSE, or its `root`, against the lead. Any `horizon` is shaded."""
    styles = _styles(records)
    groups = records.assign(withheld=records.points == "withheld").groupby(
        ["observed", "withheld", "field"], sort=False
    )
    for (observed, withheld, field), group in groups:
        lines = []
        for method, seeds in group.groupby("method", sort=False):
            errors = np.array(list(seeds.by_lead), float) ** (0.5 if root else 1)
            first = int(observed == 1 and not withheld and errors.shape[1] > 1)  # since lead 0 was then read
            leads = layout.frame_interval * np.arange(first, errors.shape[1])
            lines.append(_over_seeds(method, leads, errors[:, first:], styles[method]))
        places = " at the withheld points" if withheld else ""
        share = f", from {100 * observed:g}% of the points" if observed < 1 else ""
        up = labelled("RMSE", layout.fields[field]) if root else squared("MSE", layout.fields.get(field, ""))
        shaded = (0, (horizon - 1) * layout.frame_interval) if horizon else None
        chart = Chart(field + places + share, labelled("lead", layout.clock.time_unit), up, lines, shaded_x=shaded)
        yield chart.scaled(DECADES // 2 if root else DECADES)


def calibration(model: Row, layout: Layout) -> Iterator[Chart]:
    """Yield how often the truth lay in the 90% interval, and in each tenth of the forecast's distribution."""

    def coverage(title: str, across: str, lines: list[Line]) -> Chart:
        lowest = np.fmin.reduce(np.concatenate([[72], *(line.y for line in lines)]))
        return Chart(title, across, "in the 90% interval (%)", lines, y_range=(lowest - 2, 101), shaded_y=(85, 95))

    leads = layout.frame_interval * np.arange(1, len(model["mse_by_lead"]))
    if len(leads):
        lines = [
            Line(field, leads, 100 * np.array(channel["coverage_90_by_lead"][1:], float), Style(_colour(index)))
            for index, (field, channel) in enumerate(model["channels"].items())
        ]
        yield coverage("Coverage by lead", labelled("lead", layout.clock.time_unit), lines)
    if bands := model.get("coverage_by_distance"):
        line = Line("all fields", bands["distance"], 100 * np.array(bands["coverage_90"]), Style(marks="lines+markers"))
        across = labelled("distance from the nearest sensor", bands["unit"])
        yield coverage("Coverage of a map from a few random sensors", across, [line])
    shares = 100 * np.array(model["rank_histogram"])
    bars = Line("all fields", np.arange(len(shares)) + 1, shares, Style(GREY, marks="bars"))
    yield Chart("Rank histogram", "the truth's rank, in tenths", "share (%)", [bars])


def error_against(records: pd.DataFrame, layout: Layout, values: pd.Series, label: str) -> Iterator[Chart]:
    """Yield the error against `values`, which give each record's place on a logarithmic axis."""
    styles = _styles(records)
    for field, group in records.assign(place=values).groupby("field", sort=False):
        for span in (span for span in SPANS if span == SPANS[0] or group[span].notna().any()):
            lines = []
            for method, own in group.groupby("method", sort=False):
                by_place = own.groupby("place")[span]
                errors = np.array([list(seeds) for _, seeds in by_place], float).T
                style = styles[method]._replace(marks="lines+markers")
                lines.append(_over_seeds(method, np.array(list(by_place.groups)), errors, style))
            yield Chart(f"{field}, {span}", label, squared("MSE", layout.fields.get(field, "")), lines, True).scaled()


def spectra(records: pd.DataFrame, layout: Layout) -> Iterator[Chart]:
    styles = _styles(records)
    for field, group in records.dropna(subset="spectra").groupby("field", sort=False):
        truth = np.array(group.spectra.iloc[0]["truth"][1:], float)
        numbers = np.arange(len(truth)) + 1
        for kind in ("forecast", "error"):
            lines = [Line("truth", numbers, truth, Style(GREY, width=5))]
            for method, seeds in group.groupby("method", sort=False):
                powers = np.array([each[kind][1:] for each in seeds.spectra], float)
                lines.append(_over_seeds(method, numbers, powers, styles[method]))
            up = squared("power", layout.fields.get(field, ""))
            yield Chart(f"{field}: {kind}", wave_number_label(layout.grid), up, lines, log_x=True).scaled()


def training_curves(logs: Mapping[str, Sequence[Row]]) -> Iterator[Chart]:
    for title, log in logs.items():
        lines = []
        earlier = 0
        for index, (phase, group) in enumerate(groupby(log, lambda entry: entry["phase"])):
            entries = pd.DataFrame(list(group))
            steps = earlier + entries.step.to_numpy()
            for split, dash in (("val", "solid"), ("train", "dot")):
                errors = entries[f"{split}_mse"].to_numpy(float)
                lines.append(Line(f"{phase}, {split}", steps, errors, Style(_colour(index), dash=dash)))
            earlier = steps.max()
        yield Chart(title, "step", "scaled MSE", lines).scaled()


def squared(name: str, unit: str) -> str:
    """Return a name with the square of a unit in brackets, as in "MSE (K²)"."""
    return f"{name} ({squared_unit(unit)})" if is_worth_showing(unit) else name


def squared_unit(unit: str) -> str:
    if not is_worth_showing(unit):
        return ""
    return f"{unit}²" if unit.isalpha() else f"({unit})²"


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _styles(records: pd.DataFrame) -> dict[str, Style]:
    """Models have colours, and the simple baselines are grey. Beside one model alone, they have colours too."""
    models = [method for method in records.method.unique() if method not in BASELINES]
    is_alone = len(models) == 1
    styles = {name: Style(_colour(index), 3 if is_alone else 2) for index, name in enumerate(models)}
    for index, name in enumerate(BASELINES):
        styles[name] = Style(_colour(index + 1) if is_alone else GREY, 1.5, DASHES[index % len(DASHES)])
    return styles


def _over_seeds(method: str, places: np.ndarray, seeds: Float[np.ndarray, "seeds points"], style: Style) -> Line:
    seeds = np.where(seeds > 0, seeds, np.nan)
    band = np.array([seeds.min(axis=0), seeds.max(axis=0)]) if len(seeds) > 1 else None
    return Line(method, places, seeds.mean(axis=0), style if len(places) > 1 else style._replace(marks="markers"), band)
