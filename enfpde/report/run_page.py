"""The page, and the tables, of one run's report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from enfpde.configuration.settings import Tree, flatten
from enfpde.data.store import Layout
from enfpde.messages.errors import listed
from enfpde.report import charts
from enfpde.report.answer import answer, on_test, scorecard
from enfpde.report.pages import Picture, Slideshow, page, versions
from enfpde.report.records import SPANS, records_of
from enfpde.report.sheets import Sheet, sheet_of
from enfpde.report.table import Row

FIGURES = ("t0", *SPANS)


def names_in(rows: Sequence[Row]) -> list[str]:
    """Return the columns that tell the rows of a table apart."""
    return ["field", "split", "observed", *["points"] * (rows[0]["points"] != "all"), "method"]


def run_table(rows: Sequence[Row]) -> pd.DataFrame:
    records = pd.DataFrame(record for row in rows for record in records_of(row))
    return pd.concat(group for _, group in records.groupby("field", sort=False))


def run_sheet(rows: Sequence[Row]) -> Sheet:
    return sheet_of(run_table(rows), names_in(rows), FIGURES)


class Exhibits(NamedTuple):
    """The pictures that take forecasts of their own."""

    reels: Sequence[Slideshow]
    error_map: Picture | None


def run_page(
    rows: list[Row], layout: Layout, imported: bool, exhibits: Exhibits, log: Sequence[Row], about: Tree
) -> str:
    """Return the HTML of a run's report. `about` holds the settings, and whatever else the page should list."""
    model = on_test(rows)[0]
    records = run_table(rows)
    charted = records[(records.split == "test") & (records.points != "withheld")]
    timed = len(model["mse_by_lead"]) > 1
    errors = [charts.error_by_lead(charted, layout, None if imported else model["horizon"], root=True)] if timed else []
    bars = [] if model["coverage_90"] is None else [charts.calibration(model, layout)]
    return page(
        "run",
        title=f"Forecasts of {listed(layout.fields)}",
        model=model,
        timed=timed,
        start="the latest frame" if model["history"] == 1 else f"the latest {model['history']} frames",
        answer=list(answer(rows, layout)),
        scorecard=scorecard(rows, layout),
        errors=[Picture.of("The error by lead, beside the simple methods.", each) for each in errors],
        bars=[
            Picture.of("Error bars that hold stay in the grey band, and their ranks are level.", each) for each in bars
        ],
        exhibits=exhibits,
        spans=not imported and timed,
        sheet=_rmse_sheet(rows) if imported or not timed else run_sheet(rows),
        details=list(_details(charted, layout, model["horizon"], {"": log}, imported)) if timed else [],
        about=flatten(about | {"versions": versions()}),
    )


def _rmse_sheet(rows: Sequence[Row]) -> Sheet:
    """Over all leads after the first, if there are any."""
    table = []
    names = names_in(rows)
    for row in rows:
        for field, channel in row["channels"].items():
            mse, crps = (pd.Series(channel[f"{kind}_by_lead"], dtype=float) for kind in ("mse", "crps"))
            first = min(len(mse) - 1, 1)
            table.append(row | {"field": field, "RMSE": mse[first:].mean() ** 0.5, "CRPS": crps[first:].mean()})
    return sheet_of(pd.DataFrame(table).sort_values("field", kind="stable"), names, ["RMSE", "CRPS"])


def error_pictures(
    records: pd.DataFrame, layout: Layout, horizon: int, logs: Mapping[str, Sequence[Row]]
) -> Iterator[Picture]:
    if len(records.by_lead.iloc[0]) == 1:  # a steady study, which has no leads and no training curves
        return
    yield Picture.of("Test error by lead.", charts.error_by_lead(records, layout, horizon))
    yield from _details(records, layout, horizon, logs, imported=False)


def _details(
    records: pd.DataFrame, layout: Layout, horizon: int, logs: Mapping[str, Sequence[Row]], imported: bool
) -> Iterator[Picture]:
    if records.observed.nunique() > 1 and not imported:
        against = charts.error_against(records, layout, 100 * records.observed, "points seen (%)")
        yield Picture.of("Test error against the share of the first frame that was seen.", against)
    if (whole := records[records.observed == 1]).spectra.notna().any():
        yield Picture.of(f"Mean test spectra at frame {horizon - 1}, with all seen.", charts.spectra(whole, layout))
    if any(logs.values()):
        caption = "Training. Each phase has its own measure of error, and val may differ in kind from train."
        yield Picture.of(caption, charts.training_curves(logs))
