"""The commands that take a user's files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from enfpde.cli.options import Overwrite, Workdir
from enfpde.cli.output import print_lines
from enfpde.errors import InputError
from enfpde.geometry.outlines import CHOICES

Dims = Annotated[str | None, Option(metavar="A,B,C", help="What each axis is, in the file's order, as in time,y,x.")]
Select = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Keep one slice, as in level=500.")]


def import_data(
    files: Annotated[list[Path], Argument(help="Files or folders: gridded data, or tables of readings.")],
    name: Annotated[str, Option(help="The dataset's name.")],
    variables: Annotated[list[str] | None, Option("--var", help="A variable to take; all by default.")] = None,
    dims: Dims = None,
    geometry: Annotated[str | None, Option(help=f"{CHOICES}; inferred by default.")] = None,
    cycle: Annotated[int | None, Option(metavar="FRAMES", help="The length of a daily or yearly cycle.")] = None,
    skip: Annotated[int, Option(metavar="FRAMES", help="Drop so many from the start of each trajectory.")] = 0,
    select: Select = None,
    take: Annotated[int | None, Option(metavar="TRAJECTORIES", help="Keep only the first so many.")] = None,
    withhold: Annotated[
        float | None, Option(metavar="FRACTION", help="Keep this share of the points out of train and val.")
    ] = None,
    overwrite: Overwrite = False,
    workdir: Workdir = Path(),
) -> None:
    """Read your own data into data/NAME.zarr."""
    from enfpde import api
    from enfpde.data.dataset import Dataset
    from enfpde.report.summary import summary
    from enfpde.workspace.shelves import Workspace

    api.import_data(
        files,
        name,
        variables=variables or [],
        dims=_listed(dims),
        geometry=geometry,
        cycle=cycle,
        skip=skip,
        select=_pairs(select),
        take=take,
        withhold=withhold,
        overwrite=overwrite,
        workdir=workdir,
    )
    path = Workspace(workdir).datasets.path_for(name)
    print_lines(summary(Dataset(path)))
    print(path)


def forecast(
    run: Annotated[str, Argument(help="A run's name, or the path of its folder.")],
    observations: Annotated[Path, Option("--from", help="A table of readings, or a gridded file.")],
    times: Annotated[str, Option(metavar="T1,T2,...", help="Dates, or leads from the earliest reading.")],
    out: Annotated[Path, Option(help="A .csv, .nc or .zarr to write.")],
    at: Annotated[Path | None, Option(help="A table of points; the training grid by default.")] = None,
    plot: Annotated[Path | None, Option(help="Maps to draw as .png, .pdf or .svg, or to animate as .gif.")] = None,
    std: Annotated[bool, Option(help="Add error bars, which take most of the time.")] = True,
    dims: Dims = None,
    select: Select = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are no earlier forecast.")] = False,
    workdir: Workdir = Path(),
) -> None:
    """Forecast values and error bars, from observations, at any points and times."""
    from enfpde.data.readers.intake.options import ImportOptions
    from enfpde.models.contents import Contents
    from enfpde.stages.forecast import forecast_to_files
    from enfpde.workspace.shelves import Workspace

    contents = Contents(Workspace(workdir).runs.finished(run))
    options = ImportOptions.parse({"dims": _listed(dims), "select": _pairs(select)}, "forecast")
    forecast_to_files(contents, observations, _listed(times), options, std, at, out, plot, overwrite)
    print(*filter(None, [out, plot]), sep="\n")


def _listed(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _pairs(assignments: list[str] | None) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    for axis, _, value in pairs:
        if not value.strip():
            raise InputError(f"--select takes AXIS=VALUE, as in level=500, not {axis!r}.")
    return {axis.strip(): value.strip() for axis, _, value in pairs}
