"""A user's table as it was written, which takes filled values and further rows without any other cell changing."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from pandas.tseries.api import guess_datetime_format

from enfpde.data.readers.account import Account
from enfpde.data.readers.names import STD, split_unit
from enfpde.data.readers.tables.table import Table
from enfpde.data.readers.tables.text import Cells, read_cells
from enfpde.stages.fill.columns import FILLED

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
        std_title = name + STD + f" ({unit})" * bool(unit)
        if name + FILLED not in self.frame:
            self.frame[std_title] = np.nan
            self.frame[name + FILLED] = False
        column = self.frame[title]
        self.frame[title] = (
            column.astype(np.result_type(column.to_numpy().dtype, np.float32))
            if pd.api.types.is_numeric_dtype(column)
            else column.astype(object)
        )
        rows = positions[gaps]
        self.frame.loc[rows, title] = mean[gaps].astype(self.frame[title].dtype)
        self.frame.loc[rows, std_title] = std[gaps]
        self.frame.loc[rows, name + FILLED] = True

    def add_rows(
        self,
        rows: pd.DataFrame,
        absent: pd.DataFrame,
        table: Table,
        timing: Sequence[str],
        readings: Sequence[str],
        account: Account,
    ) -> pd.DataFrame:
        """Add the absent rows, with their time and all that is constant at their station, and return them."""
        stations = rows.groupby(["trajectory", *table.axes], observed=True, sort=False).ngroup()
        own = self.frame.iloc[rows["position"]]
        constant = (own.groupby(stations.to_numpy()).nunique(dropna=False).max() <= 1).to_numpy() & ~own.columns.isin(
            readings
        )
        new = self.frame.iloc[absent["position"]].reset_index(drop=True)
        new = new.where(np.broadcast_to(constant, new.shape))
        timing = [title for title in timing if title in self.frame]
        has_like = (absent["like"] >= 0).to_numpy()
        like = rows["position"].reindex(absent["like"]).fillna(0).astype(int)
        for title in timing:
            new[title] = self.frame[title].iloc[like].reset_index(drop=True)
        written = (
            None if len(timing) > 1 else _written_like(own[timing[0]], rows["time"], absent["time"][~has_like], table)
        )
        if written is None:
            account.lose(
                "rows", "absent at a time that no row has, and that cannot be written as theirs are", np.sum(~has_like)
            )
            new, absent = new[has_like], absent[has_like]
        elif len(written):
            new.loc[~has_like, timing[0]] = written

        self.ranks = np.append(self.ranks, _ranks_among(rows.assign(station=stations), absent))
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
        frame = self._sorted()
        frame = frame.astype(
            dict.fromkeys([title for title in frame if title.endswith(FILLED)], "Int8"), errors="ignore"
        )
        if self.index is not None:
            return frame
        mark = "," if self.cells.columns[0].marks == {","} else "."
        frame = frame.map(
            lambda cell: f"{cell:.{DIGITS}g}".replace(".", mark) if isinstance(cell, float) else cell, "ignore"
        )
        # A row of units under the header is not written again, so the titles state them.
        units = {each.title: each.unit for each in self.cells.columns if each.unit and not split_unit(each.title)[1]}
        return frame.rename(columns={title: f"{title} ({unit})" for title, unit in units.items()})

    def _sorted(self) -> pd.DataFrame:
        return self.frame.iloc[np.argsort(self.ranks, kind="stable")].reset_index(drop=True)


def _ranks_among(rows: pd.DataFrame, absent: pd.DataFrame) -> Float[np.ndarray, " absent"]:
    """A table in the order of time stays so. In any other, a new row follows the one before it at its station."""
    stations = rows["station"].loc[absent.index].to_numpy()
    after = absent["position"].to_numpy()
    if rows["time"].is_monotonic_increasing:
        moments = np.unique(np.append(rows["time"], absent["time"]), return_inverse=True)[1]
        keys = moments * len(rows) + np.append(rows["station"], stations)
        # Stations that do not keep their order only make a new row stand elsewhere among those of its time.
        after = rows["position"].to_numpy()[np.searchsorted(np.sort(keys[: len(rows)]), keys[len(rows) :]) - 1]
    order = np.lexsort((stations, absent["time"])).argsort()
    return after + (order + 1) / (len(order) + 1)


def _written_like(cells: pd.Series, times: pd.Series, wanted: pd.Series, table: Table) -> np.ndarray | None:
    """Return the `wanted` times as the `cells` write theirs, or None if no known way gives back those cells."""
    examples = cells.iloc[:: len(cells) // 256 + 1].to_numpy()
    known = times.iloc[:: len(cells) // 256 + 1].to_numpy()
    if not (table.clock and table.clock.epoch):
        return (
            wanted.to_numpy().astype(examples.dtype)
            if np.array_equal(pd.to_numeric(examples, "coerce"), known)
            else None
        )
    stamps, new = (pd.to_datetime(each, unit="s", errors="coerce") for each in (known, wanted.to_numpy()))
    if (
        len(np.unique(np.diff(np.unique(known)) % np.diff(np.unique(times)).min(initial=np.inf))) > 1
        and not np.isin(new.day, stamps.day).all()
    ):
        return None  # as with months, whose middle a date between two others does not find
    if examples.dtype.kind == "M":
        return new.to_numpy() if np.array_equal(examples, stamps) else None
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            form = guess_datetime_format(str(examples[0]), day_first)
        if form and np.array_equal(stamps.strftime(form := form.replace("%z", "Z")), examples):
            return new.strftime(form).to_numpy()
    return None


def _as_numbers(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if (numbers.notna() | column.isna() | (column == "")).all() else column
