"""A table of readings as frames on the union of their sites."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.data.readers.account import LEFT_OUT, Account, values_of
from enfpde.data.readers.formats.source import Key, Source, unread
from enfpde.data.readers.intake.covariates import split_off_covariates
from enfpde.data.readers.intake.interpret import Interpretation
from enfpde.data.readers.intake.joining import SMALLEST_MESH
from enfpde.data.readers.intake.moving import are_moving, moving_series
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.table import Table
from enfpde.data.store import BEYOND_LIMIT
from enfpde.errors import InputError

MAX_VALUES = 2**28
ROUND_STEPS = 60 * np.array([1, 5, 10, 15, 30, 60, 180, 360, 720, 1440])
MOST_REPLICATES = 5
READING = ["run", "time", "site"]


def as_series(table: Table, options: ImportOptions, account: Account, may_move: bool) -> list[Series]:
    """Return a series for each trajectory. Only a table that is the whole input `may_move`, and so stay rows."""
    dated = bool(table.clock and table.clock.epoch)
    rows = table.rows.assign(site=table.rows.groupby(list(table.axes)).ngroup(), label=table.rows["file"])
    rows["run"], rows["file"] = (pd.factorize(rows[key])[0] for key in ("trajectory", "label"))
    if dated and (step := _reporting_step(rows["time"].to_numpy(), rows["site"].to_numpy())):
        rows["time"] = np.round(rows["time"] / step) * step
        account.note(f"The sites report at different moments, so times are rounded to {step / 60:g} minutes.")
    is_empty = table.values.isna()  # before a later file's values have replaced any
    values, labelled = _with_values(table.values, options, account), bool(rows["run"].any())
    if apart := _files_are_runs(rows, values, dated):
        rows["run"] = rows.groupby(["file", "run"]).ngroup()
    else:
        values = _without_replaced(rows, values, account)
    is_single = not rows["run"].any()
    values, covariates = split_off_covariates(rows, values, not (table.clock or is_single), options, account)
    parameters = _parameters(rows, values.drop(columns=covariates), options, account)
    table = replace(table, rows=rows, values=values.drop(columns=list(parameters)))
    fields = [name for name in table.values if name not in covariates and not name.endswith(BEYOND_LIMIT)]
    if fields:  # a covariate alone makes no reading
        table = table.without(is_empty[fields].all(axis=1).to_numpy(), "no value", account)
        rows = table.rows
    if is_single and table.clock is None:
        _require_a_survey(table)
    if may_move and is_single and parameters.empty and not options.withhold and are_moving(rows):
        table = _with_repeats_averaged(table, fields, account)
        return [_accounted(moving_series(table, covariates, options, account), account)]
    files = (
        [replace(table, rows=own, values=table.values.loc[own.index]) for _, own in rows.groupby("file")]
        if apart
        else [table]
    )
    sources = [source for each in files for source in _sources(each, parameters, fields, labelled, account)]
    return [_accounted(_interpreted(source, table, covariates, options), account) for source in sources]


def _interpreted(source: Source, table: Table, covariates: list[str], options: ImportOptions) -> Series:
    numbers = tuple(str(name) for name, each in source.data.items() if not each.ndim)
    forcing = tuple(name for name in map(str, source.data) if options.forces(name, re.sub("_(sin|cos)$", "", name)))
    plainly = ImportOptions(
        geometry=options.geometry, parameters=numbers, forcing=forcing, covariates=tuple(covariates)
    )
    (series,) = Interpretation(source, plainly, None, Account()).series()
    return replace(series, units=table.units)


def _accounted(series: Series, account: Account) -> Series:
    account.read["frames"] += len(series)
    for name, field in (series.fields | series.static).items():
        if field.is_covariate:
            account.revise(name, "covariate")
        elif name in series.static or field.is_forcing:
            account.revise(name, "static field" if name in series.static else "forcing")
    return series


def _require_a_survey(table: Table) -> None:
    """A survey may sample a place twice. Where a typical place has more rows, a column of times has been missed."""
    if (rows := table.rows["site"].value_counts().median()) > MOST_REPLICATES:
        raise InputError(
            f"{table.label} has no time column, but {rows:.0f} rows at a typical place. "
            "If a column is time, say so with --time. If it is one survey, average the rows of each place."
        )


def _with_values(values: pd.DataFrame, options: ImportOptions, account: Account) -> pd.DataFrame:
    empty = [name for name, column in values.items() if column.isna().all() and not find(name, options.variables)]
    for name in empty:
        if options.is_covariate(name):
            raise InputError(f"The covariate {name} has no values. Give some, or leave it out of --covariate.")
        account.revise(name, LEFT_OUT + "it has no values")
    return values.drop(columns=empty)


def _files_are_runs(rows: pd.DataFrame, values: pd.DataFrame, dated: bool) -> bool:
    """Whether some file tells another story of the same times than the others do, as a simulation's runs do."""
    files = rows.groupby("file")
    if files.ngroups == 1:
        return False
    sites, everywhere = files["site"].nunique(), rows["site"].nunique()
    if not dated and sites.min() >= SMALLEST_MESH and 2 * sites.max() <= 1.1 * everywhere:  # a mesh for each
        return bool(files["time"].min().duplicated().any())
    shared = rows.duplicated(READING, keep=False)
    groups = values[shared].groupby([rows[key][shared] for key in READING])
    elsewhere = rows[shared].groupby(READING)["file"].transform("nunique") > 1
    contested = ((groups.transform("max") > groups.transform("min")).any(axis=1) & elsewhere).reindex(
        rows.index, fill_value=False
    )
    return bool(((contested.groupby(rows["file"]).mean() > 0.5) & (2 * sites > everywhere)).any())


