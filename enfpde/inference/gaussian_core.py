"""`Model.core` for the forms `kriging` and `linear`. A belief is the newest readings themselves, and any rollout."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from enfpde.data.observations import Conditions
from enfpde.geometry.grid import Coordinates
from enfpde.inference import stepping
from enfpde.inference.algebra import cholesky
from enfpde.inference.buffer import Buffer
from enfpde.inference.core import AbstractCore, AbstractNames
from enfpde.inference.covariates import Given
from enfpde.inference.distribution import Bounds, Distribution
from enfpde.inference.dynamics import WELL_READ, AbstractDynamics, Rollout, shares_read
from enfpde.inference.gaussian_process import Frames, GaussianProcess, GaussianSites, Moments, Queries, SiteFinder
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.inference.posterior import EXACT
from enfpde.inference.programs import compiled
from enfpde.messages.errors import InputError

FRAMES_KEPT = 4  # a belief's default capacity, in whole frames
LEAST_CAPACITY = 256  # and at least, in values
MAX_SAMPLED = 2**14  # values of one member, whose covariance is factorised whole

Scalar = Float[Array, ""]


class GaussianBelief(NamedTuple):
    """A belief is a buffer of readings, whose times count frames since the prior."""

    readings: Buffer
    start: Scalar  # the prior's time, in the mean's frames
    time: Scalar
    last_read: Scalar
    rollout: Rollout | None
    launch: Scalar  # the last time that was well read, at which the rollout began
    most_read: Scalar  # the most values that one update has had

    def without_patterns(self) -> Self:
        """Return the belief as it is, since `advance` spends nothing on its errors."""
        return self


class CoreArrays(NamedTuple):
    """The arrays of a core, which its compiled functions take."""

    process: GaussianProcess
    dynamics: AbstractDynamics | None
    bounds: Bounds | None
    training_points: GaussianSites
    pace: Scalar


class GaussianCore(AbstractCore):
    parts: CoreArrays
    finder: SiteFinder = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        process: GaussianProcess,
        dynamics: AbstractDynamics | None,
        bounds: Bounds | None,
        normaliser: Normaliser,
        summarise: Summarise,
        names: AbstractNames,
    ) -> Self:
        finder = SiteFinder(process)
        parts = CoreArrays(process, dynamics, bounds, finder.training_points, process.covariance.pace())  # type: ignore[arg-type]
        return cls(normaliser, summarise, names, jax.tree.map(jnp.asarray, parts), finder)

    def smooth(self, beliefs: Sequence[GaussianBelief], links: Sequence[Buffer]) -> list[GaussianBelief]:
        """Give each belief the readings that follow it, up to as many again as it holds."""
        smoothed = []
        for index, belief in enumerate(beliefs):
            readings = belief.readings
            for link in links[index:]:
                if len(readings.filled) + len(link.filled) > 2 * len(belief.readings.filled):
                    break
                readings = readings.joined(link)
            smoothed.append(belief._replace(readings=readings))
        return smoothed

    def _sites(self, coordinates: Coordinates, covariates: Given) -> GaussianSites:
        return jax.tree.map(jnp.asarray, self.finder(self.normaliser.study_area.domain.places(coordinates), covariates))

    def _prior(self, conditions: Conditions, time: float, capacity: int | None) -> GaussianBelief:
        process, dynamics, _, training_points, _ = self.parts
        if capacity is None:
            capacity = max(FRAMES_KEPT * process.log_spreads.size, LEAST_CAPACITY)
        start = jnp.asarray((time - float(self.finder.process.mean.origin)) / self.frame_interval)
        zeros = jnp.zeros(capacity)
        firsts = np.zeros(capacity, int)
        points = compiled(GaussianProcess.points)(process, Queries(training_points, start, firsts, zeros, firsts))
        rollout = None if dynamics is None else dynamics.under(self.normaliser, self.summarise, conditions, time)
        zero = jnp.zeros(())
        empty = Buffer(points, zeros, zeros, zeros > 0)
        return GaussianBelief(empty, start.astype(zero.dtype), zero, zero, rollout, zero, zero)

    def _assimilate(
        self, belief: GaussianBelief, sites: GaussianSites, values: Array, std: Array
    ) -> tuple[GaussianBelief, Buffer]:
        if values.size > (capacity := len(belief.readings.filled)):
            raise InputError(
                f"This belief holds {capacity:,} values, not {values.size:,}. Give `prior` more `capacity`."
            )
        return _assimilate(self.parts, belief, sites, values, std)

    def _advance(self, belief: GaussianBelief, frames: float, forcing: Forcing | None) -> GaussianBelief:
        rollout = belief.rollout
        dynamics = self.parts.dynamics
        if rollout is not None and dynamics is not None:
            rollout = stepping.advance(dynamics, rollout, frames, forcing, False)[0]
        return belief._replace(time=belief.time + frames, rollout=rollout)

    def _distribution(self, belief: GaussianBelief, sites: GaussianSites) -> Distribution:
        return _distribution(self.parts, belief, sites)

    def _members(
        self,
        belief: GaussianBelief,
        sites: GaussianSites,
        key: PRNGKeyArray,
        count: int,
        leads: list[float],
        forcing: Forcing | None,
    ) -> Float[Array, "members leads points channels"]:
        if len(leads) * sites.log_spreads.size > MAX_SAMPLED:
            raise InputError(f"`sample` draws up to {MAX_SAMPLED:,} values a member. For more, call `forecast`.")
        errors = _standard_errors(self.parts, belief, sites, jnp.asarray(leads), key, count)
        members = []
        for index, (before, lead) in enumerate(pairwise([0.0, *leads])):
            belief = self._advance(belief, lead - before, forcing and forcing.later(before))
            members.append(self._distribution(belief, sites).value_at(errors[:, index]))
        return jnp.stack(members, axis=1)


@compiled
def _assimilate(
    parts: CoreArrays, belief: GaussianBelief, sites: GaussianSites, values: Array, std: Array
) -> tuple[GaussianBelief, Buffer]:
    process = parts.process
    known = jnp.isfinite(values)
    now = belief.time[None]
    scaled, noise = process.scale(jnp.where(known, values, 0), std)
    anomalies = jnp.where(known, scaled - process.usual(sites, belief.start, now)[0], 0)
    points = process.points(Queries.every_field(sites, belief.start, now))
    noise = jnp.maximum(jax.lax.stop_gradient(noise).ravel(), process.covariance.noise_at(points))
    new = Buffer(points, anomalies.ravel(), noise, known.ravel())
    last_read = jnp.where(known.any(), belief.time, belief.last_read)
    updated = belief._replace(readings=belief.readings.with_newest(new), last_read=last_read)
    if parts.dynamics is None or belief.rollout is None:
        return updated, new

    # Where this time is well read, the dynamics start afresh. Otherwise its innovations correct their rollout.
    rollout = stepping.settle(parts.dynamics, belief.rollout)
    readings = updated.readings
    ages = jnp.where(readings.filled, belief.time - readings.points.times, jnp.inf)
    count = jnp.sum(ages == 0, dtype=float)
    most_read = jnp.maximum(count, belief.most_read)
    afresh = (count >= WELL_READ * most_read) | jnp.all(~readings.filled | (readings.points.times > belief.launch))
    innovations = jnp.where(known, anomalies - sites.stencil(rollout.frames[0]), 0)
    no_news = belief.readings._replace(anomalies=0 * belief.readings.anomalies)
    news = no_news.with_newest(new._replace(anomalies=innovations.ravel()))
    given = readings._replace(anomalies=jnp.where(afresh, readings.anomalies, news.anomalies))
    times = belief.time - jnp.arange(parts.dynamics.lags)
    analysed = _predict(parts, given, belief.start, parts.training_points, times).as_read().mean
    launched = parts.dynamics.launch(rollout, analysed, shares_read(ages, process.log_spreads.size, len(times)))
    corrected = rollout._replace(frames=rollout.frames + analysed)
    rollout = jax.tree.map(partial(jnp.where, afresh), launched, corrected)
    launch = jnp.where(afresh, belief.time, belief.launch)
    most_read = jnp.where(afresh, count, most_read)
    return updated._replace(rollout=rollout, launch=launch, most_read=most_read), new


class _Prediction(NamedTuple):
    mean: Frames
    variance: Frames
    prior_variance: Frames
    noise: Frames
    surprise: Frames
    is_read: Bool[Array, "times sites channels"]
    reading: Frames

    def as_read(self) -> Self:
        """Let a sound sensor's reading stand as it is, as `Posterior.predict_as_read` does."""
        mean = jnp.where(self.is_read, self.reading, self.mean)
        return self._replace(mean=mean, variance=jnp.where(self.is_read, 0, self.variance))


