"""The readings in a user's table or gridded file, in the run's units. What they say of themselves must suit the run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.data.covariate_maps import CovariateMap
from enfpde.data.observations import Observations
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.codes import blank
from enfpde.data.readers.intake.gathering import Gathered, gather, trajectories_in
from enfpde.data.readers.intake.series import Field, Series
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.readers.names import STD, find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.table import Table
from enfpde.data.store import BEYOND_LIMIT
from enfpde.data.units import required_conversion
from enfpde.geometry import longitudes
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.covariates import CovariateRows, maps_in
from enfpde.stages.forecast.inputs.expectations import expected_by, options_for
from enfpde.stages.forecast.inputs.setup import CaseSetup

MAX_READINGS = 2**24
MAX_STARTS = 4096
RARE = 0.01  # a constant that more of the sea has, such as no rain, is a reading on land too


@dataclass(frozen=True, eq=False)
class TrajectoryReadings:
    """All the readings of one trajectory: the rows of a table, or the points of a file's frames.

    Until they are laid on a `Timeline`, the leads of the `observations` are times on the file's own `clock`.
    """

    observations: Observations
    clock: Clock | None  # None if the file gives no time
    signed_longitudes: bool
    setup: CaseSetup
    label: Any = 0  # of the trajectory in the output
    name: str = ""  # of the trajectory, if its file gives one. Its forcing is found by it.
    table: Table | None = None  # with a row for each reading
    covariates: Sequence[CovariateRows | CovariateMap] = ()  # as far as its files give them

    @property
    def times(self) -> Float[np.ndarray, " readings"]:
        return self.observations.leads


def read_trajectories(
    sources: Sequence[formats.Input],
    fitted: FittedRun,
    options: ImportOptions,
    account: Account,
    no_readings: TrajectoryReadings | None,
) -> list[TrajectoryReadings]:
    """Return the readings of each trajectory. Gridded files that hold only covariates serve them all.

    If there are no other files, they serve `no_readings`, which a saved state has for its new readings.
    """
    options = options_for(fitted, options)
    gathered = gather(sources, options, expected_by(fitted), account)
    if no_readings and gathered.maps and not (gathered.pieces or gathered.table or gathered.placeless):
        trajectories = [no_readings]
    else:
        trajectories = _trajectories(gathered._replace(maps=[]), sources[0], fitted, options, account)
    return [
        replace(each, covariates=[*each.covariates, *maps_in(gathered.maps, each.clock, fitted, account)])
        for each in trajectories
    ]


def _trajectories(
    gathered: Gathered, source: formats.Input, fitted: FittedRun, options: ImportOptions, account: Account
) -> list[TrajectoryReadings]:
    fields = fitted.run.dataset["fields"]
    if gathered.placeless:
        axis = fitted.run.dataset["axes"][0]
        raise InputError(
            f"{gathered.placeless[0].label} has no column {axis}. Its columns are: {listed(account.roles)}."
        )
    for name in fields:
        if name + STD in account.with_role("field") and name + STD not in fields:
            account.revise(name + STD, "noise")

    table = gathered.table
    if table is not None and not gathered.pieces:
        _require_few(table.rows["trajectory"].nunique(), len(table.rows))
        return [_from_table(part, fitted, account) for part in table.split_by("trajectory")]

    trajectories = trajectories_in(gathered, options, account) if gathered.pieces else []
    for name in fields:
        if not (trajectories and find(name, trajectories[0].fields)):
            in_memory = "The table" if table else "The dataset"
            label = str(source) if isinstance(source, Path) else in_memory
            raise InputError(f"{label} has no {name}. It has {listed(account.roles)}.")
    _require_few(len(trajectories), sum(len(series) * len(series.grid.coordinates) for series in trajectories))
    labels = _labels(trajectories)
    return [_from_grid(label, series, fitted, account) for label, series in zip(labels, trajectories, strict=True)]


def _require_few(starts: int, readings: int) -> None:
    if starts > MAX_STARTS:
        raise InputError(f"A forecast takes {MAX_STARTS:,} trajectories. Give them in parts.")
    if readings > MAX_READINGS:
        raise InputError(
            f"A forecast takes {MAX_READINGS:,} readings. Choose a frame with {Option.SELECT.pair('time', 'VALUE')}."
        )


def _labels(trajectories: list[Series]) -> np.ndarray:
    """Return the file's own labels of its trajectories, or else their numbers."""
    own = trajectories[0].source.data.coords.get("trajectory")
    return own.values if own is not None and own.shape == (len(trajectories),) else np.arange(len(trajectories))