def _without_replaced(rows: pd.DataFrame, values: pd.DataFrame, account: Account) -> pd.DataFrame:
    """Where files repeat a reading, the one that starts last counts."""
    rank = rows["file"].map(rows.groupby("file")["time"].min().rank(method="first"))
    if rank.max() == 1 or not (shared := rows.duplicated(READING, keep=False)).any():
        return values
    values, keys = values.copy(), [rows[key][shared] for key in READING]
    for name in values:
        own = rank[shared].where(values[name][shared].notna())
        replaced = own.index[own < own.groupby(keys).transform("max")]
        values.loc[replaced, name] = np.nan
        account.lose(values_of(name), "repeated in a later file", len(replaced))
    return values


def _parameters(rows: pd.DataFrame, values: pd.DataFrame, options: ImportOptions, account: Account) -> pd.DataFrame:
    """By trajectory: the columns that --parameter names, and those that differ only from one to the next."""
    runs = values.groupby(rows["run"])
    lowest, constant = runs.min(), (runs.max() == runs.min()).all()
    if all(map(options.forces, values)):  # a table of forcings alone, which may well be held constant
        return lowest[[]]
    names = [name for name in values if constant[name] and lowest[name].nunique() > 1 and not constant.all()]
    names += [name for name in values if constant[name] and options.forces(name) and name not in names]
    for name in (name for name in values if find(name, options.parameters) and name not in names):
        if not constant[name]:
            raise InputError(f"{name} changes or is missing within a trajectory, so it is no parameter.")
        names.append(name)
    for name in names:
        account.revise(name, "parameter")
    return lowest[names]


