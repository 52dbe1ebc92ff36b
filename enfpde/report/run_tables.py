"""The table of all methods in a run's report, for its page and as CSV and Markdown."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from enfpde.baselines import BASELINES
from enfpde.data.store import Layout
from enfpde.data.units import is_worth_showing
from enfpde.report.answer import answer, lead_in_words
from enfpde.report.charts import squared_unit
from enfpde.report.records import SPANS, records_of
from enfpde.report.sheets import Sheet, as_csv, as_markdown, sheet_of
from enfpde.report.table import Row

PAPERS_FIGURES = ("t0", *SPANS)


def run_table(rows: Sequence[Row], layout: Layout) -> pd.DataFrame:
    """Return a record for each field of each row. Its RMSE and CRPS are over the leads after the first."""
    records = []
    for row in rows:
        for record in records_of(row):
            channel = row["channels"][record["field"]]
            first = min(len(channel["mse_by_lead"]) - 1, 1)
            mse, crps = (pd.Series(channel[f"{kind}_by_lead"][first:], dtype=float) for kind in ("mse", "crps"))
            unit = layout.fields[record["field"]]
            figures = {"RMSE": np.sqrt(mse.mean()), "CRPS": crps.mean()}
            records.append(record | figures | {"unit": unit if is_worth_showing(unit) else ""})
    return pd.concat(group for _, group in pd.DataFrame(records).groupby("field", sort=False))


def run_sheet(rows: Sequence[Row], layout: Layout) -> Sheet:
    table = run_table(rows, layout)
    names = [*_names_in(rows), *(["unit"] if table.unit.any() else [])]
    return sheet_of(table, names, ["RMSE", "CRPS", *(PAPERS_FIGURES if _has_spans(rows) else ())])


def run_csv(rows: Sequence[Row], layout: Layout) -> str:
    """Return the table as CSV. It has no room for a legend, so further columns say what the figures are."""
    table = run_table(rows, layout)
    explanations = {
        "unit of t0, t_in and t_out": table.unit.map(squared_unit),
        **{f"{figure} is": meaning for figure, meaning in _meanings(rows[0], layout).items()},
        "method is": table.method.map(_describe),
    }
    return as_csv(table[[*_names_in(rows), *PAPERS_FIGURES, "RMSE", "CRPS", "unit"]].assign(**explanations))


def run_markdown(rows: Sequence[Row], layout: Layout) -> str:
    verdict, explanations = (map(as_markdown, each) for each in (answer(rows, layout), legend(rows, layout)))
    return "\n\n".join([*verdict, run_sheet(rows, layout).markdown().strip(), *explanations]) + "\n"


def legend(rows: Sequence[Row], layout: Layout) -> Iterator[str]:
    """Yield paragraphs that explain the sheet's headings and the names of its methods."""
    shown = ["RMSE", "CRPS", *(PAPERS_FIGURES if _has_spans(rows) else ())]
    meanings = _meanings(rows[0], layout)
    squares = " Those three are in the square of the unit." if _has_spans(rows) else ""
    yield " ".join(f"{figure} is {meanings[figure]}." for figure in shown) + squares
    withheld = " Withheld points were in no training frame and no start." if rows[0]["points"] != "all" else ""
    yield f"The model learned from the split train, and not from test. Seen is the share of the points read.{withheld}"
    methods = dict.fromkeys(row["method"] for row in rows)
    yield " ".join(f"{method} is {_describe(method)}." for method in methods)


def _meanings(row: Row, layout: Layout) -> dict[str, str]:
    last = len(row["mse_by_lead"]) - 1

    def over(first: int, end: int) -> str:
        return (
            f"over leads from {lead_in_words(first, layout)} to {lead_in_words(end, layout)}" if last else "on designs"
        )

    return {
        "RMSE": f"the root mean square error {over(1, last)}",
        "CRPS": "the mean absolute error, generalised so that it rewards honest error bars",
        "t0": "the mean square error at lead 0",
        "t_in": f"the mean square error {over(0, row['horizon'] - 1)}",
        "t_out": "the mean square error over the later leads",
    }


def _describe(method: str) -> str:
    return BASELINES[method].description if method in BASELINES else "the fitted model"


def _names_in(rows: Sequence[Row]) -> list[str]:
    """Return the columns that tell the rows of a table apart."""
    return ["field", "split", "observed", *(["points"] if rows[0]["points"] != "all" else []), "method"]


def _has_spans(rows: Sequence[Row]) -> bool:
    return not rows[0]["imported"] and len(rows[0]["mse_by_lead"]) > 1
