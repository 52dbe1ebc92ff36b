"""Which column of a table is which."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from enfpde.data.readers.names import ALIASES, find, plain, role_of
from enfpde.data.readers.tables.numbers import SAMPLE, is_blank, to_numbers
from enfpde.errors import InputError

LABEL = re.compile(r"(.*_)?(id|name|code|no|nr)|(station|site|sensor|stn|wmo|icao|label|location).*")
NO_VARIABLE = re.compile(r"|unnamed.*|index|report|point|lead|elev(ation)?|alt(itude)?|.*_std")
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second")


class Columns(NamedTuple):
    axes: dict[str, str]  # each maps our name to the table's
    variables: dict[str, str]
    time: list[str]  # a date may be spread over several
    trajectory: str | None
    labels: list[str]


def identify(
    cells: pd.DataFrame, name: str, axes: Sequence[str] | None, needed: Sequence[str] | None, optional: Sequence[str]
) -> Columns:
    """With no `axes` or `needed` variables named, take those that the table has."""
    left = list(cells.columns)

    def missing(what: str, remedy: str = "") -> InputError:
        return InputError(f"{name} has no column {what}. Its columns are: {', '.join(cells.columns)}.{remedy}")

    def take(*aliases: str) -> str | None:
        found = next(filter(None, (find(alias, left) for alias in aliases)), None)
        left[:] = [column for column in left if column != found]
        return found

    variables = {variable: column for variable in [*(needed or []), *optional] if (column := take(variable))}
    places = {axis: take(*ALIASES[axis]) or "" for axis in axes or _axes_among(left)}
    for axis in (axis for axis, column in places.items() if not column):
        raise missing(axis)
    for variable in (variable for variable in needed or [] if variable not in variables):
        raise missing(variable, " A field that was not observed needs an empty column." * (len(needed or []) > 1))

    time = _time_columns(cells, left)
    left[:] = [column for column in left if column not in time]
    trajectory = take("trajectory", "run", "member")
    labels = [column for column in left if LABEL.fullmatch(plain(column))]
    if needed is None:
        unused = [column for column in left if column not in labels and not NO_VARIABLE.fullmatch(plain(column))]
        variables = {_variable_name(column): column for column in unused if _is_numeric(cells[find(column, unused)])}
    return Columns(places, variables, time, trajectory, labels)


def _axes_among(columns: Sequence[str]) -> tuple[str, ...]:
    roles = set(map(role_of, columns))
    if {"x", "y"} & roles and not {"lon", "lat"} <= roles:
        return "x", "y"
    return ("lon", "lat", "r") if "radius" in map(plain, columns) or "r" in columns else ("lon", "lat")


def _time_columns(cells: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    parts = [column for part in DATE_PARTS if (column := find(part, columns))]
    if list(map(plain, parts[:3])) == list(DATE_PARTS[:3]):
        return parts
    date, time = find("date", columns), find("time", columns) or find("hour", columns)
    if date and time:  # either the time of day, or a lead beside a full date
        return [date] if cells[date].astype(str).str.contains(":").any() else [date, time]
    named = filter(None, (find(alias, columns) for alias in ALIASES["time"]))
    return [column for column in named if column != "T" or {"X", "Y"} <= set(cells.columns)][:1]


def _is_numeric(column: pd.Series) -> bool:
    filled = column[~is_blank(column)][:SAMPLE]
    return len(filled) > 0 and np.isfinite(to_numbers(filled)).mean() > 0.5


def _variable_name(column: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]\s*$", "", column) or column


def unit_in(column: str) -> str:
    return match[1] if (match := re.search(r"[(\[](.*)[)\]]\s*$", column)) else "1"
