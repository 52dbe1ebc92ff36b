"""The future by dynamics. They start from the analysed frames, and the process adds what lies between their points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from enfpde.inference import stepping
from enfpde.inference.binning import PER_FRAME, rows_by_time
from enfpde.inference.dynamics import WELL_READ, AbstractDynamics, Rollout, shares_read
from enfpde.inference.gaussian_process import Frames, GaussianSites, Queries, SiteFinder
from enfpde.inference.model import Forcing
from enfpde.inference.posterior import Conditional, Posterior

Times = Float[np.ndarray, " times"]  # in frames since the earliest observation, ascending


@dataclass
class DynamicForecast:
    dynamics: AbstractDynamics
    finder: SiteFinder
    posterior: Posterior
    at_rest: Rollout  # at time zero, from which the forcing's times count too
    forcing: Forcing | None

    def predict(self, targets: Queries, with_variance: bool) -> Conditional:
        """Do as `Posterior.predict`. The future is worked out in frames, for a few of its times at once."""
        ahead = self._is_ahead(targets.times)
        found = np.zeros((len(Conditional._fields), len(ahead)))
        found[:, ~ahead] = self.posterior.predict(targets.only(~ahead), with_variance)
        for rows in rows_by_time(targets.site[ahead], targets.times[ahead]):
            future = targets.only(rows := np.flatnonzero(ahead)[rows])
            times, time = np.unique(future.times, return_inverse=True)
            needed, firsts, site = np.unique(future.site, return_index=True, return_inverse=True)
            sites = jax.tree.map(itemgetter(needed), future.sites)._replace(covariates=future.covariates.only(firsts))
            found[:, rows] = np.array(self._predict_future(sites, times, with_variance))[:, time, site, future.fields]
        return Conditional(*found)

    def predict_frames(self, sites: GaussianSites, times: Times, with_variance: bool) -> Conditional:
        """Do as `Posterior.predict_frames`, which also answers for the times among the readings."""
        ahead = self._is_ahead(times)
        past = self.posterior.predict_frames(sites, times[~ahead], with_variance)
        if not ahead.any():
            return past
        future = self._predict_future(sites, times[ahead], with_variance)
        return Conditional(*map(np.concatenate, zip(past, future, strict=True)))

    def _is_ahead(self, times: Times) -> np.ndarray:
        return (times > self._launch + stepping.WHOLE) & (times > self.posterior.latest - stepping.WHOLE)

    def _predict_future(self, sites: GaussianSites, times: Times, with_variance: bool) -> Conditional:
        launch = np.array([self._launch])
        start = self.posterior.predict_frames(sites, launch, True, as_read=True) if with_variance else None
        found = Conditional(*np.zeros((len(Conditional._fields), len(times), *sites.log_spreads.shape)))
        for index, rollout in enumerate(self._rollouts(times)):
            found.mean[index] = sites.stencil(np.asarray(rollout.frames)[0])
            if start is not None:
                errors = jax.device_get(self.dynamics.errors(rollout))
                variance, found.surprise[index] = errors.variance_and_surprise(sites.stencil, start)
                found.variance[index] = variance - start.noise
                found.doubt[index] = (1 - errors.lost) * start.doubt
        if sites.between.any():
            found.mean[:] += self._detail_between(sites, times)
        if start is None:
            return found
        found.prior_variance[:] = start.prior_variance
        found.noise[:] = start.noise
        if self.posterior.latest > self._launch:  # the later readings have told more than the launch knew
            np.minimum(found.variance, self.posterior.predict_frames(sites, times, True).variance, out=found.variance)
        return found

    def _detail_between(self, sites: GaussianSites, times: Times) -> Frames:
        """Return what the process knows of the sites that interpolation from the training points does not."""
        detail = np.zeros((len(times), *sites.log_spreads.shape))
        between = sites.between
        sites = jax.tree.map(itemgetter(between), sites)
        needed, near = np.unique(sites.stencil.near, return_inverse=True)
        around = self.posterior.predict_frames(self.finder(self.finder.process.places[needed]), times, False).mean
        interpolated = sites.stencil._replace(near=near)(around.swapaxes(0, 1)).swapaxes(0, 1)
        detail[:, between] = self.posterior.predict_frames(sites, times, False).mean - interpolated
        return detail

    def _rollouts(self, times: Times) -> Iterator[Rollout]:
        rollout = self._launched()
        now = self._launch
        for late_bin in np.unique(self._bins[self.posterior.readings.queries.times > now]):
            time = self.posterior.readings.queries.times[self._bins == late_bin].max()
            rollout = self._advance(rollout, now, time)[1]
            rollout = self._corrected(rollout, time, late_bin)
            now = time
        for time in times:
            rollout, settled = self._advance(rollout, now, time)
            now = time
            yield settled

    def _launched(self) -> Rollout:
        posterior = self.posterior
        readings = posterior.readings
        ages = self._launch - readings.queries.times
        if np.any(ages < 0):
            posterior = Posterior(posterior.process, readings.only(ages >= 0))
        shares = shares_read(ages[ages >= 0], posterior.process.log_spreads.size, self.dynamics.lags)
        needed = int(self.dynamics.frames_needed(shares))
        frames = np.zeros(self.at_rest.frames.shape, np.float32)
        frames[:needed] = self._analysed_frames(posterior, self._launch - np.arange(needed))

        # The dynamics run through those frames first, so that they know what drove the steps between them.
        first = max(self._launch - (needed - 1), 0)
        drivers = self.at_rest.drivers
        drivers = drivers._replace(scalars=drivers.scalars.later(np.float32(first)))
        rollout = self._advance(self.at_rest._replace(drivers=drivers), first, self._launch)[1]
        return self.dynamics.launch(rollout, jnp.asarray(frames), jnp.asarray(shares))

    def _corrected(self, rollout: Rollout, time: float, late_bin: float) -> Rollout:
        """Take in the readings of one late bin. The earlier ones are no news, but they still screen those."""
        readings = self.posterior.readings
        queries = readings.queries
        first_guess = queries.sites.stencil(np.asarray(rollout.frames)[0])[queries.site, queries.fields]
        innovations = readings._replace(anomalies=np.where(self._bins == late_bin, readings.anomalies - first_guess, 0))
        news = Posterior(self.posterior.process, innovations.only(self._bins <= late_bin))
        increments = self._analysed_frames(news, time - np.arange(self.dynamics.lags))
        return rollout._replace(frames=rollout.frames + increments.astype(np.float32))

    def _advance(self, rollout: Rollout, now: float, time: float) -> tuple[Rollout, Rollout]:
        span = jnp.asarray(max(time - now, 0), np.float32)
        forcing = self.forcing and self.forcing.later(now)
        return stepping.advance(self.dynamics, rollout, span, forcing, True)

    def _analysed_frames(self, posterior: Posterior, times: Times) -> Frames:
        return posterior.predict_frames(self.finder.training_points, times, False, as_read=True).mean

    @cached_property
    def _bins(self) -> Float[np.ndarray, " readings"]:
        return np.round(PER_FRAME * self.posterior.readings.queries.times)

    @cached_property
    def _launch(self) -> float:
        """The last time that was well read. A few later readings only correct the rollout from there."""
        bins, counts = np.unique(self._bins, return_counts=True)
        last = bins[counts >= WELL_READ * counts.max(initial=0)].max(initial=0)
        return self.posterior.readings.queries.times[self._bins <= last].max(initial=0)
