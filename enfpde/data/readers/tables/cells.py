"""A table as columns of cells, whatever its file was, before any column has a role."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from enfpde.data.readers.account import PLACES_NAMED, Account
from enfpde.data.readers.names import role_of
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.numbers import decimal_marks, is_blank
from enfpde.messages.errors import InputError

IN_MEMORY = "The table"  # the label of one that has no file
MAX_CELLS = 400_000_000
NO_UNIT = re.compile(r"[NSEW]?[\s+\-−.]*(\d(?!$|/|e-)|[02-9]$)")  # a number, a date or an angle, but not 1 or 1/s

Rows = Bool[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False)
class Cells:
    label: str
    columns: list[Column]
    lines: Int[np.ndarray, " rows"]  # where each row stands in its file
    place: str  # what a line's number follows in a message
    separator: str = ","
    frame: pd.DataFrame | None = None  # the cells with their own types, if they came as a data frame or as Parquet

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, label: str) -> Self:
        """Take a data frame's columns, and the levels of its index that are read as columns."""
        columns = [Column.of(title, cells) for title, cells in flatten(frame).items()]
        return cls(label, columns, np.arange(len(frame), dtype=np.int32), "row", frame=frame)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Rows | Int[np.ndarray, " chosen"]) -> Self:
        return replace(self, columns=[column[rows] for column in self.columns], lines=self.lines[rows])

    def without(self, rows: Rows, reason: str, account: Account) -> Self:
        self.lose(rows, reason, account)
        return self[~rows] if rows.any() else self

    def lose(self, rows: Rows, reason: str, account: Account) -> None:
        account.lose("rows", reason, int(rows.sum()), self.places(rows))

    def places(self, rows: Rows) -> list[str]:
        return [f"{self.place} {line}" for line in pd.unique(self.lines[rows])[:PLACES_NAMED]]


def index_levels(frame: pd.DataFrame) -> list:
    """Return the titles of the index's levels that are read as columns.

    They are those with names, or the dates of a frame with a column for each station.
    """
    is_wide = isinstance(frame.index, pd.DatetimeIndex) and not any(map(role_of, frame.columns))
    if is_wide and frame.index.name is None:
        return ["time"]
    return [level for level in frame.index.names if level is not None and level not in frame.columns]


def flatten(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a data frame with those levels among its columns, and with text for titles."""
    levels = index_levels(frame)
    if levels and frame.index.names == [None]:
        frame = frame.rename_axis(levels)
    return frame.reset_index(levels).rename(columns=str)


def require_few_cells(count: int, label: str) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{label} has more than {MAX_CELLS:,} cells. Cut it into parts, or save it as NetCDF.")


def require_rows(cells: Cells) -> Cells:
    if not len(cells):
        raise InputError(f"{cells.label} is empty: it has no rows under its header.")
    return cells


def without_empty_rows(cells: Cells) -> Cells:
    """Drop the lines that have nothing in them, which are no rows."""
    is_empty = np.ones(len(cells), bool)
    for column in cells.columns:
        if is_empty.any():
            is_empty &= np.append(column.words == "", np.isnan(column.parsed))[column.codes]
    return cells[~is_empty] if is_empty.any() else cells


def find_comments(first: Column) -> Rows:
    """Mark the rows that are comments, by the first column. Where all begin as #1 and #2 do, those are names."""
    marked = np.zeros(len(first.blank), bool)
    marked[: len(first.words)] = np.strings.startswith(first.words, "#")
    marked &= ~first.blank
    are_names = marked.all() and not np.strings.startswith(first.words, "# ").any()
    return marked[first.codes] & (not are_names)


def with_units(cells: Cells, account: Account) -> Cells:
    """Take the units from a row under the header, as ERDDAP, NDBC and loggers write it. It holds no number."""
    if not all(column.codes[0] < len(column.words) for column in cells.columns):
        return cells
    first = pd.Series([column.text(0) for column in cells.columns], dtype=object)
    stated = first[~is_blank(first) & (first != "1")]
    if len(stated) < 2 or first[0].startswith("# ") or any(map(NO_UNIT.match, first)):
        return cells
    units = [cell.strip("#[]()-") for cell in first]
    columns = [replace(column, unit=column.unit or unit) for column, unit in zip(cells.columns, units, strict=True)]
    return replace(cells, columns=columns).without(np.arange(len(cells)) == 0, "the units", account)


def with_marks(cells: Cells) -> Cells:
    """Tell each column which decimal marks the table uses. An angle has no thousands, so its mark is one."""
    marks: set[str] = set()
    for column in cells.columns:
        words = replace(column, parsed=np.zeros(0)).sample
        marks |= column.marks | decimal_marks(words)
        if role_of(column.title) in ("lon", "lat"):
            marks |= set("".join(words)) & set(".,")
    return replace(cells, columns=[replace(column, marks=marks) for column in cells.columns])
