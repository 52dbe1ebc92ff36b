"""One table of several, in one unit for each variable, and with codes for missing values made gaps."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers import angles
from enfpde.data.readers.account import Account
from enfpde.data.readers.codes import CODES, Codes
from enfpde.data.readers.names import STD, find
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.table import Table
from enfpde.data.store import BEYOND_LIMIT
from enfpde.data.units import required_conversion
from enfpde.errors import InputError


def pooled(tables: Sequence[Table], options: ImportOptions, expected: Expected | None, account: Account) -> Table:
    """Rows with no value are dropped. The variables are called as the run calls them, or as the first table does."""
    first, clock = tables[0], _clock(tables)
    units = {name: unit for name, unit in expected.units.items() if unit} if expected else {}
    names = dict.fromkeys([*options.variables, *options.parameters] if expected else [])
    columns: defaultdict[tuple[str, str], list[pd.Series]] = defaultdict(list)  # by name and stated unit
    rows, files, start = [], {table.label for table in tables}, 0
    for table in tables:
        if table.axes != first.axes:
            raise InputError(f"{first.label} and {table.label} have different coordinates. Import them apart.")
        index = pd.RangeIndex(start, start := start + len(table.rows))
        own = table.rows.set_axis(index)
        for axis in set(table.axes) & table.units.keys():
            unit = units.setdefault(axis, table.units[axis])
            own[axis] = required_conversion(axis, table.units[axis], unit)(own[axis].to_numpy())
        if clock and table.clock and table.clock != clock:
            own["time"] = clock.converted(own["time"].to_numpy(), table.clock)
        rows.append(own)
        for title, values in table.values.items():
            name = title if title in names else _known(title, names, table)
            names[name] = None
            columns[name, table.units.get(title, "")].append(values.set_axis(index))

    parts, whole, coded = defaultdict(list), pd.concat(rows), [rows[0][:0].assign(field="", value=0.0)]
    for (name, unit), pieces in columns.items():
        values = _screened(name, unit, given := pd.concat(pieces), options, expected, account)
        if expected and len(codes := given[given.notna() & values.isna()]):
            coded.append(whole.loc[codes.index].assign(field=name, value=codes))
        for part, converted in _converted(name, unit, values, units, options, expected, account).items():
            parts[part].append(converted)
    values = pd.DataFrame({name: pd.concat(pieces) for name, pieces in parts.items()}, pd.RangeIndex(start))
    label = first.label if len(files) == 1 else f"The table of {first.label} and {len(files) - 1} more"
    cells = tuple(dict.fromkeys(each for table in tables for each in table.cells))
    table = Table(label, first.axes, whole, values, units, clock, cells, pd.concat(coded[1:] or coded), tuple(tables))
    if expected and expected.keeps_empty_rows:
        return table
    readings = (
        values[[]]
        if not table.axes
        else values.drop(
            columns=list({*expected.drivers} - {*expected.covariates}) if expected else [], errors="ignore"
        )
    )
    return table.without(readings.isna().all(axis=1).to_numpy(), "no value", account) if readings.size else table


def _known(title: str, names: dict[str, None], table: Table) -> str:
    """In another letter case it is the same variable, unless its own table has both."""
    if title.endswith(BEYOND_LIMIT):
        return _known(title.removesuffix(BEYOND_LIMIT), names, table) + BEYOND_LIMIT
    return find(title, [name for name in names if name not in table.values]) or title


def _clock(tables: Sequence[Table]) -> Clock | None:
    timeless = [table for table in tables if table.clock is None]
    if timeless and len(timeless) < len(tables):
        raise InputError(f"{timeless[0].label} has no time column. Add one, or name it with --time.")
    return None if timeless else common_clock({table.label: table.clock for table in tables if table.clock})


def _screened(
    name: str, unit: str, values: pd.Series, options: ImportOptions, expected: Expected | None, account: Account
) -> pd.Series:
    if find(name, account.categories):
        return values
    if expected and name.removesuffix(STD) in expected.ranges.keys() - {name}:  # of which 999 says "do not trust it"
        return values.mask(values.isin(CODES[CODES < 0]))
    numbers = values.to_numpy(float, copy=True)
    sample = partial(np.append, numbers, expected.usual_values(name, unit) if expected else [])
    Codes(name, options.missing, sample).screen(numbers, account.gaps(name))
    return pd.Series(numbers, values.index)


def _converted(
    name: str,
    unit: str,
    values: pd.Series,
    units: dict[str, str],
    options: ImportOptions,
    expected: Expected | None,
    account: Account,
) -> dict[str, pd.Series]:
    """In the unit that `units` has or gets for it. A direction becomes two variables."""
    is_plain = options.is_covariate(name) or name.endswith(BEYOND_LIMIT)
    if not is_plain and angles.is_split(name, unit, "", options.variables if expected else None):
        units.setdefault(name, unit or "degrees")
        account.revise(name, angles.ROLE)
        return {name + suffix: angles.component(suffix, unit, values) for suffix in angles.COMPONENTS}
    if unit:
        units.setdefault(name, unit)
    return {name: account.conversion(name, unit, units.get(name, ""))(values)}
