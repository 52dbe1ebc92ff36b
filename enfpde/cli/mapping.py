"""The commands that go from a file to a map, or to a filled file."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from enfpde.cli.import_flags import Files, listed, with_import_flags
from enfpde.cli.options import Workdir
from enfpde.cli.process import hide_dask

Plot = Annotated[Path | None, Option(help="A .png, .pdf, .svg or .html to draw; a .png beside --out by default.")]
UsedRun = Annotated[str | None, Option("--run", metavar="RUN", help="Use this run, in place of a new fit.")]
Name = Annotated[str | None, Option(help="Of the dataset and the run; by default it follows from the files.")]
Replace = Annotated[bool, Option("--overwrite", help="Replace files that enfpde did not write, and what has --name.")]


@with_import_flags
def interpolate(
    files: Files,
    out: Annotated[Path, Option(help="A .csv, .parquet, .nc, .zarr, .tif or .vtu to write.")],
    at: Annotated[Path | None, Option(help="A table of points, with any times, or a grid or mesh.")] = None,
    grid: Annotated[int | None, Option(metavar="N", help="A regular grid, N points along its longer side.")] = None,
    times: Annotated[str | None, Option(metavar="T1,T2,...", help="Dates to map; every frame by default.")] = None,
    plot: Plot = None,
    run: UsedRun = None,
    name: Name = None,
    options: Any = None,
    overwrite: Replace = False,
    workdir: Workdir = Path(),
) -> None:
    """Map readings with error bars: import, fit and forecast in one."""
    hide_dask()
    from enfpde.cli.own_data import tell
    from enfpde.stages import interpolate as stage
    from enfpde.stages.one_command import Job
    from enfpde.workspace.shelves import Workspace

    job = Job(files, options, Workspace(workdir), out, plot, run, name, overwrite)
    stage.interpolate(job, at, grid, listed(times), tell)
    print(*filter(None, [out, job.picture]), sep="\n")


@with_import_flags
def fill(
    files: Files,
    out: Annotated[Path, Option(help="A .csv for a table, and a .nc or .zarr for gridded data.")],
    plot: Plot = None,
    run: UsedRun = None,
    name: Name = None,
    workers: Annotated[int | None, Option(min=1, max=4096, help="Tiles at work at once; two by default.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Fill the tiles on this Dask cluster.")] = None,
    options: Any = None,
    overwrite: Replace = False,
    workdir: Workdir = Path(),
) -> None:
    """Write a file again with its gaps filled, and error bars on what was filled."""
    from enfpde.stages import fill as stage
    from enfpde.stages.one_command import Job
    from enfpde.workspace.shelves import Workspace

    job = Job(files, options, Workspace(workdir), out, plot, run, name, overwrite)
    stage.fill(job, stage.WorkerPlan(workers, scheduler))
    print(*filter(None, [out, job.picture]), sep="\n")
