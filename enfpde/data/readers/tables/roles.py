"""Which column of a table is which."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.names import (
    ALIASES,
    ELEVATION,
    FLAG,
    IDENTIFIER,
    VERTICAL,
    beside_axes,
    plain,
    role_of,
    stored_name,
)
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import is_an_axis
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.timing import Timing, find_timing, is_about_time
from enfpde.data.units import conversion
from enfpde.errors import InputError, listed, unknown

TRAJECTORY = re.compile(r"(trajectory|run|member|realization|design)(_id|_no)?")
DESIGN = re.compile(r"(file|case|sample|simulation)(_?(name|id|no))?|name|id")  # in a table with no places
QUANTITY = re.compile(r"(variable|var|param(eter)?|element|quantity|pollutant|species|field|measure|datatype)(_.*)?")
VALUE = re.compile(r"value|val|reading|measurement|result|(data|obs)_?value")  # of a long table
ANOTHER_Y = re.compile(r"y_?(coord|pos|loc|k?m$).*|(coord|pos|loc).*y|northing.*|lat.*")  # which a line would lack
UNITS = re.compile(r"(?:(.+)_)?(?:units?|uom)")
NO_READING = {
    re.compile(r"|unnamed.*"): "it has no title",
    re.compile(r".*_std"): "an error bar",
    FLAG: "a quality flag",
    IDENTIFIER: "identifier",
}


@dataclass
class Roles:
    axes: dict[str, Column]
    timing: Timing | None = None
    trajectory: Column | None = None
    variables: dict[str, Column] = field(default_factory=dict)  # by the names that a dataset gives them
    quantity: Column | None = None  # in a long table, which variable each row holds
    units: dict[str, Column] = field(default_factory=dict)  # of variables that state theirs row by row
    others: dict[Column, str] = field(default_factory=dict)  # "identifier", or why it is left out


def axes_of(columns: list[Column], label: str, expected: Expected | None) -> dict[str, Column]:
    """They are taken out of `columns`."""
    axes = {}
    wanted = expected.axes if expected else _axes_among(columns)
    if expected and expected.crs and not _called(wanted[0], columns) and _called("lon", columns):
        wanted = ("lon", "lat", *wanted[2:])  # which are then projected
    for axis in wanted:
        column = _vertical(columns) if axis == "z" else _called(axis, columns)
        if column is None:
            raise InputError(
                f"{label} has no column {axis}. Its columns are: {listed(each.title for each in columns)}."
            )
        axes[axis] = column
    columns[:] = [column for column in columns if column not in axes.values()]
    return axes


def roles_in(cells: Cells, spent: Sequence[str], options: ImportOptions, expected: Expected | None) -> Roles:
    """`spent` are the titles of columns that have chosen the rows."""
    left = [column for column in cells.columns if column.title not in spent]

    def take(matches: Callable[[Column], object]) -> Column | None:
        column = next(filter(matches, left), None)
        left[:] = [each for each in left if each is not column]
        return column

    wanted = [*with_stems(options.variables), *options.parameters, *with_stems(options.forcing), *options.covariates]
    named = {name: column for name in wanted if (column := column_called(name, left))}
    left[:] = [column for column in left if column not in named.values()]
    # A forcing that is a number needs no place, and nor do the parameters of designs.
    placeless = any(name in (*options.parameters, *options.forcing) for name in named) and not _has_places(left)
    roles = Roles({} if placeless else axes_of(left, cells.label, expected))
    roles.timing = find_timing(left, options.time, cells.label) or recalled_timing(left, cells.label, expected)
    if roles.timing and not (options.time or options.variables) and _is_the_only_reading(roles.timing, left):
        roles.timing = None
    left[:] = [column for column in left if not roles.timing or column not in roles.timing.columns]
    roles.trajectory = take(lambda column: TRAJECTORY.fullmatch(column.plain))
    if placeless and not (roles.trajectory or roles.timing):
        roles.trajectory = take(lambda column: DESIGN.fullmatch(column.plain))
    if not expected and (height := _vertical(left)) and _fills_a_volume(height, roles, options):
        roles.axes["z"] = height
        left.remove(height)

    chosen = list(dict.fromkeys(named.values()))
    quantity = next((each for each in left if QUANTITY.fullmatch(each.plain) and not each.is_numeric), None)
    if quantity and (value := take(lambda column: VALUE.fullmatch(column.plain))):
        roles.quantity = take(lambda column: column is quantity)
        chosen.insert(0, value)
    for column in left:
        is_unasked = options.variables and (expected or not _belongs_to_the_place(column, roles))
        if reason := _why_no_reading(column) or ("not asked for" if is_unasked else ""):
            roles.others[column] = reason
    chosen = [column for column in cells.columns if column in chosen or (column in left and column not in roles.others)]
    roles.variables = {beside_axes(name, roles.axes): each for name, each in _by_name(chosen, cells).items()}
    for column in list(roles.others):
        if (match := UNITS.fullmatch(column.plain)) and (name := _owner(match[1], roles)):
            roles.units[name] = column
            del roles.others[column]
    return roles


def has_time_or_place(columns: Sequence[Column]) -> bool:
    return _has_places(columns) or any(map(is_about_time, columns))


def why_no_reading(name: str) -> str:
    """As far as the name shows."""
    return next((reason for pattern, reason in NO_READING.items() if pattern.fullmatch(plain(name))), "")


def names_a_site(column: Column) -> bool:
    return _why_no_reading(column) in ("identifier", "text") and column.plain != "point"


def required_column(name: str, columns: Sequence[Column], flag: str) -> Column:
    if (column := column_called(name, columns)) is None:
        raise unknown(f"column for {flag}", name, [each.title for each in columns])
    return column


def recalled_timing(columns: Sequence[Column], label: str, expected: Expected | None) -> Timing | None:
    stated = expected and expected.recalled.time
    present = stated and all(column_called(name, columns) for name in stated.split(","))
    return find_timing(columns, stated, label) if present else None


def _called(axis: str, columns: Sequence[Column]) -> Column | None:
    return next(filter(None, (column_called(alias, columns) for alias in ALIASES[axis])), None)


def _vertical(columns: Sequence[Column]) -> Column | None:
    heights = [column for column in columns if VERTICAL.fullmatch(column.plain) and column.is_numeric]
    return min(heights, key=lambda column: column.plain != "z", default=None)


def _has_places(columns: Sequence[Column]) -> bool:
    return any(role_of(column.title) in ("lon", "lat", "x", "y") for column in columns)


def _fills_a_volume(height: Column, roles: Roles, options: ImportOptions) -> bool:
    """A column such as z or level may also be a reading, which changes from time to time at one place."""
    if not roles.axes or "r" in roles.axes or options.geometry not in (None, "box"):
        return False
    places = [column.codes for column in roles.axes.values()]
    moments = [column.codes for column in [*(roles.timing.columns if roles.timing else ()), roles.trajectory] if column]
    frames = pd.DataFrame(dict(enumerate([*places, height.codes, *moments])))
    if roles.timing and len(frames.iloc[:, : len(places) + 1].drop_duplicates()) > len(frames) / 2:
        return is_an_axis("", height.codes, [*places, *moments], roles.axes, dated=True)
    dated = bool(roles.timing and (clock := roles.timing.times("standard")[1]) and clock.epoch)
    return options.geometry == "box" or is_an_axis(height.title, height.codes, [*places, *moments], roles.axes, dated)


def _is_the_only_reading(timing: Timing, columns: Sequence[Column]) -> bool:
    """Whether a column t, which may be a time, must be a temperature because the table has no other readings."""
    others = (column for column in columns if column not in timing.columns and not ELEVATION.fullmatch(column.plain))
    is_numeric_t = [(column.plain, column.is_numeric) for column in timing.columns] == [("t", True)]
    return is_numeric_t and all(map(_why_no_reading, others))


def _belongs_to_the_place(column: Column, roles: Roles) -> bool:
    """Whether it is an elevation, or has one value at each station, and so may be a covariate."""
    if ELEVATION.fullmatch(column.plain):
        return bool(roles.axes)
    places = pd.DataFrame({axis: each.codes for axis, each in roles.axes.items()})
    count = len(places.drop_duplicates())
    if not (roles.timing and 0 < 2 * count <= len(places) and len(column.blank) <= count):
        return False
    return len(places.assign(value=column.codes).drop_duplicates()) == count


def _axes_among(columns: Sequence[Column]) -> tuple[str, ...]:
    found = {role_of(column.title): column for column in columns}
    if {"x", "y"} & found.keys() and not {"lon", "lat"} <= found.keys():
        is_line = "y" not in found and not any(ANOTHER_Y.fullmatch(column.plain) for column in columns)
        return ("x",) if is_line else ("x", "y")
    if not {"lon", "lat", "r"} <= found.keys() or found["r"].name == "R":
        return "lon", "lat"
    # A column r is also a relative humidity, but that changes from reading to reading.
    places = pd.DataFrame({axis: found[axis].codes for axis in ("lon", "lat", "r")}).drop_duplicates()
    radial = (
        found["r"].plain == "radius" or not np.any(found["r"].numbers > 1) or 2 * len(places) <= len(found["r"].codes)
    )
    return ("lon", "lat", "r") if radial else ("lon", "lat")


def _why_no_reading(column: Column) -> str:
    if reason := why_no_reading(column.title):
        return reason
    if is_about_time(column):
        return "another statement of time"
    if role_of(column.title) in ("lon", "lat", "x", "y"):
        return "another statement of place"
    return "" if column.is_numeric else "text"


def _by_name(columns: Sequence[Column], cells: Cells) -> dict[str, Column]:
    """Where titles differ only in their brackets, as in temp (min) and temp (max), those are part of the name."""
    named: dict[str, Column] = {}
    counts = Counter(column.name for column in cells.columns)
    for column in columns:
        name = stored_name(f"{column.name}_{column.unit}" if counts[column.name] > 1 and column.unit else column.name)
        if name in named:
            raise InputError(f"{cells.label} has two columns that would both be {name}. Rename or remove one.")
        namesakes = [each for each in cells.columns if each.name == column.name and each.unit]
        is_unit = all(conversion(each.unit, column.unit) for each in namesakes)
        named[name] = column if is_unit else replace(column, unit="")
    return named


def _owner(stem: str | None, roles: Roles) -> str | None:
    """The variable whose units a column holds, by the `stem` of its title."""
    names = [
        name
        for name, column in roles.variables.items()
        if column.plain == stem or (stem is None and (len(roles.variables) == 1 or VALUE.fullmatch(column.plain)))
    ]
    return names[0] if len(names) == 1 else None
