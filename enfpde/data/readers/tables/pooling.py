"""One table of several, in one unit for each variable, and with codes for missing values made gaps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from pandas.api.types import union_categoricals

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers import angles
from enfpde.data.readers.account import Account
from enfpde.data.readers.names import find
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.table import LABELS, Table
from enfpde.data.readers.tables.values import without_codes
from enfpde.data.store import BEYOND_LIMIT
from enfpde.data.units import required_conversion
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option


def pool_tables(tables: Sequence[Table], options: ImportOptions, expected: Expected | None, account: Account) -> Table:
    """Return one table without the rows that have no value. Variables are called as the run or the first table does."""
    first = tables[0]
    clock = _clock(tables)
    units = {name: unit for name, unit in expected.units.items() if unit} if expected else {}
    names = dict.fromkeys([*options.variables, *options.parameters] if expected else [])
    columns: defaultdict[tuple[str, str], list[pd.Series]] = defaultdict(list)  # by name and stated unit
    all_rows = []
    count = 0
    for table in tables:
        if table.axes != first.axes:
            raise InputError(f"{first.label} and {table.label} have different coordinates. Import them apart.")
        index = pd.RangeIndex(count, count + len(table.rows))
        count += len(index)
        all_rows.append(_in_common_units(table, units, clock).set_axis(index))
        for title, values in table.values.items():
            name = title if title in names else _known(title, names, table)
            names[name] = None
            columns[name, table.units.get(title, "")].append(values.set_axis(index))
    rows = _concatenate(all_rows)

    parts = defaultdict(list)
    coded = [rows[:0].assign(field="", value=0.0)]
    for (name, unit), pieces in columns.items():
        given = _end_to_end(pieces)
        screened = without_codes(name, unit, given.to_numpy(float), options.missing, expected, account)
        values = pd.Series(screened, given.index, copy=False)
        if expected and len(codes := given[given.notna() & values.isna()]):
            coded.append(rows.loc[codes.index].assign(field=name, value=codes))
        for part, converted in _convert(name, unit, values, units, options, expected, account).items():
            parts[part].append(converted)
    values = pd.DataFrame({name: _end_to_end(pieces) for name, pieces in parts.items()}, rows.index, copy=False)
    files = {table.label for table in tables}
    label = first.label if len(files) == 1 else f"The table of {first.label} and {len(files) - 1} more"
    table = Table(label, first.axes, rows, values, units, clock)
    if expected:
        cells = tuple(dict.fromkeys(each for part in tables for each in part.cells))
        table = replace(table, cells=cells, coded=pd.concat(coded[1:] or coded), parts=tuple(tables))
    drivers = {*expected.drivers} - {*expected.covariates} if expected else set()
    readings = [name for name in values if name not in drivers]
    if not (readings and table.axes) or (expected and expected.keeps_empty_rows):
        return table
    return table.without(table.lacks(readings), "no value", account)


def _end_to_end(pieces: list[pd.Series]) -> pd.Series:
    """Join the pieces of a column. A single one may have millions of rows, and is not copied."""
    return pieces[0] if len(pieces) == 1 else pd.concat(pieces)


def _in_common_units(table: Table, units: dict[str, str], clock: Clock | None) -> pd.DataFrame:
    """Return a table's rows on the `clock`, with each axis in the unit that `units` has or gets for it."""
    changed = {}
    for axis in set(table.axes) & table.units.keys():
        unit = units.setdefault(axis, table.units[axis])
        if unit != table.units[axis]:
            changed[axis] = required_conversion(axis, table.units[axis], unit)(table.rows[axis].to_numpy())
    if clock and table.clock and table.clock != clock:
        changed["time"] = clock.converted(table.rows["time"].to_numpy(), table.clock)
    return table.rows.assign(**changed)


def _concatenate(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Join rows so that their labels stay categories, of which pandas would make a text for each row."""
    if len(frames) == 1:
        return frames[0]
    rows = pd.concat([frame.drop(columns=LABELS) for frame in frames])
    return rows.assign(**{name: union_categoricals([frame[name] for frame in frames]) for name in LABELS})


def _known(title: str, names: dict[str, None], table: Table) -> str:
    """Return the known name of a variable. In another letter case it is the same, unless its own table has both."""
    if title.endswith(BEYOND_LIMIT):
        return _known(title.removesuffix(BEYOND_LIMIT), names, table) + BEYOND_LIMIT
    return find(title, [name for name in names if name not in table.values]) or title


def _clock(tables: Sequence[Table]) -> Clock | None:
    timeless = [table for table in tables if table.clock is None]
    if timeless and len(timeless) < len(tables):
        raise InputError(f"{timeless[0].label} has no time column. Add one, or name it with {Option.TIME}.")
    return None if timeless else common_clock({table.label: table.clock for table in tables if table.clock})


def _convert(
    name: str,
    unit: str,
    values: pd.Series,
    units: dict[str, str],
    options: ImportOptions,
    expected: Expected | None,
    account: Account,
) -> dict[str, pd.Series]:
    """Return a variable in the unit that `units` has or gets for it. A direction becomes two variables."""
    is_plain = options.is_covariate(name) or name.endswith(BEYOND_LIMIT)
    if not is_plain and angles.is_split(name, unit, "", options.variables if expected else None):
        units.setdefault(name, unit or "degrees")
        account.revise(name, angles.ROLE)
        return {name + suffix: angles.component(suffix, unit, values) for suffix in angles.COMPONENTS}
    if unit:
        units.setdefault(name, unit)
    return {name: account.conversion(name, unit, units.get(name, ""))(values)}
