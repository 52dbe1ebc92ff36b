"""A table of the places at which values are wanted, with any times and covariates that it gives for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from enfpde.data.clock import Clock
from enfpde.data.readers.account import Account, values_of
from enfpde.data.readers.codes import Codes
from enfpde.data.readers.names import stored_name
from enfpde.data.readers.options import Expected
from enfpde.data.readers.tables.cells import require_rows
from enfpde.data.readers.tables.column import Column, column_called
from enfpde.data.readers.tables.files import read_one_table
from enfpde.data.readers.tables.roles import axes_of, names_a_site, recalled_timing
from enfpde.data.readers.tables.table import covariate_numbers, faults_of, positions_in
from enfpde.data.readers.tables.timing import find_timing
from enfpde.errors import InputError


class SiteTable(NamedTuple):
    places: pd.DataFrame  # the axes, and "time" if the rows have times
    labels: pd.DataFrame  # the columns that name the sites
    covariates: pd.DataFrame
    clock: Clock | None


def read_sites(source: Path | pd.DataFrame, expected: Expected, account: Account, timed: bool = False) -> SiteTable:
    """Read the rows that have a place. If they may be `timed`, a time column is read too, and no row may be lost."""
    cells = require_rows(read_one_table(source, account))
    others = list(cells.columns)
    places = pd.DataFrame(positions_in(axes_of(others, cells.label, expected), expected, account)[0])
    columns = {name: column for name in expected.covariates if (column := column_called(name, others))}
    others = [column for column in others if column not in columns.values()]
    clock = None
    timing = timed and (recalled_timing(others, cells.label, expected) or find_timing(others, None, cells.label))
    if timing:
        places["time"], clock = timing.times(expected.calendar)
        others = [column for column in others if column not in timing.columns]

    kept = np.ones(len(places), bool)
    for reason, faulty in faults_of(places).items():
        if timing and faulty.any():  # since the answers are matched to the rows by their order
            raise InputError(f"{cells.label} has {reason} in {', '.join(cells.places(faulty))}. Mend or remove that.")
        account.lose("rows", reason, int(faulty.sum()), cells.places(faulty))
        kept &= ~faulty
    if not kept.any():
        raise InputError(f"{cells.label} has no usable rows: {account.losses_of('rows')}.")
    labels: dict[str, np.ndarray] = {}
    for column in others:
        if (name := stored_name(column.title)) in (*expected.units, *labels) or not names_a_site(column):
            account.leave_out(column.title, "no name of a site")
        else:
            account.assign(column.title, "identifier")
            labels[name] = column.texts.to_numpy()[column.codes[kept]]
    covariates = {name: _covariate(name, column, expected, account)[kept] for name, column in columns.items()}
    return SiteTable(places[kept], pd.DataFrame(labels), pd.DataFrame(covariates), clock)


def _covariate(name: str, column: Column, expected: Expected, account: Account) -> np.ndarray:
    values = covariate_numbers(name, column, account)[column.codes].astype(float)
    unreadable = np.isnan(values) & ~column.blank[column.codes]
    account.lose(values_of(name), "no number", int(unreadable.sum()))
    if name in account.categories:
        return values
    sample = np.append(values, expected.usual_values(name, column.unit))
    Codes(name, expected.recalled.missing, lambda: sample).screen(values, account.gaps(name))
    return account.conversion(name, column.unit, expected.units.get(name, ""))(values)
