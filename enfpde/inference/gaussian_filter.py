"""The filter of the forms `kriging` and `linear`, on the host.

It checks the readings, conditions the Gaussian process on those that it accepts, and runs any dynamics from there.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.distribution import UNBOUNDED
from enfpde.forecaster import Conditions, Coordinates, Forecast, Leads, Observations
from enfpde.geometry.places import place_numbers
from enfpde.inference.checks import Checker
from enfpde.inference.core import AbstractNames
from enfpde.inference.dynamic_forecast import DynamicForecast
from enfpde.inference.dynamics import AbstractDynamics, Rollout
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.gaussian_core import GaussianCore
from enfpde.inference.gaussian_process import GaussianProcess, Moments, Queries, SiteFinder, Sites
from enfpde.inference.members import draw_standard_errors
from enfpde.inference.model import Forcing
from enfpde.inference.placement import GaussianErrors
from enfpde.inference.posterior import Doubts, Posterior, Readings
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
        checker = Checker(self.process, readings)
        if self.quality_control:
            table = binned.readings
            history = SensorHistory(table.coordinates, self._places(table.coordinates), table.values.shape[1])
            checker.check_all(table.values, binned.bins, history, self.vectors)

        queries, faults = readings.queries, checker.faults
        relevant = still_relevant(queries.times, queries.fields, since / self._interval)
        chances = chance_of_being_true(readings.anomalies)
        doubted = relevant & np.isin(faults, [Fault.IMPLAUSIBLE, Fault.DRIFTING]) & (chances > LEAST_DOUBT)
        doubts = Doubts(readings.only(doubted), chances[doubted])
        posterior = Posterior(self.process, readings.only(relevant & (faults == Fault.NONE)), doubts)
        return GaussianAnalysis(self._flags(binned.readings, checker).only(binned.owners), posterior, observations)

    def readings_of(self, observations: Observations) -> Readings:
        """Return the observations with a row for each value, as anomalies."""
        process = self.process
        values = observations.values.astype(float)
        site = place_numbers(observations.coordinates)
        sites = self.sites(observations.coordinates[np.unique(site, return_index=True)[1]])
        start = (observations.start - float(process.mean.origin)) / self._interval
        rows, fields = np.nonzero(np.isfinite(values))
        queries = Queries(sites, start, site[rows], observations.leads[rows] / self._interval, fields)

        low, high = self.bounds if process.censors and self.bounds is not None else UNBOUNDED
        sides = (values >= high).astype(int) - (values <= low)
        scaled, noise = process.scale(
            values.clip(low, high), np.zeros(1) if observations.std is None else observations.std
        )
        regressors = process.mean.regressors(start + queries.times)
        usual = np.einsum("nr,nr->n", regressors, sites.coefficients[queries.site, :, fields])
        return Readings(queries, scaled[rows, fields] - usual, noise[rows, fields], sides[rows, fields])

    def outlooks(self, analyses: Sequence[GaussianAnalysis], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        with_variance = self.error_bars or self.bounds is not None  # with a bound, the spread bears on the mean
        forecasts = []
        for analysis, own in zip(analyses, leads, strict=True):
            moments = self.moments(analysis, own, at, with_variance)
            forecasts.append(self._forecast_of(self.process.distribution(moments, self.bounds)))
        return forecasts

    def moments(self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, with_variance: bool = True) -> Moments:
        times, order = np.unique(leads / self._interval, return_inverse=True)
        sites = self.sites(at)
        posterior = analysis.posterior
        if self.dynamics is None:
            prediction = posterior.predict_frames(sites, times, with_variance)
        else:
            forecast = DynamicForecast(self.dynamics, self.finder, posterior, *self._at_rest(analysis.observations))
            prediction = forecast.predict_frames(sites, times, with_variance)

        mean = prediction.mean + self.process.usual(sites, analysis.start, times)
        noise = prediction.noise if with_variance else 1
        since_reading = np.broadcast_to(np.maximum(times - posterior.latest, 0)[:, None, None], mean.shape)
        parts = mean, prediction.variance + noise, prediction.prior_variance + noise, since_reading
        return Moments(*(part[order] for part in (*parts, prediction.doubt, prediction.surprise)))

    def members(
        self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]:
        """The process says how the errors hang together, and the predictive distribution how large they are."""
        leads, order = np.unique(leads, return_inverse=True)
        distribution = self.process.distribution(self.moments(analysis, leads, at), self.bounds)
        targets = Queries.every_field(self.sites(at), analysis.start, leads / self._interval)
        errors = draw_standard_errors(analysis.posterior, targets, count, np.random.default_rng(seed))
        members = np.empty((count, len(order), *distribution.centre.shape[1:]), np.float32)
        for member, own in zip(members, errors.T, strict=True):
            member[:] = distribution.value_at(own.reshape(distribution.centre.shape))[order]
        return members

    def prior_errors(self, conditions: Conditions, at: Coordinates) -> GaussianErrors:
        return GaussianErrors.at(self.process, self.finder(self._places(at)), self.bounds)

    def core(self, names: AbstractNames) -> GaussianCore:
        summarise = partial(
            self.model.summarise
        )  # a plain function, so that the core does not hold the model as static
        return GaussianCore.of(self.process, self.dynamics, self.bounds, self.normaliser, summarise, names)

    def state_of(self, observations: Observations) -> Float[np.ndarray, " values"]:
        analysis = self.analyse(observations)
        now = np.array([analysis.posterior.latest])
        return analysis.posterior.predict_frames(self.finder.training_points, now, False).mean.ravel()

    def sites(self, at: Coordinates) -> Sites:
        return self._kept_sites(np.asarray(at, float).tobytes())

    def _at_rest(self, observations: Observations) -> tuple[Rollout, Forcing | None]:
        """Return a rollout with no anomalies and the forcing, both at the time of the earliest observation."""
        assert self.dynamics is not None
        normaliser, conditions, summarise = self.normaliser, observations.conditions, self.model.summarise
        rollout = self.dynamics.under(normaliser, summarise, conditions, observations.start)
        return rollout, normaliser.forcing_of(summarise, conditions.forcing)

    def _flags(self, readings: Observations, checker: Checker) -> Flags:
        flags = Flags.blank(readings.values.shape)
        known = np.isfinite(readings.values)
        flags.faults[known], flags.sizes[known] = checker.faults, checker.residuals.sizes
        if checker.faults.any():
            scaled = self.process.scale(readings.values.astype(float), np.zeros(1))[0]
            scaled[known] -= checker.residuals.values
            flags.expected[:] = self.process.unscale(scaled)
        return flags

    def _places(self, at: Coordinates) -> Float[np.ndarray, "points chart"]:
        return self.normaliser.world.domain.places(at)

    @property
    def _interval(self) -> float:
        return self.normaliser.world.frame_interval

    @cached_property
    def _kept_sites(self) -> Callable[[bytes], Sites]:
        axes = len(self.normaliser.world.grid.axes)
        return lru_cache(KEPT_SITES)(lambda at: self.finder(self._places(np.frombuffer(at).reshape(-1, axes))))
