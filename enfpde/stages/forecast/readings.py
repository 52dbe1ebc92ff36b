"""Observations for a run, from tables of readings or gridded files. What they say of themselves must suit the run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.codes import blank
from enfpde.data.readers.intake.gathering import gather, trajectories_in
from enfpde.data.readers.intake.series import Field, Series
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.table import Table
from enfpde.errors import InputError, listed
from enfpde.forecaster import Coordinates, Observations
from enfpde.geometry import longitudes
from enfpde.geometry.grid import Grid
from enfpde.models.contents import Contents
from enfpde.report.summary import Line, account_lines, extent, span
from enfpde.settings import Tree
from enfpde.stages.forecast.expectations import domain_of, expected_by, options_for
from enfpde.stages.forecast.givens import Givens, schedule_in
from enfpde.stages.forecast.timeline import Timeline

MAX_READINGS = 2**24
IMPLAUSIBLE = 8  # a typical reading's distance from the training data, in its standard deviations


class Readings(NamedTuple):
    observations: Observations
    timeline: Timeline
    signed_longitudes: bool
    givens: Givens
    account: Tree

    def lines(self, contents: Contents) -> Iterator[Line]:
        places = dict(zip(contents.grid.axes, self.observations.coordinates.T, strict=True))
        yield "readings", f"{len(self.observations.values):,}, at {extent(places, contents.run.units)}"
        yield "time", self.account["time"]
        yield from account_lines(self.account, contents.run.units)


class _Found(NamedTuple):
    """Rows of a table, or the points of a file's frames, in the run's units."""

    coordinates: Coordinates
    values: Float[np.ndarray, "readings fields"]
    weights: Float[np.ndarray, " readings"]
    times: Float[np.ndarray, " readings"]
    clock: Clock | None
    signed_longitudes: bool
    givens: Givens


def read_observations(
    source: formats.Input,
    times: Sequence[Any],
    contents: Contents,
    options: ImportOptions,
    forcing: formats.Input | None,
    asked: Grid | None,
) -> Readings:
    """`asked` are the points to forecast at, which may show the shape."""
    about, account, options = contents.run.dataset, Account(), options_for(contents, options)
    pieces, table, placeless = gathered = gather([source], options, expected_by(contents), account)
    for each in placeless:
        raise InputError(f"{each.label} has no column {about['axes'][0]}. Its columns are: {listed(account.roles)}.")
    label = str(source) if isinstance(source, Path) else "The table" if table else "The dataset"
    if table is not None and not pieces:
        found = _from_table(table, contents, account)
    else:
        found = _from_grid(trajectories_in(gathered, options, account) if pieces else [], label, contents, account)

    usable, inside = np.isfinite(found.values).any(axis=1), contents.grid.contains(found.coordinates)
    if not (usable & inside).any():
        raise InputError(f"No reading has a value inside the run's domain, which is {domain_of(contents)}.")
    account.lose("readings", f"outside the run's domain, {domain_of(contents)}", np.sum(usable & ~inside))
    distinct, moments = np.unique(found.times, return_inverse=True)
    timeline = Timeline.of(contents.run, distinct, found.clock, times)
    # In one order whatever the table's, so that sums round alike.
    kept = np.flatnonzero(usable & inside)
    kept = kept[np.lexsort((*found.coordinates[kept].T[::-1], timeline.observed[moments[kept]]))]
    leads = timeline.observed[moments[kept]]
    if timeline.wanted.min() < leads[0] - timeline.frame_interval / 2:
        raise InputError(f"The first usable reading is at time {leads[0]:g}, after a time that is asked for.")
    readings = found.coordinates[kept], found.values[kept], found.weights[kept]
    clock, end = found.clock or Clock(contents.run.clock.time_unit), max(timeline.wanted.max(), leads[-1])
    givens, schedule = (
        found.givens.shaped(contents, asked),
        schedule_in(forcing, contents, clock, distinct[0], end, account),
    )
    observations = Observations(
        *readings, leads, timeline.start, givens.conditions(contents)._replace(forcing=schedule)
    )
    for name, values in zip(about["fields"], observations.values.T, strict=True):
        account.keep(name, values)
    if repeats := pd.DataFrame(np.column_stack([readings[0], leads])).duplicated().sum() * (table is not None):
        account.note(f"{repeats:,} rows have the place and time of another, and count as further readings of it.")
    _check_plausible(observations, found.clock, contents, account)
    when = span(found.times[kept], found.clock) if found.clock else "none is given"
    return Readings(observations, timeline, found.signed_longitudes, givens, account.record() | {"time": when})


def _from_table(table: Table, contents: Contents, account: Account) -> _Found:
    about = contents.run.dataset
    for name in (name for name in about["fields"] if name not in table.values):
        remedy = " A field that was not observed needs an empty column." * (len(about["fields"]) > 1)
        raise InputError(f"{table.label} has no column {name}. Its columns are: {listed(account.roles)}.{remedy}")
    givens = Givens.in_table(table, contents, account)
    if table.rows["trajectory"].nunique() > 1:
        raise InputError("The table holds several trajectories. A forecast starts from one: keep only its rows.")
    coordinates, values = table.coordinates.to_numpy(), table.values[list(about["fields"])].to_numpy()
    return _Found(
        coordinates,
        values,
        np.ones(len(values)),
        table.rows["time"].to_numpy(),
        table.clock,
        longitudes.are_signed(table.coordinates),
        givens,
    )


def _from_grid(trajectories: list[Series], label: str, contents: Contents, account: Account) -> _Found:
    run, about = contents.run, contents.run.dataset
    if len(trajectories) > 1:
        raise InputError(f"{label} holds {len(trajectories)} trajectories. Choose one, as with --select trajectory=0.")
    present = {name: find(name, trajectories[0].fields) if trajectories else None for name in about["fields"]}
    for name in (name for name, own in present.items() if own is None):
        raise InputError(f"{label} has no {name}. It has {listed(account.roles)}.")
    series, grid = trajectories[0], trajectories[0].grid
    givens = Givens.in_series(series, contents, account)
    if len(series) * len(grid.coordinates) > MAX_READINGS:
        raise InputError(f"A forecast takes {MAX_READINGS:,} readings. Choose a frame with --select time=VALUE.")

    def read(name: str, field: Field) -> Float[np.ndarray, "frames points"]:
        values = field.read(np.arange(len(series)), account.gaps(name)).reshape(len(series), -1)
        return account.conversion(name, field.unit, run.units.get(name, ""))(values)

    fields = {name: series.fields[str(own)] for name, own in present.items()}
    run.require_levels({name: field.level for name, field in fields.items() if field.level}, "Give that level.")
    values = np.stack([read(name, field) for name, field in fields.items()], axis=-1)
    if same_grid(grid, contents.grid):
        _blank_land(values, contents, account)
    timeless = series.clock == Clock() and run.clock != Clock() and not series.times.any()
    return _Found(
        np.tile(grid.coordinates, (len(series), 1)),
        values.reshape(-1, len(fields)),
        np.tile(grid.fitting_weights, len(series)),
        np.repeat(series.times, len(grid.coordinates)),
        None if timeless else series.clock,
        series.signed_longitudes,
        givens,
    )


def _blank_land(values: Float[np.ndarray, "frames points fields"], contents: Contents, account: Account) -> None:
    """One constant at all the points where training had no value is a stand-in, though this file has no mask."""
    never = np.isnan(contents.climate.mean)
    for name, field, void in zip(contents.run.dataset["fields"], np.moveaxis(values, -1, 0), never.T, strict=True):
        if void.sum() > 1 and np.ptp(field[:, void]) == 0 and np.mean(field[:, ~void] == field[0, void][0]) < 0.01:
            blank(
                field,
                np.broadcast_to(void, field.shape),
                "one constant where training had no value",
                account.gaps(name),
            )


def _check_plausible(observations: Observations, clock: Clock | None, contents: Contents, account: Account) -> None:
    run, normaliser = contents.run, contents.normaliser
    anomalies = normaliser.world.anomalies(contents.lifted(observations))
    distances = pd.DataFrame(abs(anomalies) / normaliser.scaling.spread).median()
    for name, distance in distances.groupby(list(contents.lift.channels.values()), sort=False).max().items():
        unit = run.units[name]
        if distance > IMPLAUSIBLE and name in account.converted:
            raise InputError(
                f"{name} is given in {account.converted[name]}. In {unit} it is far from all that the run was fitted "
                f"on, so its unit is wrong, or one of the two is an anomaly. Give it in {unit}."
            )
        if distance > IMPLAUSIBLE:
            notice(f"{name} is far from all that the run was fitted on. Is its unit the same ({unit})?", "yellow")
    if contents.statistics.climate.cycle.phases and clock is None:
        notice("The observations have no time, so the forecast leaves out the cycle.", style="yellow")
    elif run.clock.epoch and clock and not clock.epoch:
        notice(f"The observations have no dates, so their times count as {run.clock.cf_units}.")
