"""Observations for a run, from tables of readings or gridded files. What they say of themselves must suit the run."""

from collections.abc import Collection, Iterator, Sequence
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
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.table import Table, read_sites
from enfpde.errors import InputError, listed
from enfpde.forecaster import Conditions, Coordinates, Observations
from enfpde.geometry import longitudes
from enfpde.models.contents import Contents
from enfpde.report.summary import Line, account_lines, extent, span, surprises
from enfpde.settings import Tree
from enfpde.stages.forecast.timeline import Timeline

MAX_READINGS = 2**24
IMPLAUSIBLE = 8  # a typical reading's distance from the training data, in its standard deviations
USUAL = 3  # the same for the ends of a field's usual range


class Readings(NamedTuple):
    observations: Observations
    timeline: Timeline
    signed_longitudes: bool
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
    parameters: dict[str, float]
    static: tuple[Coordinates, pd.DataFrame]


def read_observations(
    source: formats.Input, times: Sequence[Any], contents: Contents, options: ImportOptions
) -> Readings:
    about, account, expected = contents.run.dataset, Account(), expected_by(contents)
    wanted = {"variables": (*about["fields"], *about["static"]), "parameters": tuple(about["parameters"])}
    missing = (*expected.recalled.missing, *options.missing)
    options = options.model_copy(update=wanted | {"geometry": about["geometry"], "missing": missing})
    pieces, table = gather([source], options, expected, account)
    label = str(source) if isinstance(source, Path) else "The table" if table else "The dataset"
    if table is not None and not pieces:
        found = _from_table(table, contents, account)
    else:
        found = _from_grid(trajectories_in(pieces, table, options, account) if pieces else [], label, contents, account)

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
    observations = Observations(*readings, leads, timeline.start, _conditions(found, contents))
    for name, values in zip(about["fields"], observations.values.T, strict=True):
        account.keep(name, values)
    if repeats := pd.DataFrame(np.column_stack([readings[0], leads])).duplicated().sum() * (table is not None):
        account.note(f"{repeats:,} rows have the place and time of another, and count as further readings of it.")
    _check_plausible(observations, found.clock, contents, account)
    when = span(found.times[kept], found.clock) if found.clock else "none is given"
    return Readings(observations, timeline, found.signed_longitudes, account.record() | {"time": when})


def sites_in(source: Path | pd.DataFrame, contents: Contents) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Their coordinates in the run's units, and the columns that name them."""
    account = Account()
    if not all(isinstance(each, Path | pd.DataFrame) for each in formats.read(source, account)):
        raise InputError(f"{source} is no table of points. Save its coordinates as CSV.")
    sites = read_sites(source, expected_by(contents), account)
    for line in surprises(account.record()):
        notice(f"In the table of points: {line}", style="yellow")
    if unused := [name for name in account.left_out() if isinstance(source, Path)]:
        notice(f"In the table of points, these columns name no site and are left out: {listed(unused)}.")
    return sites


def expected_by(contents: Contents) -> Expected:
    run, about, climate = contents.run, contents.run.dataset, contents.statistics.climate
    reach = USUAL * np.sqrt(climate.variance) + abs(np.nan_to_num(climate.swing)).max(axis=0, initial=0)
    ends = np.clip([np.fmin.reduce(climate.mean - reach), np.fmax.reduce(climate.mean + reach)], *contents.bounds)
    return Expected(
        tuple(about["axes"]),
        run.clock.calendar or "standard",
        run.units,
        dict(zip(about["fields"], map(tuple, ends.T), strict=True)),
        (*about["parameters"], *about["static"]),
        tuple(about["masks"]),
        ImportOptions.parse({key: said for key, said in about["import"].items() if said}, "import"),
    )


def domain_of(contents: Contents) -> str:
    grid = contents.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )


def require_drivers(
    contents: Contents, parameters: Float[np.ndarray, " parameters"], static: Collection[str], remedy: str
) -> None:
    """Those that differed between training trajectories must be given. A parameter that did not must not differ now."""
    about, statistics = contents.run.dataset, contents.statistics
    lacking = [
        name
        for name, varies in zip(about["static"], statistics.static_varies, strict=True)
        if varies and name not in static
    ]
    for name, value, usual, spread in zip(about["parameters"], parameters, *statistics.parameters, strict=True):
        if np.isnan(value) and np.isfinite(spread):
            lacking.append(name)
        elif np.isinf(spread) and abs(value - usual) > 1e-4 * abs(usual):
            raise InputError(
                f"{name} is {value:g}, but the run has only seen {usual:g}. Fit it on data in which {name} varies."
            )
    if lacking:
        raise InputError(f"The forecast depends on {listed(lacking)}, for which no value is given. {remedy}.")


