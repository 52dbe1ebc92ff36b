"""Choose where the next sensors should stand."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.observations import Conditions, Observations
from enfpde.data.readers.formats import Input
from enfpde.data.units import is_worth_showing
from enfpde.geometry.flat_map import grid_to_draw
from enfpde.geometry.grid import Coordinates, Grid
from enfpde.geometry.places import find_places, place_numbers
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.placement import plan
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.covariates import Covariates, covariates_of_targets, note_unfamiliar_covariates
from enfpde.stages.forecast.inputs.expectations import account_for, describe_domain, mesh_of
from enfpde.stages.forecast.inputs.targets import Targets, read_targets
from enfpde.stages.forecast.output.files import STILL_PICTURES, forecast_file, require_writable, write_table
from enfpde.workspace.locks import locked

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NUMBERED = 40  # sensors whose numbers the map has room for
MAX_SENSORS = 1000
MAX_EXISTING = 4096


class Placement(NamedTuple):
    table: pd.DataFrame  # a row for each new sensor, best first
    existing: Coordinates


def place(fitted: FittedRun, count: int, existing: Input | None, among: Input | None, at: Input | None) -> Placement:
    """Choose sites for `count` new sensors, each of which takes the most from the error that the others leave."""
    run = fitted.run
    forecaster = _forecaster(fitted)
    if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_SENSORS):
        raise InputError(f"{Option.COUNT} takes a whole number from 1 to {MAX_SENSORS:,}, not {count}.")
    everywhere, areas = _everywhere(fitted)
    candidates = everywhere if among is None else _sites(among, fitted, Option.AMONG)
    targets = everywhere if at is None else _sites(at, fitted, Option.AT)
    if len(standing := standing_in(existing, fitted)) > MAX_EXISTING:
        raise InputError(f"There may be {MAX_EXISTING:,} existing sensors. Keep those near the targets.")
    repeated = pd.Index(place_numbers(candidates.mesh.coordinates)).duplicated()
    taken = find_places(candidates.mesh.coordinates, standing) >= 0
    free = np.flatnonzero(~repeated & ~taken)
    if len(free) < count:
        raise InputError(
            f"Only {len(free)} candidate sites are free. Lower {Option.COUNT}, or give more with {Option.AMONG}."
        )

    goal = targets.mesh.coordinates
    given = [candidates, targets, None if existing is None else read_targets(existing, fitted)]
    conditions = _conditions(fitted, given)
    if conditions.covariates is not None:
        account = account_for(fitted)
        for what, own in (("candidate sites", candidates.mesh.coordinates), ("targets", goal)):
            note_unfamiliar_covariates(conditions.covariates(own, np.zeros(len(own))), what, fitted, account)
        for note in account.notes:
            notice(note)
    errors_at = partial(forecaster.prior_errors, conditions)
    weights = areas if at is None else np.ones(len(goal))
    chosen, errors = plan(
        errors_at, fitted.geometry.domain, count, standing, candidates.mesh.coordinates[free], goal, weights
    )
    if turning := fitted.lift.at(goal[:1]):
        errors = turning.projected_std(errors)
    for (name, unit), before, after in zip(run.dataset["fields"].items(), errors[0], errors[-1], strict=True):
        in_unit = f" {unit}" if is_worth_showing(unit) else ""
        notice(f"The expected RMS error of {name} falls from {before:.3g} to {after:.3g}{in_unit}.")
    table = pd.concat([candidates.labels, pd.DataFrame(candidates.mesh.axes)], axis=1).iloc[free[chosen]]
    columns = {
        f"{name}_expected_rms": each
        for name, each in zip(run.dataset["fields"], errors[1:].T.astype(np.float32), strict=True)
    }
    return Placement(table.reset_index(drop=True).assign(**columns), standing)


def place_to_files(
    fitted: FittedRun, count: int, inputs: list[Path | None], out: Path, plot: Path | None, overwrite: bool
) -> None:
    """Do as `place` with the three `inputs`, and write the table and any map."""
    for path, suffixes in ((out, (".csv",)), (plot, STILL_PICTURES)):
        if path:
            require_writable(path, suffixes, list(filter(None, inputs)), overwrite)
    with ExitStack() as stack:
        for path in filter(None, [out, plot]):
            stack.enter_context(locked(path))
        placement = place(fitted, count, *inputs)
        write_table(placement.table, stack.enter_context(forecast_file(out)))
        if plot:
            new = placement.table[list(fitted.grid.axes)].to_numpy()
            sensor_map(fitted, new, placement.existing).savefig(stack.enter_context(forecast_file(plot)))


def standing_in(source: Input | None, fitted: FittedRun) -> Coordinates:
    """Return the places of the existing sensors, each once and in the order given."""
    at = fitted.grid.coordinates[:0] if source is None else _sites(source, fitted, Option.FROM).mesh.coordinates
    return at[~pd.Index(place_numbers(at)).duplicated()]


def sensor_map(fitted: FittedRun, new: Coordinates, existing: Coordinates) -> "Figure":
    """Draw the standard deviation that the sensors would leave if they read usual values."""
    from enfpde.report.figures import MapLayer, maps  # Matplotlib loads slowly
    from enfpde.report.views import Marks, View

    sensors = np.concatenate([existing, new])
    grid = _whole_map(fitted)
    run = fitted.run
    usual = fitted.normaliser.study_area.interpolate(fitted.grid.coordinates, fitted.climate.mean, sensors)
    conditions = _conditions(fitted, [])
    now = np.zeros(len(usual))
    covariates = None if conditions.covariates is None else conditions.covariates(sensors, now)
    readings = Observations(sensors, usual, np.ones(len(usual)), now, np.nan, conditions, covariates=covariates)
    std = fitted.forecast(
        replace(_forecaster(fitted), quality_control=False), readings, np.zeros(1), grid.coordinates
    ).std
    assert std is not None
    std = std + 0 * fitted.climate.mean if grid is fitted.grid else std
    layers = [
        MapLayer(f"expected error of {name}", unit, "std", std[..., at])
        for at, (name, unit) in enumerate(run.dataset["fields"].items())
    ]
    marks = (
        Marks("sensor", "existing sensor", existing),
        Marks("site", "new sensor", new, list(map(str, range(1, NUMBERED + 1)))),
    )
    return maps(View(run, grid), layers, [f"with {len(new)} new sensors"], run.name, marks)


def _conditions(fitted: FittedRun, given: list[Targets | None]) -> Conditions:
    """Return the usual conditions, with the covariates that the run and the files of some sites have."""
    if not fitted.run.dataset["covariates"]:
        return fitted.usual_conditions
    sources = [source for sites in given for source in covariates_of_targets(sites, None, fitted, account_for(fitted))]
    return fitted.usual_conditions._replace(covariates=Covariates(fitted, sources).at)


def _forecaster(fitted: FittedRun) -> AbstractFilter:
    if not isinstance(fitted.forecaster, AbstractFilter):
        raise InputError(
            f"{fitted.run.name} has no belief for readings to sharpen. Fit the anchored model on a series."
        )
    return fitted.forecaster


def _whole_map(fitted: FittedRun) -> Grid:
    grid = grid_to_draw(fitted.map_grid)
    return grid if grid is fitted.grid else fitted.within_covariates(grid)


def _everywhere(fitted: FittedRun) -> tuple[Targets, Float[np.ndarray, " sites"]]:
    """Return the training points, or the map between stations, with the area that each stands for."""
    grid = _whole_map(fitted)
    chosen = fitted.normaliser.study_area.support if grid is fitted.grid else slice(None)
    points = pd.DataFrame(grid.coordinates[chosen], columns=list(grid.axes))
    return Targets(mesh_of(fitted, points), pd.DataFrame()), grid.weights[chosen]


def _sites(source: Input, fitted: FittedRun, option: Option) -> Targets:
    sites = read_targets(source, fitted)
    if not (inside := fitted.grid.contains(sites.mesh.coordinates)).any():
        raise InputError(f"No site of {option} lies inside the run's domain, which is {describe_domain(fitted)}.")
    if not inside.all():
        notice(f"{np.sum(~inside):,} sites of {option} lie outside the run's domain, and are left out.", "yellow")
    labels = sites.labels[inside].reset_index(drop=True) if len(sites.labels) else sites.labels
    covariates = sites.covariates[inside] if sites.covariates is not None and sites.covariates.size else pd.DataFrame()
    return Targets(mesh_of(fitted, pd.DataFrame(sites.mesh.axes)[inside]), labels, None, covariates, sites.records)
