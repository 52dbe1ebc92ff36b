"""From a run that has been started to its model."""

from dataclasses import replace

import numpy as np

from enfpde.baselines.base import Lesson
from enfpde.baselines.damped_persistence import DampedPersistence
from enfpde.console import notice, quietly
from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.inference.forecaster import AbstractModel
from enfpde.models.contents import Contents
from enfpde.models.data import TrainingData
from enfpde.models.registry import kind_of
from enfpde.stages.fit.plan import FitPlan
from enfpde.training.budget import Budget
from enfpde.training.devices import leads, wait_for_all, within_memory
from enfpde.training.loop import Trainer
from enfpde.workspace.runs import Run

LEAST_MEMORY = 0.3  # of an anomaly after one frame. A faster decay would need shorter steps.


def learn(plan: FitPlan, dataset: Dataset, run: Run) -> AbstractModel | None:
    """Only the first of several processes has the result."""
    dataset.splits["val"].require_intact()  # now, and not when a late phase first reads it
    kind, section = kind_of(plan.choices.model), f"fit.{plan.choices.model}"
    budget = Budget.of(plan.choices.seconds, plan.settings) if plan.choices.seconds else None
    trainer, contents = Trainer(run.path, plan.choices.seed, section, budget), Contents(run)
    meter, earlier = trainer.meter, None if plan.earlier is None else plan.earlier.forecaster.model
    _tell_bounds(plan, run)
    with within_memory("The fit", f"{section}.{kind.size_setting}"), quietly():
        data = _training_data(plan, dataset.for_training(run.ranges["plausible"]), contents)
        model = kind.train(plan.settings, data, trainer, earlier)
        wait_for_all()
    if not leads():
        return None
    meter.read()
    return model


def _tell_bounds(plan: FitPlan, run: Run) -> None:
    for field, bounds in run.ranges["natural"].items():
        if field not in plan.choices.bounds:
            within = f"between 0 and {bounds['max']:g}" if "max" in bounds else "at or above 0"
            notice(f"{field} stays {within}, and so will its forecasts. To free it: --set 'fit.bounds.{field}={{}}'.")


def _training_data(plan: FitPlan, dataset: Dataset, contents: Contents) -> TrainingData:
    whole = Lesson(contents.normaliser.world, dataset)
    values = kind_of(plan.choices.model).frame_values(plan.settings, contents.normaliser.sizes)
    if dataset.steady or dataset.is_survey or dataset.layout.moving:  # whose cost does not grow with the points
        values = np.inf
    if leads():  # which writes the copy that all then read
        contents.thinned(whole, values)
    wait_for_all()
    if (lesson := contents.thinned(whole, values)) is not whole:
        notice(f"The model learns from {len(lesson.world.grid.coordinates):,} of the points, evenly spread.")
    has_time = not (dataset.steady or dataset.is_survey)
    memory = _damping(contents).factors[1].mean() if plan.choices.anomalies and has_time else 1
    normaliser, decay = replace(contents.normaliser, world=lesson.world), -np.log(max(memory, LEAST_MEMORY))
    return TrainingData(lesson.dataset, plan.geometry, normaliser, float(decay), contents.bounds)


def _damping(contents: Contents) -> Damping:
    damped = contents.baselines["damped-persistence"]
    assert isinstance(damped, DampedPersistence)
    return damped.damping
