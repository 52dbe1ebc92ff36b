"""Train a model on a dataset, into a run."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from enfpde.baselines.base import Lesson
from enfpde.baselines.damped_persistence import DampedPersistence
from enfpde.console import notice
from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.data.seen import SeenFrames
from enfpde.errors import InputError
from enfpde.geometry.outlines import require_geometry
from enfpde.inference.calibration import Calibrator
from enfpde.inference.model import AbstractModel
from enfpde.inference.uncertainty import Calibration
from enfpde.models.contents import Contents, Weights
from enfpde.models.data import TrainingData
from enfpde.models.registry import MODELS
from enfpde.recipes import DEFAULT_PRESET, Recipe, general_recipe, recalled
from enfpde.settings import Tree, require_same
from enfpde.stages.fit.plan import FitPlan
from enfpde.training.checkpoints import save_leaves
from enfpde.training.devices import agreed, describe_device, leads, wait_for_all, within_memory
from enfpde.training.loop import Trainer
from enfpde.workspace.runs import Run, new_record, training_fingerprint
from enfpde.workspace.shelves import Workspace
from enfpde.workspace.staging import remove, staged

LEAST_MEMORY = 0.3  # of an anomaly after one frame. A faster decay would need shorter steps.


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
            "Leave out --geometry, or name another dataset."
        )
    return dataset


def recipe_of(dataset: Dataset, workspace: Workspace, preset: str | None, overrides: Tree) -> Recipe:
    if dataset.imported:
        return general_recipe(preset or DEFAULT_PRESET, overrides, imported=True, scattered=dataset.layout.grid.mesh)
    recipe, found = recalled(dataset.settings, workspace.root, preset, overrides)
    if not found:
        stand_in = "as it was at the last `enfpde generate`" if "recipe_copy" in dataset.settings else "as shipped"
        notice(f"The recipe {Path(recipe.source).name} is not in the workspace. Using the problem's {stand_in}.")
    return recipe


def fit(plan: FitPlan, dataset: Dataset, workspace: Workspace, name: str | None = None, overwrite: bool = False) -> Run:
    runs = workspace.runs
    path = runs.path_for(plan.run_name(dataset.name) if name is None else name)
    _require_enough(dataset)
    if plan.earlier is not None:
        dataset = _adapted(plan.earlier, dataset, path)
    continued = partial(_continued, plan, dataset)
    with runs.claimed(path, overwrite, continued) if leads() else nullcontext(path) as folder:
        if leads() and not (folder.exists() and continued(folder).finished):
            notice(f"Fitting {path.name} on {describe_device()}.")
        if leads() and not folder.exists():
            with staged(folder) as draft:
                record = new_record(path, plan.record, dataset)
                Contents.start(draft, record, dataset, _inherited_frames(plan, dataset, workspace))
        run = continued(runs.successors.folder / path.name if agreed(folder != path) else path)
        if run.finished is None:
            with within_memory("The fit", f"fit.{plan.choices.model}.{MODELS[plan.choices.model].size_setting}"):
                weights = _learned(plan, dataset.within(run.ranges["plausible"]), run)
            if weights is not None:
                run.set_rank(runs.next_rank(path))
                save_leaves(run.weights, weights)
        else:
            notice(f"The run {path} is done already.")
        if leads():
            remove(run.checkpoints)
    wait_for_all()
    return Run(path)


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


def _learned(plan: FitPlan, dataset: Dataset, run: Run) -> Weights | None:
    """Only the first of several processes has the result."""
    dataset.splits["val"].require_intact()  # now, and not when a late phase first reads it
    trainer, kind = Trainer(run.path, plan.choices.seed, f"fit.{plan.choices.model}"), MODELS[plan.choices.model]
    for field, bounds in run.ranges["natural"].items():
        if field not in plan.choices.bounds:
            within = " and ".join(
                f"{'at least' if end == 'min' else 'at most'} {value:g}" for end, value in bounds.items()
            )
            notice(
                f"{field} keeps to {within}, and so will its forecasts. To free it: --set 'fit.bounds.{field}={{}}'."
            )
    meter, contents = trainer.meter, Contents(run)
    whole, values = (
        Lesson(contents.normaliser.world, dataset),
        kind.frame_values(plan.settings, contents.normaliser.sizes),
    )
    if leads():
        contents.thinned(whole, values)
    wait_for_all()
    lesson = contents.thinned(whole, values)
    world, dataset = lesson.world, lesson.dataset
    if world is not whole.world:
        notice(f"The model learns from {len(world.grid.coordinates):,} of the points, which is all that it can use.")
    normaliser = replace(contents.normaliser, world=world)

    memory = _damping(contents).factors[1].mean() if plan.choices.anomalies else 1
    data = TrainingData(dataset, plan.geometry, normaliser, decay=float(-np.log(max(memory, LEAST_MEMORY))))
    model = kind.train(plan.settings, data, trainer, None if plan.earlier is None else plan.earlier.forecaster.model)
    wait_for_all()
    if not leads():
        return None
    weights = _calibrated(model, plan, data, contents)
    meter.read()
    return weights


def _calibrated(model: AbstractModel, plan: FitPlan, data: TrainingData, contents: Contents) -> Weights:
    notice("Calibrating on val.")
    calibrator = Calibrator(data.dataset)
    forecaster = contents.forecaster_with(Weights(model, None, Calibration.none(data.sizes.channels)))
    forecaster = replace(forecaster, normaliser=data.normaliser)
    if plan.choices.hedge:
        hedge = calibrator.hedge(forecaster, _damping(contents))
        notice(f"Val gives the model {hedge.trust[1:].mean():.0%} of the say, and damped persistence the rest.")
        forecaster = replace(forecaster, hedge=hedge)
    return Weights(model, forecaster.hedge, calibrator.error_bars(forecaster))


def _damping(contents: Contents) -> Damping:
    damped = contents.baselines["damped-persistence"]
    assert isinstance(damped, DampedPersistence)
    return damped.damping


def _require_enough(dataset: Dataset) -> None:
    for name in ("train", "val"):
        if len(dataset.splits[name]) == 0:
            remedy = "Import more frames" if dataset.imported else f"Generate some with --set generate.{name}=N"
            raise InputError(f"A fit needs {name} trajectories, and {dataset.name} has none. {remedy}.")


def _adapted(earlier: Contents, dataset: Dataset, path: Path) -> Dataset:
    run = earlier.run
    if run.path.resolve() == path.resolve():
        raise InputError(f"The new run would take the place of {run.name}, which it starts from. Give it a --name.")
    if bool(earlier.statistics.climate.cycle.phases) != ("cycle" in dataset.settings):
        raise InputError(
            f"Only one of {run.name} and {dataset.name} has a cycle. Import both with --cycle, or neither."
        )
    return run.aligned(dataset, "Name another --init.")
