"""The filter of the forms `kriging` and `linear`, on the host.

Up to the last reading, the answer is the Gaussian process's. So is the future, unless there are dynamics: they start
from the analysed frames, and the process adds what lies between the training points.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from enfpde.distribution import UNBOUNDED
from enfpde.forecaster import Conditions, Coordinates, Forecast, Leads, Observations
from enfpde.geometry.places import place_numbers
from enfpde.inference import stepping
from enfpde.inference.binning import PER_FRAME
from enfpde.inference.checks import Checker
from enfpde.inference.core import AbstractNames
from enfpde.inference.dynamics import WELL_READ, AbstractDynamics, Rollout, forecast_variance, order_of
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.gaussian_core import GaussianCore
from enfpde.inference.gaussian_process import Frames, GaussianProcess, Moments, Queries, SiteFinder, Sites
from enfpde.inference.members import draw_standard_errors
from enfpde.inference.model import Forcing
from enfpde.inference.placement import GaussianErrors
from enfpde.inference.posterior import Doubts, Posterior, Prediction, Readings
from enfpde.inference.quality_control import Fault, Flags, chance_of_being_true
from enfpde.inference.sensors import SensorHistory
from enfpde.inference.window import still_relevant

LEAST_DOUBT = 1e-4  # the chance of a reading's being true, below which it is forgotten
KEPT_SITES = 4  # sets of them, since forecasts often follow each other at the same points

Times = Float[np.ndarray, " times"]  # in frames since the earliest observation


class GaussianAnalysis(NamedTuple):
    flags: Flags
    posterior: Posterior
    observations: Observations

    @property
    def start(self) -> float:
        return self.posterior.readings.queries.start

    @property
    def latest(self) -> float:
        """The time of the last reading that was accepted."""
        return self.posterior.readings.queries.times.max(initial=0)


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
        process, values = self.process, observations.values.astype(float)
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
        sites, ahead = self.sites(at), np.zeros(len(times), bool)
        if self.dynamics is not None:
            ahead = (times > self._launch_time(analysis) + stepping.WHOLE) & (times > analysis.latest - stepping.WHOLE)
        prediction = _predict(analysis.posterior, sites, times[~ahead], with_variance)
        if ahead.any():
            future = self._predict_by_dynamics(analysis, sites, times[ahead], with_variance)
            prediction = Prediction(*map(np.concatenate, zip(prediction, future, strict=True)))

        mean = prediction.mean + self.process.usual(sites, analysis.start, times)
        noise = prediction.noise if with_variance else 1
        since_reading = np.broadcast_to(np.maximum(times - analysis.latest, 0)[:, None, None], mean.shape)
        parts = mean, prediction.variance + noise, prediction.prior_variance + noise, since_reading
        return Moments(*(part[order] for part in (*parts, prediction.doubt, prediction.surprise)))

    def members(
        self, analysis: GaussianAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]:
        """The Gaussian process says how the errors hang together, and the predictive distribution how large they are."""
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
        return GaussianCore.of(self.process, self.dynamics, self.bounds, self.normaliser, self.model.summarise, names)

    def state_of(self, observations: Observations) -> Float[np.ndarray, " values"]:
        analysis = self.analyse(observations)
        return self._analysed_frames(analysis.posterior, np.array([analysis.latest])).ravel()

    def sites(self, at: Coordinates) -> Sites:
        return self._kept_sites(np.asarray(at, float).tobytes())

    def _predict_by_dynamics(
        self, analysis: GaussianAnalysis, sites: Sites, times: Times, with_variance: bool
    ) -> Prediction:
        posterior, launch = analysis.posterior, self._launch_time(analysis)
        start = _predict(posterior, sites, np.array([launch]), True) if with_variance else None
        found = Prediction(*np.zeros((len(Prediction._fields), len(times), *sites.log_spreads.shape)))
        for index, rollout in enumerate(self._rollouts(analysis, times)):
            found.mean[index] = sites.stencil(np.asarray(rollout.frames)[0])
            if start is not None:
                lost, extrapolated = jax.device_get(_errors(self.dynamics, rollout))
                variance = forecast_variance(lost, start.prior_variance, start.variance, start.noise) + extrapolated
                found.variance[index] = variance - start.noise
                found.doubt[index] = (1 - lost) * start.doubt
                found.prior_variance[index], found.noise[index] = start.prior_variance, start.noise
                found.surprise[index] = start.surprise
        if sites.between.any():
            found.mean[:] += self._detail_between(posterior, sites, times)
        if with_variance and analysis.latest > launch:
            np.minimum(found.variance, _predict(posterior, sites, times, True).variance, out=found.variance)
        return found

    def _detail_between(self, posterior: Posterior, sites: Sites, times: Times) -> Frames:
        """Return what the process knows of the sites that interpolation from the training points does not."""
        needed, near = np.unique(sites.stencil.near, return_inverse=True)
        around = _predict(posterior, self.finder(self.process.places[needed]), times, False).mean
        interpolated = sites.stencil._replace(near=near)(around.swapaxes(0, 1)).swapaxes(0, 1)
        return _predict(posterior, sites, times, False).mean - interpolated

    def _launch_time(self, analysis: GaussianAnalysis) -> float:
        """Return the last time that was well read. A few later readings only correct the rollout from there."""
        times = analysis.posterior.readings.queries.times
        bins, counts = np.unique(np.round(PER_FRAME * times), return_counts=True)
        last = bins[counts >= WELL_READ * counts.max(initial=0)].max(initial=0)
        return times[np.round(PER_FRAME * times) <= last].max(initial=0)

    def _rollouts(self, analysis: GaussianAnalysis, times: Times) -> Iterator[Rollout]:
        """Yield the rollout at each of the times, which ascend from the last reading."""
        assert self.dynamics is not None
        posterior, now = analysis.posterior, self._launch_time(analysis)
        readings, lags = posterior.readings, np.arange(self.dynamics.lags)
        read_at, late = readings.queries.times, readings.queries.times > now
        rollout, forcing = self._at_rest(analysis.observations, now)
        order = order_of(now - read_at[~late], self.process.log_spreads.size, len(lags))
        frames = np.zeros(rollout.frames.shape, np.float32)
        before = Posterior(self.process, readings.only(~late)) if late.any() else posterior
        frames[: int(order)] = self._analysed_frames(before, now - lags[: int(order)])
        rollout = rollout._replace(frames=jnp.asarray(frames), order=jnp.asarray(order))

        def advance_to(time: float) -> tuple[Rollout, Rollout]:
            span = jnp.asarray(max(time - now, 0), np.float32)
            return stepping.advance(self.dynamics, rollout, span, forcing and forcing.later(now), True)

        bins = np.round(PER_FRAME * read_at)
        for late_bin in np.unique(bins[late]):
            # Readings that the rollout has taken in already are no news, but they still screen the new ones.
            time, new = read_at[bins == late_bin].max(), bins == late_bin
            rollout, now = advance_to(time)[1], time
            first_guess = readings.queries.sites.stencil(np.asarray(rollout.frames)[0])
            innovations = new * (readings.anomalies - first_guess[readings.queries.site, readings.queries.fields])
            news = Posterior(self.process, readings._replace(anomalies=innovations).only(bins <= late_bin))
            rollout = rollout._replace(frames=rollout.frames + self._analysed_frames(news, now - lags))
        for time in times:
            (rollout, settled), now = advance_to(time), time
            yield settled

    def _at_rest(self, observations: Observations, time: float) -> tuple[Rollout, Forcing | None]:
        assert self.dynamics is not None
        normaliser, conditions, summarise = self.normaliser, observations.conditions, self.model.summarise
        clock_time = observations.start + time * self._interval
        drivers = normaliser.drivers(summarise, conditions._replace(forcing=None), clock_time)
        nearest_parameters = normaliser.parameters(normaliser.within_range(conditions.parameters))
        return self.dynamics.at_rest(drivers, nearest_parameters), normaliser.forcing_of(summarise, conditions.forcing)

    def _analysed_frames(self, posterior: Posterior, times: Times) -> Frames:
        return _predict(posterior, self.finder.training_points, times, False).mean.astype(np.float32)

    def _flags(self, readings: Observations, checker: Checker) -> Flags:
        flags, known = Flags.blank(readings.values.shape), np.isfinite(readings.values)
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


def _predict(posterior: Posterior, sites: Sites, times: Times, with_variance: bool) -> Prediction:
    """Return the prediction of every field at every site and time, in arrays of (times, sites, channels)."""
    targets = Queries.every_field(sites, posterior.readings.queries.start, times)
    shape = len(times), *sites.log_spreads.shape
    return Prediction(*(part.reshape(shape) for part in posterior.predict(targets, with_variance)))


@stepping.compiled
def _errors(dynamics: AbstractDynamics, rollout: Rollout) -> tuple[jax.Array, jax.Array]:
    return dynamics.lost(rollout), rollout.extrapolation.variance(rollout.age)