def _from_table(table: Table, contents: Contents, account: Account) -> _Found:
    about = contents.run.dataset
    for name in (name for name in about["fields"] if name not in table.values):
        remedy = " A field that was not observed needs an empty column." * (len(about["fields"]) > 1)
        raise InputError(f"{table.label} has no column {name}. Its columns are: {listed(account.roles)}.{remedy}")
    parameters = table.values.filter(about["parameters"])
    for name in parameters.columns[parameters.nunique() > 1]:
        raise InputError(
            f"{table.label} has several values of {name}. A forecast is of one: keep it with --select {name}=VALUE."
        )
    if table.rows["trajectory"].nunique() > 1:
        raise InputError("The table holds several trajectories. A forecast starts from one: keep only its rows.")
    for kind, role in (("parameters", "parameter"), ("static", "static field")):
        for name in table.values.filter(about[kind]):
            account.revise(name, role)
    coordinates, values = table.coordinates.to_numpy(), table.values[list(about["fields"])].to_numpy()
    return _Found(
        coordinates,
        values,
        np.ones(len(values)),
        table.rows["time"].to_numpy(),
        table.clock,
        longitudes.are_signed(table.coordinates),
        parameters.max().to_dict(),
        (coordinates, table.values.filter(about["static"])),
    )


def _from_grid(trajectories: list[Series], label: str, contents: Contents, account: Account) -> _Found:
    run, about = contents.run, contents.run.dataset
    if len(trajectories) > 1:
        raise InputError(f"{label} holds {len(trajectories)} trajectories. Choose one, as with --select trajectory=0.")
    present = {name: find(name, trajectories[0].fields) if trajectories else None for name in about["fields"]}
    for name in (name for name, own in present.items() if own is None):
        raise InputError(f"{label} has no {name}. It has {listed(account.roles)}.")
    series, grid = trajectories[0], trajectories[0].grid
    if list(grid.axes) != about["axes"]:
        raise InputError(f"{label} has the axes {', '.join(grid.axes)}, but the run has {', '.join(about['axes'])}.")
    if len(series) * len(grid.coordinates) > MAX_READINGS:
        raise InputError(f"A forecast takes {MAX_READINGS:,} readings. Choose a frame with --select time=VALUE.")

    def read(name: str, field: Field, frames: int) -> Float[np.ndarray, "frames points"]:
        values = field.read(np.arange(frames), account.gaps(name)).reshape(frames, -1)
        return account.conversion(name, field.unit, run.units.get(name, ""))(values)

    fields = {name: series.fields[str(own)] for name, own in present.items()}
    run.require_levels({name: field.level for name, field in fields.items() if field.level}, "Give that level.")
    values = np.stack([read(name, field, len(series)) for name, field in fields.items()], axis=-1)
    if same_grid(grid, contents.grid):
        _blank_land(values, contents, account)
    static = {
        name: read(name, series.static[own], 1)[0] for name in about["static"] if (own := find(name, series.static))
    }
    parameters = {
        name: float(
            account.conversion(name, series.units.get(own, ""), run.units.get(name, ""))(
                np.array(series.parameters[own])
            )
        )
        for name in about["parameters"]
        if (own := find(name, series.parameters))
    }
    timeless = series.clock == Clock() and run.clock != Clock() and not series.times.any()
    return _Found(
        np.tile(grid.coordinates, (len(series), 1)),
        values.reshape(-1, len(fields)),
        np.tile(grid.fitting_weights, len(series)),
        np.repeat(series.times, len(grid.coordinates)),
        None if timeless else series.clock,
        series.signed_longitudes,
        parameters,
        (grid.coordinates, pd.DataFrame(static)),
    )


def _blank_land(values: Float[np.ndarray, "frames points fields"], contents: Contents, account: Account) -> None:
    """One constant at all the points where training had no value is a stand-in, though this file has no mask."""
    never = np.isnan(contents.statistics.climate.mean)
    for name, field, void in zip(contents.run.dataset["fields"], np.moveaxis(values, -1, 0), never.T, strict=True):
        if void.sum() > 1 and np.ptp(field[:, void]) == 0 and np.mean(field[:, ~void] == field[0, void][0]) < 0.01:
            blank(
                field,
                np.broadcast_to(void, field.shape),
                "one constant where training had no value",
                account.gaps(name),
            )


def _conditions(found: _Found, contents: Contents) -> Conditions:
    """A static field that is the same in all training trajectories is known, and need not be given."""
    about, usual = contents.run.dataset, contents.statistics.usual_static
    parameters = np.array([found.parameters.get(name, np.nan) for name in about["parameters"]])
    coordinates, given = found.static[0], found.static[1].dropna(axis=1, how="all")
    require_drivers(contents, parameters, given.columns, "Add it to the observations")
    known = pd.DataFrame(usual, columns=about["static"]).drop(columns=given.columns)
    if given.empty:
        return Conditions(parameters, contents.grid.coordinates, usual)
    if not known.empty:
        coordinates, given = np.concatenate([coordinates, contents.grid.coordinates]), pd.concat([given, known])
    return Conditions(parameters, coordinates, given[about["static"]].to_numpy(float))


def _check_plausible(observations: Observations, clock: Clock | None, contents: Contents, account: Account) -> None:
    run, normaliser = contents.run, contents.normaliser
    distances = pd.DataFrame(abs(normaliser.world.anomalies(observations)) / normaliser.scaling.spread).median()
    for (name, unit), distance in zip(run.dataset["fields"].items(), distances, strict=True):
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
