"""Readings at a bound, such as no rain. Each says only that the Gaussian field is at or beyond that level."""

from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Float

from enfpde.inference.algebra import Square, cholesky, leave_one_out, namespace

SWEEPS = 6  # of expectation propagation
DAMPING = 0.6  # all readings are revised at once, which overshoots unless it is damped

Rows = Float[Any, " rows"]


def gaussian_equivalents(covariance: Square, values: Rows, noise: Rows, sides: Rows) -> tuple[Rows, Rows]:
    """Return values and noises that say nearly what the censored readings do, by expectation propagation.

    Args:
        covariance: Of the true values.
        values: The readings. A censored one holds its bound.
        noise: The variance of each reading's noise.
        sides: −1 where the field is at or below the value, 1 where it is at or above, and 0 where it was measured.

    The steps are those of Rasmussen and Williams (2006), section 3.6, for a step function as the likelihood.
    """
    xp = namespace(covariance, values)
    censored = sides != 0

    def equivalents(precision: Rows, weighted_mean: Rows) -> tuple[Rows, Rows]:
        return xp.where(censored, weighted_mean / precision, values), xp.where(censored, 1 / precision, 0)

    def sweep(natural: tuple[Rows, Rows]) -> tuple[Rows, Rows]:
        means, variances = equivalents(*natural)
        residuals, residual_variances = leave_one_out(cholesky(covariance, noise + variances), means)
        cavity_mean = means - residuals
        cavity_variance = xp.maximum(residual_variances - variances, noise)
        cavity_std = xp.sqrt(cavity_variance)

        margin = xp.clip(sides * (cavity_mean - values) / cavity_std, -30, 4)
        hazard = xp.exp(-(margin**2) / 2 - _log_cdf(margin)) / np.sqrt(2 * np.pi)
        explained = hazard * (hazard + margin)  # the share of the cavity's variance that the truncation removes
        precision = explained / (1 - explained) / cavity_variance
        mean = cavity_mean + sides * cavity_std / (hazard + margin)
        revised = precision, precision * mean
        return natural[0] + DAMPING * (revised[0] - natural[0]), natural[1] + DAMPING * (revised[1] - natural[1])

    prior_variance = xp.diagonal(covariance) + noise
    natural = 1 / prior_variance, (values + sides * xp.sqrt(prior_variance)) / prior_variance
    if xp is np:
        for _ in range(SWEEPS):
            natural = sweep(natural)
    else:
        natural = jax.lax.fori_loop(0, SWEEPS, lambda _, last: sweep(last), natural)
    means, variances = equivalents(*natural)
    return means, noise + variances


def _log_cdf(standard: Rows) -> Rows:
    return scipy.special.log_ndtr(standard) if namespace(standard) is np else jax.scipy.special.log_ndtr(standard)
