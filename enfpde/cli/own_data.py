"""The commands that take a user's files."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from enfpde.cli.options import Overwrite, Workdir
from enfpde.cli.output import print_lines
from enfpde.errors import InputError
from enfpde.geometry.outlines import CHOICES

RunName = Annotated[str, Argument(help="A run's name, or the path of its folder.")]
Replace = Annotated[bool, Option("--overwrite", help="Replace files that enfpde did not write.")]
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
    cycle: Annotated[
        list[int] | None, Option(metavar="FRAMES", help="The length of a cycle, such as a day; may be repeated.")
    ] = None,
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
    run: RunName,
    out: Annotated[Path, Option(help="A .csv, .nc, .zarr or .vtu to write.")],
    observations: Annotated[
        Path | None, Option("--from", help="A table of readings, a gridded file, or a steady study's designs.")
    ] = None,
    times: Annotated[str | None, Option(metavar="T1,T2,...", help="Dates, or leads from the earliest reading.")] = None,
    leads: Annotated[str | None, Option(metavar="L1,L2,...", help="From the latest reading, as in 6h,1d,3mo.")] = None,
    at: Annotated[Path | None, Option(help="A table of points, or a mesh; the training grid by default.")] = None,
    grid: Annotated[int | None, Option(metavar="N", help="A regular grid, N points along its longer side.")] = None,
    forcing: Annotated[Path | None, Option(help="A table or gridded file with the time and each forcing.")] = None,
    plot: Annotated[Path | None, Option(help="Maps to draw as .png, .pdf or .svg, or to animate as .gif.")] = None,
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
    overwrite: Replace = False,
    workdir: Workdir = Path(),
) -> None:
    """Forecast values and error bars, from observations, at any points and times."""
    from enfpde.console import notice
    from enfpde.data.readers.options import ImportOptions
    from enfpde.models.contents import Contents
    from enfpde.stages import forecast as stage
    from enfpde.workspace.shelves import Workspace

    def tell(prediction: stage.AbstractPrediction) -> None:
        for heading, text in prediction.lines():
            notice(f"{heading}: {text}")

    request = stage.Request(
        observations,
        _listed(times),
        _listed(leads),
        at,
        grid,
        forcing,
        ImportOptions.parse(_reading(dims, select, time, mask, missing), "forecast"),
        error_bars=std,
        members=members,
        seed=seed,
        chances={"above": _pairs(above, "--above", "t=300"), "below": _pairs(below, "--below", "t=273")},
        quantiles=quantiles or (),
        keep_all=keep_all,
        state=state,
        save_state=save_state,
        rejected=rejected,
        overwrite=overwrite,
    )
    stage.forecast(Contents(Workspace(workdir).runs.finished(run)), request, tell, out, plot)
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
    from enfpde.models.contents import Contents
    from enfpde.stages.place import place_to_files
    from enfpde.workspace.shelves import Workspace

    place_to_files(Contents(Workspace(workdir).runs.finished(run)), count, [existing, among, at], out, plot, overwrite)
    print(*filter(None, [out, plot]), sep="\n")


def _reading(
    dims: str | None, select: list[str] | None, time: str | None, mask: str | None, missing: list[str] | None
) -> dict[str, Any]:
    chosen = dict(_pairs(select, "--select", "level=500"))
    return {"dims": _listed(dims), "select": chosen, "time": time, "mask": mask, "missing": missing or []}


def _listed(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _pairs(assignments: list[str] | None, flag: str, example: str) -> list[tuple[str, str]]:
    pairs = [assignment.partition("=") for assignment in assignments or []]
    for name, _, value in pairs:
        if not value.strip():
            raise InputError(f"{flag} takes a name and a value, as in {example}, not {name!r}.")
    return [(name.strip(), value.strip()) for name, _, value in pairs]
