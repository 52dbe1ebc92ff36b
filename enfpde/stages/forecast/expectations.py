"""What a run expects of the files that it is given, and the points at which it is asked to forecast."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.console import notice
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import coordinates_in, unit_of
from enfpde.data.readers.names import STD
from enfpde.data.readers.options import Expected, ImportOptions
from enfpde.data.readers.tables.table import read_sites
from enfpde.errors import InputError, listed
from enfpde.geometry.grid import Grid
from enfpde.models.contents import Contents
from enfpde.report.summary import surprises

USUAL = 3  # the distance of the ends of a field's usual range from its mean, in standard deviations


class Sites(NamedTuple):
    mesh: Grid  # in the run's units
    labels: pd.DataFrame  # the columns that name them
    like: xr.DataArray | None = None  # the coordinates of the gridded data that they are the points of


def expected_by(contents: Contents) -> Expected:
    run, about, climate = contents.run, contents.run.dataset, contents.climate
    reach = USUAL * np.sqrt(climate.variance) + abs(np.nan_to_num(climate.swing)).max(axis=0, initial=0)
    ends = np.transpose([np.fmin.reduce(climate.mean - reach), np.fmax.reduce(climate.mean + reach)])
    bounds = dict(zip(contents.lift.channels, contents.bounds.T, strict=True))
    ranges = zip(about["fields"], ends, strict=True)
    return Expected(
        tuple(about["axes"]),
        run.clock.calendar or "standard",
        run.units,
        {name: tuple(np.clip(each, *bounds.get(name, (None, np.inf)))) for name, each in ranges},
        (*about["parameters"], *about["static"]),
        tuple(about["masks"]),
        ImportOptions.parse({key: said for key, said in about["import"].items() if said}, "import"),
    )


def options_for(contents: Contents, options: ImportOptions) -> ImportOptions:
    """For a file with the run's fields, static fields and parameters."""
    about = contents.run.dataset
    noises = (name + STD for name in about["fields"] if not contents.run.steady)
    wanted = {"variables": (*about["fields"], *about["static"], *noises), "parameters": tuple(about["parameters"])}
    missing = (*about["import"].get("missing", ()), *options.missing)
    return options.model_copy(update=wanted | {"geometry": about["geometry"], "missing": missing})


def mesh_of(contents: Contents, places: pd.DataFrame, cells: np.ndarray | None = None) -> Grid:
    axes = {axis: places[axis].to_numpy() for axis in contents.grid.axes}
    return Grid(contents.grid.geometry, axes, True, contents.grid.periodic, cells)


def sites_in(source: formats.Input, contents: Contents) -> Sites:
    """From a table, the nodes of a mesh, or the coordinates of gridded data."""
    account, cells, like = Account(), None, None
    found, *others = formats.read(source, account)
    if isinstance(found, Source) and found.cells is not None:
        cells, found = (
            found.cells,
            pd.DataFrame({axis: each for axis, each in found.data.coords.items() if each.dims == ("point",)}),
        )
    if isinstance(found, Source):
        found = _points_of(like := _places_in(found, contents))
    if others:
        raise InputError(f"{source} holds several sets of points. Give one.")
    places, labels = read_sites(found, expected_by(contents), account)
    for line in surprises(account.record()):
        notice(f"In the table of points: {line}", style="yellow")
    if unused := [name for name in account.left_out() if isinstance(found, Path)]:
        notice(f"In the table of points, these columns name no site and are left out: {listed(unused)}.")
    whole = not account.losses_of("rows")
    return Sites(mesh_of(contents, places, cells if whole else None), labels, like if whole else None)


def _places_in(source: Source, contents: Contents) -> xr.DataArray:
    data, axes = source.data, contents.grid.axes
    found = {axis: name for axis, name in coordinates_in(data).items() if axis in axes}
    if lacking := [axis for axis in axes if axis not in found]:
        raise InputError(f"{source.label} has no coordinate {lacking[0]}. It has {listed(data.variables)}.")
    coordinates = xr.Dataset(coords={found[axis]: data.variables[found[axis]] for axis in axes})
    order = [*(dim for each in data.data_vars.values() for dim in each.dims), *data.dims]
    sizes = {dim: data.sizes[dim] for dim in order if dim in coordinates.dims}
    return xr.DataArray(np.broadcast_to(0, list(sizes.values())), coordinates.coords, list(sizes), attrs=found)


def _points_of(like: xr.DataArray) -> pd.DataFrame:
    columns = {}
    for axis, name in like.attrs.items():
        unit = unit_of(like[name].attrs)
        columns[f"{axis} ({unit})" if unit else axis] = like[name].variable.set_dims(dict(like.sizes)).values.ravel()
    return pd.DataFrame(columns)


def domain_of(contents: Contents) -> str:
    grid = contents.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )
