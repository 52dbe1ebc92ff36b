"""Readings that come as rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from enfpde.data.clock import Clock
from enfpde.data.readers.account import PLACES_NAMED, Account
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.readers.tables.column import Column

LABELS = ["trajectory", "trajectory_name", "file", "place"]  # the columns of `Table.rows` that are categories

Rows = Bool[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False)
class Table:
    """Both frames have a row for each reading, under the same index.

    `rows` has the axes, "time", "trajectory" and "trajectory_name", and where the reading stood: "file", "place" and
    "line". A table that is read for a run also keeps its cells, and has each reading's "row" among them.
    """

    label: str
    axes: tuple[str, ...]
    rows: pd.DataFrame
    values: pd.DataFrame
    units: dict[str, str]  # of the axes and the values, as far as they are stated
    clock: Clock | None  # None if it has no times, which are then all zero
    cells: tuple[Cells, ...] = ()
    coded: pd.DataFrame | None = None  # the `rows` in which a code has become a gap, with the "field"
    parts: tuple["Table", ...] = ()  # that it was pooled from, in the order of its rows
    columns: Mapping[str, Column] = field(default_factory=dict)  # of a part: the column of each variable
    origin: Cells | None = None  # of a part: the table as its file has it

    @property
    def coordinates(self) -> pd.DataFrame:
        return self.rows[list(self.axes)]

    def lacks(self, names: Iterable[str]) -> Rows:
        """Mark the rows that have none of these variables."""
        return np.logical_and.reduce([np.isnan(self.values[name].to_numpy()) for name in names])

    def only(self, rows: Rows) -> Self:
        return self if rows.all() else replace(self, rows=self.rows[rows], values=self.values[rows])

    def split_by(self, key: str) -> list[Self]:
        """Return a table for each value in a column of `rows`, in the order in which they appear."""
        if self.rows[key].nunique() == 1:
            return [self]
        groups = self.rows.groupby(key, sort=False, observed=True).indices.values()
        in_order = sorted(groups, key=lambda rows: rows[0])
        return [replace(self, rows=self.rows.iloc[rows], values=self.values.iloc[rows]) for rows in in_order]

    def without(self, rows: Rows, reason: str, account: Account) -> Self:
        first = self.rows.iloc[np.flatnonzero(rows)[:PLACES_NAMED]]
        places = dict.fromkeys(map("{} {}".format, first["place"], first["line"]))
        account.lose("rows", reason, int(rows.sum()), places)
        return self.only(~rows)


def constant(label: str, rows: int) -> pd.Categorical:
    """Return a column with one label, at a byte for each row."""
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), [label], validate=False)


def faults_of(rows: pd.DataFrame) -> Iterator[tuple[str, Rows]]:
    """Yield each fault of positions and of any times, with the rows that have it and no earlier one."""
    unplaced = np.zeros(len(rows), bool)
    for axis in rows.columns.drop("time", errors="ignore"):
        unplaced |= ~_within(rows[axis], np.nextafter(1e30, 0))
    yield "no readable position", unplaced
    off_the_globe = np.zeros(len(rows), bool)
    if "lon" in rows:
        off_the_globe = ~(unplaced | (_within(rows["lat"], 90) & _within(rows["lon"], 540)))
    yield "a position off the globe", off_the_globe
    if "time" in rows:
        yield "no readable time", rows["time"].isna().to_numpy() & ~(unplaced | off_the_globe)


def _within(column: pd.Series, limit: float) -> Rows:
    values = column.to_numpy()
    return (-limit <= values) & (values <= limit)
