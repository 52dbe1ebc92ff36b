"""The commands that do work."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Workdir = Annotated[Path, Option(help="The folder that holds data/ and runs/.")]
Preset = Annotated[str, Option(help="smoke, quick or paper.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a recipe setting.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Discard what exists under this name.")]
Seed = Annotated[int | None, Option(help="The random seed; 0 unless the recipe sets it.")]


def generate(
    problem: Annotated[
        str, Argument(help="heat-plane, navier-stokes, heat-sphere, shallow-water, convection, or a recipe.")
    ],
    preset: Preset = "quick",
    solver: Annotated[str, Option(help="reference: py-pde or Dedalus.")] = "reference",
    workers: Annotated[int | None, Option(min=1, help="Solver processes; one per core by default.")] = None,
    seed: Seed = None,
    name: Annotated[str | None, Option(help="The dataset's name; PROBLEM[-PRESET] by default.")] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    workdir: Workdir = Path(),
) -> None:
    """Solve a problem from many random starts, into data/NAME.zarr."""
    from enfpde.errors import unknown
    from enfpde.recipes import load_recipe, parse_overrides
    from enfpde.stages import generate as stage
    from enfpde.stages.workspace import Workspace

    if solver != "reference":
        raise unknown("solver", solver, ["reference"])
    assignments = [*(overrides or []), *([] if seed is None else [f"generate.seed={seed}"])]
    plan = stage.plan_generate(load_recipe(problem, preset, parse_overrides(assignments, ["generate"])))
    print(stage.generate(plan, Workspace(workdir), name, workers, overwrite).path)
