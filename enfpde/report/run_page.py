"""The page, and the tables, of one run's report."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from enfpde.data.store import Layout
from enfpde.report import charts
from enfpde.report.pages import Picture, page, versions
from enfpde.report.records import SPANS, records_of
from enfpde.report.sheets import Sheet, sheet_of
from enfpde.report.table import Row, remarks, start_of
from enfpde.settings import Tree, flatten

FIGURES = ("t0", *SPANS)


def names_in(rows: Sequence[Row]) -> list[str]:
    """The columns that tell the rows of a table apart."""
    return ["field", "split", "observed", *["points"] * (rows[0]["points"] != "all"), "method"]


def run_table(rows: Sequence[Row]) -> pd.DataFrame:
    records = pd.DataFrame(record for row in rows for record in records_of(row))
    return pd.concat(group for _, group in records.groupby("field", sort=False))


def run_sheet(rows: Sequence[Row]) -> Sheet:
    return sheet_of(run_table(rows), names_in(rows), FIGURES)


def run_page(rows: list[Row], layout: Layout, panels: Sequence[Picture], log: Sequence[Row], about: Tree) -> str:
    """`about` holds the settings, and whatever else the page should list."""
    first, records = rows[0], run_table(rows)
    charted = records[(records.split == "test") & (records.points != "withheld")]
    return page(
        "run",
        title=f"{first['run']} on {first['dataset']}",
        horizon=first["horizon"],
        start=start_of(first),
        sheet=run_sheet(rows),
        remarks=list(remarks(rows)),
        pictures=[*error_pictures(charted, layout, first["horizon"], {"": log}), *panels],
        about=flatten(about | {"versions": versions()}),
    )


def error_pictures(
    records: pd.DataFrame, layout: Layout, horizon: int, logs: Mapping[str, Sequence[Row]]
) -> Iterator[Picture]:
    if len(records.by_lead.iloc[0]) == 1:  # a steady study, which has no leads and no training curves
        return
    yield Picture.of("Test error by lead.", charts.error_by_lead(records, layout, horizon))
    if records.observed.nunique() > 1:
        against = charts.error_against(records, layout, 100 * records.observed, "points seen (%)")
        yield Picture.of("Test error against the share of the first frame that was seen.", against)
    if (whole := records[records.observed == 1]).spectra.notna().any():
        yield Picture.of(f"Mean test spectra at frame {horizon - 1}, with all seen.", charts.spectra(whole, layout))
    caption = "Training. Each phase has its own measure of error, and val may differ in kind from train."
    yield Picture.of(caption, charts.training_curves(logs))
