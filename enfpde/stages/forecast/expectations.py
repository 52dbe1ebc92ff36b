"""What a run expects of the files that it is given, and the points at which it is asked to forecast."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.crs import Crs, differ, transform
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import coordinates_in, grid_mapping_of, unit_of
from enfpde.data.readers.intake.gathering import gather
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.wanted import wanted_in
from enfpde.data.readers.names import STD, find
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.positions import true_positions
from enfpde.data.readers.tables.sites import read_sites
from enfpde.data.units import labelled
from enfpde.errors import InputError, listed
from enfpde.geometry.grid import Grid
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.models.contents import Contents
from enfpde.report.summary import surprises

USUAL = 3  # the distance of the ends of a field's usual range from its mean, in standard deviations


class Sites(NamedTuple):
    mesh: Grid  # in the run's units
    labels: pd.DataFrame  # the columns that name them
    like: xr.DataArray | None = None  # the coordinates of the gridded data that they are the points of
    covariates: pd.DataFrame | None = None  # those that a table gives
    records: Sequence[Series] = ()  # the covariates of gridded data
    times: Float[np.ndarray, " rows"] | None = None  # of each row, if the table says when it is wanted
    clock: Clock | None = None
    crs: Crs | None = None  # of `like`


def expected_by(contents: Contents) -> Expected:
    run, about, climate = contents.run, contents.run.dataset, contents.climate
    reach = USUAL * np.sqrt(climate.variance) + abs(np.nan_to_num(climate.swing)).max(axis=0, initial=0)
    ends = np.transpose([np.fmin.reduce(climate.mean - reach), np.fmax.reduce(climate.mean + reach)])
    bounds = dict(zip(contents.lift.channels, contents.bounds.T, strict=True))
    ranges = {
        name: tuple(np.clip(each, *bounds.get(name, (None, np.inf))))
        for name, each in zip(about["fields"], ends, strict=True)
    }
    return Expected(
        tuple(about["axes"]),
        run.clock.calendar or "standard",
        run.units,
        ranges | forcing_ranges(contents) | _ranges_of_covariates(contents),
        (*about["parameters"], *about["static"], *about["covariates"]),
        tuple(about["covariates"]),
        tuple(about["masks"]),
        ImportOptions.parse({key: said for key, said in about["import"].items() if said}, "import"),
        run.crs,
    )


def forcing_ranges(contents: Contents) -> dict[str, tuple[float, float]]:
    """Return the range of each forcing that varied in training. For a run that has none stored, it is the usual one."""
    about, statistics = contents.run.dataset, contents.statistics
    ranges = {}
    for kind, standard in (("forcing", statistics.forcing), ("forcing_fields", statistics.forcing_fields)):
        for name, mean, spread in zip(about[kind], *standard, strict=True):
            seen = contents.run.ranges["seen"].get(name, {"min": mean - USUAL * spread, "max": mean + USUAL * spread})
            if np.isfinite(spread) and seen["max"] > seen["min"]:
                ranges[name] = seen["min"], seen["max"]
    return ranges


def _ranges_of_covariates(contents: Contents) -> dict[str, tuple[float, float]]:
    if not (contents.run.dataset["covariates"] and isinstance(contents.forecaster, GaussianFilter)):
        return {}
    effects = contents.forecaster.process.effects
    encoding = effects.encoding
    ends = encoding.centres + np.nan_to_num(encoding.scales, posinf=0) * effects.ends
    names = np.array(contents.run.dataset["covariates"])[encoding.owners]
    return dict(zip(names[encoding.is_number].tolist(), map(tuple, ends.T[encoding.is_number]), strict=True))


def account_for(contents: Contents) -> Account:
    """Return an empty account, which numbers categories as the run does."""
    return Account(contents.run.dataset["categories"])


def options_for(contents: Contents, options: ImportOptions) -> ImportOptions:
    """For a file with the run's fields, static fields, covariates and parameters."""
    about = contents.run.dataset
    noises = (name + STD for name in about["fields"] if not contents.run.steady)
    wanted = {"variables": (*about["fields"], *about["static"], *about["covariates"], *noises)}
    wanted |= {"parameters": tuple(about["parameters"]), "covariates": tuple(about["covariates"])}
    missing = (*about["import"].get("missing", ()), *options.missing)
    return options.model_copy(update=wanted | {"geometry": about["geometry"], "missing": missing})


def mesh_of(contents: Contents, places: pd.DataFrame, cells: np.ndarray | None = None) -> Grid:
    axes = {axis: places[axis].to_numpy() for axis in contents.grid.axes}
    return Grid(contents.grid.geometry, axes, True, contents.grid.periodic, cells)