def _predict(parts: CoreArrays, readings: Buffer, start: Scalar, sites: GaussianSites, times: Array) -> _Prediction:
    covariance = parts.process.covariance
    targets = parts.process.points(Queries.every_field(sites, start, times))
    mean, explained, *others = readings.predict(covariance, parts.pace, targets)
    prior_variance = covariance.variance(covariance.features(targets))
    found = mean, jnp.maximum(prior_variance - explained, 0), prior_variance, covariance.noise_at(targets), *others
    return _Prediction(*(part.reshape(len(times), *sites.log_spreads.shape) for part in found))


@compiled
def _distribution(parts: CoreArrays, belief: GaussianBelief, sites: GaussianSites) -> Distribution:
    process = parts.process
    now = belief.time[None]
    times = now if belief.rollout is None else jnp.append(now, belief.launch)
    found = _predict(parts, belief.readings, belief.start, sites, times)
    mean = found.mean[0]
    variance = found.variance[0] + found.noise[0]
    prior_variance = found.prior_variance[0]
    surprise = found.surprise[0]
    if parts.dynamics is not None and belief.rollout is not None:
        rollout = stepping.settle(parts.dynamics, belief.rollout)
        # The zero makes this wait its turn. Two batches of factorisations at once can deadlock JAX's CPU threads.
        in_turn = belief.readings._replace(noise=belief.readings.noise + 0 * jax.lax.stop_gradient(mean[0, 0]))
        at_points = _predict(parts, in_turn, belief.start, parts.training_points, now).mean[0]
        ahead = belief.time > belief.launch + stepping.WHOLE
        mean += ahead * sites.stencil(rollout.frames[0] - at_points)
        at_launch = _Prediction(*(part[1] for part in found)).as_read()._replace(surprise=surprise)
        of_dynamics, surprise_ahead = parts.dynamics.errors(rollout).variance_and_surprise(sites.stencil, at_launch)
        surprise = jnp.where(ahead, surprise_ahead, surprise)
        of_dynamics = jnp.where(belief.last_read > belief.launch, jnp.minimum(of_dynamics, variance), of_dynamics)
        variance = jnp.where(ahead, of_dynamics, variance)
        prior_variance = jnp.where(ahead, found.prior_variance[1], prior_variance)
    mean += process.usual(sites, belief.start, now)[0]
    leads = jnp.full(mean.shape, belief.time - belief.last_read)
    moments = Moments(mean, variance, prior_variance + found.noise[0], leads, 0 * variance, surprise)
    return process.distribution(moments, parts.bounds)


@compiled
def _standard_errors(
    parts: CoreArrays, belief: GaussianBelief, sites: GaussianSites, leads: Array, key: PRNGKeyArray, count: int
) -> Float[Array, "members leads points channels"]:
    """Draw errors of variance one, with the correlation that the newest readings leave."""
    covariance = parts.process.covariance
    targets = parts.process.features(Queries.every_field(sites, belief.start, belief.time + leads))
    whitened, _ = belief.readings.only(slice(-EXACT, None)).whiten(covariance, targets)
    prior = covariance.among(targets)
    rounding = jnp.finfo(prior.dtype).eps * jnp.trace(prior)
    root = cholesky(prior - whitened.T @ whitened, covariance.noise_at(targets.points) + 4 * rounding)
    errors = jax.random.normal(key, (count, len(root))) @ root.T / jnp.linalg.norm(root, axis=1)
    return errors.reshape(count, len(leads), *sites.log_spreads.shape)
