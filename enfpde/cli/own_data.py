"""The commands that take a user's files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from enfpde.cli.options import Overwrite, Workdir
from enfpde.cli.output import print_lines
from enfpde.errors import InputError
from enfpde.geometry.outlines import CHOICES

Dims = Annotated[str | None, Option(metavar="A,B,C", help="What each axis is, in the file's order, as in time,y,x.")]
Select = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Keep one slice, as in level=500.")]
Time = Annotated[str | None, Option(metavar="NAME", help="The variable or columns that say when the values hold.")]
Mask = Annotated[str | None, Option(metavar="V", help="A variable that is zero where there are no values.")]
Missing = Annotated[list[str] | None, Option(metavar="[FIELD=]CODE", help="A number that stands for a gap, or none.")]


def import_data(
    files: Annotated[list[Path], Argument(help="Files or folders: gridded data, or tables of readings.")],
    name: Annotated[str | None, Option(help="The dataset's name.")] = None,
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
    time: Time = None,
    mask: Mask = None,
    missing: Missing = None,
    parameters: Annotated[
        list[str] | None, Option("--parameter", metavar="V", help="A number that describes each trajectory.")
    ] = None,
    forcing: Annotated[
        list[str] | None, Option(metavar="V", help="A number or field that is known at all times, and not forecast.")
    ] = None,
    vectors: Annotated[
        list[str] | None, Option("--vector", metavar="U,V[,W]", help="Fields that are the components of a vector.")
    ] = None,
    periodic: Annotated[
        list[str] | None, Option(metavar="AXIS", help="An axis whose ends join, or none; inferred by default.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what it would make of the files, and stop.")] = False,
    overwrite: Overwrite = False,
    workdir: Workdir = Path(),
) -> None:
    """Read your own data into data/NAME.zarr."""
    from enfpde.data.readers.options import ImportOptions
    from enfpde.report.summary import Summary
    from enfpde.stages import importing
    from enfpde.workspace.shelves import Workspace

    given: dict[str, Any] = {
        "variables": variables or [],
        "parameters": parameters or [],
        "forcing": forcing or [],
        "vectors": vectors or [],
        "periodic": _listed(",".join(periodic or [])),
        "geometry": geometry,
        "cycle": cycle,
    }
    given |= {"skip": skip, "take": take, "withhold": withhold, **_reading(dims, select, time, mask, missing)}
    options = ImportOptions.parse(given, "import")
    if dry_run:
        print_lines(importing.dry_run(files, options).lines())
    elif name is None:
        raise InputError("Give the dataset a --name, or only look at the files with --dry-run.")
    else:
        dataset = importing.import_data(files, name, options, Workspace(workdir), overwrite)
        print_lines(Summary.of(dataset).lines())
        print(dataset.path)


def forecast(
    run: Annotated[str, Argument(help="A run's name, or the path of its folder.")],
    out: Annotated[Path, Option(help="A .csv, .nc, .zarr or .vtu to write.")],
    observations: Annotated[
        Path | None, Option("--from", help="A table of readings, a gridded file, or a steady study's designs.")
    ] = None,
    times: Annotated[str | None, Option(metavar="T1,T2,...", help="Dates, or leads from the earliest reading.")] = None,
    at: Annotated[Path | None, Option(help="A table of points, or a mesh; the training grid by default.")] = None,
    forcing: Annotated[Path | None, Option(help="A table or gridded file with the time and each forcing.")] = None,
    plot: Annotated[Path | None, Option(help="Maps to draw as .png, .pdf or .svg, or to animate as .gif.")] = None,
    std: Annotated[bool, Option(help="Add error bars, which take most of the time.")] = True,
    dims: Dims = None,
    select: Select = None,
    time: Time = None,
    mask: Mask = None,
    missing: Missing = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are no earlier forecast.")] = False,
    workdir: Workdir = Path(),
) -> None:
    """Forecast values and error bars, from observations, at any points and times."""
    from enfpde.data.readers.options import ImportOptions
    from enfpde.models.contents import Contents
    from enfpde.stages.forecast import Inputs, forecast_to_files
    from enfpde.workspace.shelves import Workspace

    contents = Contents(Workspace(workdir).runs.finished(run))
    options = ImportOptions.parse(_reading(dims, select, time, mask, missing), "forecast")
    forecast_to_files(contents, Inputs(observations, _listed(times), at, forcing, options), std, out, plot, overwrite)
    print(*filter(None, [out, plot]), sep="\n")


def _reading(
    dims: str | None, select: list[str] | None, time: str | None, mask: str | None, missing: list[str] | None
) -> dict[str, Any]:
    return {"dims": _listed(dims), "select": _pairs(select), "time": time, "mask": mask, "missing": missing or []}


def _listed(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _pairs(assignments: list[str] | None) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    for axis, _, value in pairs:
        if not value.strip():
            raise InputError(f"--select takes AXIS=VALUE, as in level=500, not {axis!r}.")
    return {axis.strip(): value.strip() for axis, _, value in pairs}
