"""Readings that a table has more than once. They are other trajectories, corrections, or repeats that are averaged.

The rows of a table here have the numbers of their "site" and their "run".
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from enfpde.data.readers.account import Account, values_of
from enfpde.data.readers.intake.joining import SMALLEST_MESH
from enfpde.data.readers.names import find
from enfpde.data.readers.tables.grouping import find_repeats, first_rows, group_numbers, is_constant_within
from enfpde.data.readers.tables.table import Table

READING = ["run", "time", "site"]


def number_sites_and_runs(table: Table) -> Table:
    """Number the places in ascending order, and the trajectories in the order in which they appear."""
    rows = table.rows
    sites = group_numbers([rows[axis] for axis in table.axes], len(rows))
    runs = _in_order_of_appearance(rows["trajectory"])
    return replace(table, rows=rows.assign(site=sites, run=runs))


def reconcile_files(table: Table, account: Account) -> tuple[Table, bool]:
    """Settle the readings that several files have. Also return whether each file has become a run of its own."""
    rows = table.rows
    files = pd.Series(_in_order_of_appearance(rows["file"]), rows.index)
    if not files.any():
        return table, False
    repeated = _find_repeated(rows)
    if _files_are_runs(table, files, repeated):
        return replace(table, rows=rows.assign(run=group_numbers([files, rows["run"]], len(rows)))), True
    if not repeated.any():
        return table, False
    # The file that starts last counts.
    ranks = files[repeated].map(rows["time"].groupby(files).min().rank(method="first"))
    readings = [rows[key][repeated] for key in READING]
    values = table.values.copy()
    for name in values:
        own = ranks.where(values[name][repeated].notna())
        replaced = own.index[own < own.groupby(readings).transform("max")]
        values.loc[replaced, name] = np.nan
        account.lose(values_of(name), "repeated in a later file", len(replaced))
    return replace(table, values=values), False


def average_repeats(table: Table, fields: list[str], account: Account) -> Table:
    """Return one row for all that have the same run, time and site. Of a category, it takes one label."""
    repeated = _find_repeated(table.rows)
    if not repeated.any():
        return table
    repeats = table.values[repeated]
    readings = group_numbers([table.rows[key][repeated] for key in READING], len(repeats))
    groups = repeats.groupby(readings)
    means = groups.mean()
    for name in repeats:
        if find(name, account.categories):
            means[name] = groups[name].max()
    for name, count in (repeats.count() - means.count()).filter(fields).items():
        account.lose(values_of(name), "averaged with another of the same place and time", count)
    firsts = np.flatnonzero(repeated)[first_rows(readings)]
    values = table.values.copy()
    values.iloc[firsts] = means.to_numpy()
    kept = ~repeated
    kept[firsts] = True
    return replace(table, values=values).only(kept)


def _files_are_runs(table: Table, files: pd.Series, repeated: np.ndarray) -> bool:
    """Return whether some file tells another story of the same times than the others do, as a simulation's runs do."""
    rows = table.rows
    sites = rows["site"].groupby(files).nunique()
    everywhere = rows["site"].nunique()
    is_dated = bool(table.clock and table.clock.epoch)
    if not is_dated and sites.min() >= SMALLEST_MESH and 2 * sites.max() <= 1.1 * everywhere:  # a mesh for each
        return bool(rows["time"].groupby(files).min().duplicated().any())
    if not repeated.any():
        return False
    readings = [rows[key][repeated] for key in READING]
    # What a file says of a site, such as the detection limit of its instrument, is no part of the story.
    records = group_numbers([files, rows["site"]], len(rows))
    changing = [name for name, column in table.values.items() if not is_constant_within(records, column.to_numpy())]
    groups = table.values[changing or list(table.values)][repeated].groupby(readings)
    differs = (groups.transform("max") > groups.transform("min")).any(axis=1)
    is_elsewhere = files[repeated].groupby(readings).transform("nunique") > 1
    contested = (differs & is_elsewhere).reindex(rows.index, fill_value=False)
    return bool(((contested.groupby(files).mean() > 0.5) & (2 * sites > everywhere)).any())


def _find_repeated(rows: pd.DataFrame) -> np.ndarray:
    return find_repeats([rows[key] for key in READING], len(rows))


def _in_order_of_appearance(labels: pd.Series) -> np.ndarray:
    codes = labels.cat.codes.to_numpy()
    numbers = np.zeros(len(labels.cat.categories), codes.dtype)
    appearing = pd.unique(codes)
    numbers[appearing] = np.arange(len(appearing))
    return numbers[codes]
