"""The commands that do work."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from enfpde.cli.options import Overrides, Overwrite, OwnModels, Preset, Seed, Workdir
from enfpde.cli.output import print_results
from enfpde.cli.process import split_cores
from enfpde.configuration.recipes import DEFAULT_PRESET, load_recipe, nest, parse_assignments, stage_overrides
from enfpde.geometry.outlines import CHOICES


def generate(
    problem: Annotated[
        str, Argument(help="A shipped problem, such as heat-plane or navier-stokes, or a .py file or a recipe.")
    ],
    preset: Preset = DEFAULT_PRESET,
    solver: Annotated[str | None, Option(help="reference (py-pde or Dedalus; the default) or jax.")] = None,
    workers: Annotated[
        int | None, Option(min=1, max=4096, help="Solvers at work at once; one per core by default.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Solve on this Dask cluster.")] = None,
    seed: Seed = None,
    name: Annotated[str | None, Option(help="The dataset's name; PROBLEM or PROBLEM-PRESET by default.")] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    workdir: Workdir = Path(),
) -> None:
    """Solve a problem from many random starts, into data/NAME.zarr."""
    from enfpde.stages import generate as stage
    from enfpde.stages.generate.plan import plan_generate
    from enfpde.workspace.shelves import Workspace

    changes = stage_overrides("generate", parse_assignments(overrides or []), seed=seed, solver=solver)
    plan = plan_generate(load_recipe(problem, preset, changes))
    print(stage.generate(plan, Workspace(workdir), name, workers, overwrite, scheduler).path)


def fit(
    dataset: Annotated[str | None, Argument(help="A name or path; by default the one finished last.")] = None,
    geometry: Annotated[str | None, Option(help=f"Take a dataset on the {CHOICES}.")] = None,
    model: Annotated[
        str | None,
        Option(help="anchored (the default), paper, dino, fno, gfno, cnode, transolver, or your own FILE.py."),
    ] = None,
    symmetry: Annotated[
        str | None, Option(help="se2, translation, so3, axial or none; by default the dataset's.")
    ] = None,
    preset: Annotated[str | None, Option(help="smoke, quick, timed, best or paper; by default the dataset's.")] = None,
    seed: Seed = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start from this run's weights.")] = None,
    all_data: Annotated[bool, Option("--all-data", help="Learn from test too, for use in earnest.")] = False,
    name: Annotated[str | None, Option(help="The run's name; DATASET-MODEL-SYMMETRY-sSEED by default.")] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Fit on several hosts, each running this command. The first's.")
    ] = None,
    process: Annotated[
        str | None, Option(metavar="I/N", help="Which of the hosts' processes this is, from 0; Slurm's by default.")
    ] = None,
    workdir: Workdir = Path(),
) -> None:
    """Train a model on a dataset, into runs/NAME."""
    if coordinator is None:
        split_cores()
    from enfpde import api
    from enfpde.training.devices import join_hosts

    join_hosts(coordinator, process)
    fitted = api.fit(
        dataset,
        model=model,
        symmetry=symmetry,
        geometry=geometry,
        preset=preset,
        seed=seed,
        init=init,
        all_data=all_data,
        name=name,
        settings=parse_assignments(overrides or []),
        overwrite=overwrite,
        workdir=workdir,
    )
    print(fitted.path)


def evaluate(
    runs: Annotated[list[str] | None, Argument(help="Names or paths; by default the run finished last.")] = None,
    sparse: Annotated[
        list[float] | None, Option(metavar="FRACTION", help="Also forecast from this share of the points.")
    ] = None,
    history: Annotated[int, Option(metavar="FRAMES", help="Forecast from so many frames, the last being frame 0.")] = 1,
    data: Annotated[str | None, Option(metavar="DATASET", help="Score on another dataset.")] = None,
    models: OwnModels = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    workdir: Workdir = Path(),
) -> None:
    """Score runs beside simple baselines, and write a page of tables and pictures."""
    from enfpde.stages.evaluate import evaluate_named
    from enfpde.workspace.shelves import Workspace

    rows = evaluate_named(runs or [], sparse or [], history, Workspace(workdir), data, models or [])
    if as_json:
        print(json.dumps({"results": rows}))
    else:
        print_results(rows)


def run(
    recipe: Annotated[str, Argument(help="A problem's name or .py file, or a recipe's TOML file.")],
    preset: Preset = DEFAULT_PRESET,
    overrides: Overrides = None,
    workdir: Workdir = Path(),
) -> None:
    """Generate, fit and evaluate, as a recipe says."""
    split_cores()
    from enfpde.stages.run import run_recipe
    from enfpde.workspace.shelves import Workspace

    print_results(run_recipe(load_recipe(recipe, preset, nest(parse_assignments(overrides or []))), Workspace(workdir)))
