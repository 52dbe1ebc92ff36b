"""The flags that say how to read a user's files, which `import`, `interpolate` and `fill` all take."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from enfpde.geometry.outlines import CHOICES
from enfpde.messages.errors import InputError

Files = Annotated[list[Path], Argument(help="Files or folders: gridded data, or tables of readings.")]
Dims = Annotated[str | None, Option(metavar="A,B,C", help="What each axis is, in the file's order, as in time,y,x.")]
Select = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Keep one slice, as in level=500.")]
Time = Annotated[str | None, Option(metavar="NAME", help="The variable or columns that say when the values hold.")]
Mask = Annotated[
    str | None, Option(metavar="V", help="A variable, such as land or sea, that marks where there are no values.")
]
Missing = Annotated[list[str] | None, Option(metavar="[FIELD=]CODE", help="A number that stands for a gap, or none.")]
Stations = Annotated[Path | None, Option(help="A table of positions, for tables that only name their stations.")]


def _import_options(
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
    covariates: Annotated[
        list[str] | None,
        Option("--covariate", metavar="V", help="A variable or gridded file that is known wherever a value is wanted."),
    ] = None,
    test_from: Annotated[
        str | None, Option(metavar="TIME", help="Where test begins; the last fifth by default.")
    ] = None,
    crs: Annotated[
        str | None, Option(metavar="CODE", help="The projection of x and y where a file states none, as in EPSG:28992.")
    ] = None,
    stations: Stations = None,
) -> Any:
    from enfpde.data.readers.options import ImportOptions

    given = {
        "variables": variables or [],
        "parameters": parameters or [],
        "forcing": forcing or [],
        "covariates": covariates or [],
        "vectors": vectors or [],
        "periodic": listed(",".join(periodic or [])),
        "geometry": geometry,
        "cycle": cycle,
        "skip": skip,
        "take": take,
        "withhold": withhold,
        "test_from": test_from,
        "crs": crs,
    }
    return ImportOptions.parse(given | reading(dims, select, time, mask, missing, stations), "import")


def with_import_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these flags in the place of its parameter `options`, which then gets what they say."""
    flags = signature(_import_options).parameters

    @wraps(command)
    def parsed(**given: Any) -> None:
        options = _import_options(**{name: given.pop(name) for name in flags})
        command(**given, options=options)

    own = signature(command).parameters
    merged = [each for name in own for each in (flags.values() if name == "options" else [own[name]])]
    parsed.__signature__ = signature(command).replace(  # type: ignore[attr-defined]
        parameters=[each.replace(kind=Parameter.KEYWORD_ONLY) for each in merged]
    )
    parsed.__annotations__ = {each.name: each.annotation for each in merged}
    return parsed


def reading(
    dims: str | None,
    select: list[str] | None,
    time: str | None,
    mask: str | None,
    missing: list[str] | None,
    stations: Path | None,
) -> dict[str, Any]:
    chosen = dict(pairs(select, "--select", "level=500"))
    return {
        "dims": listed(dims),
        "select": chosen,
        "time": time,
        "mask": mask,
        "missing": missing or [],
        "stations": stations,
    }


def listed(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def pairs(assignments: list[str] | None, flag: str, example: str) -> list[tuple[str, str]]:
    parts = [assignment.partition("=") for assignment in assignments or []]
    for name, _, value in parts:
        if not value.strip():
            raise InputError(f"{flag} takes a name and a value, as in {example}, not {name!r}.")
    return [(name.strip(), value.strip()) for name, _, value in parts]
