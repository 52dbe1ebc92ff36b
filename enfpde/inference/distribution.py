"""The predictive distribution at each point: a Gaussian variable, transformed, and censored at the field's bounds.

The mean, the spread, the chances, the quantiles and the members of a forecast all come from it.
"""

from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

HALF_WIDTH_90 = NormalDist().inv_cdf(0.95)  # of the 90% interval, in standard deviations
OFFSET = 0.01  # of the typical value, which keeps the transform's slope finite at zero
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)
TAIL = 5.5  # standard deviations, beyond which the moments neglect the distribution
LEVELS = (np.arange(32) + 0.5) / 32  # of the quantiles that a score is summed over
TINY = 1e-37  # about the least that single precision holds
UNBOUNDED = np.array([[-np.inf], [np.inf]])

Values = Float[Any, "*values channels"]
Bounds = Float[Any, "2 #channels"]


def normal_density(standard: Any) -> Any:
    return standard.__array_namespace__().exp(-(standard**2) / 2) / (2 * np.pi) ** 0.5


def normal_cdf(standard: Any) -> Any:
    """Return the standard normal distribution function, for an array of NumPy or of JAX."""
    if standard.__array_namespace__() is np:
        return scipy.special.ndtr(standard)
    from jax.scipy.special import ndtr  # JAX loads slowly, and the host does without it

    return ndtr(standard)


class Transform(NamedTuple):
    """A Box-Cox power for each field, which brings a positive and skewed one nearer to a Gaussian.

    Its slope is about one at the field's typical value, so the field's spread keeps its meaning.
    A power of one leaves the field as it is.
    """

    typical: Float[Any, " channels"]
    power: Float[Any, " channels"]

    @classmethod
    def identity(cls, channels: int) -> Self:
        return cls(np.ones(channels, np.float32), np.ones(channels, np.float32))

    def __call__(self, values: Values) -> Values:
        xp = values.__array_namespace__()
        transformed = self.typical * self._relative(values) ** self.power / self.power
        return xp.where((self.power < 1) & xp.isfinite(values), transformed, values)

    def slope(self, values: Values) -> Values:
        return self._relative(values) ** (self.power - 1)

    def inverse(self, transformed: Values) -> Values:
        xp = transformed.__array_namespace__()
        powered = self.power * transformed / self.typical
        at_zero = OFFSET**self.power
        relative = xp.maximum(powered, at_zero) ** (1 / self.power)
        # The two powers need not undo each other exactly, and a dry value must be exactly zero.
        values = self.typical * xp.where(powered > at_zero, xp.maximum(relative - OFFSET, 0), 0)
        return xp.where(self.power < 1, values, transformed)

    def _relative(self, values: Values) -> Values:
        xp = values.__array_namespace__()
        return xp.where(xp.isfinite(values) & (values > 0), values, 0) / self.typical + OFFSET


