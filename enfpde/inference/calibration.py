"""The one factor on the error bars, by lead and by the share of the variance that the readings leave unexplained."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from enfpde.forecaster import HALF_WIDTH_90
from enfpde.inference.algebra import namespace

COVERAGE = 0.9
STIFFNESS = 0.01  # of the table, which holds together the corners that the back-test hardly reaches
PRIOR_SCORES = 30  # the weight of a factor of one, as a number of scored values

Values = Float[Any, "*values channels"]


class Calibration(NamedTuple):
    """A small table for each field, which is read by bilinear interpolation and stays level beyond its edges."""

    log_leads: Float[Any, " leads"]  # log(1 + frames since the last reading)
    log_shares: Float[Any, " shares"]
    log_factors: Float[Any, "leads shares channels"]  # on the standard deviation

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(np.arange(3.0), np.arange(-2.0, 1), np.zeros((3, 3, channels)))

    @classmethod
    def fit(cls, errors: Values, leads: Values, shares: Values) -> Self:
        """Find by quantile regression the factors with which ±1.645σ covers 90% of the back-test.

        The `errors` are in uncalibrated standard deviations, with NaN where there was no truth.
        """
        scored = np.isfinite(errors)
        table = cls.none(errors.shape[-1])
        if not scored.any():
            return table
        least_share = min(np.log(np.quantile(shares[scored], 0.05)), -1)
        table = table._replace(
            log_leads=np.log1p([0, 1, max(leads.max(), 2)]), log_shares=least_share * np.array([1, 0.3, 0])
        )
        weights = table._weights(leads, shares)
        needed = np.log(abs(errors) / HALF_WIDTH_90 + 1e-6)
        for channel, own in enumerate(np.moveaxis(scored, -1, 0)):
            table.log_factors[..., channel] = _fit_table(weights[..., channel, :, :][own], needed[..., channel][own])
        return table

    def factor(self, leads: Values, shares: Values) -> Values:
        xp = namespace(leads, shares)
        by_lead, by_share = self._hat_functions(leads, shares)
        log_factor = 0 * shares
        for row, weight in zip(self.log_factors, by_lead, strict=True):
            log_factor = log_factor + weight * sum(entry * other for entry, other in zip(row, by_share, strict=True))
        return xp.exp(log_factor)

    def _weights(self, leads: Values, shares: Values) -> Float[np.ndarray, "*values channels leads shares"]:
        by_lead, by_share = (np.stack(each, axis=-1) for each in self._hat_functions(leads, shares))
        return by_lead[..., :, None] * by_share[..., None, :]

    def _hat_functions(self, leads: Values, shares: Values) -> tuple[list[Values], list[Values]]:
        xp = namespace(leads, shares)
        log_leads, log_shares = xp.log1p(leads), xp.log(shares + 1e-30)
        by_lead = [xp.interp(log_leads, self.log_leads, unit) for unit in np.eye(len(self.log_leads))]
        by_share = [xp.interp(log_shares, self.log_shares, unit) for unit in np.eye(len(self.log_shares))]
        return by_lead, by_share


def _fit_table(
    weights: Float[np.ndarray, "scores leads shares"], needed: Float[np.ndarray, " scores"]
) -> Float[np.ndarray, "leads shares"]:
    shape = weights.shape[1:]
    design = weights.reshape(len(needed), np.prod(shape))
    total = len(needed) + PRIOR_SCORES

    def loss(entries: np.ndarray) -> tuple[float, np.ndarray]:
        rounding = 0.05  # of the pinball loss's corner, so that it has a gradient
        excess = (needed - design @ entries) / rounding
        pinball = rounding * np.sum(np.logaddexp(0, excess) - (1 - COVERAGE) * excess)
        slope = (1 - COVERAGE - scipy.special.expit(excess)) @ design
        roughness = entries - entries.mean()
        prior = PRIOR_SCORES * (1 - COVERAGE) / total
        value = pinball / total + STIFFNESS * np.mean(roughness**2) + prior * np.mean(entries**2)
        return value, slope / total + 2 * (STIFFNESS * roughness + prior * entries) / len(entries)

    return scipy.optimize.minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x.reshape(shape)
