"""From a run that has been started to its model."""

from dataclasses import replace

import numpy as np

from enfpde.baselines.base import TrainingSet
from enfpde.baselines.damped_persistence import DampedPersistence
from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.inference.forecaster import AbstractModel
from enfpde.messages.console import notice, quietly
from enfpde.messages.options import Option
from enfpde.models.data import TrainingData
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.fit.plan import FitPlan
from enfpde.training.budget import Budget
from enfpde.training.devices import leads, wait_for_all, within_memory
from enfpde.training.loop import Trainer
from enfpde.workspace.runs import Run

LEAST_MEMORY = 0.3  # of an anomaly after one frame. A faster decay would need shorter steps.


def learn(plan: FitPlan, dataset: Dataset, run: Run) -> AbstractModel | None:
    """Train the model. Of several processes, only the first has the result."""
    dataset.splits["val"].require_intact()  # now, and not when a late phase first reads it
    kind = plan.kind
    section = f"fit.{plan.choices.model}"
    budget = Budget.of(plan.choices.seconds, plan.settings) if plan.choices.seconds else None
    trainer = Trainer(run.path, plan.choices.seed, section, budget)
    fitted = FittedRun(run)
    meter = trainer.meter
    earlier = None if plan.earlier is None else plan.earlier.forecaster.model
    _tell_bounds(plan, run)
    with within_memory("The fit", f"{section}.{kind.size_setting}"), quietly():
        data = _training_data(plan, dataset.for_training(run.ranges["plausible"]), fitted)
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
            notice(
                f"{field} stays {within}, and so will its forecasts. To free it: "
                f"{Option.SET.pair(f'fit.bounds.{field}', {})}."
            )


def _training_data(plan: FitPlan, dataset: Dataset, fitted: FittedRun) -> TrainingData:
    whole = TrainingSet(fitted.normaliser.study_area, dataset)
    values = plan.kind.frame_values(plan.settings, fitted.normaliser.sizes)
    if dataset.steady or dataset.is_survey or dataset.layout.moving:  # whose cost does not grow with the points
        values = np.inf
    if leads():  # which writes the copy that all then read
        fitted.thinned(whole, values)
    wait_for_all()
    if (training_set := fitted.thinned(whole, values)) is not whole:
        notice(f"The model learns from {len(training_set.study_area.grid.coordinates):,} of the points, evenly spread.")
    has_time = not (dataset.steady or dataset.is_survey)
    memory = _damping(fitted).factors[1].mean() if plan.choices.anomalies and has_time else 1
    normaliser = replace(fitted.normaliser, study_area=training_set.study_area)
    decay = -np.log(max(memory, LEAST_MEMORY))
    return TrainingData(training_set.dataset, plan.geometry, normaliser, float(decay), fitted.bounds)


def _damping(fitted: FittedRun) -> Damping:
    damped = fitted.baselines["damped-persistence"]
    assert isinstance(damped, DampedPersistence)
    return damped.damping
