"""Which column of a table is which."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from enfpde.data.readers.angles import with_stems
from enfpde.data.readers.names import ELEVATION, beside_axes, plain, stored_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import is_an_axis
from enfpde.data.readers.tables.cells import Cells
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.evidence import RowGroups, why_no_reading
from enfpde.data.readers.tables.grouping import count_groups, group_numbers, is_constant_within
from enfpde.data.readers.tables.places import find_axes, find_vertical, has_places
from enfpde.data.readers.tables.timing import Timing, find_timing, recalled_timing
from enfpde.data.units import conversion
from enfpde.messages.errors import InputError

TRAJECTORY = re.compile(r"(trajectory|run|member|realization|design)(_id|_no)?")
DESIGN = re.compile(r"(file|case|simulation)(_?(name|id|no))?")
MAY_BE_DESIGN = re.compile(r"sample(_?(name|id|no))?|name|id")  # in a table with no places
QUANTITY = re.compile(r"(variable|param(eter)?|element|quantity|pollutant|analyte|characteristic)(_?name)?")
MAY_BE_QUANTITY = re.compile(rf"({QUANTITY.pattern}|var|species|field|measure|datatype)(_.*)?")  # beside a `VALUE`
VALUE = re.compile(r"((data|obs|sample|result)_?)?(value|measurement)|val|reading|result")
UNITS = re.compile(r"(?:(.+)_)?(?:units?|uom)(?:_of_measure(?:ment)?)?")


class Context(NamedTuple):
    """What is known beside a table itself."""

    options: ImportOptions
    expected: Expected | None
    is_beside_grids: bool = False
    has_several_quantities: bool = False  # in the long tables of the whole input
    readings: frozenset[str] = frozenset()  # the plain titles that other tables have shown to hold readings


@dataclass
class Roles:
    axes: dict[str, Column]
    timing: Timing | None = None
    trajectory: Column | None = None
    variables: dict[str, Column] = field(default_factory=dict)  # by the names that a dataset gives them
    quantity: Column | None = None  # in a long table, which variable each row holds
    measures: list[str] = field(default_factory=list)  # the variables that are of that quantity
    units: dict[str, Column] = field(default_factory=dict)  # of variables that state theirs row by row
    others: dict[Column, str] = field(default_factory=dict)  # "identifier", or why it is left out

    @property
    def columns(self) -> list[Column]:
        """The columns that say where and when a row holds, and in which trajectory and of which quantity."""
        timing = self.timing.columns if self.timing else []
        return [*self.axes.values(), *timing, *filter(None, [self.trajectory, self.quantity])]

    def groups(self, rows: int, parameters: Sequence[Column] = ()) -> RowGroups:
        places = [column.codes for column in self.axes.values()]
        times = [column.codes for column in self.timing.columns] if self.timing else []
        records = [column.codes for column in (self.trajectory, self.quantity, *parameters) if column]
        return RowGroups(rows, places, times, records)


def roles_in(cells: Cells, spent: Sequence[str], context: Context) -> Roles:
    """Return the role of each column, but for those `spent` on choosing the rows."""
    options = context.options
    columns = [column for column in cells.columns if column.title not in spent]
    named = {name: column for name in named_variables(options) if (column := column_called(name, columns))}
    unnamed = [column for column in columns if column not in named.values()]
    parameters = [column for name, column in named.items() if name in options.parameters]
    is_given = any(name in (*options.parameters, *options.forcing) for name in named)
    roles = _find_keys(cells, unnamed, is_given, context)
    free = [column for column in unnamed if column not in roles.columns]
    if roles.axes and (quantity := _find_quantity(free, context)):
        roles.quantity = quantity
        free.remove(quantity)

    groups = roles.groups(len(cells), parameters)
    for column in free:
        is_known = column.plain in context.readings and column.is_numeric
        is_parameter = not (roles.axes or roles.timing) and column.is_numeric and has_places([column])
        if not (is_known or is_parameter) and (reason := why_no_reading(column, groups, cells.columns)):
            roles.others[column] = reason
    readings = [column for column in free if column not in roles.others]
    measures = _find_measures(readings, roles, groups, context) if roles.quantity else []
    if options.variables:
        for column in readings:
            if column not in measures:
                may_be_covariate = ELEVATION.fullmatch(column.plain) or groups.belongs_to_places(column)
                if context.expected or not (roles.axes and may_be_covariate):
                    roles.others.setdefault(column, "not asked for")
    kept = [column for column in columns if column not in roles.others and column not in roles.columns]
    roles.variables = {beside_axes(name, roles.axes): each for name, each in _by_name(kept, cells).items()}
    roles.measures = [name for name, column in roles.variables.items() if column in measures]
    for column in list(roles.others):
        if (match := UNITS.fullmatch(column.plain)) and (name := _owner(match[1], roles)):
            roles.units[name] = column
            del roles.others[column]
    return roles


def named_variables(options: ImportOptions) -> list[str]:
    return [*with_stems(options.variables), *options.parameters, *with_stems(options.forcing), *options.covariates]


def quantities_in(cells: Cells) -> set[str]:
    """Return the variables that the rows of a long table name."""
    columns = [each for each in cells.columns if MAY_BE_QUANTITY.fullmatch(each.plain) and not each.is_numeric]
    return set(map(plain, columns[0].sample)) if columns else set()


def _find_keys(cells: Cells, columns: list[Column], is_given: bool, context: Context) -> Roles:
    """Find the axes, the times and the trajectories. A table that `is_given` has a forcing or a parameter."""
    options = context.options
    expected = context.expected
    trajectory = _titled(TRAJECTORY, columns)
    design = trajectory or _titled(DESIGN, columns)
    if not has_places(columns):
        design = design or _titled(MAY_BE_DESIGN, columns)
    timing = find_timing(columns, options.time, cells.label) or recalled_timing(columns, cells.label, expected)
    # Beside gridded files, a table with one row for each design has parameters, even one that is called x.
    lists_designs = context.is_beside_grids and design and not timing and len(design.blank) == len(cells)
    if lists_designs or (is_given and not has_places(columns)):
        return Roles({}, timing, trajectory if timing else design)

    roles = Roles(find_axes(columns, cells.label, expected), timing, trajectory)
    if not (options.time or options.variables) and _is_a_temperature(roles, columns, len(cells)):
        roles.timing = None
    height = find_vertical([column for column in columns if column not in roles.columns])
    if height and not expected and _fills_a_volume(height, roles, options):
        roles.axes["z"] = height
    return roles


def _titled(pattern: re.Pattern, columns: Sequence[Column]) -> Column | None:
    return next((column for column in columns if pattern.fullmatch(column.plain)), None)


def _is_a_temperature(roles: Roles, columns: Sequence[Column], rows: int) -> bool:
    """Return whether a column t, which was taken for the time, is all that the table has by way of readings."""
    if not roles.timing or [(each.plain, each.is_numeric) for each in roles.timing.columns] != [("t", True)]:
        return False
    groups = roles.groups(rows)
    others = [column for column in columns if column not in roles.columns and not ELEVATION.fullmatch(column.plain)]
    return all(why_no_reading(column, groups, columns) for column in others)


def _fills_a_volume(height: Column, roles: Roles, options: ImportOptions) -> bool:
    """Return whether a column such as z or level is an axis, and no reading that changes at one place."""
    if "r" in roles.axes or options.geometry not in (None, "box"):
        return False
    rows = len(height.codes)
    keys = [column.codes for column in roles.columns]
    points = group_numbers([*(column.codes for column in roles.axes.values()), height.codes], rows)
    if roles.timing and 2 * count_groups(points) > rows:
        return is_an_axis("", height.codes, keys, roles.axes, dated=True)
    is_dated = bool(roles.timing and roles.timing.times("standard")[1].epoch)
    return options.geometry == "box" or is_an_axis(height.title, height.codes, keys, roles.axes, is_dated)


def _find_quantity(columns: Sequence[Column], context: Context) -> Column | None:
    """Find the column of a long table that says what each row has measured."""
    texts = [column for column in columns if not column.is_numeric]
    if _titled(VALUE, columns):
        return _titled(QUANTITY, texts) or _titled(MAY_BE_QUANTITY, texts)
    if not (quantity := _titled(QUANTITY, texts)):
        return None
    if wanted := context.options.variables:
        is_wanted = any(plain(name).startswith(plain(each)) for name in wanted for each in quantity.sample)
        return quantity if is_wanted else None
    return quantity if context.has_several_quantities else None


def _find_measures(readings: list[Column], roles: Roles, groups: RowGroups, context: Context) -> list[Column]:
    """Return the columns whose meaning depends on a row's quantity, and leave out those that only describe it."""
    assert roles.quantity is not None
    value = _titled(VALUE, readings)
    if value and not context.has_several_quantities:
        return [value]
    trajectory = [roles.trajectory.codes] if roles.trajectory else []
    visits = group_numbers([groups.places, groups.times, *trajectory], groups.rows)
    shares_visits = not is_constant_within(visits, roles.quantity.codes)
    measures = []
    for column in readings:
        if column is value:
            measures.append(column)
        elif ELEVATION.fullmatch(column.plain) or (shares_visits and is_constant_within(visits, column.values)):
            continue
        elif len(readings) > 1 and is_constant_within(roles.quantity.codes, column.values):
            roles.others[column] = f"it describes the {roles.quantity.name}"
        elif not groups.belongs_to_places(column):
            measures.append(column)
    return measures


def _by_name(columns: Sequence[Column], cells: Cells) -> dict[str, Column]:
    """Name each column. Where titles differ only in their brackets, as temp (min) and temp (max) do, those count."""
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
    """Return the variable whose units a column holds, by the `stem` of its title."""
    candidates = list(roles.variables) if stem else roles.measures or list(roles.variables)
    names = [name for name in candidates if roles.variables[name].plain == stem]
    if stem is None:
        names = [name for name in candidates if len(candidates) == 1 or VALUE.fullmatch(plain(name))]
    return names[0] if len(names) == 1 else None
