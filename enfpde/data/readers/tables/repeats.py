"""Rows that share a place and a time. They may be averaged only if no column shows that they are different things."""

import numpy as np
import pandas as pd

from enfpde.data.readers.names import FLAG, VERTICAL, find
from enfpde.data.readers.options import Expected
from enfpde.data.readers.tables.cells import Rows
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.evidence import NAMES
from enfpde.data.readers.tables.grouping import find_repeats, group_numbers
from enfpde.data.readers.tables.roles import VALUE, Roles
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

SYSTEMATIC = 0.1  # the share of the rows that must be repeats, before a column of any name is suspected
MOSTLY = 0.9  # the share of the repeats that a column must tell apart


def require_no_further_axis(
    rows: pd.DataFrame, usable: Rows, roles: Roles, label: str, expected: Expected | None
) -> None:
    """Refuse repeats that a column tells apart. Beside a column called value, text says what the values are of."""
    if not (roles.axes or roles.timing):
        return
    exempt = {name for name in roles.variables if expected and not find(name, expected.drivers)}
    if (column := _telling_apart(rows, usable, roles, exempt)) is None:
        return
    values = [name for name, each in roles.variables.items() if VALUE.fullmatch(each.plain)]
    if values and roles.axes and not (roles.quantity or column.is_numeric):
        roles.quantity = column
        roles.measures = values[:1]
        del roles.others[column]
        return
    keep = f"Keep one with {Option.SELECT.pair(column.name, 'VALUE')}" if roles.axes else "Keep the rows of one"
    runs = "call it trajectory"
    if column.is_numeric and roles.axes:
        runs = f"make each a trajectory with {Option.PARAMETER.given(column.name)}"
    raise InputError(
        f"{label} has rows with the same {'place and time' if roles.axes else 'time'}, which {column.title} tells "
        f"apart: {listed(column.sample)}. {keep if expected else f'{keep}, or {runs}'}."
    )


def _telling_apart(rows: pd.DataFrame, usable: Rows, roles: Roles, exempt: set[str]) -> Column | None:
    """Find a column that acts as a further axis: it differs between repeated rows, in a regular way."""
    places = [rows[axis] for axis in roles.axes]
    keys = [*places, rows["time"], rows["trajectory"], *([roles.quantity.codes] if roles.quantity else [])]
    repeated = find_repeats(keys, len(rows)) & usable
    if not repeated.any():
        return None
    groups = group_numbers([key[repeated] for key in keys], repeated.sum())
    sites = group_numbers([key[repeated] for key in places], repeated.sum())
    sizes = np.bincount(groups)
    readings = [column for name, column in roles.variables.items() if name not in exempt]

    def tells(column: Column) -> bool:
        codes = pd.Series(column.codes[repeated])
        if FLAG.fullmatch(column.plain) or np.mean(codes.groupby(groups).nunique() > 1) < MOSTLY:
            return False
        is_few = len(column.blank) <= sizes.max()
        if VERTICAL.fullmatch(column.plain):
            return is_few or sizes.mean() >= 3  # as in profiles, each with depths of its own
        if not roles.axes:  # where the number of a row is all that tells no records apart
            return is_few and len(sizes) > 1 and column not in readings
        # The name of a sensor belongs to one place, and the number of a row to one row.
        is_spread = np.mean(pd.Series(sites).groupby(codes).nunique() > 1) > 0.5
        if column in readings:
            return is_few and is_spread and len(sizes) > 2 and repeated.mean() > 0.5
        return repeated.mean() > SYSTEMATIC and (is_spread or (not sites.any() and roles.others[column] != NAMES))

    return next(filter(tells, [*roles.others, *(readings if len(readings) > 1 else [])]), None)