class Distribution(NamedTuple):
    """A value is `transform.inverse(centre + scale * z)` for a standard normal z, moved onto a bound if beyond it.

    With no bounds and no transform it is a plain Gaussian, and costs nothing to summarise.
    """

    centre: Values
    scale: Values
    bounds: Bounds | None = None
    transform: Transform | None = None

    def with_mean_at_centre(self) -> Self:
        """Move the Gaussian so that its mean after censoring is what its centre was before.

        A linear forecast of rain predicts the mean of values that are already censored. Without this step, half of its
        distribution would be wet wherever it predicts none.
        """
        if self.bounds is None:
            return self
        xp = self.centre.__array_namespace__()
        low, high = self._standard_bounds()
        centres = np.linspace(-4, TAIL, 200)
        censored_means = centres * normal_cdf(centres) + normal_density(centres)
        shifts = centres - censored_means
        shift = xp.interp(-low, censored_means, shifts) - xp.interp(high, censored_means, shifts)
        return self._replace(centre=self.centre + self.scale * shift)

    def moments(self) -> tuple[Values, Values]:
        """Return the mean and the standard deviation, by quadrature between the bounds. It works on host or device."""
        if self.bounds is None and self.transform is None:
            return self.centre, self.scale
        xp = self.centre.__array_namespace__()
        low, high = (xp.clip(bound, -TAIL, TAIL) for bound in self._standard_bounds())
        half_width = (high - low) / 2

        # Sums about the median lose no digits to a large mean, and in units of the scale their squares stay finite.
        median = self.value_at(0 * low)
        first = 0 * median
        second = 0 * median
        ends = [(low, normal_cdf(low)), (high, normal_cdf(-high))]
        for index in range(-2, len(NODES)):
            if index < 0:
                standard, mass = ends[index]
            else:
                standard = low + half_width * float(NODES[index] + 1)
                mass = half_width * float(WEIGHTS[index]) * normal_density(standard)
            deviation = (self.value_at(standard) - median) / (self.scale + TINY)
            first = first + mass * deviation
            second = second + mass * deviation**2
        return median + self.scale * first, self.scale * xp.sqrt(xp.maximum(second - first**2, 0) + TINY)

    def value_at(self, standard: Any) -> Values:
        """Return the field's value for which the Gaussian is so many standard deviations from its centre."""
        values = self.centre + self.scale * standard
        if self.transform is not None:
            values = self.transform.inverse(values)
        return values if self.bounds is None else values.clip(*self.bounds)

    def quantile(self, level: float) -> Values:
        return self.value_at(float(scipy.special.ndtri(level)))

    def at(self, points: Any) -> Self:
        return self._replace(centre=self.centre[:, points], scale=self.scale[:, points])

    def chance_below(self, values: Values) -> Values:
        """Return the chance of strictly less. A field is never under its bound, though it may often be at it."""
        low, high = self._bounds
        return np.select([values <= low, values > high], [0, 1], normal_cdf(self.standardise(values)))

    def chance_above(self, values: Values) -> Values:
        """Return the chance of strictly more."""
        low, high = self._bounds
        return np.select([values >= high, values < low], [0, 1], normal_cdf(-self.standardise(values)))

    def crps(self, truth: Values) -> Values:
        """Return the continuous ranked probability score (Gneiting and Raftery, 2007), in the field's unit."""
        if self.bounds is None and self.transform is None:
            standard = self.standardise(truth)
            spread = 2 * normal_density(standard) - 1 / np.sqrt(np.pi)
            return (truth - self.centre) * (2 * normal_cdf(standard) - 1) + self.scale * spread
        total = np.zeros(())
        for level in LEVELS:
            quantile = self.quantile(level)
            total = total + ((truth < quantile) - level) * (quantile - truth)
        return 2 * total / len(LEVELS)

    def standardise(self, values: Values) -> Values:
        """Return how many standard deviations of the Gaussian the values lie from its centre."""
        transformed = values if self.transform is None else self.transform(values)
        return (transformed - self.centre) / (self.scale + TINY)

    @property
    def _bounds(self) -> Bounds:
        return UNBOUNDED if self.bounds is None else self.bounds

    def _standard_bounds(self) -> tuple[Values, Values]:
        """Return the bounds in standard deviations. A missing one is far but finite, so that gradients stay finite."""
        xp = self.centre.__array_namespace__()
        found = []
        for bound, far in zip(xp.asarray(self._bounds, dtype=self.centre.dtype), (-2 * TAIL, 2 * TAIL), strict=True):
            exists = xp.isfinite(bound)
            found.append(xp.where(exists, self.standardise(xp.where(exists, bound, 0)), far))
        return found[0], found[1]


def finite_bounds(bounds: Bounds | None) -> Bounds | None:
    """Return the bounds as a `Distribution` takes them: None if no field has any."""
    return None if bounds is None or np.isinf(bounds).all() else np.asarray(bounds, np.float32)
