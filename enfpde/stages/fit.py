"""Train a model on a dataset, into a run."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import Field

from enfpde.console import notice
from enfpde.data.dataset import Dataset
from enfpde.data.grid import Grid
from enfpde.data.statistics import Scaling, measure_climate
from enfpde.errors import InputError, unknown
from enfpde.geometry import GEOMETRIES, make_geometry
from enfpde.geometry.base import AbstractGeometry
from enfpde.recipes import Recipe, load_recipe
from enfpde.settings import Seed, Settings, Tree, require_same
from enfpde.stages.runs import Run, start_run, training_fingerprint
from enfpde.stages.workspace import Workspace, create_folder, locked
from enfpde.training.checkpoints import save_leaves
from enfpde.training.data import TrainingData
from enfpde.training.devices import describe_device
from enfpde.training.loop import Trainer
from enfpde.training.models import MODELS


class FitSettings(Settings):
    model: str = "anchored"
    symmetry: str | None = None  # the dataset's, by default
    seed: Seed = 0
    anchored: Tree = Field(default_factory=dict)
    paper: Tree = Field(default_factory=dict)


@dataclass(frozen=True)
class FitPlan:
    """A request for a run, checked."""

    model: str
    settings: Settings  # the model's
    geometry: AbstractGeometry
    seed: int

    @property
    def record(self) -> Tree:
        choices = {"model": self.model, "symmetry": self.geometry.symmetry, "seed": self.seed}
        return choices | {self.model: self.settings.model_dump(mode="json")}

    def run_name(self, dataset: str) -> str:
        return f"{dataset}-{self.model}-{self.geometry.symmetry}-s{self.seed}"


def choose_dataset(workspace: Workspace, name: str | None, geometry: str | None) -> Dataset:
    if geometry is not None and geometry not in GEOMETRIES:
        raise unknown("geometry", geometry, GEOMETRIES)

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
    source, problem = dataset.settings["recipe"], dataset.settings["generate"]["problem"]
    if source.endswith(".toml") and not Path(source).exists():
        notice(f"The dataset's recipe {source} is gone. Using the settings of {problem}.")
        source = problem
    return load_recipe(source, preset or dataset.settings["preset"], overrides)


def plan_fit(recipe: Recipe, grid: Grid, symmetry: str, counts: dict[str, int]) -> FitPlan:
    """The other arguments describe the dataset, which need not exist yet."""
    choices = FitSettings.parse(recipe.fit, "fit")
    if choices.model not in MODELS:
        raise unknown("model", choices.model, MODELS)
    for other in MODELS.keys() - {choices.model}:
        if other in recipe.overrides.get("fit", {}):
            raise InputError(
                f"--set fit.{other}.… has no effect on the {choices.model} model. Choose the {other} model."
            )
    for split in ("train", "val"):
        if counts[split] == 0:
            raise InputError(f"A fit needs {split} trajectories. Generate some with --set generate.{split}=N.")
    settings = MODELS[choices.model].settings.parse(getattr(choices, choices.model), f"fit.{choices.model}")
    geometry = make_geometry(grid.geometry, choices.symmetry or symmetry, grid.bounds)
    return FitPlan(choices.model, settings, geometry, choices.seed)


def fit(plan: FitPlan, dataset: Dataset, workspace: Workspace, name: str | None = None, overwrite: bool = False) -> Run:
    path = workspace.runs.path_for(plan.run_name(dataset.name) if name is None else name)
    with locked(path):
        if overwrite or not path.exists():
            climate = measure_climate(dataset.splits["train"].stream(slice(dataset.horizon)))
            scaling = Scaling.of(climate, dataset.layout.grid, plan.geometry.invariant_axis)
            create_folder(
                path,
                partial(start_run, settings=plan.record, dataset=dataset, climate=climate, scaling=scaling),
            )
        run, trainer = Run(path), Trainer(path, plan.seed)
        require_same(
            f"The run {path}",
            {"fit": run.settings, "dataset fingerprint": run.dataset["fingerprint"]},
            {"fit": plan.record, "dataset fingerprint": training_fingerprint(dataset)},
        )
        if run.finished_at is None:
            notice(f"Fitting {run.name} on {describe_device()}.")
            data = TrainingData(dataset, plan.geometry, run.climate, run.scaling)
            save_leaves(run.weights, MODELS[plan.model].train(plan.settings, data, trainer))
        else:
            notice(f"The run {path} is done already.")
        shutil.rmtree(trainer.scratch, ignore_errors=True)
    return run
