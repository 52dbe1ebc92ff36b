"""The square root, on whose scale a positive and skewed field is nearer to Gaussian."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

OFFSET = 0.01  # of the typical value, which keeps the slope at zero finite
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)

Values = Float[Any, "*values channels"]


class Warp(NamedTuple):
    """Its slope is about one at a field's typical value, so the field's spread still applies."""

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
