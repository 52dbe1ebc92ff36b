"""The points at which a forecast is wanted, from a table, a mesh or gridded data."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.data.crs import Crs, differ, transform
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import coordinates_in, grid_mapping_of, unit_of
from enfpde.data.readers.intake.gathering import gather
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.wanted import wanted_in
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.positions import true_positions
from enfpde.data.readers.tables.sites import read_sites
from enfpde.data.units import labelled
from enfpde.geometry.grid import Grid
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError, listed
from enfpde.models.fitted_run import FittedRun
from enfpde.report.summary import surprises
from enfpde.stages.forecast.inputs.expectations import account_for, expected_by, mesh_of


class Targets(NamedTuple):
    """The points at which a forecast is wanted, with all that their file says of them."""

    mesh: Grid  # in the run's units
    labels: pd.DataFrame  # the columns that name them
    like: xr.DataArray | None = None  # the coordinates of the gridded data that they are the points of
    covariates: pd.DataFrame | None = None  # those that a table gives
    records: Sequence[Series] = ()  # the covariates of gridded data
    times: Float[np.ndarray, " rows"] | None = None  # of each row, if the table says when it is wanted
    clock: Clock | None = None
    crs: Crs | None = None  # of `like`


def read_targets(
    source: formats.Input, fitted: FittedRun, timed: bool = False, stations: formats.Input | None = None
) -> Targets:
    """Read a table, the nodes of a mesh, or the coordinates of gridded data.

    A table's rows may be `timed`, and may name some of the `stations` in place of positions.
    """
    account = account_for(fitted)
    points, *others = formats.read(source, account)
    cells = like = crs = None
    records = []
    if isinstance(points, Source):
        data = points.data
        records = _covariates_in(source, points, fitted, account)
        cells = points.cells
        if cells is None:
            crs = _crs_of(data, fitted)
            like = _places_in(points, crs, fitted)
            points = _points_of(like, crs, fitted).assign(**_text_covariates(data, like, fitted))
        else:
            points = pd.DataFrame({axis: nodes for axis, nodes in data.coords.items() if nodes.dims == ("point",)})
    if others:
        raise InputError(f"{source} holds several sets of points. Give one.")

    options = ImportOptions(stations=stations)
    places, labels, covariates, clock = read_sites(points, options, expected_by(fitted), account, timed)
    for line in surprises(account.record()):
        notice(f"In the table of points: {line}", style="yellow")
    if isinstance(points, Path) and (unused := account.left_out()):
        notice(f"In the table of points, these columns name no site and are left out: {listed(unused)}.")
    if account.losses_of("rows"):  # the points that are left no longer make the mesh or the grid
        cells = like = None
    times = None if clock is None else places["time"].to_numpy()
    return Targets(mesh_of(fitted, places, cells), labels, like, covariates, records, times, clock, crs)


def _covariates_in(given: formats.Input, source: Source, fitted: FittedRun, account: Account) -> list[Series]:
    names = tuple(fitted.run.dataset["covariates"])
    if not (names and wanted_in(source.data, names)):
        return []
    options = ImportOptions(variables=names, covariates=names)
    return gather([given], options, expected_by(fitted), account).maps


def _crs_of(data: xr.Dataset, fitted: FittedRun) -> Crs | None:
    """Return the reference system of gridded data. Where it states none, it is taken to be the run's."""
    own = coordinates_in(data)
    units = {axis: unit_of(data[name].attrs) for axis, name in own.items()}
    stated = grid_mapping_of(data)
    if (expected := fitted.run.crs) is None:
        return Crs.of(own.keys() & fitted.grid.axes.keys(), units, stated)
    if own.keys() >= set(expected.axes):
        return Crs.of(expected.axes, units, stated or expected.grid_mapping)
    return Crs.of(own, units, stated)


def _places_in(source: Source, crs: Crs | None, fitted: FittedRun) -> xr.DataArray:
    """Return an empty array on the coordinates of gridded data. Its attributes name the coordinate of each axis."""
    data = source.data
    axes = list(fitted.grid.axes)
    if crs:
        axes[:2] = crs.axes
    found = {axis: name for axis, name in coordinates_in(data).items() if axis in axes}
    if lacking := [axis for axis in axes if axis not in found]:
        raise InputError(f"{source.label} has no coordinate {lacking[0]}. It has {listed(data.variables)}.")
    coordinates = xr.Dataset(coords={found[axis]: data.variables[found[axis]] for axis in axes})
    order = [*(dim for each in data.data_vars.values() for dim in each.dims), *data.dims]
    sizes = {dim: data.sizes[dim] for dim in order if dim in coordinates.dims}
    return xr.DataArray(np.broadcast_to(0, list(sizes.values())), coordinates.coords, list(sizes), attrs=found)


def _text_covariates(data: xr.Dataset, like: xr.DataArray, fitted: FittedRun) -> dict[str, np.ndarray]:
    """Return the categories that gridded data gives as text, with a value for each of its points."""
    texts = {
        str(name): each
        for name, each in data.variables.items()
        if each.dtype.kind in "OUST" and set(each.dims) <= set(like.dims)
    }
    names = {name: find(name, texts) for name in fitted.run.dataset["covariates"]}
    return {name: texts[own].set_dims(dict(like.sizes)).values.ravel() for name, own in names.items() if own}


def _points_of(like: xr.DataArray, crs: Crs | None, fitted: FittedRun) -> pd.DataFrame:
    """Return the points of gridded data as a table, in the run's reference system."""
    positions = {
        axis: like[name].variable.set_dims(dict(like.sizes)).values.ravel() for axis, name in like.attrs.items()
    }
    units = {axis: unit_of(like[name].attrs) for axis, name in like.attrs.items()}
    if crs and (expected := fitted.run.crs) and differ(crs, expected):
        positions = transform(true_positions(positions, units, {})[0], crs, expected)
        units |= dict.fromkeys(expected.axes, expected.unit)
    return pd.DataFrame({labelled(axis, units[axis]): nodes for axis, nodes in positions.items()})
