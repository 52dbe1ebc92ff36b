"""Choosing between the forms of a steady study, by their errors on designs that they have not learned from."""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np

from enfpde.inference.forecaster import AbstractModel
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.models.anchored.selection import SelectionLog
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.steady.operator import OperatorModel
from enfpde.models.anchored.steady.process import fit_process
from enfpde.models.anchored.steady.study import Study
from enfpde.models.anchored.steady.training import train_operator, untrained_operator
from enfpde.models.data import TrainingData
from enfpde.training.budget import Budget
from enfpde.training.loop import Trainer

FEWEST_DESIGNS = 32  # in train, for a network to get a trial
TRIAL_POINTS = 2**22  # in all the batches of the trial, which then takes some seconds
TRIAL_STEPS = (300, 1500)  # the fewest and the most. A larger grid gets fewer.


def train_steady(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> AbstractModel:
    study = Study(data)
    process, left_out_errors = fit_process(study)
    checked = [case for case in left_out_errors if case[0] == "val"]
    is_possible = bool(checked) and process.patterns.size > 0 and not (data.grid.mesh or data.grid.curved)
    if settings.operator.use is True and not is_possible:
        raise InputError(
            "An operator needs a regular grid in a box, static fields that differ, and designs in val. "
            "Leave out fit.anchored.operator.use."
        )
    if not (is_possible and _is_wanted(settings, data)):
        return process

    process_error = float(np.mean([left_out_errors[case] for case in checked]))
    log = SelectionLog(trainer.folder)

    def goes_on(error: float, allowance: float, when: str) -> bool:
        """Tell whether an operator with that MSE stays in the contest."""
        is_near = error < allowance * process_error
        variance = float(np.mean(process.fields**2)) + 1e-30
        scores = {"steady": process_error / variance, "operator": error / variance}
        log.add(when, "MSE on val over the variance between designs", scores, "operator" if is_near else "steady")
        return is_near

    operator = untrained_operator(settings.operator, study, process, trainer.seed)
    if isinstance(earlier, OperatorModel) and _are_alike(earlier, operator):
        operator = replace(operator, network=earlier.network)
    elif settings.operator.use == "auto":
        notice("Giving a network a short trial.")
        steps = min(int(np.clip(TRIAL_POINTS // len(data.support), *TRIAL_STEPS)), settings.operator.steps)
        brief = settings.operator.model_copy(update={"steps": steps})
        trial = trainer.for_trial()
        _, error = train_operator(brief, study, operator, trial, checked)
        # Training in full is counted on to gain twice over what the trial's second half did.
        if not goes_on(error, max(trial.recent_gain(), 1) ** 2, "After a trial"):
            return process

    if trainer.budget:
        trainer = replace(trainer, budget=Budget(trainer.budget.seconds, {"operator": 1}))
    operator, error = train_operator(settings.operator, study, operator, trainer, checked)
    allowance = np.inf if settings.operator.use is True else 1
    return operator if goes_on(error, allowance, "After training") else process


def _is_wanted(settings: AnchoredSettings, data: TrainingData) -> bool:
    if settings.operator.use == "auto":
        return bool(settings.network) and data.count("train") >= FEWEST_DESIGNS
    return settings.operator.use


def _are_alike(first: OperatorModel, second: OperatorModel) -> bool:
    return bool(eqx.tree_equal(*jax.tree.map(np.shape, (first.network, second.network))))
