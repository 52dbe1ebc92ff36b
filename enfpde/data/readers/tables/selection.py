"""The rows of a table that --select and --mask leave."""

from typing import NamedTuple

import numpy as np

from enfpde.data.readers.account import Account
from enfpde.data.readers.names import find, role_of
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.cells import Cells, Rows
from enfpde.data.readers.tables.column import column_called, required_column
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

NO = ("0", "false", "no", "n", "f")  # in a column that --mask names


class Selection(NamedTuple):
    cells: Cells
    spent: list[str]  # the titles of the columns that have chosen the rows
    masked: Rows  # which stay only where empty rows are kept


def select_rows(cells: Cells, options: ImportOptions, expected: Expected | None, account: Account) -> Selection:
    recalled = expected.recalled.select if expected else {}
    select = {name: value for name, value in recalled.items() if column_called(name, cells.columns)} | options.select
    spent = []
    for name, value in select.items():
        column = required_column(name, cells.columns, Option.SELECT)
        if not (same := column.equals(value)).any():
            raise InputError(f"The column {column.title} has no {value}. It has {listed(column.sample)}.")
        cells = cells.without(~same, f"another {column.name} than {value}", account)
        if role_of(column.title) != "time" and not find(column.name, (*options.variables, *options.parameters)):
            account.leave_out(column.title, f"{value} is selected")
            spent.append(column.title)
    masked = np.zeros(len(cells), bool)
    if options.mask:
        column = required_column(options.mask, cells.columns, Option.MASK)
        void = column.blank | (column.numbers == 0) | column.texts.str.casefold().isin(NO).to_numpy()
        masked = void[column.codes]
        if not (expected and expected.keeps_empty_rows):
            cells = cells.without(masked, f"masked by {column.name}", account)
            masked = masked[~masked]
        for title in column.titles:
            account.assign(title, "mask")
        spent.append(column.title)
    return Selection(cells, spent, masked)
