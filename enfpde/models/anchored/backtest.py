"""The one back-test of `fit`. It chooses the form and the transforms, and calibrates the error bars.

Its cases are drawn from train and val. Each hides later frames, whole stations or single readings, and is answered by
a model that has not seen the fold that it lies in.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.special import ndtri

from enfpde.distribution import Distribution, normal_cdf
from enfpde.forecaster import Coordinates, Leads, Observations
from enfpde.geometry.places import find_places
from enfpde.inference.calibration import Calibration
from enfpde.inference.checks import CHECKED_TOGETHER, GaussianValues
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.gaussian_process import Moments, SiteFinder
from enfpde.inference.quality_control import NEIGHBOURHOOD, NoiseModel, Residuals, nearest_of_the_same_field
from enfpde.models.anchored.gaussian_model import GaussianModel
from enfpde.models.anchored.record import SPLITS, Indices, Record

LEADS = np.array([0, 1, 2, 4, 8, 16])  # in frames
HISTORIES, LONG_HISTORY = (1, 3), 12  # frames of readings. The long one is affordable only with few sensors.
# The share of the places that each task reads. "gaps" hides the others in the last frame alone, and "new" treats them
# as places that the model has never had.
SHARES = {"all": 1.0, "gaps": 0.8, "new": 0.8, "some": 1 / 4, "few": 1 / 16}
MOST_SENSORS = {"gaps": 192, "new": 192, "some": 96, "few": 8}
READINGS, CASES = 12_000, (4, 30)  # in all the cases of a task, within these numbers of them
SCORED_POINTS, SCORED_CLUSTERS = 64, 8

Scores = Float[np.ndarray, "tasks channels"]


class Case(NamedTuple):
    task: tuple[str, int]  # which places are read, and in how many frames
    fold: int
    observations: Observations
    leads: Leads
    at: Coordinates
    truth: Float[np.ndarray, "leads points channels"]  # NaN where it was read, or never measured

    def scores(self, distribution: Distribution) -> Iterator[tuple[tuple, np.ndarray]]:
        """Yield the CRPS of the present and of the future, each as rows of channels under the name of its task."""
        crps = np.where(np.isnan(self.truth), np.nan, np.nan_to_num(distribution.crps(self.truth), nan=np.inf))
        yield (*self.task, "now"), crps[0]
        if len(crps) > 1:
            yield (*self.task, "ahead"), crps[1:].reshape(-1, crps.shape[-1])


class BackTest:
    def __init__(self, record: Record, cases: Sequence[Case]) -> None:
        self.record, self.cases = record, cases

    @classmethod
    def draw(cls, record: Record, rng: np.random.Generator) -> Self:
        """Draw cases of every task, as many as are affordable."""
        frames = np.arange(len(record.times))
        cases = []
        for task in [*product(SHARES, HISTORIES), ("some", LONG_HISTORY), ("few", LONG_HISTORY)]:
            cases += _cases_of(record, task, frames, rng)
        return cls(record, cases)

    @classmethod
    def draw_forecasts_of_val(cls, record: Record, rng: np.random.Generator) -> Self:
        """Draw forecasts from whole frames of val, which a network has not learned from."""
        frames = np.flatnonzero(record.splits == SPLITS.index("val"))
        return cls(record, [case for history in HISTORIES for case in _cases_of(record, ("all", history), frames, rng)])

    def cheaper(self) -> Self:
        """Return a back-test of a third of the cases, and none of those that are too large to be quick."""
        small = [case for case in self.cases if np.isfinite(case.observations.values).sum() <= 2 * CHECKED_TOGETHER]
        return type(self)(self.record, small[::3])

    def score(self, models: Sequence[AbstractModel]) -> Scores:
        """Return the log of the mean CRPS in each task, of one model or of one for each fold."""
        data = self.record.data
        forecasters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        distributions = []
        for case in self.cases:
            forecaster = forecasters[min(case.fold, len(models) - 1)]
            distributions.append(forecaster.forecast(case.observations, case.leads, case.at).distribution)
        return self._scores(distributions)

    def calibrate(self, models: Sequence[GaussianModel]) -> tuple[list[GaussianModel], Scores]:
        """Return the models of the folds with their error bars calibrated, and the scores that they then have."""
        data = self.record.data
        filters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        moments = []
        for case in self.cases:
            own = _without_the_targets(filters[case.fold], case) if case.task[0] == "new" else filters[case.fold]
            moments.append(own.moments(own.analyse(case.observations), case.leads, case.at))
        process = models[-1].process._replace(calibration=self._calibration(filters[-1], moments))
        scores = self._scores([process.distribution(each, filters[-1].bounds) for each in moments])
        calibrated = (model.process._replace(calibration=process.calibration) for model in models)
        return [replace(model, process=own) for model, own in zip(models, calibrated, strict=True)], scores

    def noise_model(self, models: Sequence[GaussianModel]) -> NoiseModel:
        """Fit the distribution of sound readings' residuals, as quality control meets them."""
        data = self.record.data
        filters = [model.forecaster(data.normaliser, data.bounds) for model in models]
        residuals, neighbourhoods, count = [], [], 0
        for case in (case for case in self.cases if case.task[0] != "all"):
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
        process, channels = filter.process, self.record.values.shape[2]
        if not moments:
            return Calibration.none(channels)
        mean, variance, prior_variance, leads, _, surprise = (
            np.concatenate([each.reshape(-1, channels) for each in part]) for part in zip(*moments, strict=True)
        )
        truth = np.concatenate([case.truth.reshape(-1, channels) for case in self.cases]).astype(float)
        errors = (process.scale(truth, np.zeros(1))[0] - mean) / np.sqrt(variance)
        if process.censors and filter.bounds is not None:
            # A value at a bound lay somewhere beyond it, and is drawn from that tail.
            sides = (truth >= filter.bounds[1]).astype(int) - (truth <= filter.bounds[0])
            shares = np.random.default_rng(0).random(errors.shape) * normal_cdf(-sides * errors)
            errors = np.where(sides, -sides * ndtri(shares.clip(1e-300)), errors)
        return Calibration.fit(errors, leads, variance / prior_variance, surprise)

    def _scores(self, distributions: Sequence[Distribution | None]) -> Scores:
        by_task: dict[tuple, list[np.ndarray]] = {}
        for case, distribution in zip(self.cases, distributions, strict=True):
            assert distribution is not None
            for task, crps in case.scores(distribution):
                by_task.setdefault(task, []).append(crps)
        spread = self.record.data.normaliser.scaling.spread
        means = [
            np.ma.masked_where(np.isnan(rows), rows).mean(axis=0) for rows in map(np.concatenate, by_task.values())
        ]
        # Errors far below the field's spread are as good as none, and must not outweigh the tasks that matter.
        return np.ma.log(np.ma.array(means).reshape(-1, len(spread)).clip(max=1e30) / spread + 1e-3)


def _without_the_targets(filter: GaussianFilter, case: Case) -> GaussianFilter:
    """Return the filter as if the case's targets were no training points."""
    places = filter.process.places
    others = find_places(places, filter.normaliser.world.domain.places(case.at)) < 0
    process = filter.process.only_at(others) if others.any() else filter.process
    return replace(filter, process=process, dynamics=None, finder=SiteFinder(process))


def _cases_of(record: Record, task: tuple[str, int], frames: Indices, rng: np.random.Generator) -> list[Case]:
    """Draw cases that start at even distances among the frames."""
    density, history = task
    per_frame = record.known.any(axis=2).sum(axis=1).mean()
    sensors = min(SHARES[density] * per_frame, MOST_SENSORS.get(density, np.inf))
    count = int(np.clip(READINGS / (sensors * history * record.values.shape[2]), *CASES))
    with_history = [frame for frame in frames if len(record.around(frame, np.array([1 - history, 1]))) == 2]
    if not with_history:
        return []
    starts = np.unique(((np.arange(count) + rng.random()) / count * len(with_history)).astype(int))
    cases = (_case(record, task, with_history[start], rng) for start in starts)
    return [case for case in cases if case is not None]


def _case(record: Record, task: tuple[str, int], frame: int, rng: np.random.Generator) -> Case | None:
    (density, history), data = task, record.data
    past = record.around(frame, np.arange(1 - history, 1))
    future = record.around(frame, LEADS)
    if data.normaliser.forced:  # whose schedule comes from one split
        past, future = (frames[record.splits[frames] == record.splits[frame]] for frames in (past, future))
    read = record.known[past].any(axis=2)
    scored = record.known[future].any(axis=2)
    if density != "all":
        candidates = np.flatnonzero(read.any(axis=0))
        count = read[-1].sum()
        wanted = min(np.ceil(SHARES[density] * count), MOST_SENSORS[density]) / count
        if density in ("gaps", "new") and wanted < SHARES[density]:
            # For the present, a part of a large grid shows as much as the whole.
            apart = np.linalg.norm(record.places - record.places[rng.choice(candidates)], axis=1)
            within = apart <= np.quantile(apart[candidates], wanted / SHARES[density])
            read, scored, future = read & within, scored[:1] & within, future[:1]
            wanted = SHARES[density]
        hidden = rng.random(len(record.places)) >= wanted
        read[-1 if density == "gaps" else slice(None)] &= ~hidden
    if density == "new":
        scored, future = scored[:1], future[:1]
    scored[0] &= ~read[-1]
    if not (read[-1].any() and scored.any()):
        return None

    points = _scored_points(record, scored, rng)
    truth = np.where(scored[:, points, None], record.values[np.ix_(future, points)], np.nan)
    rows, sensors = np.nonzero(read)
    start, split = record.times[past[rows[0]]], data.dataset.splits[SPLITS[record.splits[frame]]]
    trajectory = int(record.trajectories[frame])
    conditions = split.conditions(trajectory)._replace(
        forcing=split.schedule(trajectory, start, record.times[future[-1]])
    )
    observations = Observations(
        record.coordinates[sensors],
        record.values[past[rows], sensors],
        data.grid.fitting_weights[record.points[sensors]],
        record.times[past[rows]] - start,
        float(start),
        conditions,
    )
    return Case(
        task, int(record.fold_of[frame]), observations, record.times[future] - start, record.coordinates[points], truth
    )


def _scored_points(record: Record, scored: np.ndarray, rng: np.random.Generator) -> Indices:
    """Choose some points for each lead. They lie in a few clusters, each of which takes one neighbourhood to answer."""
    centres = record.places[rng.choice(np.flatnonzero(scored.any(axis=0)), SCORED_CLUSTERS)]
    order = np.argsort(KDTree(centres).query(record.places)[0])
    return np.unique(np.concatenate([order[own[order]][:SCORED_POINTS] for own in scored]))
