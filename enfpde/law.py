"""The probability law of a forecast at each point: Gaussian on some scale, and within the field's bounds."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

OFFSET = 0.01  # of the typical value, which keeps the slope at zero finite
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
LEVELS = (np.arange(32) + 0.5) / 32  # of the quantiles that a score is summed over

Values = Float[Any, "*values channels"]


class Warp(NamedTuple):
    """The square root, on whose scale a positive and skewed field is nearer to Gaussian.

    Its slope is about one at a field's typical value, so the field's spread still applies.
    """

    typical: Float[Any, " channels"]  # zero for a field that stays as it is

    def __call__(self, values: Values) -> Values:
        xp, typical = values.__array_namespace__(), self._safe
        root = 2 * xp.sqrt(typical * (xp.maximum(xp.nan_to_num(values), 0) + OFFSET * typical))
        return xp.where((self.typical > 0) & xp.isfinite(values), root, values)

    def slope(self, values: Values) -> Values:
        xp = values.__array_namespace__()
        return xp.where(self.typical > 0, 2 * self._safe / self(xp.where(self.typical > 0, values, 1)), 1)

    def inverse(self, warped: Values) -> Values:
        xp, typical = warped.__array_namespace__(), self._safe
        square = xp.maximum(warped, 0) ** 2 / (4 * typical) - OFFSET * typical
        return xp.where(self.typical > 0, xp.maximum(square, 0), warped)

    def moments(self, mean: Values, std: Values) -> tuple[Values, Values]:
        """Of the field itself, where it is Gaussian once warped."""
        xp, shares = mean.__array_namespace__(), WEIGHTS / WEIGHTS.sum()
        values = [self.inverse(mean + float(node) * std) for node in NODES]
        centre = sum(float(share) * each for share, each in zip(shares, values, strict=True))
        variance = sum(float(share) * (each - centre) ** 2 for share, each in zip(shares, values, strict=True))
        return xp.where(self.typical > 0, centre, mean), xp.where(self.typical > 0, xp.sqrt(variance + 1e-30), std)

    @property
    def _safe(self) -> Float[Any, " channels"]:
        return self.typical + (self.typical == 0)


class Law(NamedTuple):
    """`centre` and `scale` are the mean and standard deviation of the warped values."""

    centre: Values
    scale: Values
    bounds: Float[Any, "2 #channels"] = np.array([[-np.inf], [np.inf]])
    warp: Warp | None = None

    def moments(self) -> tuple[Values, Values]:
        """The mean and standard deviation. It works on host or device."""
        mean, std = self[:2] if self.warp is None else self.warp.moments(self.centre, self.scale)
        return mean.clip(*self.bounds), std

    def at(self, points: Any) -> "Law":
        return self._replace(centre=self.centre[:, points], scale=self.scale[:, points])

    def chance_below(self, values: Values) -> Values:
        """Strictly: a field has no chance of being under its bound, and may have a large one of being at it."""
        return np.where(values <= self.bounds[0], 0, np.where(values > self.bounds[1], 1, ndtr(self._standard(values))))

    def chance_above(self, values: Values) -> Values:
        return np.where(
            values >= self.bounds[1], 0, np.where(values < self.bounds[0], 1, ndtr(-self._standard(values)))
        )

    def crps(self, truth: Values) -> Values:
        """The continuous ranked probability score (Gneiting and Raftery, 2007), in the field's unit."""
        if self.warp is None and np.isinf(self.bounds).all():
            misses = self._standard(truth)
            spread = 2 * np.exp(-(misses**2) / 2) / np.sqrt(2 * np.pi) - 1 / np.sqrt(np.pi)
            return (truth - self.centre) * (2 * ndtr(misses) - 1) + self.scale * spread
        quantiles = ((level, self.quantile(level)) for level in LEVELS)
        return 2 * sum(((truth < each) - level) * (each - truth) for level, each in quantiles) / len(LEVELS)

    def quantile(self, level: float) -> Values:
        warped = self.centre + ndtri(level) * self.scale
        return (warped if self.warp is None else self.warp.inverse(warped)).clip(*self.bounds)

    def _standard(self, values: Values) -> Values:
        return ((values if self.warp is None else self.warp(values)) - self.centre) / (self.scale + 1e-30)
