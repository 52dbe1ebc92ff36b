"""Choosing the form of the anchored model, and the transform of each field, by the back-test. The cheap go first."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from enfpde.inference.distribution import Transform
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.threads import one_blas_thread
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option
from enfpde.models.anchored.backtest import NEGLIGIBLE, BackTest, BackTestResult
from enfpde.models.anchored.kriging.blocks import ReadingBlocks
from enfpde.models.anchored.kriging.fit import KrigingFit
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.kriging.record import Record
from enfpde.models.anchored.linear.fit import LinearFit, suits_linear_form
from enfpde.models.anchored.networks import Networks
from enfpde.models.anchored.selection import SelectionLog
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.steady.choice import train_steady
from enfpde.models.data import TrainingData
from enfpde.training.devices import leads
from enfpde.training.loop import Trainer
from enfpde.workspace.staging import write_json

POWERS = {1.0: "as it is", 0.5: "as its square root", 0.25: "as its fourth root"}
# A network is stopped and calibrated on the same short stretch of val that it is scored on, which flatters it.
NETWORK_MARGIN = 1.2  # the factor by which it must be ahead, once it is trained in full


class Candidate(NamedTuple):
    models: list  # one, or one without each fold and then one from all
    outcome: BackTestResult

    @property
    def model(self) -> AbstractModel:
        return self.models[-1]

    @property
    def crps(self) -> float:
        """The geometric mean over the tasks and fields, in spreads of the field."""
        return float(np.exp(np.ma.filled(self.outcome.scores.mean(), 0)))


def train(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> AbstractModel:
    for field in settings.noise.keys() - set(data.fields):
        raise InputError(f"fit.anchored.noise: {unknown('field', field, data.fields)}")
    if data.dataset.steady:
        return train_steady(settings, data, trainer, earlier)
    contest = FormSelection(settings, data, trainer)
    networks = Networks(settings, data, trainer)

    def after_a_trial(models: list[AbstractNetworkModel]) -> AbstractModel:
        return contest.best_forecaster(models, when="After a trial")

    if settings.network is True and not data.count("val"):
        raise InputError(f"A network needs frames to be stopped by, and {data.dataset.name} has too few. Import more.")
    if settings.network is True or (settings.network and isinstance(earlier, AbstractNetworkModel)):
        trained = networks.train(earlier, after_a_trial)
        if len(trained) == 1 and not data.dataset.view.all_data:  # where `evaluate` can score it on test
            return trained[0]
        return contest.best_forecaster(trained)
    models = contest.best_without_a_network(earlier if isinstance(earlier, GaussianModel) else None)
    if not contest.may_try_a_network(models[-1], networks.may_use_lattice):
        return models[-1]
    rival = contest.forecasts_of(models)
    if not contest.is_worth_training(networks, rival):
        notice(f"To train a network in full anyway: {Option.SET.pair('fit.anchored.network', 'true')}.")
        return models[-1]
    return contest.best_forecaster(networks.train(None, after_a_trial), rival)


@dataclass
class FormSelection:
    settings: AnchoredSettings
    data: TrainingData
    trainer: Trainer

    @one_blas_thread()
    def best_without_a_network(self, earlier: GaussianModel | None) -> list[GaussianModel]:
        """Return the better of the forms `kriging` and `linear`, without each fold and then from all."""
        plain = self._best_transformed()
        if self.settings.form == "linear" and not suits_linear_form(self._record):
            raise InputError(
                "The linear form needs fixed points, and frames that follow each other. Leave out fit.anchored.form."
            )
        # The back-test of one form runs in NumPy while JAX fits the next, which keeps a second core busy.
        with ThreadPoolExecutor(1) as helper:
            tested = [
                helper.submit(copy_context().run, self._backtest.calibrate, models)
                for models in self._forms(plain, earlier)
            ]
        candidates = [Candidate(*each.result()) for each in tested]
        best = self.best(candidates, "In the back-test")
        self._record_outcome(best)
        *of_folds, model = best.models
        process = model.process._replace(noise_model=self._backtest.noise_model(of_folds))
        return [*of_folds, replace(model, process=process)]

    def _forms(self, plain: KrigingFit, earlier: GaussianModel | None) -> Iterator[list[GaussianModel]]:
        """Fit each form that is to be tried, and yield its models without each fold and then from all."""
        record = self._record
        low, high = self.data.bounds
        if self.settings.form != "linear":
            censors = np.any((record.values <= low) | (record.values >= high))
            yield (replace(plain, censors=True) if censors else plain).models()
        if self.settings.form != "kriging" and suits_linear_form(record):
            yield from LinearFit(plain, earlier).candidates()

    def may_try_a_network(self, best: GaussianModel, may_use_lattice: bool) -> bool:
        """Tell whether a network gets a trial. It gets none with covariates or detection limits, which it cannot use.

        The lattice gets one wherever the grid allows, since chaos defeats the linear form. Anchors need what the
        linear form does, and more of it, so they get none where kriging is ahead.
        """
        pairs = len(self.data.windows("train", 2))
        layout = self.data.dataset.layout
        is_lost_on_networks = layout.censored or set(layout.covariates) - set(layout.forcing_fields)
        is_free = self.settings.network and self.settings.form == "auto" and not is_lost_on_networks
        has_a_chance = may_use_lattice or best.form != "kriging"
        return bool(is_free and has_a_chance and pairs >= self.settings.linear_below and self._forecasts.cases)

    def is_worth_training(self, networks: Networks, rival: Candidate) -> bool:
        """Tell whether a network's trial would be ahead of its rival, if it went on improving as it last did.

        Training in full doubles the trial's steps several times. Two of those doublings are counted on, and together
        they lower a CRPS by as much as one lowers an MSE. On noisy data a trial soon stops improving, and gets nothing.
        """
        if rival.crps < NETWORK_MARGIN * NEGLIGIBLE:
            return False
        trial = self.forecasts_of([networks.trial])
        gain = self.trainer.for_trial().recent_gain()
        return self.best([rival, trial], "After a trial", margin=1 / max(gain, 1)) is trial

    def forecasts_of(self, models: list) -> Candidate:
        """Score one form on forecasts of val."""
        return Candidate(models, self._forecasts.score(models))

    def best_forecaster(
        self, networks: list[AbstractNetworkModel], *rivals: Candidate, when: str = "In forecasts of val"
    ) -> AbstractModel:
        best = self.best([*rivals, *(self.forecasts_of([each]) for each in networks)], when, NETWORK_MARGIN)
        if isinstance(best.model, AbstractNetworkModel):
            self._record_outcome(best)
        return best.model

    def best(self, candidates: list[Candidate], when: str, margin: float = 1) -> Candidate:
        """Return the candidate with the least CRPS. That of a network is first multiplied by the `margin`."""
        best = min(
            candidates, key=lambda each: each.crps * (margin if isinstance(each.model, AbstractNetworkModel) else 1)
        )
        scores = {str(each.model.form): each.crps for each in candidates}
        self._log.add(when, "CRPS in spreads of the field", scores, str(best.model.form))
        return best

    @cached_property
    def _log(self) -> SelectionLog:
        return SelectionLog(self.trainer.folder)

    def _record_outcome(self, candidate: Candidate) -> None:
        if leads():
            write_json(self.trainer.folder / "backtest.json", candidate.outcome.report())

    def _best_transformed(self) -> KrigingFit:
        """Return the fit in which each field that is bounded at zero has the power that does best."""
        record = self._record
        blocks = ReadingBlocks.draw(self._record, self._rng)
        means = np.nanmean(record.values, axis=(0, 1), dtype=float)
        positive = (self.data.bounds[0] == 0) & (means > 0)

        def fit_with(powers: np.ndarray) -> KrigingFit:
            transform = Transform(np.where(positive, means, 1).astype(np.float32), powers.astype(np.float32))
            return KrigingFit(record, blocks, self.settings, transform)

        fits = [fit_with(np.where(positive, power, 1)) for power in (POWERS if positive.any() else [1.0])]
        if len(fits) == 1:
            return fits[0]
        backtest = self._backtest.cheaper()
        scores = np.ma.stack([backtest.calibrate(fit.models(roughly=True))[1].scores for fit in fits])
        powers = np.where(positive, np.array(list(POWERS))[_first_near_the_best(scores)], 1)
        for field, power in zip(np.array(self.data.fields)[positive], powers[positive], strict=True):
            notice(f"The back-test takes {field} {POWERS[power]}.")
        return next((fit for fit in fits if np.array_equal(fit.transform.power, powers)), None) or fit_with(powers)

    @cached_property
    def _record(self) -> Record:
        return Record.read(self.data)

    @cached_property
    def _backtest(self) -> BackTest:
        return BackTest.draw(self._record, self._rng)

    @cached_property
    def _forecasts(self) -> BackTest:
        return BackTest.draw_forecasts_of_val(self._record, self._rng)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.trainer.seed)


def _first_near_the_best(scores: Float[np.ndarray, "candidates tasks channels"]) -> Int[np.ndarray, " channels"]:
    """Apply the one-standard-error rule over the tasks. A stronger transform makes the mean lean more on the spread."""
    best = np.ma.filled(scores.mean(axis=1), 0).argmin(axis=0)
    excess = scores - np.take_along_axis(scores, best[None, None], axis=0)
    standard_error = excess.std(axis=1) / np.sqrt(scores.shape[1])
    return np.ma.filled(excess.mean(axis=1) <= standard_error, True).argmax(axis=0)