def _sources(
    table: Table, parameters: pd.DataFrame, fields: list[str], separate: bool, account: Account
) -> Iterator[Source]:
    """A simulation's runs each have their own sites, and a network's have those of all."""
    clock, units, values = table.clock, table.units, table.values.dropna(axis=1, how="all")
    site = pd.factorize(table.rows["site"], sort=True)[0]
    places, shared = table.coordinates.groupby(site).first(), bool(clock and clock.epoch) or "lon" in table.axes
    readings = _averaged(values, [table.rows["run"], table.rows["time"], site], fields, account)

    names = table.rows.groupby("run")["trajectory_name"].first()

    size = 0
    for run, rows in readings.groupby(level=0):
        (frame, times), sites = pd.factorize(rows.index.get_level_values(1)), rows.index.get_level_values(2).to_numpy()
        own, sites = (np.arange(len(places)), sites) if shared else np.unique(sites, return_inverse=True)
        if (size := size + len(times) * len(own) * values.shape[1]) > MAX_VALUES:
            raise InputError(
                f"{table.label} has {len(own):,} places, which with all its times make more than {MAX_VALUES:,} "
                "values. Round the coordinates or the times, so that readings share them."
            )
        shape = len(times), len(own)
        variables = {
            name: _scattered(rows[name].to_numpy(), frame, sites, shape, units.get(name, "")) for name in values
        }
        numbers = {
            name: xr.Variable((), each, {"units": units.get(name, "")}) for name, each in parameters.loc[run].items()
        }
        space = {
            axis: ("point", nodes.to_numpy()[own], {"units": units.get(axis, "degrees" * (axis in ("lon", "lat")))})
            for axis, nodes in places.items()
        }
        data = xr.Dataset(variables | numbers, space)
        data = data.assign_coords(time=("time", times.to_numpy(), _counted_on(clock))) if clock else data.isel(time=0)
        if names[run]:
            data = data.assign_coords(trajectory=names[run])
        label = table.rows["label"].iloc[0]
        yield Source(label, data, separate=separate, screened=True)


def _with_repeats_averaged(table: Table, fields: list[str], account: Account) -> Table:
    reading = table.rows.groupby(["time", "site"], sort=False).ngroup()
    rows = table.rows[~reading.duplicated()]
    return replace(table, rows=rows, values=_averaged(table.values, [reading], fields, account).set_axis(rows.index))


def _averaged(values: pd.DataFrame, keys: list, fields: list[str], account: Account) -> pd.DataFrame:
    """Return one row for all that have the same `keys`. Of a category, it takes one label."""
    groups = values.groupby(keys)
    readings = groups.mean()
    for name in (name for name in values if find(name, account.categories)):
        readings[name] = groups[name].max()
    for name, repeats in (values.count() - readings.count()).filter(fields).items():
        account.lose(values_of(name), "averaged with another of the same place and time", repeats)
    return readings


def _counted_on(clock: Clock) -> dict[str, Any]:
    """The attributes of a variable of times."""
    return {"units": clock.cf_units, "calendar": clock.calendar} if clock.epoch else {"units": clock.time_unit}


def _reporting_step(seconds: Float[np.ndarray, " rows"], site: np.ndarray) -> float | None:
    """The round interval at which a typical site reports, if their clocks disagree."""
    steps = pd.Series(seconds).sort_values().groupby(pd.Series(site)).diff()
    if not (steps > 0).any():
        return None
    typical = steps[steps > 0].median()
    step = float(ROUND_STEPS[np.argmin(abs(np.log(ROUND_STEPS / typical)))])
    return step if np.median(np.diff(np.unique(seconds))) < min(step, typical) / 3 else None


def _scattered(
    values: np.ndarray, frame: np.ndarray, site: np.ndarray, shape: tuple[int, int], unit: str
) -> xr.Variable:
    """`frame` ascends."""

    def read(key: Key) -> np.ndarray:
        wanted = np.arange(shape[0])[key[0]]
        first, last = (int(wanted.min()), int(wanted.max())) if wanted.size else (0, 0)
        rows = slice(*np.searchsorted(frame, [first, last + 1]))
        block = np.full((last + 1 - first, shape[1]), np.nan, np.float32)
        block[frame[rows] - first, site[rows]] = values[rows]
        return block[wanted - first][..., key[1]]

    return unread(["time", "point"], shape, read, units=unit)
