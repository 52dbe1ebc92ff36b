"""Observations for a run, from a table of readings or a gridded file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.readers import formats
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.interpret import interpret
from enfpde.data.readers.intake.joining import joined
from enfpde.data.readers.intake.options import ImportOptions
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find, plain, role_of
from enfpde.data.readers.tables.sensors import read_table
from enfpde.errors import InputError
from enfpde.forecaster import Conditions, Observations
from enfpde.geometry import longitudes
from enfpde.models.contents import Contents
from enfpde.stages.forecast.timeline import Timeline

MAX_READINGS = 2**24
IMPLAUSIBLE = 8  # a typical reading's distance from the training data, in its standard deviations


class Readings(NamedTuple):
    observations: Observations
    timeline: Timeline
    signed_longitudes: bool


@dataclass(frozen=True)
class _Found:
    """Rows of a table, or frames of a file."""

    times: Float[np.ndarray, " items"]
    clock: Clock | None
    units: dict[str, str]
    signed_longitudes: bool
    parameters: dict[str, float]
    static: tuple[Float[np.ndarray, "points axes"], Float[np.ndarray, "points static"]] | None
    take: Callable[[], tuple[np.ndarray, ...]]  # each reading's coordinates, values, weight and item


def read_observations(
    source: formats.Input, times: Sequence[Any], contents: Contents, options: ImportOptions
) -> Readings:
    found = _from_table(source, contents) if formats.is_table(source) else _from_grid(source, contents, options)
    timeline = Timeline.of(contents.run, found.times, found.clock, times)
    coordinates, values, weights, items = found.take()
    usable, inside = np.isfinite(values).any(axis=1), contents.grid.contains(coordinates)
    if not (usable & inside).any():
        raise InputError(f"No reading has a value inside the run's domain, which is {domain_of(contents)}.")
    if outside := np.sum(usable & ~inside):
        notice(f"Ignoring {outside} readings outside the run's domain, {domain_of(contents)}.", style="yellow")
    # In one order whatever the table's, so that sums round alike.
    kept = np.flatnonzero(usable & inside)
    kept = kept[np.lexsort((*coordinates[kept].T[::-1], timeline.observed[items[kept]]))]
    leads = timeline.observed[items[kept]]
    if timeline.wanted.min() < leads[0] - timeline.frame_interval / 2:
        raise InputError(f"The first usable reading is at time {leads[0]:g}, after a time that is asked for.")
    conditions = _conditions(found, contents)
    observations = Observations(coordinates[kept], values[kept], weights[kept], leads, timeline.start, conditions)
    _warn_of_surprises(observations, found, contents)
    return Readings(observations, timeline, found.signed_longitudes)


def domain_of(contents: Contents) -> str:
    grid = contents.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )


def _from_table(source: Any, contents: Contents) -> _Found:
    about, calendar = contents.run.dataset, contents.run.clock.calendar or "standard"
    table = read_table(source, about["axes"], list(about["fields"]), about["parameters"] + about["static"], calendar)
    if table.trajectories.any():
        raise InputError("The table holds several trajectories. A forecast starts from one: keep only its rows.")
    coordinates, values = table.coordinates.to_numpy(), table.values[list(about["fields"])].to_numpy()
    has_static = any(name in table.values for name in about["static"])
    return _Found(
        np.zeros(len(values)) if table.times is None else table.times,
        None if table.times is None else table.clock,
        table.units,
        longitudes.are_signed(table.coordinates),
        {name: table.values[name].median() for name in about["parameters"] if name in table.values},
        (coordinates, table.values.reindex(columns=about["static"]).to_numpy()) if has_static else None,
        lambda: (coordinates, values, np.ones(len(values)), np.arange(len(values))),
    )


def _from_grid(source: formats.Input, contents: Contents, options: ImportOptions) -> _Found:
    about, label = contents.run.dataset, source if not hasattr(source, "dims") else "The dataset"
    parts = [part for each in formats.read(source) for part in interpret(each, _recalled(each, about, options), True)]
    if len(trajectories := joined(parts) if parts else []) != 1:
        raise InputError(f"{label} holds {len(trajectories)} trajectories. Choose one, as with --select trajectory=0.")
    series = trajectories[0]
    grid, names = series.grid, [find(field, series.fields) or "" for field in about["fields"]]
    if not all(names):
        raise InputError(f"{label} has no {list(about['fields'])[names.index('')]}. It has {', '.join(series.fields)}.")
    if list(grid.axes) != about["axes"]:
        raise InputError(f"{label} has the axes {', '.join(grid.axes)}, but the run has {', '.join(about['axes'])}.")

    def take() -> tuple[np.ndarray, ...]:
        frames, points = np.arange(len(series.times)), len(grid.coordinates)
        if len(frames) * points > MAX_READINGS:
            raise InputError(f"A forecast takes {MAX_READINGS:,} readings. Choose a frame with --select time=VALUE.")
        values = series[frames].read(names).reshape(len(names), -1).T
        weights = np.tile(grid.fitting_weights, len(frames))
        return np.tile(grid.coordinates, (len(frames), 1)), values, weights, np.repeat(frames, points)

    timeless = series.clock == Clock() and contents.run.clock != Clock() and not series.times.any()
    return _Found(
        series.times,
        None if timeless else series.clock,
        {field: series.fields[name].unit for field, name in zip(about["fields"], names, strict=True)},
        series.signed_longitudes,
        series.parameters,
        _static_of(series, about["static"]),
        take,
    )


def _recalled(source: Source, about: dict[str, Any], options: ImportOptions) -> ImportOptions:
    """What was said of the training files holds for this one too, as far as it fits."""
    data, said = source.data, about["import"]
    variables = [name for name in (*about["fields"], *about["static"]) if find(name, map(str, data.data_vars))]
    dims = options.dims
    if not dims and said["dims"] and not all(map(role_of, data.dims)):
        rank = max((variable.ndim for variable in data.data_vars.values()), default=0)
        dims = tuple(said["dims"])
        for optional in ("trajectory", "time"):
            dims = tuple(dim for dim in dims if len(dims) <= rank or role_of(dim) != optional)
    select = {axis: value for axis, value in (said["select"] or {}).items() if find(axis, map(str, dims or data.dims))}
    select = {axis: value for axis, value in select.items() if role_of(axis) not in ("time", "trajectory")}
    return ImportOptions(
        variables=tuple(variables), dims=dims, geometry=about["geometry"], select=select | options.select
    )


def _static_of(series: Series, names: list[str]) -> tuple[np.ndarray, np.ndarray] | None:
    present = {name: series.read_static([name]).ravel() for name in names if name in series.static}
    return (series.grid.coordinates, pd.DataFrame(present).reindex(columns=names).to_numpy()) if present else None


def _conditions(found: _Found, contents: Contents) -> Conditions:
    about = contents.run.dataset
    unknown = [name for name in about["parameters"] if name not in found.parameters] + about["static"] * (
        not found.static
    )
    if unknown:
        notice(f"The observations have no {', '.join(unknown)}. Using the mean of the training data.", style="yellow")
    parameters = np.array([found.parameters.get(name, np.nan) for name in about["parameters"]])
    return Conditions(parameters, *(found.static or (contents.grid.coordinates, contents.statistics.usual_static)))


def _warn_of_surprises(observations: Observations, found: _Found, contents: Contents) -> None:
    run, normaliser = contents.run, contents.normaliser
    distances = pd.DataFrame(abs(normaliser.world.anomalies(observations)) / normaliser.scaling.spread).median()
    for (name, unit), distance in zip(run.dataset["fields"].items(), distances, strict=True):
        if "1" not in (unit, found.units[name]) and plain(unit) != plain(found.units[name]):
            notice(f"{name} is given in {found.units[name]}, but was learnt in {unit}. It is not converted.", "yellow")
        elif distance > IMPLAUSIBLE:
            notice(f"{name} is far from all that the run was fitted on. Is its unit the same ({unit})?", "yellow")
    if contents.statistics.climate.cycle.phases and found.clock is None:
        notice("The observations have no time, so the forecast leaves out the cycle.", style="yellow")
    elif run.clock.epoch and found.clock and not found.clock.epoch:
        notice(f"The observations have no dates, so their times count as {run.clock.cf_units}.")
