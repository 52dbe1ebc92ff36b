"""A list of stations, which gives their positions to tables that only name them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from enfpde.data.readers.account import Account
from enfpde.data.readers.names import IDENTIFIER, station_key
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.cells import Cells, require_rows
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.files import read_one_table
from enfpde.data.readers.tables.grouping import group_numbers
from enfpde.data.readers.tables.places import has_places, is_about_place
from enfpde.data.readers.tables.timing import is_about_time
from enfpde.data.readers.tables.wide import field_names, stack, station_columns
from enfpde.data.readers.tables.zones import ZONE_COLUMN
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

UNLISTED = "a station that the list does not have"


@dataclass(eq=False)
class StationList:
    cells: Cells
    names: list[Column]  # the columns by which a table may know its stations
    used: set[int] = field(default_factory=set)  # the rows that some table has named

    def rows_by_name(self, names: Column) -> dict[str, int]:
        """Return the row of each station, by the key of its name in one of the list's columns."""
        keys = np.array(list(map(station_key, names.texts)), object)[names.codes]
        return {key: row for row, key in enumerate(keys) if key}

    def join(self, cells: Cells, own: Column, names: Column, account: Account) -> Cells:
        """Return a table with the list's columns, where its `own` column has the stations that `names` has."""
        self._require_one_place_each(names)
        by_name = self.rows_by_name(names)
        rows = np.array([by_name.get(station_key(text), -1) for text in own.texts], np.int32)
        columns = [replace(own, names_stations=True) if each is own else each for each in cells.columns]
        cells = replace(cells, columns=columns)
        listed_rows = rows[own.codes]
        self.used.update(rows[rows >= 0].tolist())
        if unlisted := own.texts[(rows < 0) & ~own.blank].tolist():
            account.note(f"{self.cells.label} has no position for {listed(unlisted)}.")
        cells = cells.without(listed_rows < 0, UNLISTED, account)
        account.assign(names.title, "identifier")
        added = [column[listed_rows[listed_rows >= 0]] for column in self._columns_for(cells, names)]
        return replace(cells, columns=[*cells.columns, *added])

    def _columns_for(self, cells: Cells, names: Column) -> list[Column]:
        """Return the list's columns that a table lacks. The day on which a station opened is no time of a reading."""
        titles = {column.plain for column in cells.columns}
        dates = [each for each in self.cells.columns if is_about_time(each) and not ZONE_COLUMN.fullmatch(each.plain)]
        return [column for column in self.cells.columns if column not in (names, *dates) and column.plain not in titles]

    def _require_one_place_each(self, names: Column) -> None:
        places = group_numbers([each.codes for each in self.cells.columns if is_about_place(each)], len(self.cells))
        keys = pd.Series(names.cells).map(station_key)
        counts = pd.Series(places).groupby(keys).nunique().drop("", errors="ignore")
        for name in names.cells[keys.isin(counts.index[counts > 1])][:1]:
            raise InputError(f"{self.cells.label} has several positions for the station {name}. Keep one.")


def read_stations(options: ImportOptions, account: Account) -> StationList | None:
    """Read the list that --stations names."""
    source = options.stations
    if source is None:
        return None
    if isinstance(source, pd.DataFrame) and source.index.names == [None] and source.index.dtype.kind not in "iu":
        source = source.rename_axis("station")
    cells = require_rows(read_one_table(source, account))
    if not has_places(cells.columns):
        titles = listed(column.title for column in cells.columns)
        raise InputError(f"{Option.STATIONS} needs the columns lon and lat, or x and y. {cells.label} has {titles}.")
    return StationList(cells, [column for column in cells.columns if not is_about_place(column)])


def with_positions(
    tables: list[Cells], stated: StationList | None, options: ImportOptions, account: Account
) -> dict[Cells, Cells]:
    """Return each table as it is with the positions of its stations, if it names some and has none.

    With no list `stated`, one of the tables may serve as the list. It is then no table of readings.
    """
    unplaced = [cells for cells in tables if not has_places(cells.columns)]
    lists = [stated] if stated else [_as_list(cells) for cells in tables if unplaced and cells not in unplaced]
    placed = {cells: cells for cells in tables}
    wide = {}
    for cells in unplaced:
        for stations in lists:
            if match := _column_of_names(cells, stations):
                placed[cells] = stations.join(cells, *match, account)
                break
            candidates = {names: station_columns(cells, stations.rows_by_name(names)) for names in stations.names}
            if any(candidates.values()):
                wide[cells] = stations, *max(candidates.items(), key=lambda candidate: len(candidate[1]))
                break
    for (cells, (stations, names, columns)), name in zip(wide.items(), field_names(list(wide), options), strict=True):
        stacked = stack(cells, columns, name, options, account)
        placed[cells] = stations.join(stacked, stacked.columns[0], names, account)
    for stations in lists:
        if stations.used or stations is stated:
            placed.pop(stations.cells, None)
            _account_for(stations, account)
    return placed


def _as_list(cells: Cells) -> StationList:
    """Take a table for a list, whose stations are known by the columns that differ in every row."""
    columns = [column for column in cells.columns if not (is_about_place(column) or is_about_time(column))]
    return StationList(cells, [each for each in columns if len(each.blank) == len(cells) and _may_be_names(each)])


def _may_be_names(column: Column) -> bool:
    return bool(IDENTIFIER.fullmatch(column.plain)) or not column.is_numeric or column.is_whole


def _column_of_names(cells: Cells, stations: StationList) -> tuple[Column, Column] | None:
    """Find the column that names a station in each row, and the list's column with most of those names.

    Small whole numbers, such as hours, are in any list that numbers its stations, so numbers need a fitting title.
    """
    best = None
    most = 0
    for names in stations.names:
        by_name = stations.rows_by_name(names)
        for column in cells.columns:
            is_titled = column.plain == names.plain or IDENTIFIER.fullmatch(column.plain)
            if (is_titled or not column.is_numeric) and not is_about_time(column):
                # A row's number may be a station's by chance, but the names of stations recur or share the title.
                recurs = len(column.blank) < len(cells) or column.plain == names.plain or not column.is_numeric
                count = recurs * sum(station_key(text) in by_name for text in column.sample)
                if count > most:
                    best = (column, names)
                    most = count
    return best


def _account_for(stations: StationList, account: Account) -> None:
    """Count the list's rows as stations, since they are no readings."""
    account.read["rows"] -= len(stations.cells)
    account.read["stations"] += len(stations.cells)
    if not account.is_for_a_run:
        unused = ~np.isin(np.arange(len(stations.cells)), list(stations.used))
        account.lose("stations", "no table names it", int(unused.sum()), stations.cells.places(unused))
    for column in stations.cells.columns:
        if is_about_time(column) or not stations.used:
            account.leave_out(column.title, "only in the list of stations")