def _from_table(table: Table, fitted: FittedRun, account: Account) -> TrajectoryReadings:
    fields = list(fitted.run.dataset["fields"])
    for name in fields:
        if name not in table.values:
            remedy = " A field that was not observed needs an empty column." if len(fields) > 1 else ""
            raise InputError(f"{table.label} has no column {name}. Its columns are: {listed(account.roles)}.{remedy}")
    variables = {name: (column.to_numpy(), table.units.get(name, "")) for name, column in table.values.items()}
    limits = [name + BEYOND_LIMIT for name in fields]
    has_limits = any(name in table.values for name in limits)
    observations = Observations(
        coordinates=table.coordinates.to_numpy(),
        values=table.values[fields].to_numpy(),
        weights=np.ones(len(table.rows)),
        leads=table.rows["time"].to_numpy(),
        start=np.nan,
        conditions=fitted.usual_conditions,
        std=_noise(variables, fitted, account),
        sides=table.values.reindex(columns=limits).fillna(0).to_numpy() if has_limits else None,
    )
    setup = CaseSetup.in_table(table, fitted, account)
    covariates = table.values.filter(fitted.run.dataset["covariates"])
    for name in covariates:
        account.revise(name, "covariate")
    first_row = table.rows.iloc[0]
    return TrajectoryReadings(
        observations,
        table.clock,
        longitudes.are_signed(table.coordinates),
        setup,
        label=first_row["trajectory"],
        name=first_row["trajectory_name"],
        table=table,
        covariates=[CovariateRows(observations.coordinates, covariates, observations.leads)],
    )


def _from_grid(label: Any, series: Series, fitted: FittedRun, account: Account) -> TrajectoryReadings:
    run = fitted.run
    grid = series.grid
    setup = CaseSetup.in_series(series, fitted, account)

    def read(name: str, field: Field) -> Float[np.ndarray, "frames points"]:
        values = field.read(np.arange(len(series)), account.gaps(name)).reshape(len(series), -1)
        return account.conversion(name, field.unit, run.units.get(name, ""))(values)

    fields = {name: series.fields[str(find(name, series.fields))] for name in run.dataset["fields"]}
    run.require_levels({name: field.level for name, field in fields.items() if field.level}, "Give that level.")
    values = np.stack([read(name, field) for name, field in fields.items()], axis=-1)
    if same_grid(grid, fitted.grid):
        _blank_land(values, fitted, account)
    noises = {name + STD: series.fields[own] for name in fields if (own := find(name + STD, series.fields))}
    variables = {name: (read(name, field).ravel(), field.unit) for name, field in noises.items()}
    observations = Observations(
        coordinates=np.tile(grid.coordinates, (len(series), 1)),
        values=values.reshape(-1, len(fields)),
        weights=np.tile(grid.fitting_weights, len(series)),
        leads=np.repeat(series.times, len(grid.coordinates)),
        start=np.nan,
        conditions=fitted.usual_conditions,
        std=_noise(variables, fitted, account),
    )
    has_no_time = series.clock == Clock() and run.clock != Clock() and not series.times.any()
    clock = None if has_no_time else series.clock
    covariates = maps_in([series], clock, fitted, account)
    return TrajectoryReadings(
        observations, clock, series.signed_longitudes, setup, label, series.name, covariates=covariates
    )


def _noise(
    variables: dict[str, tuple[np.ndarray, str]], fitted: FittedRun, account: Account
) -> Float[np.ndarray, "readings fields"] | None:
    """Return each reading's noise from the variables `NAME_std`, which come with their units, or None if none is given.

    A noise that states no unit has the one in which its field is given.
    """
    units = fitted.run.dataset["fields"]
    columns = {}
    for name in units:
        if name + STD not in variables or name + STD in units:
            continue
        std, unit = variables[name + STD]
        if np.any(std < 0):
            raise InputError(f"{name}{STD} is a standard deviation, and cannot be {np.nanmin(std):g}.")
        conversion = required_conversion(name + STD, unit or account.converted.get(name, ""), units[name])
        columns[name] = conversion.scale * std
    return pd.DataFrame(columns, columns=list(units)).to_numpy(float) if columns else None


def _blank_land(values: Float[np.ndarray, "frames points fields"], fitted: FittedRun, account: Account) -> None:
    """Make gaps, in place, of one constant that stands at all the points where training had no value.

    Such a file has filled its land with a number, and has no mask to say so.
    """
    for index, name in enumerate(fitted.run.dataset["fields"]):
        field = values[..., index]
        land = np.isnan(fitted.climate.mean[:, index])
        is_constant = land.sum() > 1 and np.ptp(field[:, land]) == 0
        if is_constant and np.mean(field[:, ~land] == field[0, land][0]) < RARE:
            reason = "one constant where training had no value"
            blank(field, np.broadcast_to(land, field.shape), reason, account.gaps(name))
