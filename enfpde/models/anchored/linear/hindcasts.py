"""The skill of a linear model, from forecasts of folds that it has not seen."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.ndimage import gaussian_filter1d

from enfpde.data.windows import evenly
from enfpde.forecaster import HALF_WIDTH_90
from enfpde.inference.skill import Skill
from enfpde.models.anchored.linear.covariance import Covariance
from enfpde.models.anchored.linear.propagator import Propagator, as_lags
from enfpde.models.anchored.linear.series import Series

LEADS = (12, 24)  # as many as a window has, within these
FEWEST_STARTS = 0.5  # at the last lead, as a share of those at the first
START_VALUES, STARTS = 2**16, (4, 64)  # in each fold
SCORED = 512  # points, for the error bars
POWER = 2.0


def skill_of(series: Series, propagators: Sequence[Sequence[Propagator]], covariance: Covariance, window: int) -> Skill:
    """`propagators` are those of each order and fold."""
    lags, numbers = len(propagators), np.arange(len(series.depth))
    ends = np.flatnonzero(np.append(series.depth[1:] == 0, True))
    ahead = np.where(series.depth >= lags - 1, ends[np.searchsorted(ends, numbers)] - numbers, 0)
    leads = min(int(np.clip(window, *LEADS)), int(np.quantile(ahead[ahead > 0], 1 - FEWEST_STARTS)))
    count = int(np.clip(START_VALUES // series.anomalies[0].size, *STARTS))
    starts = [np.array(evenly(own[ahead[own] > 0], count), int) for own in series.folds]
    points = np.random.default_rng(0).permutation(len(series.places))[:SCORED]
    spreads, local, noise = covariance.parts(series.modes(-1, points), series.spectra[-1][0], series.variance[points])
    loadings = (series.modes(-1, points) * spreads) ** 2

    def measured(own: Sequence[Propagator]) -> tuple[np.ndarray, np.ndarray, float]:
        sums, forecasts, truths = [], [], []
        for fold, (propagator, first) in enumerate(zip(own, starts, strict=False)):
            if len(first):
                valid = (np.arange(1, leads + 1)[:, None] <= ahead[np.resize(first, count)]) & (
                    np.arange(count) < len(first)
                )
                first = np.resize(first, count)
                later = np.minimum(first + np.arange(1, leads + 1)[:, None], numbers[-1])
                truth = np.where(series.known[later] & valid[..., None, None], series.frames(fold, later), np.nan)
                frames = series.frames(fold, first - np.arange(lags)[:, None])
                products, forecast = _hindcast(propagator, frames, truth, series.turns[later], points)
                sums.append(np.asarray(products, float))
                forecasts.append(forecast)
                truths.append(truth[:, :, points])
        return _shares(np.sum(sums, axis=0), np.concatenate(forecasts, axis=1), np.concatenate(truths, axis=1))

    def _shares(sums: np.ndarray, forecasts: np.ndarray, truths: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        modes, (squares, products, truth) = len(spreads), np.nan_to_num(sums, nan=1e30, posinf=1e30).swapaxes(0, 1)
        factors = products[:, modes:].sum(axis=1) / (squares[:, modes:].sum(axis=1) + 1e-30)
        factors = np.minimum.accumulate(np.clip(factors, 1e-2, 1))[:, None]
        errors = np.maximum(factors**2 * squares - 2 * factors * products + truth, 0)
        of_modes, of_channels = np.split(_ratio(errors, truth), [modes], axis=1)
        of_modes = gaussian_filter1d(of_modes.clip(0, 1), 2.0, axis=1, mode="nearest")
        whole = _ratio(errors[:, modes:].sum(axis=1), truth[:, modes:].sum(axis=1))
        rest = _ratio(*(each[:, modes:].sum(axis=1) - each[:, :modes] @ covariance.taper for each in (errors, truth)))
        of_local = (_ratio(rest, whole)[:, None] * of_channels).clip(1e-9, 1)

        # The errors' sizes set the parts in proportion. Their level lets the 90% interval cover 90%.
        variances = np.einsum("pck,tk->tpc", loadings, of_modes) + local * of_local[:, None]
        squares = ((factors[..., None, None] * forecasts - truths) / HALF_WIDTH_90) ** 2 - noise
        ratios = np.where(series.variance[points] > 1e-9, squares / variances[:, None], np.nan).reshape(len(whole), -1)
        levels = [np.quantile(own[seen], 0.9) if (seen := np.isfinite(own)).any() else 1 for own in ratios]
        shares = np.maximum(levels, 0.01)[:, None] * np.hstack([of_modes, of_local])
        return np.pad(shares, ((1, 0), (0, 0))), np.append(1, factors), whole[-1]

    errors, factors, whole = map(np.array, zip(*map(measured, propagators), strict=True))
    return Skill.of(errors, factors, whole, POWER)


@jax.jit
def _hindcast(
    propagator: Propagator,
    frames: Float[Array, "lags starts points channels"],
    truth: Float[Array, "leads starts points channels"],
    turns: Float[Array, "leads starts"],
    points: Array,
) -> tuple[Float[Array, "leads 3 modes+channels"], Float[Array, "leads starts scored channels"]]:
    """The forecasts' squares, their products with the truth and its squares, by mode and channel; and some of them."""

    def step(frames: Array, later: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        forecast, truth = propagator(as_lags(frames), later[1]), jnp.moveaxis(later[0], 0, -1)
        both = jnp.where(jnp.isnan(truth), 0, jnp.stack([forecast, truth]))
        weighted = propagator.areas[:, None, None] * both
        amplitudes = jnp.einsum("pck,epcb->ekb", propagator.modes, weighted)
        sums = [
            jnp.append(jnp.sum(amplitudes[a] * amplitudes[b], axis=1), jnp.sum(weighted[a] * both[b], axis=(0, 2)))
            for a, b in ((0, 0), (0, 1), (1, 1))
        ]
        return jnp.concatenate([forecast[None], frames[:-1]]), (jnp.stack(sums), jnp.moveaxis(forecast[points], -1, 0))

    return jax.lax.scan(step, jnp.moveaxis(frames, 1, -1), (truth, turns))[1]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.maximum(part, 0) / np.maximum(whole, 1e-30)
