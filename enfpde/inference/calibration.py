"""The one factor on the error bars, as the back-test measures it.

It depends on the lead, on the share of the variance that the readings leave unexplained, and on their surprise:
where the field is livelier than usual now, its errors tend to be larger too.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from enfpde.inference.algebra import namespace
from enfpde.inference.distribution import HALF_WIDTH_90

COVERAGE = 0.9  # of the interval that the error bars are calibrated on
NODES = 3  # of the lead, and of the share
STIFFNESS = 0.003  # of the table, which holds together the corners that the back-test hardly reaches
PRIOR_SCORES = 30  # the weight of a factor of one, as a number of scored values
ROUNDING = 0.05  # of the pinball loss's corner, so that it has a gradient
MOST_SURPRISE = 30.0  # beyond which, either way, the factor stays level

Values = Float[Any, "*values channels"]


class Calibration(NamedTuple):
    """A small table for each field, which is interpolated linearly and stays level beyond its edges."""

    log_leads: Float[Any, " nodes"]  # log(1 + frames since the last reading)
    log_shares: Float[Any, " nodes"]
    # For each lead: the log of the factor on the standard deviation at each share, and then the power of the surprise.
    table: Float[Any, "nodes nodes+1 channels"]

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(np.arange(NODES, dtype=float), np.arange(1.0 - NODES, 1), np.zeros((NODES, NODES + 1, channels)))

    @classmethod
    def fit(cls, errors: Values, leads: Values, shares: Values, surprises: Values) -> Self:
        """Find by quantile regression the factors with which ±1.645σ covers 90% of the back-test.

        The `errors` are in uncalibrated standard deviations, with NaN where there was no truth.
        """
        scored = np.isfinite(errors)
        calibration = cls.none(errors.shape[-1])
        if not scored.any():
            return calibration
        least_share = min(np.log(np.quantile(shares[scored], 0.05)), -1)
        log_leads = np.log1p([0, 1, max(leads.max(), 2)])
        log_shares = least_share * np.array([1, 0.3, 0])
        calibration = calibration._replace(log_leads=log_leads, log_shares=log_shares)

        by_lead, by_share = (np.stack(each, axis=-1) for each in calibration._regressors(leads, shares, surprises))
        design = by_lead[..., :, None] * by_share[..., None, :]
        needed = np.log(abs(errors) / HALF_WIDTH_90 + 1e-6)
        for channel, own in enumerate(np.moveaxis(scored, -1, 0)):
            calibration.table[..., channel] = _fit_table(design[..., channel, :, :][own], needed[..., channel][own])
        return calibration

    def factor(self, leads: Values, shares: Values, surprises: Values) -> Values:
        by_lead, by_share = self._regressors(leads, shares, surprises)
        log_factor = 0 * shares
        for row, weight in zip(self.table, by_lead, strict=True):
            log_factor = log_factor + weight * sum(entry * other for entry, other in zip(row, by_share, strict=True))
        return namespace(log_factor).exp(log_factor)

    def _regressors(self, leads: Values, shares: Values, surprises: Values) -> tuple[list[Values], list[Values]]:
        """Return the weight of each row of the table, and that of each column."""
        xp = namespace(leads, shares)
        log_leads = xp.log1p(leads)
        log_shares = xp.log(shares + 1e-30)
        by_lead = [xp.interp(log_leads, self.log_leads, unit) for unit in np.eye(NODES)]
        by_share = [xp.interp(log_shares, self.log_shares, unit) for unit in np.eye(NODES)]
        return by_lead, [*by_share, xp.log(xp.clip(surprises, 1 / MOST_SURPRISE, MOST_SURPRISE))]


def _fit_table(
    design: Float[np.ndarray, "scores nodes nodes+1"], needed: Float[np.ndarray, " scores"]
) -> Float[np.ndarray, "nodes nodes+1"]:
    shape = design.shape[1:]
    total = len(needed) + PRIOR_SCORES
    flat = design.reshape(len(needed), np.prod(shape))
    prior = PRIOR_SCORES * (1 - COVERAGE) / total
    is_factor = (np.indices(shape)[1] < NODES).ravel()

    def loss(entries: np.ndarray) -> tuple[float, np.ndarray]:
        excess = (needed - flat @ entries) / ROUNDING
        pinball = ROUNDING * np.sum(np.logaddexp(0, excess) - (1 - COVERAGE) * excess)
        slope = (1 - COVERAGE - scipy.special.expit(excess)) @ flat
        roughness = entries - np.where(is_factor, entries[is_factor].mean(), entries[~is_factor].mean())
        value = pinball / total + STIFFNESS * np.sum(roughness**2) / NODES + prior * np.mean(entries**2)
        return value, slope / total + 2 * STIFFNESS * roughness / NODES + 2 * prior * entries / len(entries)

    bounds = [(None, None) if each else (0, 0.5) for each in is_factor]  # at a half, the variance follows the surprise
    return scipy.optimize.minimize(loss, np.zeros(len(is_factor)), jac=True, bounds=bounds).x.reshape(shape)
