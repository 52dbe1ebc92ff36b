"""A user's table as it was written, which takes filled values and further rows without any other cell changing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account
from enfpde.data.readers.names import STD, split_unit
from enfpde.data.readers.tables.text import Cells, read_cells
from enfpde.stages.fill.columns import FILLED
from enfpde.stages.fill.time_cells import written_like

DIGITS = 6  # of a filled value

Positions = Int[np.ndarray, " rows"]


@dataclass(eq=False)
class Sheet:
    frame: pd.DataFrame  # a file's cells as text, or a data frame's own, with rows numbered from zero
    cells: Cells
    index: pd.Index | None  # of a data frame
    ranks: Float[np.ndarray, " rows"] = field(init=False)  # in whose order the rows are written

    def __post_init__(self) -> None:
        self.ranks = np.arange(len(self.frame), dtype=float)
        self._flags: list[str] = []

    @classmethod
    def of(cls, source: Path | pd.DataFrame | None) -> Self:
        assert source is not None
        cells = read_cells(source, Account())
        if isinstance(source, Path):
            columns = [pd.Series(each.texts.to_numpy()[each.codes], name=each.title) for each in cells.columns]
            return cls(pd.concat(columns, axis=1), cells, None)
        named = [level for level in source.index.names if level is not None and level not in source.columns]
        flat = (source.reset_index(named) if named else source).rename(columns=str).iloc[cells.lines]
        return cls(flat.reset_index(drop=True), cells, source.index[cells.lines])

    @property
    def separator(self) -> str:
        return self.cells.separator

    @property
    def titles(self) -> list[str]:
        return list(self.frame)

    def positions(self, lines: pd.Series) -> Positions:
        return np.searchsorted(self.cells.lines, lines)

    def fill(
        self, title: str, positions: Positions, gaps: Bool[np.ndarray, " rows"], mean: np.ndarray, std: np.ndarray
    ) -> None:
        """Put values into a column's gaps, and say so in two columns at the end."""
        name, unit = split_unit(title)
        std_title = f"{name}{STD} ({unit})" if unit else name + STD
        if name + FILLED not in self.frame:
            self.frame[std_title] = np.nan
            self.frame[name + FILLED] = False
            self._flags.append(name + FILLED)
        if not pd.api.types.is_float_dtype(column := self.frame[title]):
            self.frame[title] = column.astype(float if pd.api.types.is_numeric_dtype(column) else object)
        rows = positions[gaps]
        self.frame.loc[rows, title] = mean[gaps].astype(self.frame[title].dtype)
        self.frame.loc[rows, std_title] = std[gaps]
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

        self.ranks = np.append(self.ranks, _ranks_among(rows, absent))
        positions = len(self.frame) + np.arange(len(new))
        if len(new):
            self.frame = pd.concat([self.frame, new], ignore_index=True)
        return absent.drop(columns="like").assign(position=positions)

    def in_order(self) -> pd.DataFrame:
        """Return the table as a data frame, with numbers for a file's columns of numbers."""
        frame = self._sorted()
        if self.index is None:
            return frame.apply(_as_numbers)
        if named := [level for level in self.index.names if level is not None and level in frame]:
            return frame.set_index(named)
        return frame.set_axis(self.index) if len(frame) == len(self.index) else frame

    def as_text(self) -> pd.DataFrame:
        """Return the table as it is to be written. A file's new numbers get its decimal mark, and flags are 0 or 1."""
        frame = self._sorted().astype(dict.fromkeys(self._flags, "int8"))
        if self.index is not None:
            return frame
        mark = "," if self.cells.columns[0].marks == {","} else "."

        def written(cell: object) -> object:
            return f"{cell:.{DIGITS}g}".replace(".", mark) if isinstance(cell, float) else cell

        frame = frame.map(written, "ignore")
        # A row of units under the header is not written again, so the titles state them.
        units = {each.title: each.unit for each in self.cells.columns if each.unit and not split_unit(each.title)[1]}
        return frame.rename(columns={title: f"{title} ({unit})" for title, unit in units.items()})

    def _sorted(self) -> pd.DataFrame:
        return self.frame.iloc[np.argsort(self.ranks, kind="stable")].reset_index(drop=True)


def _ranks_among(rows: pd.DataFrame, absent: pd.DataFrame) -> Float[np.ndarray, " absent"]:
    """A table in the order of time stays so. In any other, a new row follows the one before it at its station."""
    stations = absent["station"].to_numpy()
    after = absent["position"].to_numpy()
    if rows["time"].is_monotonic_increasing:
        moments = np.unique(np.append(rows["time"], absent["time"]), return_inverse=True)[1]
        keys = moments * len(rows) + np.append(rows["station"], stations)
        # Stations that do not keep their order only make a new row stand elsewhere among those of its time.
        after = rows["position"].to_numpy()[np.searchsorted(np.sort(keys[: len(rows)]), keys[len(rows) :]) - 1]
    order = np.lexsort((stations, absent["time"])).argsort()
    return after + (order + 1) / (len(order) + 1)


def _as_numbers(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if (numbers.notna() | column.isna() | (column == "")).all() else column
