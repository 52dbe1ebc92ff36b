"""The columns that say where a table's rows lie."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from enfpde.data.readers.account import Account
from enfpde.data.readers.names import ALIASES, VERTICAL, role_of
from enfpde.data.readers.options import Expected
from enfpde.data.readers.positions import ANGLES, Axes, hemisphere, true_points
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.grouping import count_groups, group_numbers
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

ANOTHER_Y = re.compile(r"y_?(coord|pos|loc|k?m$).*|(coord|pos|loc).*y|northing.*|lat.*")  # which a line would lack
HEMISPHERES = re.compile(r"|unnamed.*|e_?w|w_?e|n_?s|s_?n|.*(lon|lat|hemi|east_?west|north_?south).*")  # as a title


def is_about_place(column: Column) -> bool:
    return role_of(column.title) in ("lon", "lat", "x", "y")


def has_places(columns: Sequence[Column]) -> bool:
    return any(map(is_about_place, columns))


def find_axes(columns: Sequence[Column], label: str, expected: Expected | None) -> dict[str, Column]:
    """Return the column of each axis that a run expects, or that the titles show."""
    axes = {}
    wanted = expected.axes if expected else _axes_among(columns)
    if expected and expected.crs and not _called(wanted[0], columns) and _called("lon", columns):
        wanted = ("lon", "lat", *wanted[2:])  # which are then projected
    for axis in wanted:
        column = find_vertical(columns) if axis == "z" else _called(axis, columns)
        if column is None:
            raise InputError(
                f"{label} has no column {axis}. Its columns are: {listed(each.title for each in columns)}. "
                f"If it names stations, give {Option.STATIONS} a list that has the same names and their positions."
            )
        axes[axis] = column
    return axes


def find_vertical(columns: Sequence[Column]) -> Column | None:
    heights = [column for column in columns if VERTICAL.fullmatch(column.plain) and column.is_numeric]
    return min(heights, key=lambda column: column.plain != "z", default=None)


def positions_in(
    columns: dict[str, Column], expected: Expected | None, account: Account
) -> tuple[Axes, dict[str, str]]:
    """Return each row's true position along each axis, and the units of the lengths among them."""
    axes = {}
    for axis, column in columns.items():
        account.assign(column.title, "coordinate")
        axes[axis] = column.degrees(ANGLES[axis], hemisphere(column.unit)) if axis in ANGLES else column.values
    units = {axis: column.unit for axis, column in columns.items()}
    return true_points(axes, units, expected)


def with_hemispheres_applied(cells: Cells, account: Account) -> Cells:
    """Give the angles their signs from columns of E and W, or N and S, as ships' logs and GPS receivers have them."""
    letters = {axis: [each for each in cells.columns if _has_only(sides, each)] for axis, sides in ANGLES.items()}
    columns = list(cells.columns)
    for axis, candidates in letters.items():
        # A wind may blow from the north all day, so the letters need a fitting title, or those of the other axis.
        titled = [column for column in candidates if HEMISPHERES.fullmatch(column.plain)]
        sides = titled or (candidates if all(letters.values()) else [])
        if sides and (angles := _called(axis, [column for column in columns if column not in sides])):
            columns[columns.index(angles)] = _signed(angles, sides[0], ANGLES[axis])
            columns.remove(sides[0])
            account.assign(sides[0].title, "coordinate")
    return replace(cells, columns=columns)


def _has_only(hemispheres: str, column: Column) -> bool:
    return not column.is_numeric and all(hemisphere(cell) in set(hemispheres) for cell in column.sample)


def _signed(angles: Column, sides: Column, hemispheres: str) -> Column:
    forward, backward = tuple(hemispheres)
    signs = sides.texts.map(hemisphere).map({forward: 1, backward: -1}).to_numpy(float)[sides.codes]
    degrees = angles.degrees(hemispheres, "")
    if np.any((degrees < 0) & (signs > 0)):
        raise InputError(f"{angles.title} is negative where {sides.title} says {forward.upper()}. Keep one of the two.")
    signed = Column.of(angles.title, pd.Series(abs(degrees) * signs))
    return replace(signed, unit="" if hemisphere(angles.unit) else angles.unit)


def _called(axis: str, columns: Sequence[Column]) -> Column | None:
    return next(filter(None, (column_called(alias, columns) for alias in ALIASES[axis])), None)


def _axes_among(columns: Sequence[Column]) -> tuple[str, ...]:
    found = {role_of(column.title): column for column in columns}
    if {"x", "y"} & found.keys() and not {"lon", "lat"} <= found.keys():
        is_line = "y" not in found and not any(ANOTHER_Y.fullmatch(column.plain) for column in columns)
        return ("x",) if is_line else ("x", "y")
    if not {"lon", "lat", "r"} <= found.keys() or found["r"].name == "R":
        return "lon", "lat"
    # A column r is also a relative humidity, but that changes from reading to reading.
    rows = len(found["r"].codes)
    places = count_groups(group_numbers([found[axis].codes for axis in ("lon", "lat", "r")], rows))
    is_radial = found["r"].plain == "radius" or not np.any(found["r"].numbers > 1) or 2 * places <= rows
    return ("lon", "lat", "r") if is_radial else ("lon", "lat")
