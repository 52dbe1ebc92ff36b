"""Choose where the next sensors should stand."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.console import notice
from enfpde.data.readers.formats import Input
from enfpde.data.units import is_worth_showing
from enfpde.errors import InputError
from enfpde.forecaster import Conditions, Coordinates, Observations
from enfpde.geometry.flat_map import filled
from enfpde.geometry.grid import Grid
from enfpde.geometry.places import find_places, place_numbers
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.placement import plan
from enfpde.models.contents import Contents
from enfpde.stages.forecast.covariates import Covariates, count_doubtful, known_at
from enfpde.stages.forecast.expectations import Sites, account_for, domain_of, mesh_of, sites_in
from enfpde.stages.forecast.outputs import PICTURES, forecast_file, require_writable, write_table
from enfpde.workspace.locks import locked

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NUMBERED = 40
MAX_SENSORS = 1000
MAX_EXISTING = 4096


class Placement(NamedTuple):
    table: pd.DataFrame  # a row for each new sensor, best first
    existing: Coordinates


def place(contents: Contents, count: int, existing: Input | None, among: Input | None, at: Input | None) -> Placement:
    run, forecaster = contents.run, _forecaster(contents)
    if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_SENSORS):
        raise InputError(f"--count takes a whole number from 1 to {MAX_SENSORS:,}, not {count}.")
    everywhere, areas = _everywhere(contents)
    candidates = everywhere if among is None else _sites(among, contents, "--among")
    targets = everywhere if at is None else _sites(at, contents, "--at")
    if len(standing := standing_in(existing, contents)) > MAX_EXISTING:
        raise InputError(f"There may be {MAX_EXISTING:,} existing sensors. Keep those near the targets.")
    repeated = pd.Index(place_numbers(candidates.mesh.coordinates)).duplicated()
    taken = find_places(candidates.mesh.coordinates, standing) >= 0
    free = np.flatnonzero(~repeated & ~taken)
    if len(free) < count:
        raise InputError(f"Only {len(free)} candidate sites are free. Lower --count, or give more with --among.")

    goal = targets.mesh.coordinates
    given = [candidates, targets, None if existing is None else sites_in(existing, contents)]
    conditions = _conditions(contents, given)
    if conditions.covariates is not None:
        account = account_for(contents)
        for what, own in (("candidate sites", candidates.mesh.coordinates), ("targets", goal)):
            count_doubtful(conditions.covariates(own, np.zeros(len(own))), what, contents, account)
        for note in account.notes:
            notice(note)
    errors_at = partial(forecaster.prior_errors, conditions)
    weights = areas if at is None else np.ones(len(goal))
    chosen, errors = plan(
        errors_at, contents.geometry.domain, count, standing, candidates.mesh.coordinates[free], goal, weights
    )
    if turning := contents.lift.at(goal[:1]):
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
    contents: Contents, count: int, inputs: list[Path | None], out: Path, plot: Path | None, overwrite: bool
) -> None:
    """The `inputs` are those of `place`."""
    for path, suffixes in ((out, (".csv",)), (plot, tuple(each for each in PICTURES if each != ".gif"))):
        if path:
            require_writable(path, suffixes, list(filter(None, inputs)), overwrite)
    with ExitStack() as stack:
        for path in filter(None, [out, plot]):
            stack.enter_context(locked(path))
        placement = place(contents, count, *inputs)
        write_table(placement.table, stack.enter_context(forecast_file(out)))
        if plot:
            new = placement.table[list(contents.grid.axes)].to_numpy()
            sensor_map(contents, new, placement.existing).savefig(stack.enter_context(forecast_file(plot)))


def standing_in(source: Input | None, contents: Contents) -> Coordinates:
    """Each place once, in the order given."""
    at = contents.grid.coordinates[:0] if source is None else _sites(source, contents, "--from").mesh.coordinates
    return at[~pd.Index(place_numbers(at)).duplicated()]


def sensor_map(contents: Contents, new: Coordinates, existing: Coordinates) -> "Figure":
    """The standard deviation that their readings leave, were those usual ones."""
    from enfpde.report.figures import Layer, maps  # Matplotlib loads slowly
    from enfpde.report.views import Marks, View

    sensors, grid, run = np.concatenate([existing, new]), _whole_map(contents), contents.run
    usual = contents.normaliser.world.interpolate(contents.grid.coordinates, contents.climate.mean, sensors)
    conditions, now = _conditions(contents, []), np.zeros(len(usual))
    covariates = None if conditions.covariates is None else conditions.covariates(sensors, now)
    readings = Observations(sensors, usual, np.ones(len(usual)), now, np.nan, conditions, covariates=covariates)
    std = contents.forecast(
        replace(_forecaster(contents), quality_control=False), readings, np.zeros(1), grid.coordinates
    ).std
    assert std is not None
    std = std + 0 * contents.climate.mean if grid is contents.grid else std
    layers = [
        Layer(f"expected error of {name}", unit, "std", std[..., at])
        for at, (name, unit) in enumerate(run.dataset["fields"].items())
    ]
    marks = (
        Marks("sensor", "existing sensor", existing),
        Marks("site", "new sensor", new, list(map(str, range(1, NUMBERED + 1)))),
    )
    return maps(View(run, grid), layers, [f"with {len(new)} new sensors"], run.name, marks)


def _conditions(contents: Contents, given: list[Sites | None]) -> Conditions:
    """Return the usual conditions, with the covariates that the run and the files of some sites have."""
    if not contents.run.dataset["covariates"]:
        return contents.usual_conditions
    sources = [source for sites in given for source in known_at(sites, None, contents, account_for(contents))]
    return contents.usual_conditions._replace(covariates=Covariates(contents, sources).at)


def _forecaster(contents: Contents) -> AbstractFilter:
    if not isinstance(contents.forecaster, AbstractFilter):
        raise InputError(
            f"{contents.run.name} has no belief for readings to sharpen. Fit the anchored model on a series."
        )
    return contents.forecaster


def _whole_map(contents: Contents) -> Grid:
    grid = filled(contents.map_grid)
    return grid if grid is contents.grid else contents.within_covariates(grid)


def _everywhere(contents: Contents) -> tuple[Sites, Float[np.ndarray, " sites"]]:
    """The training points, or the map between stations, with the area that each stands for."""
    grid = _whole_map(contents)
    chosen = contents.normaliser.world.support if grid is contents.grid else slice(None)
    points = pd.DataFrame(grid.coordinates[chosen], columns=list(grid.axes))
    return Sites(mesh_of(contents, points), pd.DataFrame()), grid.weights[chosen]


def _sites(source: Input, contents: Contents, flag: str) -> Sites:
    sites = sites_in(source, contents)
    if not (inside := contents.grid.contains(sites.mesh.coordinates)).any():
        raise InputError(f"No site of {flag} lies inside the run's domain, which is {domain_of(contents)}.")
    if not inside.all():
        notice(f"{np.sum(~inside):,} sites of {flag} lie outside the run's domain, and are left out.", "yellow")
    labels = sites.labels[inside].reset_index(drop=True) if len(sites.labels) else sites.labels
    covariates = sites.covariates[inside] if sites.covariates is not None and sites.covariates.size else pd.DataFrame()
    return Sites(mesh_of(contents, pd.DataFrame(sites.mesh.axes)[inside]), labels, None, covariates, sites.records)
