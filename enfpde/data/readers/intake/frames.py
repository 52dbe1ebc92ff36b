"""A table of readings as frames on the union of their sites."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.clock import Clock
from enfpde.data.readers.account import LEFT_OUT, Account
from enfpde.data.readers.formats.source import Key, Source, unread
from enfpde.data.readers.intake.covariates import split_off_covariates
from enfpde.data.readers.intake.interpret import Interpretation
from enfpde.data.readers.intake.merging import average_repeats, number_sites_and_runs, reconcile_files
from enfpde.data.readers.intake.moving import are_moving, moving_series
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.positions import ANGLES
from enfpde.data.readers.tables.grouping import Groups, first_rows, group_numbers
from enfpde.data.readers.tables.table import Table
from enfpde.data.store import BEYOND_LIMIT
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

MAX_VALUES = 2**28
ROUND_STEPS = 60 * np.array([1, 5, 10, 15, 30, 60, 180, 360, 720, 1440])
MOST_REPLICATES = 5  # samples of one place in a survey. More suggest a series.
SAMPLED_ROWS = 2**20  # that show how often a typical site reports


def as_series(table: Table, options: ImportOptions, account: Account, may_move: bool) -> list[Series]:
    """Return a series for each trajectory. Only a table that is the whole input `may_move`, and so stay rows."""
    table = _on_shared_times(number_sites_and_runs(table), account)
    table = given = replace(table, values=_with_values(table.values, options, account))
    is_labelled = bool(table.rows["run"].any())
    table, are_files_runs = reconcile_files(table, account)
    is_single = not table.rows["run"].any()
    is_steady = not (table.clock or is_single)
    values, covariates = split_off_covariates(table.rows, table.values, is_steady, options, account)
    parameters = _parameters(table.rows, values.drop(columns=covariates), options, account)
    table = replace(table, values=values.drop(columns=list(parameters)))
    fields = [name for name in table.values if name not in covariates and not name.endswith(BEYOND_LIMIT)]
    if fields:  # a covariate alone makes no reading
        table = table.without(given.lacks(fields), "no value", account)
    if is_single and table.clock is None:
        _require_a_survey(table)
    table = average_repeats(table, fields, account)
    if may_move and is_single and parameters.empty and not options.withhold and are_moving(table.rows):
        return [_enter_in_account(moving_series(table, covariates, options, account), account)]
    files = table.split_by("file") if are_files_runs else [table]
    sources = [source for each in files for source in _sources(each, parameters, is_labelled)]
    return [_enter_in_account(_interpret(source, table, covariates, options), account) for source in sources]


def _on_shared_times(table: Table, account: Account) -> Table:
    """Round the dates to the interval at which a typical site reports, if the sites' clocks disagree."""
    if not (table.clock and table.clock.epoch):
        return table
    rows = table.rows
    some = rows.loc[rows["site"].to_numpy() % (len(rows) // SAMPLED_ROWS + 1) == 0, ["time", "site"]]
    steps = some["time"].sort_values().groupby(some["site"]).diff()
    if not (steps > 0).any():
        return table
    typical = steps[steps > 0].median()
    step = float(ROUND_STEPS[np.argmin(abs(np.log(ROUND_STEPS / typical)))])
    if np.median(np.diff(np.sort(pd.unique(rows["time"].to_numpy())))) >= min(step, typical) / 3:
        return table
    account.note(f"The sites report at different moments, so times are rounded to {step / 60:g} minutes.")
    return replace(table, rows=rows.assign(time=np.round(rows["time"] / step) * step))


def _interpret(source: Source, table: Table, covariates: list[str], options: ImportOptions) -> Series:
    numbers = tuple(str(name) for name, each in source.data.items() if not each.ndim)
    forcing = tuple(name for name in map(str, source.data) if options.forces(name, re.sub("_(sin|cos)$", "", name)))
    plainly = ImportOptions(
        geometry=options.geometry, parameters=numbers, forcing=forcing, covariates=tuple(covariates)
    )
    (series,) = Interpretation(source, plainly, None, Account()).series()
    return replace(series, units=table.units)


def _enter_in_account(series: Series, account: Account) -> Series:
    account.read["frames"] += len(series)
    for name, field in (series.fields | series.static).items():
        if field.is_covariate:
            account.revise(name, "covariate")
        elif name in series.static or field.is_forcing:
            account.revise(name, "static field" if name in series.static else "forcing")
    return series


def _require_a_survey(table: Table) -> None:
    """Refuse a table with no time and many rows at a typical place, since a column of times has been missed."""
    if (rows := table.rows["site"].value_counts().median()) > MOST_REPLICATES:
        raise InputError(
            f"{table.label} has no time column, but {rows:.0f} rows at a typical place. "
            f"If a column is time, say so with {Option.TIME}. If it is one survey, average the rows of each place."
        )


def _with_values(values: pd.DataFrame, options: ImportOptions, account: Account) -> pd.DataFrame:
    empty = [name for name, column in values.items() if column.isna().all() and not find(name, options.variables)]
    for name in empty:
        if options.is_covariate(name):
            raise InputError(f"The covariate {name} has no values. Give some, or leave it out of {Option.COVARIATE}.")
        account.revise(name, LEFT_OUT + "it has no values")
    return values.drop(columns=empty)


def _parameters(rows: pd.DataFrame, values: pd.DataFrame, options: ImportOptions, account: Account) -> pd.DataFrame:
    """Return by trajectory the columns that --parameter names, and those that differ only from one to the next."""
    if all(map(options.forces, values)):  # a table of forcings alone, which may well be held constant
        values = values[[]]
    elif not rows["run"].any():
        values = values[[name for name in values if options.forces(name) or find(name, options.parameters)]]
    if values.columns.empty:
        return pd.DataFrame(index=pd.unique(rows["run"]))
    runs = values.groupby(rows["run"])
    lowest = runs.min()
    constant = (runs.max() == lowest).all()
    names = [name for name in values if constant[name] and lowest[name].nunique() > 1 and not constant.all()]
    names += [name for name in values if constant[name] and options.forces(name) and name not in names]
    for name in values:
        if find(name, options.parameters) and name not in names:
            if not constant[name]:
                raise InputError(f"{name} changes or is missing within a trajectory, so it is no parameter.")
            names.append(name)
    for name in names:
        account.revise(name, "parameter")
    return lowest[names]


def _sources(table: Table, parameters: pd.DataFrame, separate: bool) -> Iterator[Source]:
    """Yield each run. A simulation's runs each have their own sites, and a network's have those of all."""
    clock = table.clock
    units = table.units
    table = replace(table, values=table.values.dropna(axis=1, how="all"))
    are_sites_shared = bool(clock and clock.epoch) or "lon" in table.axes
    all_sites, all_places = _places_of(table)
    table = replace(table, rows=table.rows.assign(site=all_sites))
    size = 0
    for run in table.split_by("run"):
        rows = run.rows
        sites, places = (rows["site"].to_numpy(), all_places) if are_sites_shared else _places_of(run)
        frames = group_numbers([rows["time"]], len(rows))
        times = rows["time"].to_numpy()[first_rows(frames)]
        size += len(times) * len(places) * run.values.shape[1]
        if size > MAX_VALUES:
            raise InputError(
                f"{table.label} has {len(places):,} places, which with all its times make more than {MAX_VALUES:,} "
                "values. Round the coordinates or the times, so that readings share them."
            )
        order = slice(None) if rows["time"].is_monotonic_increasing else np.argsort(frames, kind="stable")
        scatter = partial(_scatter, frames[order], sites[order], (len(times), len(places)))
        variables = {name: scatter(each.to_numpy()[order], units.get(name, "")) for name, each in run.values.items()}
        for name, number in parameters.loc[rows["run"].iloc[0]].items():
            variables[name] = xr.Variable((), number, {"units": units.get(name, "")})
        space = {
            axis: ("point", nodes.to_numpy(), {"units": units.get(axis, "degrees" if axis in ANGLES else "")})
            for axis, nodes in places.items()
        }
        data = xr.Dataset(variables, space)
        data = data.assign_coords(time=("time", times, _counted_on(clock))) if clock else data.isel(time=0)
        if name := rows["trajectory_name"].iloc[0]:
            data = data.assign_coords(trajectory=name)
        yield Source(table.rows["file"].iloc[0], data, separate=separate, screened=True)


def _places_of(table: Table) -> tuple[Groups, pd.DataFrame]:
    """Return each row's number among the sites that this table has, and their coordinates."""
    sites = group_numbers([table.rows["site"]], len(table.rows))
    return sites, table.rows.iloc[first_rows(sites)][list(table.axes)]


def _counted_on(clock: Clock) -> dict[str, Any]:
    """Return the attributes of a variable of times."""
    return {"units": clock.cf_units, "calendar": clock.calendar} if clock.epoch else {"units": clock.time_unit}


def _scatter(frame: Groups, site: Groups, shape: tuple[int, int], values: np.ndarray, unit: str) -> xr.Variable:
    """Return rows as frames that are filled when they are read. The rows' `frame` ascends."""

    def read(key: Key) -> np.ndarray:
        wanted = np.arange(shape[0])[key[0]]
        first, last = (int(wanted.min()), int(wanted.max())) if wanted.size else (0, 0)
        rows = slice(*np.searchsorted(frame, np.array([first, last + 1], frame.dtype)))
        block = np.full((last + 1 - first, shape[1]), np.nan, np.float32)
        block[frame[rows] - first, site[rows]] = values[rows]
        return block[wanted - first][..., key[1]]

    return unread(["time", "point"], shape, read, units=unit)
