"""A user's table as it was written, which takes filled values and further rows without any other cell changing."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from enfpde.data.clock import Clock
from enfpde.data.readers.names import STD, split_unit
from enfpde.data.readers.tables.cells import Cells, flatten, index_levels
from enfpde.messages.errors import InputError
from enfpde.stages.fill.columns import FILLED
from enfpde.stages.fill.time_cells import written_like

DIGITS = 3  # of a filled value's standard deviation, to whose last it is rounded

Positions = Int[np.ndarray, " rows"]


class FilledTable:
    """Several tables with the same columns become one."""

    def __init__(self, tables: Sequence[Cells]) -> None:
        self._tables = list(tables)
        self._first = first = tables[0]
        for cells in tables:
            if _dialect(cells) != _dialect(first):
                raise InputError(
                    f"{first.label} and {cells.label} differ in their columns, units, separator or decimal mark, and "
                    "`fill` writes one table. Save them alike, or join them."
                )
        # It has a file's cells as text, or a data frame's own.
        self.frame = pd.concat(map(_as_written, tables), ignore_index=True)
        self._ranks = np.arange(len(self.frame), dtype=float)  # in whose order the rows are written
        self._flags: list[str] = []
        self._mark = "," if first.columns[0].marks == {","} else "."

    @property
    def separator(self) -> str:
        return self._first.separator

    @property
    def titles(self) -> list[str]:
        return list(self.frame)

    def positions(self, cells: Cells, lines: pd.Series) -> Positions:
        """Return the rows that some lines of one of the tables have become."""
        earlier = self._tables[: self._tables.index(cells)]
        return sum(map(len, earlier)) + np.searchsorted(cells.lines, lines)

    def fill(
        self, title: str, positions: Positions, gaps: Bool[np.ndarray, " rows"], mean: np.ndarray, std: np.ndarray
    ) -> None:
        """Put values into a column's gaps, and say so in two columns at the end."""
        name, unit = split_unit(title)
        std_title = f"{name}{STD} ({unit})" if unit else name + STD
        if name + FILLED not in self.frame:
            added = pd.DataFrame({std_title: np.nan, name + FILLED: False}, self.frame.index)
            self.frame = pd.concat([self.frame, added], axis=1)
            self._flags.append(name + FILLED)
        if not pd.api.types.is_float_dtype(column := self.frame[title]):
            self.frame[title] = column.astype(float if pd.api.types.is_numeric_dtype(column) else object)
        rows = positions[gaps]
        self.frame.loc[rows, title] = _round(mean[gaps], std[gaps]).astype(self.frame[title].dtype)
        self.frame.loc[rows, std_title] = _round(std[gaps], std[gaps])
        self.frame.loc[rows, name + FILLED] = True

    def add_rows(
        self, rows: pd.DataFrame, absent: pd.DataFrame, clock: Clock, timing: Sequence[str], readings: Sequence[str]
    ) -> pd.DataFrame:
        """Add absent rows, with their time and all that is constant at their station.

        Args:
            rows: Those of the table, each with its `position`, `station` and `time`.
            absent: As `absent_rows` gives them.
            clock: Of those times.
            timing: The titles of the columns that give the time.
            readings: The titles of the fields' columns.

        Returns:
            Those of the `absent` whose time could be written, each with its own `position`.
        """
        own = self.frame.iloc[rows["position"]]
        is_constant = own.groupby(rows["station"].to_numpy()).nunique(dropna=False).max() <= 1
        copied = is_constant.to_numpy() & ~own.columns.isin(readings)
        new = self.frame.iloc[absent["position"]].reset_index(drop=True)
        new = new.where(np.broadcast_to(copied, new.shape))

        has_like = (absent["like"] >= 0).to_numpy()
        like = rows["position"].reindex(absent["like"]).fillna(0).astype(int)
        for title in timing:
            new[title] = self.frame[title].iloc[like].reset_index(drop=True)
        if not has_like.all():
            written = written_like(own[timing], rows["time"], absent["time"][~has_like], clock)
            if written is None:
                new = new[has_like]
                absent = absent[has_like]
            else:
                for title, cells in written.items():
                    new.loc[~has_like, title] = cells.array

        self._ranks = np.append(self._ranks, _ranks_among(rows, absent))
        positions = len(self.frame) + np.arange(len(new))
        if len(new):
            self.frame = pd.concat([self.frame, new], ignore_index=True)
        return absent.drop(columns="like").assign(position=positions)

    def in_order(self) -> pd.DataFrame:
        """Return the table as a data frame, with numbers for a file's columns of numbers."""
        frame = self._sorted()
        if (source := self._first.frame) is None:
            return frame.apply(_as_numbers, mark=self._mark)
        if levels := index_levels(source):
            frame = frame.set_index(list(map(str, levels)))
            return frame.rename_axis(None) if source.index.names == [None] else frame
        return frame.set_axis(source.index) if len(frame) == len(source) else frame

    def as_text(self) -> pd.DataFrame:
        """Return the table as it is to be written. A file's new numbers get its decimal mark, and flags are 0 or 1."""
        frame = self._sorted().astype(dict.fromkeys(self._flags, "int8"))
        if self._first.frame is not None:
            return frame

        def written(cell: object) -> object:
            return f"{cell:.15g}".replace(".", self._mark) if isinstance(cell, float) else cell

        frame = frame.map(written, "ignore")
        # A row of units under the header is not written again, so the titles state them.
        units = {each.title: each.unit for each in self._first.columns if each.unit and not split_unit(each.title)[1]}
        return frame.rename(columns={title: f"{title} ({unit})" for title, unit in units.items()})

    def _sorted(self) -> pd.DataFrame:
        return self.frame.iloc[np.argsort(self._ranks, kind="stable")].reset_index(drop=True)


