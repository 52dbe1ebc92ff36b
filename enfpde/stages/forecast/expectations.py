"""What a run expects of the files that it is given, and the points at which it is asked to forecast."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from enfpde.console import notice
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source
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
    wanted = {"variables": (*about["fields"], *about["static"]), "parameters": tuple(about["parameters"])}
    missing = (*about["import"].get("missing", ()), *options.missing)
    return options.model_copy(update=wanted | {"geometry": about["geometry"], "missing": missing})


def mesh_of(contents: Contents, places: pd.DataFrame, cells: np.ndarray | None = None) -> Grid:
    axes = {axis: places[axis].to_numpy() for axis in contents.grid.axes}
    return Grid(contents.grid.geometry, axes, True, contents.grid.periodic, cells)


def sites_in(source: Path | pd.DataFrame, contents: Contents) -> Sites:
    """From a table, or the nodes of a mesh."""
    account, cells = Account(), None
    found, *others = formats.read(source, account)
    if isinstance(found, Source) and found.cells is not None:
        cells, found = (
            found.cells,
            pd.DataFrame({axis: each for axis, each in found.data.coords.items() if each.dims == ("point",)}),
        )
    if others or isinstance(found, Source):
        raise InputError(f"{source} is no table of points, and no mesh. Save its coordinates as CSV.")
    places, labels = read_sites(found, expected_by(contents), account)
    for line in surprises(account.record()):
        notice(f"In the table of points: {line}", style="yellow")
    if unused := [name for name in account.left_out() if isinstance(found, Path)]:
        notice(f"In the table of points, these columns name no site and are left out: {listed(unused)}.")
    return Sites(mesh_of(contents, places, None if account.losses_of("rows") else cells), labels)


def domain_of(contents: Contents) -> str:
    grid = contents.grid
    return ", ".join(
        f"{axis} {low:.4g} to {high:.4g}" for axis, (low, high) in zip(grid.axes, grid.bounds, strict=True)
    )
