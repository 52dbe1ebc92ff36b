"""Train a model on a dataset, into a run."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from enfpde.baselines.damped_persistence import DampedPersistence
from enfpde.console import notice
from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.errors import InputError
from enfpde.geometry.outlines import require_geometry
from enfpde.inference.calibration import Calibrator
from enfpde.inference.model import AbstractModel
from enfpde.inference.uncertainty import Calibration
from enfpde.models.contents import Contents, Weights
from enfpde.models.data import TrainingData
from enfpde.models.registry import MODELS
from enfpde.recipes import DEFAULT_PRESET, Recipe, general_recipe, load_recipe
from enfpde.settings import Tree, require_same
from enfpde.stages.fit.plan import FitPlan, with_defaults
from enfpde.training.checkpoints import save_leaves
from enfpde.training.devices import describe_device, leads, wait_for_all
from enfpde.training.loop import Trainer
from enfpde.workspace.runs import Run, training_fingerprint
from enfpde.workspace.shelves import Workspace, create_folder, locked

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


def recipe_of(dataset: Dataset, preset: str | None, overrides: Tree) -> Recipe:
    if dataset.imported:
        return general_recipe(preset or DEFAULT_PRESET, overrides, imported=True, scattered=dataset.layout.grid.mesh)
    source, problem = dataset.settings["recipe"], dataset.settings["generate"]["problem"]
    preset = preset or dataset.settings["preset"]
    if not source.endswith(".toml") or Path(source).exists():
        return load_recipe(source, preset, overrides)
    notice(f"The dataset's recipe {source} is gone. Using the settings of {problem}.")
    return general_recipe(preset, overrides) if problem.endswith(".py") else load_recipe(problem, preset, overrides)


def fit(plan: FitPlan, dataset: Dataset, workspace: Workspace, name: str | None = None, overwrite: bool = False) -> Run:
    path = workspace.runs.path_for(plan.run_name(dataset.name) if name is None else name)
    _require_enough(dataset)
    if plan.earlier is not None:
        _require_adaptable(plan.earlier, dataset, path)
    with locked(path) if leads() else nullcontext():
        if leads() and (overwrite or not path.exists()):
            create_folder(path, partial(Contents.start, settings=plan.record, dataset=dataset, geometry=plan.geometry))
        wait_for_all()
        run, trainer = Run(path), Trainer(path, plan.choices.seed)
        require_same(
            f"The run {path}",
            {"fit": with_defaults(run.settings), "dataset fingerprint": run.dataset["fingerprint"]},
            {"fit": plan.record, "dataset fingerprint": training_fingerprint(dataset)},
        )
        if run.finished_at is None:
            dataset.splits["val"].require_intact()  # now, and not when a late phase first reads it
            notice(f"Fitting {run.name} on {describe_device()}.")
            contents, meter = Contents(run), trainer.meter
            model = _train(plan, dataset, contents, trainer)
            wait_for_all()
            if leads():
                weights = _calibrated(model, plan, dataset, contents)
                meter.read()
                save_leaves(run.weights, weights)
        else:
            notice(f"The run {path} is done already.")
        if leads():
            shutil.rmtree(trainer.checkpoints, ignore_errors=True)
        wait_for_all()
    return run


def _train(plan: FitPlan, dataset: Dataset, contents: Contents, trainer: Trainer) -> AbstractModel:
    memory = _damping(contents).factors[1].mean() if plan.choices.anomalies else 1
    data = TrainingData(dataset, plan.geometry, contents.normaliser, decay=float(-np.log(max(memory, LEAST_MEMORY))))
    earlier = None if plan.earlier is None else plan.earlier.forecaster.model
    return MODELS[plan.choices.model].train(plan.settings, data, trainer, earlier)


def _calibrated(model: AbstractModel, plan: FitPlan, dataset: Dataset, contents: Contents) -> Weights:
    notice("Calibrating on val.")
    calibrator = Calibrator(dataset)
    forecaster = contents.forecaster_with(Weights(model, None, Calibration.none(contents.normaliser.sizes.channels)))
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


def _require_adaptable(earlier: Contents, dataset: Dataset, path: Path) -> None:
    run = earlier.run
    if run.path.resolve() == path.resolve():
        raise InputError(f"The new run would take the place of {run.name}, which it starts from. Give it a --name.")
    run.require_like(dataset, "Name another --init.")
    if bool(earlier.statistics.climate.cycle.phases) != ("cycle" in dataset.settings):
        raise InputError(
            f"Only one of {run.name} and {dataset.name} has a cycle. Import both with --cycle, or neither."
        )
