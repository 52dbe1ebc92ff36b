"""The readings in a user's table or gridded file, in the run's units. What they say of themselves must suit the run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.data.covariate_maps import CovariateMap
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
from enfpde.errors import InputError, listed
from enfpde.forecaster import Coordinates
from enfpde.geometry import longitudes
from enfpde.models.contents import Contents
from enfpde.stages.forecast.covariates import CovariateRows, maps_in
from enfpde.stages.forecast.expectations import expected_by, options_for
from enfpde.stages.forecast.givens import Givens

MAX_READINGS = 2**24
MAX_STARTS = 4096


class Found(NamedTuple):
    """Of one trajectory: rows of a table, or the points of a file's frames."""

    label: Any  # of the trajectory
    coordinates: Coordinates
    values: Float[np.ndarray, "readings fields"]
    std: Float[np.ndarray, "readings fields"] | None
    weights: Float[np.ndarray, " readings"]
    times: Float[np.ndarray, " readings"]
    clock: Clock | None
    signed_longitudes: bool
    givens: Givens
    table: Table | None = None  # with a row for each reading
    sides: Float[np.ndarray, "readings fields"] | None = None  # as in `Observations`
    covariates: Sequence[CovariateRows | CovariateMap] = ()  # as far as its files give them
    name: str = ""  # of the trajectory, if its file gives one. Its forcing is found by it.


def found_in(
    sources: Sequence[formats.Input],
    contents: Contents,
    options: ImportOptions,
    account: Account,
    nothing: Found | None,
) -> list[Found]:
    """Return the readings of each trajectory. Gridded files that hold only covariates serve them all.

    If there are no other files, they serve `nothing`, which a saved state has for its new readings.
    """
    gathered = gather(sources, options := options_for(contents, options), expected_by(contents), account)
    if nothing and gathered.maps and not (gathered.pieces or gathered.table or gathered.placeless):
        found = [nothing]
    else:
        found = _trajectories(gathered._replace(maps=[]), sources[0], contents, options, account)
    return [
        each._replace(covariates=[*each.covariates, *maps_in(gathered.maps, each.clock, contents, account)])
        for each in found
    ]


def _trajectories(
    gathered: Gathered, source: formats.Input, contents: Contents, options: ImportOptions, account: Account
) -> list[Found]:
    about = contents.run.dataset
    pieces, table, placeless, _ = gathered
    for each in placeless:
        raise InputError(f"{each.label} has no column {about['axes'][0]}. Its columns are: {listed(account.roles)}.")
    for name in about["fields"]:
        if name + STD in account.with_role("field") and name + STD not in about["fields"]:
            account.revise(name + STD, "noise")
    if table is not None and not pieces:
        _require_few(table.rows["trajectory"].nunique(), len(table.rows))
        return [_from_table(part, contents, account) for part in table.split_by("trajectory")]
    trajectories = trajectories_in(gathered, options, account) if pieces else []
    label = str(source) if isinstance(source, Path) else "The table" if table else "The dataset"
    for name in about["fields"]:
        if not (trajectories and find(name, trajectories[0].fields)):
            raise InputError(f"{label} has no {name}. It has {listed(account.roles)}.")
    _require_few(len(trajectories), sum(len(each) * len(each.grid.coordinates) for each in trajectories))
    return [_from_grid(*pair, contents, account) for pair in zip(_labels(trajectories), trajectories, strict=True)]


def _require_few(starts: int, readings: int) -> None:
    if starts > MAX_STARTS:
        raise InputError(f"A forecast takes {MAX_STARTS:,} trajectories. Give them in parts.")
    if readings > MAX_READINGS:
        raise InputError(f"A forecast takes {MAX_READINGS:,} readings. Choose a frame with --select time=VALUE.")


def _labels(trajectories: list[Series]) -> np.ndarray:
    """Those of the file, if it has any."""
    own = trajectories[0].source.data.coords.get("trajectory")
    return own.values if own is not None and own.shape == (len(trajectories),) else np.arange(len(trajectories))


def _from_table(table: Table, contents: Contents, account: Account) -> Found:
    fields = list(contents.run.dataset["fields"])
    for name in (name for name in fields if name not in table.values):
        remedy = " A field that was not observed needs an empty column." * (len(fields) > 1)
        raise InputError(f"{table.label} has no column {name}. Its columns are: {listed(account.roles)}.{remedy}")
    given = {name: (each.to_numpy(), table.units.get(name, "")) for name, each in table.values.items()}
    readings = table.values[fields].to_numpy(), _noise(given, contents, account), np.ones(len(table.rows))
    when = table.rows["time"].to_numpy(), table.clock
    signed, givens = longitudes.are_signed(table.coordinates), Givens.in_table(table, contents, account)
    sides = None
    if any(name + BEYOND_LIMIT in table.values for name in fields):
        sides = table.values.reindex(columns=[name + BEYOND_LIMIT for name in fields]).fillna(0).to_numpy()
    for name in (covariates := table.values.filter(contents.run.dataset["covariates"])):
        account.revise(name, "covariate")
    at = table.coordinates.to_numpy()
    covariate_rows = [CovariateRows(at, covariates, when[0])]
    label, trajectory_name = table.rows.iloc[0][["trajectory", "trajectory_name"]]
    return Found(label, at, *readings, *when, signed, givens, table, sides, covariate_rows, trajectory_name)


def _from_grid(label: Any, series: Series, contents: Contents, account: Account) -> Found:
    run, grid, givens = contents.run, series.grid, Givens.in_series(series, contents, account)

    def read(name: str, field: Field) -> Float[np.ndarray, "frames points"]:
        values = field.read(np.arange(len(series)), account.gaps(name)).reshape(len(series), -1)
        return account.conversion(name, field.unit, run.units.get(name, ""))(values)

    fields = {name: series.fields[str(find(name, series.fields))] for name in run.dataset["fields"]}
    run.require_levels({name: field.level for name, field in fields.items() if field.level}, "Give that level.")
    values = np.stack([read(name, field) for name, field in fields.items()], axis=-1)
    if same_grid(grid, contents.grid):
        _blank_land(values, contents, account)
    noises = {name + STD: series.fields[own] for name in fields if (own := find(name + STD, series.fields))}
    given = {name: (read(name, field).ravel(), field.unit) for name, field in noises.items()}
    timeless = series.clock == Clock() and run.clock != Clock() and not series.times.any()
    return Found(
        label,
        np.tile(grid.coordinates, (len(series), 1)),
        values.reshape(-1, len(fields)),
        _noise(given, contents, account),
        np.tile(grid.fitting_weights, len(series)),
        np.repeat(series.times, len(grid.coordinates)),
        None if timeless else series.clock,
        series.signed_longitudes,
        givens,
        covariates=maps_in([series], None if timeless else series.clock, contents, account),
        name=series.name,
    )


def _noise(
    given: dict[str, tuple[np.ndarray, str]], contents: Contents, account: Account
) -> Float[np.ndarray, "readings fields"] | None:
    """From variables and their units. One that states no unit has that in which its field is given."""
    fields, columns = contents.run.dataset["fields"], {}
    for name in (name for name in fields if name + STD in given.keys() - fields.keys()):
        std, unit = given[name + STD]
        if np.any(std < 0):
            raise InputError(f"{name}{STD} is a standard deviation, and cannot be {np.nanmin(std):g}.")
        columns[name] = (
            std * required_conversion(name + STD, unit or account.converted.get(name, ""), fields[name]).scale
        )
    return pd.DataFrame(columns, columns=list(fields)).to_numpy(float) if columns else None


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
