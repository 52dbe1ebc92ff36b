"""A wide table, which has a column for each station, as one with a row for each station and time."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from enfpde.data.readers.account import Account
from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.names import STD, find, plain, station_key, stored_name
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.cells import IN_MEMORY, Cells, require_few_cells
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.roles import TRAJECTORY, named_variables
from enfpde.data.readers.tables.timing import find_timing, is_about_time
from enfpde.messages.errors import InputError

UNNAMED = "value"  # the field of a table that has no file name
DATE_IN_NAME = re.compile(r"(?<![^\W_])(19|20)\d\d([-_]?\d\d){0,3}(?![^\W_])")
SUFFIXES = re.compile(r"(\.[a-z][a-z\d]{1,6})+$", re.IGNORECASE)


class Title(NamedTuple):
    """What a column's title says."""

    station: str
    variable: str  # or "" if it names only the station
    unit: str


def station_columns(cells: Cells, stations: Container[str]) -> dict[Column, Title]:
    """Find the columns whose titles name one of the `stations`, alone or beside a variable, as in temp_S1."""
    exact = {}
    compound = {}
    for column in cells.columns:
        if station_key(column.title) in stations:  # brackets and all
            exact[column] = Title(column.title, "", "" if column.name != column.title else column.unit)
        elif station_key(column.name) in stations:
            exact[column] = Title(column.name, "", column.unit)
        else:
            for gap in re.finditer(r"[\s_.:/-]+", column.name):
                head = column.name[: gap.start()]
                tail = column.name[gap.end() :]
                for station, variable in ((head, tail), (tail, head)):
                    if variable and station_key(station) in stations:
                        compound[column] = Title(station, variable, column.unit)
    # North East is a station that the list lacks, and no variable East at the station North.
    counts = Counter(plain(title.variable) for title in compound.values())
    found = exact | {column: title for column, title in compound.items() if counts[plain(title.variable)] > 1}
    return {column: found[column] for column in cells.columns if column in found}


def field_names(tables: Sequence[Cells], options: ImportOptions) -> list[str]:
    """Name the field of each table by its file or sheet, unless that is none of those asked for, and one is left."""
    wanted = [name for name in options.variables if not name.endswith(STD)]
    given = [*options.covariates, *options.forcing, *options.parameters]
    own = [_name_of(cells) for cells in tables]
    names = [find(name, {*with_stems(wanted), *given}) for name in own]
    left = [name for name in wanted if name not in (*given, *names)] or [name for name in wanted if name not in names]
    return [name or (left[0] if len(left) == 1 else stem) for name, stem in zip(names, own, strict=True)]


def stack(cells: Cells, titles: dict[Column, Title], name: str, options: ImportOptions, account: Account) -> Cells:
    """Return the table with a row for each line and station. Its first column names the station.

    Args:
        cells: The wide table.
        titles: Its columns that belong to stations.
        name: Of the field, where a title names only the station.
        options: Which may name further columns that hold for all stations.
        account: Where the further rows are counted, and the columns that are left out.
    """
    stations = {station_key(title.station): title.station for title in titles.values()}
    require_few_cells(len(cells) * len(stations) * 4, cells.label)
    has_bare_titles = any(not title.variable for title in titles.values())
    variables: dict[str, dict[str, Column]] = {}
    for column, title in titles.items():
        variable = "_".join(filter(None, [name if has_bare_titles else "", title.variable]))
        own = variables.setdefault(find(variable, variables) or variable, {})
        if own.setdefault(station_key(title.station), replace(column, unit=title.unit)).codes is not column.codes:
            raise InputError(f"{cells.label} has two columns of {variable} for {title.station}. Remove one.")

    others = [column for column in cells.columns if column not in titles]
    shared = _shared_columns(others, cells.label, options)
    unlisted = [column.title for column in others if column not in shared]
    account.lose("columns", "no station of the list", len(unlisted), unlisted)
    for each in unlisted:
        account.leave_out(each, "no station of the list")
    account.read["rows"] += len(cells) * (len(stations) - 1)
    account.note(
        f"{PurePath(cells.label).name} has columns for {len(stations):,} stations, "
        f"so each line counts as a row of {', '.join(variables)} for each station."
    )

    station = np.tile(np.arange(len(stations), dtype=np.int32), len(cells))
    columns = [Column.of("station", pd.Series(list(stations.values())))[station]]
    for variable, own in variables.items():
        empty = Column.of("", pd.Series([""]))[np.zeros(len(cells), int)]
        parts = [own.get(key, empty) for key in stations]
        origins = Column.of("", pd.Series([part.title for part in parts]))[station]
        units = {part.unit for part in own.values()} - {""}
        columns.append(replace(Column.interleave(variable, parts), unit=min(units, default=""), origins=origins))
        if len(units) > 1:
            columns.append(Column.of(f"{variable}_unit", pd.Series([part.unit for part in parts]))[station])
    repeated = replace(cells, columns=shared)[np.repeat(np.arange(len(cells), dtype=np.int32), len(stations))]
    return replace(repeated, columns=[*columns, *repeated.columns])


def _shared_columns(columns: list[Column], label: str, options: ImportOptions) -> list[Column]:
    """Return the columns that hold for all stations. Any other is taken for a station that the list lacks."""
    timing = find_timing(columns, options.time, label)
    names = [*named_variables(options), *options.select, *filter(None, [options.mask])]
    known = [*(timing.columns if timing else []), *(column_called(name, columns) for name in names)]
    return [
        column
        for column in columns
        if column in known or is_about_time(column) or TRAJECTORY.fullmatch(column.plain) or not column.is_numeric
    ]


def _name_of(cells: Cells) -> str:
    """Return the name of a table's file or sheet without any date, so that pm25_2023 and pm25_2024 are one field."""
    if cells.label == IN_MEMORY:
        return UNNAMED
    stem = DATE_IN_NAME.sub("", SUFFIXES.sub("", PurePath(cells.label).name)).strip(" _-.")
    return stored_name(stem or UNNAMED)
