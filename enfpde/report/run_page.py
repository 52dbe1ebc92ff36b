"""The page of one run's report."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from enfpde.configuration.settings import Tree, flatten
from enfpde.data.store import Layout
from enfpde.messages.errors import listed
from enfpde.report import charts
from enfpde.report.answer import answer, scorecard
from enfpde.report.explorer import Scene
from enfpde.report.gains import trials_in
from enfpde.report.learned import Learned
from enfpde.report.pages import Picture, page, versions
from enfpde.report.plots import plot
from enfpde.report.run_tables import legend, run_sheet, run_table
from enfpde.report.table import Row

Logs = Mapping[str, Sequence[Row]]


def run_page(
    rows: list[Row], layout: Layout, scenes: Sequence[Scene], learned: Learned, log: Sequence[Row], about: Tree
) -> str:
    """Return the HTML of a run's report. `about` holds the settings, and whatever else the page should list."""
    model = trials_in(rows)[0].model
    records = run_table(rows, layout).query("split == 'test'").sort_values("points", kind="stable")
    timed = len(model["mse_by_lead"]) > 1
    spans = timed and not model["imported"]
    details = _details(records.query("points != 'withheld'"), layout, model["horizon"], {"Training": log}, spans)
    return page(
        "run",
        title=f"Forecasts of {listed(layout.fields)}",
        model=model,
        timed=timed,
        spans=spans,
        start="the latest frame" if model["history"] == 1 else f"the latest {model['history']} frames",
        answer=list(answer(rows, layout)),
        scorecard=scorecard(rows, layout),
        errors=list(charts.error_by_lead(records, layout, model["horizon"] if spans else None, True)) if timed else [],
        bars=[] if model["coverage_90"] is None else list(charts.calibration(model, layout)),
        scenes=scenes,
        learned=learned,
        legend=list(legend(rows, layout)),
        sheet=run_sheet(rows, layout),
        details=[chart for _, each in details for chart in each],
        about=flatten(about | {"versions": versions()}),
    )


def error_pictures(records: pd.DataFrame, layout: Layout, horizon: int, logs: Logs) -> Iterator[Picture]:
    if len(records.by_lead.iloc[0]) == 1:  # a steady study, which has no leads
        return
    yield Picture.of("Test error by lead.", plot(charts.error_by_lead(records, layout, horizon)))
    for caption, each in _details(records, layout, horizon, logs, spans=True):
        yield Picture.of(caption, plot(each))


def _details(
    records: pd.DataFrame, layout: Layout, horizon: int, logs: Logs, spans: bool
) -> Iterator[tuple[str, Iterator[charts.Chart]]]:
    """Yield the further charts that apply, each group with its caption."""
    if records.observed.nunique() > 1 and spans:
        against = charts.error_against(records, layout, 100 * records.observed, "points seen (%)")
        yield "Test error against the share of the first frame that was seen.", against
    if (whole := records[records.observed == 1]).spectra.notna().any():
        yield f"Mean test spectra at frame {horizon - 1}, with all seen.", charts.spectra(whole, layout)
    if any(logs.values()):
        caption = "Training. Each phase has its own measure of error, and val may differ in kind from train."
        yield caption, charts.training_curves(logs)
