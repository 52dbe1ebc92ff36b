"""The one back-test of `fit`. It chooses the form and the transforms, and calibrates the error bars.

Its cases are drawn from train and val. Each is answered by a model that has not seen the fold that it lies in.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from enfpde.configuration.settings import Tree
from enfpde.geometry.places import find_places
from enfpde.inference.calibration import Calibration
from enfpde.inference.checks import CHECKED_TOGETHER, GaussianValues
from enfpde.inference.distribution import Distribution, normal_cdf
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.gaussian_process import GaussianProcess, Moments, SiteFinder
from enfpde.inference.quality_control import NEIGHBOURHOOD, NoiseModel, Residuals, nearest_of_the_same_field
from enfpde.models.anchored.backtest.cases import FILLING, HISTORIES, BackTestCase, draw_cases, tasks_for
from enfpde.models.anchored.backtest.report import report_of
from enfpde.models.anchored.kriging.mean import SOLVED_TOGETHER
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.kriging.record import SPLITS, Record

NEGLIGIBLE = 1e-4  # of a field's spread, added to each CRPS. Smaller errors must not outweigh the tasks that matter.

Scores = Float[np.ndarray, "tasks channels"]


class BackTestResult(NamedTuple):
    scores: Scores  # the log of the mean CRPS in each task
    report: Callable[[], list[Tree]]  # gives the rows of `backtest.json`


class BackTest:
    def __init__(self, record: Record, cases: Sequence[BackTestCase]) -> None:
        self.record = record
        self.cases = cases

    @classmethod
    def draw(cls, record: Record, rng: np.random.Generator) -> Self:
        """Draw cases of every task, as many as are affordable."""
        frames = np.arange(len(record.times))
        return cls(record, [case for task in tasks_for(record) for case in draw_cases(record, task, frames, rng)])

    @classmethod
    def draw_forecasts_of_val(cls, record: Record, rng: np.random.Generator) -> Self:
        """Draw forecasts from whole frames of val, which a network has not learned from."""
        frames = np.flatnonzero(record.splits == SPLITS.index("val"))
        return cls(
            record, [case for history in HISTORIES for case in draw_cases(record, ("all", history), frames, rng)]
        )

    def cheaper(self) -> Self:
        """Return a back-test of a third of the cases, and none of those that are too large to be quick."""
        small = [case for case in self.cases if np.isfinite(case.observations.values).sum() <= 2 * CHECKED_TOGETHER]
        return type(self)(self.record, small[::3])

    def score(self, models: Sequence[AbstractModel]) -> BackTestResult:
        """Return how one model does, or one for each fold."""
        data = self.record.data
        forecasters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        distributions = []
        for case in self.cases:
            forecaster = forecasters[min(case.fold, len(models) - 1)]
            distributions.append(forecaster.forecast(case.observations, case.leads, case.at).distribution)
        return self._outcome(distributions)

    def calibrate(self, models: Sequence[GaussianModel]) -> tuple[list[GaussianModel], BackTestResult]:
        """Return the models of the folds with their error bars calibrated, and how they then do."""
        data = self.record.data
        filters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        moments = []
        for case in self.cases:
            own = _without_the_targets(filters[case.fold], case) if case.task[0] == "new" else filters[case.fold]
            moments.append(own.moments(own.analyse(case.observations, case.leads[0]), case.leads, case.at))
        process = models[-1].process._replace(calibration=self._calibration(filters[-1], moments))
        outcome = self._outcome([process.distribution(each, filters[-1].bounds) for each in moments])
        calibrated = (model.process._replace(calibration=process.calibration) for model in models)
        return [replace(model, process=own) for model, own in zip(models, calibrated, strict=True)], outcome

    def noise_model(self, models: Sequence[GaussianModel]) -> NoiseModel:
        """Fit the distribution of sound readings' residuals, as quality control meets them."""
        data = self.record.data
        filters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        residuals = []
        neighbourhoods = []
        count = 0
        for case in (case for case in self.cases if case.task[0] not in ("all", FILLING)):
            readings = filters[case.fold].readings_of(case.observations).only(slice(-CHECKED_TOGETHER, None))
            queries = readings.queries.only(readings.queries.times == readings.queries.times.max())
            if len(queries.site) >= NEIGHBOURHOOD:
                values = GaussianValues.of(models[case.fold].process, readings)
                residuals.append(values.residuals_given(np.ones(len(queries.site), bool)))
                nearest = nearest_of_the_same_field(queries.sites.places[queries.site], queries.fields)
                neighbourhoods.append(count + nearest[::4])
                count += len(queries.site)
        if not residuals:
            return NoiseModel.default()
        return NoiseModel.fit(Residuals(*np.concatenate(residuals, axis=1)), np.concatenate(neighbourhoods))

    def _calibration(self, filter: GaussianFilter, moments: Sequence[Moments]) -> Calibration:
        process = filter.process
        channels = self.record.values.shape[2]
        if not moments:
            return Calibration.none(channels)
        mean, variance, prior_variance, leads, _, surprise = (
            np.concatenate([each.reshape(-1, channels) for each in part]) for part in zip(*moments, strict=True)
        )
        truth = np.concatenate([case.truth.reshape(-1, channels) for case in self.cases]).astype(float)
        errors = (process.scale(truth, np.zeros(1))[0] - mean) / np.sqrt(variance)
        sides = np.concatenate([case.sides.reshape(-1, channels) for case in self.cases])
        if process.censors and filter.bounds is not None:
            sides = np.where(sides, sides, (truth >= filter.bounds[1]).astype(int) - (truth <= filter.bounds[0]))
        if sides.any():  # such a value lay somewhere beyond its limit, and is drawn from that tail
            shares = np.random.default_rng(0).random(errors.shape) * normal_cdf(-sides * errors)
            errors = np.where(sides, -sides * ndtri(shares.clip(1e-300)), errors)
        return Calibration.fit(errors, leads, variance / prior_variance, surprise)

    def _outcome(self, distributions: Sequence[Distribution | None]) -> BackTestResult:
        answered = [(case, each) for case, each in zip(self.cases, distributions, strict=True) if each is not None]
        return BackTestResult(
            self._scores(answered), partial(report_of, answered, self.record.data.dataset.layout.fields)
        )

    def _scores(self, answered: Sequence[tuple[BackTestCase, Distribution]]) -> Scores:
        by_task: dict[tuple, list[np.ndarray]] = {}
        for case, distribution in answered:
            for task, crps in case.scores(distribution):
                by_task.setdefault(task, []).append(crps)
        spread = self.record.data.normaliser.scaling.spread
        means = [
            np.ma.masked_where(np.isnan(rows), rows).mean(axis=0) for rows in map(np.concatenate, by_task.values())
        ]
        return np.ma.log(np.ma.array(means).reshape(-1, len(spread)).clip(max=1e30) / spread + NEGLIGIBLE)


