"""What a run expects of the files that it is given."""

import numpy as np
import pandas as pd

from enfpde.data.readers.account import Account
from enfpde.data.readers.names import STD
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.geometry.grid import Grid
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.models.fitted_run import FittedRun

USUAL = 3  # the distance of the ends of a field's usual range from its mean, in standard deviations


def expected_by(fitted: FittedRun) -> Expected:
    """Return what the readers need to know of the data that the run was fitted on."""
    run = fitted.run
    about = run.dataset
    return Expected(
        tuple(about["axes"]),
        run.clock.calendar or "standard",
        run.units,
        _ranges_of_fields(fitted) | forcing_ranges(fitted) | _ranges_of_covariates(fitted),
        (*about["parameters"], *about["static"], *about["covariates"]),
        tuple(about["covariates"]),
        tuple(about["masks"]),
        ImportOptions.parse({key: said for key, said in about["import"].items() if said}, "import"),
        run.crs,
    )


def _ranges_of_fields(fitted: FittedRun) -> dict[str, tuple[float, float]]:
    """Return the usual range of each field, over all places and seasons and within its bounds."""
    climate = fitted.climate
    largest_swing = abs(np.nan_to_num(climate.swing)).max(axis=0, initial=0)
    reach = USUAL * np.sqrt(climate.variance) + largest_swing
    lowest = np.fmin.reduce(climate.mean - reach)
    highest = np.fmax.reduce(climate.mean + reach)
    bounds = dict(zip(fitted.lift.channels, fitted.bounds.T, strict=True))
    return {
        name: tuple(np.clip(np.array([low, high]), *bounds.get(name, (None, np.inf))))
        for name, low, high in zip(fitted.run.dataset["fields"], lowest, highest, strict=True)
    }


def forcing_ranges(fitted: FittedRun) -> dict[str, tuple[float, float]]:
    """Return the range of each forcing that varied in training. For a run that has none stored, it is the usual one."""
    about = fitted.run.dataset
    statistics = fitted.statistics
    ranges = {}
    for kind, standard in (("forcing", statistics.forcing), ("forcing_fields", statistics.forcing_fields)):
        for name, mean, spread in zip(about[kind], *standard, strict=True):
            seen = fitted.run.ranges["seen"].get(name, {"min": mean - USUAL * spread, "max": mean + USUAL * spread})
            if np.isfinite(spread) and seen["max"] > seen["min"]:
                ranges[name] = seen["min"], seen["max"]
    return ranges


def _ranges_of_covariates(fitted: FittedRun) -> dict[str, tuple[float, float]]:
    if not (fitted.run.dataset["covariates"] and isinstance(fitted.forecaster, GaussianFilter)):
        return {}
    effects = fitted.forecaster.process.effects
    encoding = effects.encoding
    ends = encoding.centres + np.nan_to_num(encoding.scales, posinf=0) * effects.ends
    names = np.array(fitted.run.dataset["covariates"])[encoding.owners]
    return dict(zip(names[encoding.is_number].tolist(), map(tuple, ends.T[encoding.is_number]), strict=True))


def account_for(fitted: FittedRun) -> Account:
    """Return an empty account, which numbers categories as the run does."""
    return Account(fitted.run.dataset["categories"])


def options_for(fitted: FittedRun, options: ImportOptions) -> ImportOptions:
    """Return the options that read a file with the run's fields, static fields, covariates and parameters."""
    about = fitted.run.dataset
    noises = (name + STD for name in about["fields"] if not fitted.run.steady)
    wanted = {"variables": (*about["fields"], *about["static"], *about["covariates"], *noises)}
    wanted |= {"parameters": tuple(about["parameters"]), "covariates": tuple(about["covariates"])}
    missing = (*about["import"].get("missing", ()), *options.missing)
    return options.model_copy(update=wanted | {"geometry": about["geometry"], "missing": missing})


def mesh_of(fitted: FittedRun, places: pd.DataFrame, cells: np.ndarray | None = None) -> Grid:
    """Return scattered places as a grid in the run's geometry."""
    axes = {axis: places[axis].to_numpy() for axis in fitted.grid.axes}
    return Grid(fitted.grid.geometry, axes, True, fitted.grid.periodic, cells)


def describe_domain(fitted: FittedRun) -> str:
    grid = fitted.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )
