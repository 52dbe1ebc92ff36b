"""How the propagator's skill fades with the lead, from forecasts of folds that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.data.windows import evenly
from enfpde.inference.skill import Skill
from enfpde.models.anchored.kriging.record import Indices
from enfpde.models.anchored.linear.propagator import Driving, Propagator, as_lags
from enfpde.models.anchored.linear.series import AnomalySeries

LEADS = (12, 24)  # as many as a window has, within these
START_VALUES = 2**16  # in all the starts of a fold, which bounds the time
STARTS = (4, 64)  # the fewest and the most in a fold
POWER = 2.0  # of the lead, with which a square error grows past the leads that were checked

Sums = Float[Any, "leads 3 channels"]  # of the forecasts' squares, their products with the truth, and its squares
# At each lead: the truth, its phase, the order of the propagator and what drives it.
Steps = tuple[Float[Any, "leads starts points channels"], Float[Any, "leads starts"], Int[Any, " leads"], Driving]


@dataclass
class LinearHindcasts:
    series: AnomalySeries
    propagators: Sequence[Propagator]  # of each fold, with weights for each order
    window: int

    def skill(self) -> Skill:
        measured = (_errors(self._sums(order)) for order in range(self._lags))
        shares, factors, whole = map(np.array, zip(*measured, strict=True))
        return Skill.of(shares, factors, whole, POWER)

    def first_errors(self, starts: Sequence[Indices], frames: int) -> Float[np.ndarray, " folds"]:
        """Return each fold's sum of square errors one frame after its `starts`, from so many frames."""
        sums = [self._sums_from(fold, own, frames - 1)[0] for fold, own in enumerate(starts)]
        squares, products, truth = np.sum(sums, axis=-1, dtype=float).T
        return np.maximum(squares - 2 * products + truth, 0)

    @property
    def _lags(self) -> int:
        return len(self.propagators[0].weights.beyond)

    @cached_property
    def _ahead(self) -> Int[np.ndarray, " frames"]:
        """The frames that follow each without a break, if enough precede it."""
        return np.where(self.series.depth >= self._lags - 1, self.series.ahead, 0)

    @property
    def _count(self) -> int:
        """Each fold has so many starts."""
        return int(np.clip(START_VALUES // self.series.anomalies[0].size, *STARTS))

    def _sums(self, order: int) -> Sums:
        sums = []
        for fold, own in enumerate(self.series.folds):
            if len(starts := np.array(evenly(own[self._ahead[own] > 0], self._count), int)):
                sums.append(self._sums_from(fold, starts, order))
        return np.nan_to_num(np.sum(sums, axis=0, dtype=float), nan=1e30, posinf=1e30)

    def _sums_from(self, fold: int, distinct: Indices, order: int) -> Sums:
        series = self.series
        ahead = self._ahead
        leads = 1 + np.arange(min(np.clip(self.window, *LEADS), int(np.median(ahead[ahead > 0]))))[:, None]
        starts = np.resize(distinct, self._count)  # of one size, which compiles once
        valid = (leads <= ahead[starts]) & (np.arange(self._count) < len(distinct))
        later = np.minimum(starts + leads, len(ahead) - 1)
        truth = np.where(series.known[later] & valid[..., None, None], series.frames(fold, later), np.nan)
        frames = series.frames(fold, starts - np.arange(self._lags)[:, None])
        orders = np.minimum(order + leads[:, 0] - 1, self._lags - 1)
        steps = truth, series.turns[later], orders, series.driving(later)
        return np.asarray(_hindcast(self.propagators[fold], frames, steps))


def _errors(sums: Sums) -> tuple[Float[np.ndarray, "leads channels"], Float[np.ndarray, " leads"], float]:
    """Return the arguments of `Skill.of` for one order, with the forecast damped so that its square error is least."""
    squares, products, truth = sums.swapaxes(0, 1)
    factors = _ratio(products.sum(axis=1), squares.sum(axis=1))
    factors = np.minimum.accumulate(np.clip(factors, 1e-2, 1))[:, None]
    errors = factors**2 * squares - 2 * factors * products + truth
    shares = np.pad(_ratio(errors, truth), ((1, 0), (0, 0)))
    return shares, np.append(1, factors), float(_ratio(errors[-1].sum(), truth[-1].sum()))


@jax.jit
def _hindcast(propagator: Propagator, frames: Float[Array, "lags starts points channels"], steps: Steps) -> Sums:
    def step(frames: Array, later: Steps) -> tuple[Array, Array]:
        truth, turns, order, driving = later
        truth = jnp.moveaxis(truth, 0, -1)
        forecast = propagator.blended(jax.nn.one_hot(order, len(frames)))(as_lags(frames), turns, driving)
        scored, truth = jnp.where(jnp.isnan(truth), 0, jnp.stack([forecast, truth]))
        products = jnp.stack([scored**2, scored * truth, truth**2])
        return jnp.concatenate([forecast[None], frames[:-1]]), jnp.einsum("p,spcb->sc", propagator.areas, products)

    return jax.lax.scan(step, jnp.moveaxis(frames, 1, -1), steps)[1]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.maximum(part, 0) / np.maximum(whole, 1e-30)