def _ranks_among(rows: pd.DataFrame, absent: pd.DataFrame) -> Float[np.ndarray, " absent"]:
    """Return where each new row stands.

    A table in the order of time stays so. In any other, a new row stands beside the one before it at its station.
    """
    stations = absent["station"].to_numpy()
    after = absent["position"].to_numpy()
    direction = -1 if rows["time"].iloc[0] > rows["time"].iloc[-1] else 1
    after = after - (direction < 0)
    if (direction * rows["time"]).is_monotonic_increasing:
        moments = np.unique(direction * np.append(rows["time"], absent["time"]), return_inverse=True)[1]
        keys = moments * len(rows) + np.append(rows["station"], stations)
        # Stations that do not keep their order only make a new row stand elsewhere among those of its time.
        after = rows["position"].to_numpy()[np.searchsorted(np.sort(keys[: len(rows)]), keys[len(rows) :]) - 1]
    order = np.lexsort((stations, direction * absent["time"])).argsort()
    return after + (order + 1) / (len(order) + 1)


def _dialect(cells: Cells) -> tuple:
    titles = [(each.title, each.unit) for each in cells.columns]
    return titles, cells.separator, cells.columns[0].marks == {","}, cells.frame is None


def _as_written(cells: Cells) -> pd.DataFrame:
    if cells.frame is None:
        return pd.concat([pd.Series(each.cells, name=each.title) for each in cells.columns], axis=1)
    return flatten(cells.frame).iloc[cells.lines]


def _round(values: Float[np.ndarray, " rows"], std: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Round values to the digits that their error bars allow. A model with no error bars keeps all of its digits."""
    scales = 10.0 ** (DIGITS - 1 - np.floor(np.log10(np.where(std > 0, std, np.nan))))
    return np.where(np.isnan(scales), values, np.round(values * scales) / scales)


def _as_numbers(column: pd.Series, mark: str) -> pd.Series:
    """Return a column as numbers if all its cells are such. A name such as 007 stays text."""
    if column.astype(str).str.match(r"0\d").any():
        return column
    numbers = pd.to_numeric(column.replace(re.escape(mark), ".", regex=True), errors="coerce")
    return numbers if (numbers.notna() | column.isna() | (column == "")).all() else column
