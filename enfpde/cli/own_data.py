"""The commands that take a user's files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from enfpde.cli.import_flags import (
    Dims,
    Files,
    Mask,
    Missing,
    Select,
    Stations,
    Time,
    listed,
    pairs,
    reading,
    with_import_flags,
)
from enfpde.cli.options import Overwrite, OwnModels, Workdir
from enfpde.cli.output import print_lines
from enfpde.cli.process import hide_dask
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError

if TYPE_CHECKING:
    from enfpde.stages.forecast import AbstractPrediction

RunName = Annotated[str, Argument(help="A run's name, or the path of its folder.")]
Replace = Annotated[bool, Option("--overwrite", help="Replace files that enfpde did not write.")]


@with_import_flags
def import_data(
    files: Files,
    name: Annotated[str | None, Option(help="The dataset's name.")] = None,
    options: Any = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what it would make of the files, and stop.")] = False,
    overwrite: Overwrite = False,
    workdir: Workdir = Path(),
) -> None:
    """Read your own data into data/NAME.zarr."""
    from enfpde.report.summary import Summary
    from enfpde.stages import importing
    from enfpde.workspace.shelves import Workspace

    if dry_run:
        print_lines(importing.dry_run(files, options).lines())
    elif name is None:
        raise InputError("Give the dataset a --name, or only look at the files with --dry-run.")
    else:
        dataset = importing.import_data(files, name, options, Workspace(workdir), overwrite)
        print_lines(Summary.of(dataset).lines())
        print(dataset.path)


def forecast(
    run: RunName,
    out: Annotated[Path, Option(help="A .csv, .parquet, .nc, .zarr, .tif or .vtu to write.")],
    observations: Annotated[
        list[Path] | None,
        Option(
            "--from",
            help="Readings, as a table or gridded file, or a steady study's designs. Repeat it to add covariates.",
        ),
    ] = None,
    times: Annotated[str | None, Option(metavar="T1,T2,...", help="Dates, or leads from the earliest reading.")] = None,
    leads: Annotated[str | None, Option(metavar="L1,L2,...", help="From the latest reading, as in 6h,1d,3mo.")] = None,
    at: Annotated[
        Path | None, Option(help="A table of points, with any times, or a mesh; the training grid by default.")
    ] = None,
    grid: Annotated[int | None, Option(metavar="N", help="A regular grid, N points along its longer side.")] = None,
    forcing: Annotated[Path | None, Option(help="A table or gridded file with the time and each forcing.")] = None,
    plot: Annotated[
        Path | None, Option(help="Maps to draw as .png, .pdf or .svg, to animate as .gif, or to explore as .html.")
    ] = None,
    std: Annotated[bool, Option(help="Add error bars. From few readings they take most of the time.")] = True,
    members: Annotated[int | None, Option(metavar="N", help="Add so many coherent fields that may come.")] = None,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Of the members.")] = 0,
    above: Annotated[list[str] | None, Option(metavar="FIELD=VALUE", help="Add the chance of more.")] = None,
    below: Annotated[list[str] | None, Option(metavar="FIELD=VALUE", help="Add the chance of less.")] = None,
    quantiles: Annotated[
        list[float] | None, Option("--quantile", metavar="Q", help="Add a quantile, as in 0.05.")
    ] = None,
    state: Annotated[Path | None, Option(help="Go on from this saved state.")] = None,
    save_state: Annotated[Path | None, Option(help="A .npz from which the next forecast can go on.")] = None,
    rejected: Annotated[Path | None, Option(help="A .csv for the readings that are set aside.")] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Use every reading, however implausible.")] = False,
    dims: Dims = None,
    select: Select = None,
    time: Time = None,
    mask: Mask = None,
    missing: Missing = None,
    stations: Stations = None,
    models: OwnModels = None,
    overwrite: Replace = False,
    workdir: Workdir = Path(),
) -> None:
    """Forecast values and error bars, from observations, at any points and times."""
    if not models:  # whose code may import anything
        hide_dask()
    from enfpde.data.readers.options import ImportOptions
    from enfpde.inference.programs import traces_kept
    from enfpde.models.fitted_run import FittedRun
    from enfpde.stages import forecast as stage
    from enfpde.workspace.runs import Run
    from enfpde.workspace.shelves import Workspace

    request = stage.Request(
        observations or [],
        listed(times),
        listed(leads),
        at,
        grid,
        [forcing] if forcing else [],
        ImportOptions.parse(reading(dims, select, time, mask, missing, stations), "forecast"),
        error_bars=std,
        members=members,
        seed=seed,
        chances={"above": pairs(above, "--above", "t=300"), "below": pairs(below, "--below", "t=273")},
        quantiles=quantiles or (),
        keep_all=keep_all,
        state=state,
        save_state=save_state,
        rejected=rejected,
        overwrite=overwrite,
    )
    found = Workspace(workdir).runs.finished(run)
    with traces_kept():
        stage.forecast(FittedRun(Run(found.path, models or [])), request, tell, out, plot)
    print(*filter(None, [out, plot, rejected, save_state]), sep="\n")


def place(
    run: RunName,
    count: Annotated[int, Option(metavar="K", help="How many sensors to place.")],
    out: Annotated[Path, Option(help="A .csv for their sites, best first.")],
    existing: Annotated[Path | None, Option("--from", help="A table of the sensors that stand already.")] = None,
    among: Annotated[Path | None, Option(help="The sites to choose from; the whole domain by default.")] = None,
    at: Annotated[Path | None, Option(help="The sites whose error counts; the whole domain by default.")] = None,
    plot: Annotated[Path | None, Option(help="A map to draw as .png, .pdf or .svg.")] = None,
    overwrite: Replace = False,
    workdir: Workdir = Path(),
) -> None:
    """Choose where the next sensors should stand."""
    from enfpde.models.fitted_run import FittedRun
    from enfpde.stages.place import place_to_files
    from enfpde.workspace.shelves import Workspace

    place_to_files(FittedRun(Workspace(workdir).runs.finished(run)), count, [existing, among, at], out, plot, overwrite)
    print(*filter(None, [out, plot]), sep="\n")


def tell(prediction: "AbstractPrediction") -> None:
    for heading, text in prediction.lines():
        notice(f"{heading}: {text}")