def _without_the_targets(filter: GaussianFilter, case: BackTestCase) -> GaussianFilter:
    """Return the filter as if the case's targets were no training points."""
    places = filter.process.places
    others = find_places(places, filter.normaliser.study_area.domain.places(case.at)) < 0
    process = _smoothed_afresh(filter.process.only_at(others)) if others.any() else filter.process
    return replace(filter, process=process, dynamics=None, finder=SiteFinder(process))


def _smoothed_afresh(process: GaussianProcess) -> GaussianProcess:
    """Split each station's mean into a smooth part and an offset again, since the fitted split has seen the targets."""
    mean = process.mean
    if len(process.places) > SOLVED_TOGETHER:  # among so many, the targets had little say
        return process
    whole = mean.smooth + mean.offsets
    smooth = mean.smooth.copy()
    correlation = mean.kriging.correlation.between(process.places, process.places).astype(float)
    for channel in np.flatnonzero(mean.offsets.any(axis=(0, 1))):
        ratio = mean.new_offset_variance[channel] / (mean.kriging.sill[channel] + 1e-30)
        departures = whole[..., channel] - whole[..., channel].mean(axis=0)
        offsets = ratio * np.linalg.solve(correlation + (ratio + 1e-6) * np.eye(len(correlation)), departures)
        smooth[..., channel] = whole[..., channel] - offsets
    return process._replace(mean=mean._replace(smooth=smooth, offsets=whole - smooth))
