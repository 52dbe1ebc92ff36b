"""The command that compares methods."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from enfpde.cli.options import Workdir
from enfpde.cli.output import print_sheet
from enfpde.configuration.recipes import DEFAULT_PRESET


def reproduce(
    experiments: Annotated[
        list[str] | None, Argument(help="Names or TOML paths; all of the paper's by default.")
    ] = None,
    preset: Annotated[str, Option(help="smoke, quick or paper.")] = DEFAULT_PRESET,
    seed: Annotated[
        list[int] | None, Option(min=0, max=2**32 - 1, help="Repeat it for several; by default the experiment's.")
    ] = None,
    cfdbench: Annotated[Path | None, Option(metavar="FOLDER", help="Where CFDBench's problems lie.")] = None,
    workdir: Workdir = Path(),
) -> None:
    """Run the paper's experiments, into reports/PRESET/index.html."""
    from enfpde.experiments import reproduce as stage
    from enfpde.experiments.work import ExperimentRunner

    for title, sheets in stage.reproduce(experiments or [], seed or [], ExperimentRunner(workdir, preset, cfdbench)):
        print(title if sheets else f"{title}: not run")
        for sheet in sheets:
            print_sheet(*sheet)