def sites_in(
    source: formats.Input, contents: Contents, timed: bool = False, stations: formats.Input | None = None
) -> Sites:
    """Read a table, the nodes of a mesh, or the coordinates of gridded data.

    A table's rows may be `timed`, and may name some of the `stations` in place of positions.
    """
    account = account_for(contents)
    cells = like = crs = None
    found, *others = formats.read(source, account)
    records = _covariates_in(source, found, contents, account) if isinstance(found, Source) else []
    if isinstance(found, Source) and found.cells is not None:
        cells, found = (
            found.cells,
            pd.DataFrame({axis: each for axis, each in found.data.coords.items() if each.dims == ("point",)}),
        )
    if isinstance(found, Source):
        crs = _crs_of(found.data, contents)
        like = _places_in(found, crs, contents)
        found = _points_of(like, crs, contents).assign(**_text_covariates(found.data, like, contents))
    if others:
        raise InputError(f"{source} holds several sets of points. Give one.")
    places, labels, covariates, clock = read_sites(
        found, ImportOptions(stations=stations), expected_by(contents), account, timed
    )
    for line in surprises(account.record()):
        notice(f"In the table of points: {line}", style="yellow")
    if isinstance(found, Path) and (unused := account.left_out()):
        notice(f"In the table of points, these columns name no site and are left out: {listed(unused)}.")
    whole = not account.losses_of("rows")
    mesh = mesh_of(contents, places, cells if whole else None)
    times = None if clock is None else places["time"].to_numpy()
    return Sites(mesh, labels, like if whole else None, covariates, records, times, clock, crs)


def _covariates_in(given: formats.Input, source: Source, contents: Contents, account: Account) -> list[Series]:
    names = tuple(contents.run.dataset["covariates"])
    if not (names and wanted_in(source.data, names)):
        return []
    options = ImportOptions(variables=names, covariates=names)
    return gather([given], options, expected_by(contents), account).maps


def _crs_of(data: xr.Dataset, contents: Contents) -> Crs | None:
    """Return the reference system of gridded data. Where it states none, it is taken to be the run's."""
    own = coordinates_in(data)
    units = {axis: unit_of(data[name].attrs) for axis, name in own.items()}
    stated = grid_mapping_of(data)
    if (expected := contents.run.crs) is None:
        return Crs.of(own.keys() & contents.grid.axes.keys(), units, stated)
    if own.keys() >= set(expected.axes):
        return Crs.of(expected.axes, units, stated or expected.grid_mapping)
    return Crs.of(own, units, stated)


def _places_in(source: Source, crs: Crs | None, contents: Contents) -> xr.DataArray:
    data, axes = source.data, list(contents.grid.axes)
    if crs:
        axes[:2] = crs.axes
    found = {axis: name for axis, name in coordinates_in(data).items() if axis in axes}
    if lacking := [axis for axis in axes if axis not in found]:
        raise InputError(f"{source.label} has no coordinate {lacking[0]}. It has {listed(data.variables)}.")
    coordinates = xr.Dataset(coords={found[axis]: data.variables[found[axis]] for axis in axes})
    order = [*(dim for each in data.data_vars.values() for dim in each.dims), *data.dims]
    sizes = {dim: data.sizes[dim] for dim in order if dim in coordinates.dims}
    return xr.DataArray(np.broadcast_to(0, list(sizes.values())), coordinates.coords, list(sizes), attrs=found)


def _text_covariates(data: xr.Dataset, like: xr.DataArray, contents: Contents) -> dict[str, np.ndarray]:
    """Return the categories that gridded data gives as text, with a value for each of its points."""
    texts = {
        str(name): each
        for name, each in data.variables.items()
        if each.dtype.kind in "OUST" and set(each.dims) <= set(like.dims)
    }
    names = {name: find(name, texts) for name in contents.run.dataset["covariates"]}
    return {name: texts[own].set_dims(dict(like.sizes)).values.ravel() for name, own in names.items() if own}


def _points_of(like: xr.DataArray, crs: Crs | None, contents: Contents) -> pd.DataFrame:
    """Return the points of gridded data as a table, in the run's reference system."""
    positions = {
        axis: like[name].variable.set_dims(dict(like.sizes)).values.ravel() for axis, name in like.attrs.items()
    }
    units = {axis: unit_of(like[name].attrs) for axis, name in like.attrs.items()}
    if crs and (expected := contents.run.crs) and differ(crs, expected):
        positions = transform(true_positions(positions, units, {})[0], crs, expected)
        units |= dict.fromkeys(expected.axes, expected.unit)
    return pd.DataFrame({labelled(axis, units[axis]): nodes for axis, nodes in positions.items()})


def domain_of(contents: Contents) -> str:
    grid = contents.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )
