"""The filter of the forms `kriging` and `linear`, on the host.

It checks the readings, conditions the Gaussian process on those that it accepts, and runs any dynamics from there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import place_numbers
from enfpde.inference.checks import Checker
from enfpde.inference.core import AbstractNames
from enfpde.inference.covariates import Given
from enfpde.inference.distribution import UNBOUNDED
from enfpde.inference.dynamic_forecast import DynamicForecast
from enfpde.inference.dynamics import AbstractDynamics, Rollout
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecast import Forecast
from enfpde.inference.gaussian_core import GaussianCore
from enfpde.inference.gaussian_process import GaussianProcess, GaussianSites, Moments, Queries, SiteFinder
from enfpde.inference.members import draw_standard_errors
from enfpde.inference.model import Forcing
from enfpde.inference.placement import GaussianErrors
from enfpde.inference.posterior import Conditional, Posterior, Readings, SuspectReadings
from enfpde.inference.quality_control import Fault, Flags, chance_of_being_true
from enfpde.inference.sensors import SensorHistory
from enfpde.inference.window import still_relevant

LEAST_DOUBT = 1e-4  # the chance of a reading's being true, below which it is forgotten
KEPT_SITES = 4  # sets of them, since forecasts often follow each other at the same points


class GaussianAnalysis(NamedTuple):
    flags: Flags
    posterior: Posterior
    observations: Observations

    @property
    def start(self) -> float:
        return self.posterior.readings.queries.start


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianFilter(AbstractFilter):
    process: GaussianProcess
    dynamics: AbstractDynamics | None = None
    finder: SiteFinder = field(repr=False)

    def analyse(self, observations: Observations, since: float = np.inf) -> GaussianAnalysis:
        binned = self._bin(observations)
        readings = self.readings_of(binned.readings)
        # A detection limit says too little to be implausible, and a sound sensor repeats it.
        table = binned.readings
        measured = table if table.sides is None else table._replace(values=np.where(table.sides, np.nan, table.values))
        checked = np.isfinite(measured.values)[np.isfinite(table.values)]
        checker = Checker(self.process, readings.only(checked))
        if self.quality_control:
            history = SensorHistory(table.coordinates, self._places(table.coordinates), table.values.shape[1])
            checker.check_all(measured.values, binned.bins, history, self.vectors)

        queries = readings.queries
        faults = np.zeros(len(checked), np.int8)
        faults[checked] = checker.faults
        relevant = still_relevant(queries.times, queries.fields, since / self._interval)
        chances = chance_of_being_true(readings.anomalies)
        suspect = relevant & np.isin(faults, [Fault.IMPLAUSIBLE, Fault.DRIFTING]) & (chances > LEAST_DOUBT)
        doubts = SuspectReadings(readings.only(suspect), chances[suspect])
        posterior = Posterior(self.process, readings.only(relevant & (faults == Fault.NONE)), doubts)
        return GaussianAnalysis(self._flags(measured, checker).only(binned.owners), posterior, observations)

    def readings_of(self, observations: Observations) -> Readings:
        """Return the observations with a row for each value, as anomalies."""
        process = self.process
        values = observations.values.astype(float)
        rows, fields = np.nonzero(np.isfinite(values))
        start = (observations.start - float(process.mean.origin)) / self._interval
        queries = self._queries(observations.coordinates, observations.leads, observations.covariates, start)
        queries = queries.only(rows)._replace(fields=fields)

        low, high = self.bounds if process.censors and self.bounds is not None else UNBOUNDED
        sides = (values >= high).astype(int) - (values <= low)
        if observations.sides is not None:
            sides = np.where(observations.sides, observations.sides, sides).astype(int)
        scaled, noise = process.scale(
            values.clip(low, high), np.zeros(1) if observations.std is None else observations.std
        )
        anomalies = scaled[rows, fields] - process.usual_of(queries)
        return Readings(queries, anomalies, noise[rows, fields], sides[rows, fields])

    def outlooks(self, analyses: Sequence[GaussianAnalysis], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        forecasts = []
        for analysis, own in zip(analyses, leads, strict=True):
            moments = self.moments(analysis, own, at, self._needs_variance)
            forecasts.append(self._forecast_of(self.process.distribution(moments, self.bounds)))
        return forecasts

    def outlook_of_rows(self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates) -> Forecast:
        """Return a forecast of one frame, in which each point has a lead of its own."""
        moments = self._moments_of_rows(analysis, self._targets(analysis, leads, at), self._needs_variance)
        return self._forecast_of(self.process.distribution(moments, self.bounds))

    def moments(self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, with_variance: bool = True) -> Moments:
        distinct, order = np.unique(leads, return_inverse=True)
        if self.process.effects.swing.any():  # so that the sites of one frame do not serve for the next
            targets = self._targets(analysis, np.repeat(distinct, len(at)), np.tile(at, (len(distinct), 1)))
            moments = self._moments_of_rows(analysis, targets, with_variance)
            return Moments(*(part.reshape(len(distinct), len(at), -1)[order] for part in moments))

        times = distinct / self._interval
        sites = self.sites(at, _covariates(analysis.observations.conditions, at, np.full(len(at), distinct[0])))
        prediction = self._predictor(analysis).predict_frames(sites, times, with_variance)
        usual = self.process.usual(sites, analysis.start, times)
        prediction = _with_doubt_of_covariates(prediction, *sites.covariates[1:])
        moments = _moments(prediction, usual, times[:, None, None] - analysis.posterior.latest, with_variance)
        return Moments(*(part[order] for part in moments))

    def members(
        self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]:
        leads, order = np.unique(leads, return_inverse=True)
        members = self.members_of_rows(analysis, np.repeat(leads, len(at)), np.tile(at, (len(leads), 1)), count, seed)
        members = members.reshape(count, len(leads), len(at), -1)
        return members if np.array_equal(order, np.arange(len(leads))) else members[:, order]

    def members_of_rows(
        self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members 1 points channels"]:
        """Draw members at places that each have a lead.

        The process says how the errors hang together, and the predictive distribution how large they are.
        """
        targets = self._targets(analysis, leads, at)
        distribution = self.process.distribution(self._moments_of_rows(analysis, targets, True), self.bounds)
        errors = draw_standard_errors(analysis.posterior, targets, count, np.random.default_rng(seed))
        members = np.empty((count, *distribution.centre.shape), np.float32)
        for member, own in zip(members, errors.T, strict=True):
            member[:] = distribution.value_at(own.reshape(member.shape))
        return members

    def prior_errors(self, conditions: Conditions, at: Coordinates) -> GaussianErrors:
        sites = self.finder(self._places(at), _covariates(conditions, at, np.zeros(len(at))))
        return GaussianErrors.at(self.process, sites, self.bounds)

    def core(self, names: AbstractNames) -> GaussianCore:
        summarise = partial(
            self.model.summarise
        )  # a plain function, so that the core does not hold the model as static
        return GaussianCore.of(self.process, self.dynamics, self.bounds, self.normaliser, summarise, names)

    def state_of(self, observations: Observations) -> Float[np.ndarray, " values"]:
        analysis = self.analyse(observations)
        now = np.array([analysis.posterior.latest])
        return analysis.posterior.predict_frames(self.finder.training_points, now, False).mean.ravel()

    def sites(self, at: Coordinates, covariates: Given | None) -> GaussianSites:
        given = np.full((len(at), self.process.effects.size), np.nan) if covariates is None else covariates
        return self._kept_sites(np.column_stack([at, given]).astype(float).tobytes())

    def _queries(self, at: Coordinates, leads: Leads, covariates: Given | None, start: float) -> Queries:
        """Return a query for the first field at each place and lead. Rows at one place share their site."""
        site = place_numbers(at)
        firsts = np.unique(site, return_index=True)[1]
        sites = self.sites(at[firsts], None if covariates is None else covariates[firsts])
        queries = Queries(sites, start, site, leads / self._interval, np.zeros_like(site))
        if covariates is None or np.array_equal(covariates, covariates[firsts][site], equal_nan=True):
            return queries
        return queries._replace(own_covariates=self.process.effects.values_at(sites.places[site], covariates))

    def _targets(self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates) -> Queries:
        """Return a query for every field at each place and lead."""
        queries = self._queries(at, leads, _covariates(analysis.observations.conditions, at, leads), analysis.start)
        rows, fields = np.indices((len(at), len(self.process.spread))).reshape(2, -1)
        return queries.only(rows)._replace(fields=fields)

    def _moments_of_rows(self, analysis: GaussianAnalysis, targets: Queries, with_variance: bool) -> Moments:
        prediction = self._predictor(analysis).predict(targets, with_variance)
        own_field = np.arange(len(targets.fields)), targets.fields
        prediction = _with_doubt_of_covariates(prediction, *(each[own_field] for each in targets.covariates[1:]))
        leads = targets.times - analysis.posterior.latest
        moments = _moments(prediction, self.process.usual_of(targets), leads, with_variance)
        return Moments(*(part.reshape(1, -1, len(self.process.spread)) for part in moments))

    def _predictor(self, analysis: GaussianAnalysis) -> Posterior | DynamicForecast:
        if self.dynamics is None:
            return analysis.posterior
        return DynamicForecast(self.dynamics, self.finder, analysis.posterior, *self._at_rest(analysis.observations))

    @property
    def _needs_variance(self) -> bool:
        """Whether the variance must be worked out. With a bound, it bears on the mean too."""
        return self.error_bars or self.bounds is not None

    def _at_rest(self, observations: Observations) -> tuple[Rollout, Forcing | None]:
        """Return a rollout with no anomalies and the forcing, both at the time of the earliest observation."""
        assert self.dynamics is not None
        normaliser = self.normaliser
        conditions = observations.conditions
        summarise = self.model.summarise
        rollout = self.dynamics.under(normaliser, summarise, conditions, observations.start)
        return rollout, normaliser.forcing_of(summarise, conditions.forcing)

    def _flags(self, readings: Observations, checker: Checker) -> Flags:
        flags = Flags.blank(readings.values.shape)
        known = np.isfinite(readings.values)
        flags.faults[known] = checker.faults
        flags.sizes[known] = checker.residuals.sizes
        if checker.faults.any():
            scaled = self.process.scale(readings.values.astype(float), np.zeros(1))[0]
            scaled[known] -= checker.residuals.values
            flags.expected[:] = self.process.unscale(scaled)
        return flags

    def _places(self, at: Coordinates) -> Float[np.ndarray, "points chart"]:
        return self.normaliser.study_area.domain.places(at)

    @property
    def _interval(self) -> float:
        return self.normaliser.study_area.frame_interval

    @cached_property
    def _kept_sites(self) -> Callable[[bytes], GaussianSites]:
        axes = len(self.normaliser.study_area.grid.axes)

        @lru_cache(KEPT_SITES)
        def sites(packed: bytes) -> GaussianSites:
            table = np.frombuffer(packed).reshape(-1, axes + self.process.effects.size)
            return self.finder(self._places(table[:, :axes]), table[:, axes:])

        return sites


def _covariates(conditions: Conditions, at: Coordinates, leads: Leads) -> Given | None:
    return None if conditions.covariates is None else conditions.covariates(at, leads)


def _with_doubt_of_covariates(prediction: Conditional, lasting: np.ndarray, passing: np.ndarray) -> Conditional:
    """Move the variance that comes of unknown covariates to the doubt. The back-test is no guide to it."""
    if not (lasting.any() or passing.any()):
        return prediction
    lasting = np.minimum(lasting, prediction.variance)  # since readings at the same place may have explained it
    return prediction._replace(
        variance=prediction.variance - lasting,
        prior_variance=prediction.prior_variance - lasting,
        noise=np.maximum(prediction.noise - passing, 1e-12),
        doubt=prediction.doubt + lasting + passing,
    )


def _moments(prediction: Conditional, usual: np.ndarray, since_reading: np.ndarray, with_variance: bool) -> Moments:
    mean = prediction.mean + usual
    noise = prediction.noise if with_variance else 1
    leads = np.broadcast_to(np.maximum(since_reading, 0), mean.shape)
    variances = prediction.variance + noise, prediction.prior_variance + noise
    return Moments(mean, *variances, leads, prediction.doubt, prediction.surprise)
