"""A table of the places at which values are wanted, with any times and covariates that it gives for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account
from enfpde.data.readers.names import IDENTIFIER, stored_name
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.cells import require_rows
from enfpde.data.readers.tables.column import column_called
from enfpde.data.readers.tables.evidence import NAMES, why_no_reading
from enfpde.data.readers.tables.files import read_one_table
from enfpde.data.readers.tables.places import find_axes, has_places, with_hemispheres_applied
from enfpde.data.readers.tables.reading import locate_rows, usable_rows
from enfpde.data.readers.tables.roles import Roles
from enfpde.data.readers.tables.stations import UNLISTED, read_stations, with_positions
from enfpde.data.readers.tables.timing import find_timing, recalled_timing
from enfpde.data.readers.tables.values import read_values, without_codes
from enfpde.messages.errors import InputError


class SiteTable(NamedTuple):
    places: pd.DataFrame  # the axes, and "time" if the rows have times
    labels: pd.DataFrame  # the columns that name the sites
    covariates: pd.DataFrame
    clock: Clock | None


def read_sites(
    source: Path | pd.DataFrame, options: ImportOptions, expected: Expected, account: Account, timed: bool = False
) -> SiteTable:
    """Read the rows that have a place. If they may be `timed`, a time column is read too, and no row may be lost."""
    cells = require_rows(read_one_table(source, account))
    if not has_places(cells.columns):
        (cells,) = with_positions([cells], read_stations(options, account), options, account).values()
    cells = with_hemispheres_applied(cells, account)
    roles = Roles(find_axes(cells.columns, cells.label, expected))
    others = [column for column in cells.columns if column not in roles.columns]
    roles.variables = {name: column for name in expected.covariates if (column := column_called(name, others))}
    others = [column for column in others if column not in roles.variables.values()]
    if timed:
        roles.timing = recalled_timing(others, cells.label, expected) or find_timing(others, None, cells.label)
    places, _, clock = locate_rows(cells, roles, expected, account)
    usable = usable_rows(places, cells, account)
    if not usable.any():
        raise InputError(f"{cells.label} has no usable rows: {account.losses_of('rows')}.")
    if clock and (not usable.all() or UNLISTED in account.losses_of("rows")):
        # The answers are matched to the rows by their order.
        raise InputError(f"{cells.label} has rows with {account.losses_of('rows')}. Mend or remove them.")

    labels: dict[str, np.ndarray] = {}
    groups = roles.groups(len(cells))
    for column in others:
        if column not in roles.columns:
            name = stored_name(column.title)
            is_label = IDENTIFIER.fullmatch(column.plain) or why_no_reading(column, groups, others) in (NAMES, "text")
            if is_label and column.plain != "point" and name not in (*expected.units, *labels):
                account.assign(column.title, NAMES)
                labels[name] = column.cells[usable]
            else:
                account.leave_out(column.title, "no name of a site")
    covariates = {}
    for name, column in roles.variables.items():
        values = read_values(name, column, cells, usable, True, account)[name]
        values = without_codes(name, column.unit, values, expected.recalled.missing, expected, account)
        covariates[name] = account.conversion(name, column.unit, expected.units.get(name, ""))(values)
    return SiteTable(places[usable], pd.DataFrame(labels), pd.DataFrame(covariates), clock)
