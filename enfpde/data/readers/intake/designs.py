"""A table that gives the parameters of trajectories, which are in files of their own."""

import re
from dataclasses import replace
from pathlib import Path

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.tables.table import Table
from enfpde.messages.errors import InputError


def add_parameters(trajectories: list[Series], table: Table, account: Account) -> list[Series]:
    """Give each trajectory the parameters in its row.

    A row names its file, that file's folder, or the number in either.
    """
    rows = {_key(label): row for label, (_, row) in zip(table.rows["trajectory"], table.values.iterrows(), strict=True)}

    def row_of(series: Series) -> str:
        path = Path(series.source.label)
        names = [path.name, path.stem, path.parent.name]
        numbers = [found[-1] for name in names[1:] if (found := re.findall(r"\d+", name))]
        for key in map(_key, names + numbers):
            if key in rows:
                return key
        raise InputError(f"{table.label} has no row for {path}. Name each file in a column called design.")

    keys = list(map(row_of, trajectories))
    if len(set(keys)) < len(keys) or len(rows) < len(table.rows):
        raise InputError(f"{table.label} does not tell the files apart. Name each once, in a column called design.")
    account.lose("rows", "no file of that name", len(rows) - len(keys), sorted(rows.keys() - set(keys)))
    for name in table.values:
        account.revise(name, "parameter")
    return [
        replace(series, parameters=series.parameters | rows[key].to_dict(), units={**series.units, **table.units})
        for series, key in zip(trajectories, keys, strict=True)
    ]


def _key(name: str) -> str:
    name = Path(name.strip()).name.casefold()
    return str(int(name)) if name.isdecimal() else name
