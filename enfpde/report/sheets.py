"""Tables of text, for pages, Markdown and CSV. Names from users' files stay text in all three."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

NOTHING = "–"
HEADINGS = {
    "observed": "seen",
    "step_mse": "one-step MSE",
    "step_nmse": "one-step NMSE",
    "disorder": "disorder, frames",
    "training_seconds": "training, s",
    "training_megabytes": "memory, MB",
    "encoding_milliseconds": "encoding, ms",
    "forecast_milliseconds": "forecast, ms",
}


class Sheet(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        header, *rows = ("| " + " | ".join(map(as_markdown, row)) + " |" for row in [self.headings, *self.rows])
        return "\n".join([header, "|---" * len(self.headings) + "|", *rows]) + "\n"


def summarise_seeds(records: pd.DataFrame, names: Sequence[str], figures: Sequence[str]) -> pd.DataFrame:
    """Return a row for each combination of `names`, with the mean and standard deviation of each figure over the seeds.

    A seed that has no figure, as when its forecast blew up, leaves the row without one.
    """
    groups = records.astype(dict.fromkeys(figures, float)).groupby(list(names), sort=False)
    columns = {"seeds": groups.size()}
    for figure in figures:
        whole = groups[figure].count() == groups.size()
        columns |= {figure: groups[figure].mean().where(whole), f"{figure}_std": groups[figure].std().where(whole)}
    return pd.DataFrame(columns).reset_index()


def sheet_of(summary: pd.DataFrame, names: Sequence[str], figures: Sequence[str]) -> Sheet:
    rows = []
    for row in summary.to_dict("records"):
        labels = [f"{100 * row[name]:g}%" if name == "observed" else str(row[name]) for name in names]
        numbers = [number(row[figure], row.get(f"{figure}_std", np.nan), figure) for figure in figures]
        rows.append(labels + numbers)
    return Sheet([HEADINGS.get(column, column) for column in [*names, *figures]], rows)


def number(value: float, spread: float = np.nan, figure: str = "t_in") -> str:
    """Errors have three digits and an exponent. Counts and times are plain."""
    if pd.isna(value):
        return NOTHING
    if figure in ("RMSE", "CRPS"):
        return f"{value:.3g}"
    if figure == "parameters" or figure == "disorder" or figure.endswith(("seconds", "bytes")):
        form = ",.0f" if value >= 10 else ".2g"
        return f"{value:{form}}" + ("" if pd.isna(spread) or spread == 0 else f" ± {spread:{form}}")
    text = f"{value:.2e}" + ("" if pd.isna(spread) else f" ± {spread:.1e}")
    return re.sub(r"e\+?(-?)0?(\d)", r"e\1\2", text)


def rounded(value: float, digits: int) -> str:
    """Return a number with so many significant digits, and with no exponent below a million."""
    return f"{float(f'{value:.{digits}g}'):,g}"


def as_csv(table: pd.DataFrame) -> str:
    """Return a table as CSV, with a quote before any cell that a spreadsheet would run as a formula."""
    return table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True).to_csv(index=False, float_format="%.6g")


def as_markdown(text: str) -> str:
    # An underscore within a word is plain.
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))
