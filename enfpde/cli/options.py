"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

Workdir = Annotated[Path, Option(help="The folder that holds data/ and runs/.")]
Preset = Annotated[str, Option(help="smoke, quick, timed, best or paper.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe setting.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what exists under this name, once the new is finished.")
]
OwnModels = Annotated[
    list[Path] | None, Option("--model", metavar="FILE.py", help="The file of your own model, for a run of it.")
]
Seed = Annotated[int | None, Option(help="The random seed; 0 unless the recipe sets it.")]
