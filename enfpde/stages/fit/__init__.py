"""Train a model on a dataset, into a run."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from enfpde.configuration.recipes import DEFAULT_PRESET, Recipe, general_recipe, recall_recipe
from enfpde.configuration.settings import Tree, require_same
from enfpde.data.dataset import Dataset
from enfpde.data.seen import SeenFrames
from enfpde.geometry.outlines import require_geometry
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.fit.learning import learn
from enfpde.stages.fit.plan import FitPlan
from enfpde.training.checkpoints import save_leaves
from enfpde.training.devices import agree_on, describe_device, leads, wait_for_all
from enfpde.workspace.runs import Run, new_record, training_fingerprint
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import remove, staged


def choose_dataset(workspace: Workspace, name: str | None, geometry: str | None) -> Dataset:
    if geometry is not None:
        require_geometry(geometry)

    def suits(dataset: Dataset) -> bool:
        return geometry in (None, dataset.layout.grid.geometry)

    if name is None:
        return workspace.datasets.finished_last(suits, f" on the {geometry}" if geometry else "")
    dataset = workspace.datasets.finished(name)
    if not suits(dataset):
        raise InputError(
            f"The dataset {dataset.name} is on the {dataset.layout.grid.geometry}, not the {geometry}. "
            f"Leave out {Option.GEOMETRY}, or name another dataset."
        )
    return dataset


def recipe_of(dataset: Dataset, workspace: Workspace, preset: str | None, overrides: Tree) -> Recipe:
    if dataset.imported:
        return general_recipe(preset or DEFAULT_PRESET, overrides, imported=True, scattered=dataset.layout.grid.mesh)
    recipe, found = recall_recipe(dataset.settings, workspace.root, preset, overrides)
    if not found:
        stand_in = "it as of the last `enfpde generate`" if "recipe_copy" in dataset.settings else "the shipped one"
        notice(f"The recipe {Path(recipe.source).name} is not in the workspace. Using {stand_in}.")
    return recipe


def fit(plan: FitPlan, dataset: Dataset, workspace: Workspace, name: str | None = None, overwrite: bool = False) -> Run:
    runs = workspace.runs
    path = runs.path_for(plan.run_name(dataset.name) if name is None else name)
    _require_suitable(plan, dataset)
    if plan.choices.all_data:
        dataset = dataset.with_all_data()
    if plan.earlier is not None:
        dataset = _adapted(plan.earlier, dataset, path)
    continued = partial(_continued, plan, dataset)
    with runs.claimed(path, overwrite, continued) if leads() else nullcontext(path) as folder:
        if leads() and not (folder.exists() and continued(folder).finished):
            notice(f"Fitting {path.name} on {describe_device()}.")
            _tell_what_is_left_out(dataset)
        if leads() and not folder.exists():
            with staged(folder) as draft:
                record = new_record(path, plan.record, dataset)
                FittedRun.start(draft, record, dataset, _inherited_frames(plan, dataset, workspace))
                if plan.kind.build:  # so that a mistake in a user's model leaves no unfinished run behind
                    plan.kind.build(plan.settings, plan.geometry, FittedRun(Run(draft)).normaliser)
        run = continued(runs.successors.folder / path.name if agree_on(folder != path) else path)
        if run.finished is None:
            if (model := learn(plan, dataset, run)) is not None:
                run.record_outcome(runs.next_rank(path), model.form)
                save_leaves(run.weights, {"model": model})
        else:
            FittedRun(run).require_intact()
            notice(f"The run {path} is done already.")
        if leads():
            remove(run.checkpoints)
    wait_for_all()
    return Run(path, [plan.own.code] if plan.own else [])


def _continued(plan: FitPlan, dataset: Dataset, path: Path) -> Run:
    run = Run(path)
    require_same(
        f"The run {path}",
        {"fit": run.settings, "dataset fingerprint": run.dataset["fingerprint"]},
        {"fit": plan.record, "dataset fingerprint": training_fingerprint(dataset)},
    )
    return run


def _inherited_frames(plan: FitPlan, dataset: Dataset, workspace: Workspace) -> SeenFrames:
    return SeenFrames.none() if plan.earlier is None else plan.earlier.seen_frames(dataset.layout.grid, workspace)


def _tell_what_is_left_out(dataset: Dataset) -> None:
    frames = {name: int(np.isfinite(split.padded_times).sum()) for name, split in dataset.splits.items()}
    if dataset.imported and frames["test"] and not (dataset.view.all_data or dataset.steady):
        notice(
            f"The fit leaves out {frames['test']:,} of the {sum(frames.values()):,} frames, so that `evaluate` can "
            f"score it on them. To learn from all, pass {Option.ALL_DATA}."
        )


def _require_suitable(plan: FitPlan, dataset: Dataset) -> None:
    if plan.choices.model != "anchored":
        if dataset.steady or dataset.is_survey:
            kind = "steady study" if dataset.steady else "survey"
            raise InputError(
                f"{dataset.name} is a {kind}, which only the anchored model learns. Leave out {Option.MODEL}."
            )
        if plan.choices.all_data:
            raise InputError(
                "Only the anchored model has a back-test to be scored by. "
                f"Leave out {Option.ALL_DATA} or {Option.MODEL}."
            )
        if unused := set(dataset.layout.covariates) - set(dataset.layout.forcing_fields):
            notice(
                f"The {plan.choices.model} model makes no use of the covariates: {listed(sorted(unused))}.", "yellow"
            )
    needs_no_val = dataset.is_survey or (plan.choices.all_data and dataset.imported)
    for name in ("train",) if needs_no_val else ("train", "val"):
        if len(dataset.splits[name]) == 0:
            remedy = f"Generate some with {Option.SET.pair(f'generate.{name}', 'N')}"
            if dataset.imported:
                remedy = f"Import more frames, or pass {Option.ALL_DATA}"
            raise InputError(f"A fit needs {name} trajectories, and {dataset.name} has none. {remedy}.")


def _adapted(earlier: FittedRun, dataset: Dataset, path: Path) -> Dataset:
    run = earlier.run
    if run.path.resolve() == path.resolve():
        raise InputError(
            f"The new run would take the place of {run.name}, which it starts from. Give it a {Option.NAME}."
        )
    if bool(earlier.statistics.climate.cycle.phases) != ("cycle" in dataset.settings):
        raise InputError(
            f"Only one of {run.name} and {dataset.name} has a cycle. Import both with {Option.CYCLE}, or neither."
        )
    return run.aligned(dataset, f"Name another {Option.INIT}.")
