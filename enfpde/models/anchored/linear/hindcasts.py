"""The skill of a linear model, from forecasts of folds that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from enfpde.data.windows import evenly
from enfpde.forecaster import HALF_WIDTH_90
from enfpde.inference.skill import Skill, level_of
from enfpde.models.anchored.linear.covariance import Covariance
from enfpde.models.anchored.linear.propagator import Driving, Propagator, as_lags
from enfpde.models.anchored.linear.series import Indices, Series

LEADS = (12, 24)  # as many as a window has, within these
START_VALUES, STARTS = 2**16, (4, 64)  # in each fold
SCORED = 512  # points, for the error bars
POWER = 2.0

Scored = Float[np.ndarray, "leads folds starts scored channels"]
# At each lead: the truth, its phase, the order of the propagator and what drives it.
Steps = tuple[Float[Any, "leads starts points channels"], Float[Any, "leads starts"], Int[Any, " leads"], Driving]


class Outcome(NamedTuple):
    sums: Float[np.ndarray, "3 leads modes+channels"]  # of the forecasts' squares, products with the truth, its squares
    forecasts: Scored
    truths: Scored
    usual: Scored  # which both are anomalies from


@dataclass
class Hindcasts:
    series: Series
    propagators: Sequence[Propagator]  # of each fold, with weights for each order
    window: int

    def error(self) -> float:
        """A log of the square error, on a scale that does not depend on the warp. Long leads count for less."""
        warp, (_, forecasts, truths, usual) = self.series.warp, self._outcomes[-1]
        counts = np.maximum(np.isfinite(truths).sum(axis=(1, 2, 3), keepdims=True), 1)

        def mean_square(misses: Scored) -> np.ndarray:
            return np.nansum(misses**2, axis=(1, 2, 3), keepdims=True) / counts

        means, _ = warp.moments(usual + forecasts, np.sqrt(mean_square(forecasts - truths)))
        logs = np.log(mean_square(means - warp.inverse(usual + truths)) + 1e-30).mean(axis=(1, 2, 3, 4))
        return float(np.average(logs, weights=1 / np.arange(1, len(logs) + 1)))

    def skill(self, covariance: Covariance) -> Skill:
        measured = (self._measured(outcome, covariance) for outcome in self._outcomes)
        errors, factors, whole = map(np.array, zip(*measured, strict=True))
        return Skill.of(errors, factors, whole, POWER)

    @property
    def _lags(self) -> int:
        return len(self.propagators[0].weights.beyond)

    @cached_property
    def _ahead(self) -> Int[np.ndarray, " frames"]:
        """The frames that follow each without a break, if enough precede it."""
        depth = self.series.depth
        ends, numbers = np.flatnonzero(np.append(depth[1:] == 0, True)), np.arange(len(depth))
        return np.where(depth >= self._lags - 1, ends[np.searchsorted(ends, numbers)] - numbers, 0)

    @cached_property
    def _points(self) -> Indices:
        return np.random.default_rng(0).permutation(len(self.series.places))[:SCORED]

    @cached_property
    def _outcomes(self) -> list[Outcome]:
        return [self._outcome(order) for order in range(self._lags)]

    def _outcome(self, order: int) -> Outcome:
        series, ahead, outcomes = self.series, self._ahead, []
        leads = 1 + np.arange(min(np.clip(self.window, *LEADS), int(np.median(ahead[ahead > 0]))))[:, None]
        count = int(np.clip(START_VALUES // series.anomalies[0].size, *STARTS))
        for fold, own in enumerate(series.folds):
            if len(distinct := np.array(evenly(own[ahead[own] > 0], count), int)):
                starts = np.resize(distinct, count)  # of one size, which compiles once
                valid = (leads <= ahead[starts]) & (np.arange(count) < len(distinct))
                later = np.minimum(starts + leads, len(ahead) - 1)
                truth = np.where(series.known[later] & valid[..., None, None], series.frames(fold, later), np.nan)
                frames = series.frames(fold, starts - np.arange(self._lags)[:, None])
                orders = np.minimum(order + leads[:, 0] - 1, self._lags - 1)
                steps = truth, series.turns[later], orders, series.driving(later)
                found = _hindcast(self.propagators[fold], frames, steps, self._points)
                outcomes.append(
                    (*jax.device_get(found), truth[:, :, self._points], series.usual(fold, later, self._points))
                )
        sums, *scored = zip(*outcomes, strict=True)
        sums = np.nan_to_num(np.sum(sums, axis=0, dtype=float), nan=1e30, posinf=1e30)
        return Outcome(sums.swapaxes(0, 1), *(np.stack(each, axis=1) for each in scored))

    def _measured(
        self, outcome: Outcome, covariance: Covariance
    ) -> tuple[Float[np.ndarray, "leads parts"], Float[np.ndarray, " leads"], float]:
        """The arguments of `Skill.of`, for one order."""
        taper, (squares, products, truth) = covariance.taper, outcome.sums
        modes, channels = slice(len(taper)), slice(len(taper), None)
        factors = _ratio(products[:, channels].sum(axis=1), squares[:, channels].sum(axis=1))
        factors = np.minimum.accumulate(np.clip(factors, 1e-2, 1))[:, None]
        errors = np.maximum(factors**2 * squares - 2 * factors * products + truth, 0)
        whole = _ratio(errors[:, channels].sum(axis=1), truth[:, channels].sum(axis=1))
        rest = _ratio(*(each[:, channels].sum(axis=1) - each[:, modes] @ taper for each in (errors, truth)))
        of_modes = scipy.ndimage.gaussian_filter1d(
            _ratio(errors, truth)[:, modes].clip(0, 1), 2.0, axis=1, mode="nearest"
        )
        of_local = (_ratio(rest, whole)[:, None] * _ratio(errors, truth)[:, channels]).clip(1e-9, 1)
        misses = factors[..., None, None, None] * outcome.forecasts - outcome.truths
        shares = self._levels(misses, of_modes, of_local, covariance)[:, None] * np.hstack([of_modes, of_local])
        return np.pad(shares, ((1, 0), (0, 0))), np.append(1, factors), whole[-1]

    def _levels(
        self, misses: Scored, of_modes: np.ndarray, of_local: np.ndarray, covariance: Covariance
    ) -> Float[np.ndarray, " leads"]:
        """The factors on those shares with which the 90% interval covers 90%."""
        modes, whole = self.series.modes(-1, self._points), self.series.variance[self._points]
        spreads, local, noise = covariance.parts(modes, self.series.spectra[-1][0], whole)
        variances = np.einsum("pck,tk->tpc", (modes * spreads) ** 2, of_modes) + local * of_local[:, None]
        ratios = (misses**2 - HALF_WIDTH_90**2 * noise) / np.where(whole > 1e-9, variances, np.nan)[:, None, None]
        return np.maximum(list(map(level_of, ratios)), 0.01)


@jax.jit
def _hindcast(
    propagator: Propagator,
    frames: Float[Array, "lags starts points channels"],
    steps: Steps,
    points: Int[Array, " scored"],
) -> tuple[Float[Array, "leads 3 modes+channels"], Float[Array, "leads starts scored channels"]]:
    def step(frames: Array, later: Steps) -> tuple[Array, tuple[Array, Array]]:
        truth, own = jnp.moveaxis(later[0], 0, -1), propagator.blended(jax.nn.one_hot(later[2], len(frames)))
        forecast = own(as_lags(frames), later[1], later[3])
        both = jnp.where(jnp.isnan(truth), 0, jnp.stack([forecast, truth]))
        weighted = propagator.areas[:, None, None] * both
        amplitudes = jnp.einsum("pck,epcb->ekb", propagator.modes, weighted)
        sums = [
            jnp.append(jnp.sum(amplitudes[a] * amplitudes[b], axis=1), jnp.sum(weighted[a] * both[b], axis=(0, 2)))
            for a, b in ((0, 0), (0, 1), (1, 1))
        ]
        return jnp.concatenate([forecast[None], frames[:-1]]), (jnp.stack(sums), jnp.moveaxis(forecast[points], -1, 0))

    return jax.lax.scan(step, jnp.moveaxis(frames, 1, -1), steps)[1]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.maximum(part, 0) / np.maximum(whole, 1e-30)
