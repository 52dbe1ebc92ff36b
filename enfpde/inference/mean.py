"""The mean of each field: a level, harmonics of each cycle and a trend, with a map of coefficients for each."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.geometry.kriging import Kriging
from enfpde.inference.algebra import namespace

TREND_REACH = 3.0  # in half lengths of the record, from its middle: a trend runs on for one more record, and stops


class Regressors(NamedTuple):
    """Functions of time, which counts frames from the middle of the record. The first is one, and the last the trend.

    Where the time is unknown, and so NaN, each takes its mean.
    """

    frequencies: Float[Any, " waves"]  # turns per frame
    phases: Float[Any, " waves"]  # turns
    half_length: Float[Any, ""]  # of the record, in frames

    def __call__(self, times: Float[Any, "*times"]) -> Float[Any, "*times regressors"]:
        xp = namespace(times)
        known = xp.isfinite(times)[..., None]
        times = xp.nan_to_num(times)[..., None]
        waves = xp.cos(2 * np.pi * (self.frequencies * times - self.phases))
        trend = xp.clip(times / self.half_length, -TREND_REACH, TREND_REACH)
        return xp.concatenate([xp.ones_like(times), known * waves, known * trend], axis=-1)

    def beyond_record(self, times: Float[Any, "*times"]) -> Float[Any, "*times"]:
        """Return how far the times lie outside the record, in half lengths of it."""
        xp = namespace(times)
        return xp.clip(abs(xp.nan_to_num(times)) / self.half_length - 1, 0, 2 * TREND_REACH)


class Mean(NamedTuple):
    """The mean's maps are scaled, and lie on the training points. Elsewhere their smooth part is kriged."""

    regressors: Regressors
    origin: Float[np.ndarray, ""]  # the middle of the record, on the dataset's clock
    smooth: Float[np.ndarray, "points regressors channels"]
    offsets: Float[np.ndarray, "points regressors channels"]  # which belong to the sensor at that point alone
    kriging: Kriging
    offset_variance: Float[np.ndarray, "points channels"]  # what the record leaves unknown of each sensor's offset
    new_offset_variance: Float[np.ndarray, " channels"]  # of a sensor that has no record
    # The level's standard deviation, for each half length beyond the record.
    level_doubt: Float[np.ndarray, " channels"]


def harmonics(turns: Float[Any, "*times"], count: int) -> Float[Any, "*times count"]:
    """Return one, and then the cosine and sine of each multiple of the phase. Where that is NaN, return their means."""
    xp = namespace(turns)
    index = np.arange(count)
    waves = xp.cos(2 * np.pi * ((index + 1) // 2 * turns[..., None] - (index > 0) * (1 - index % 2) / 4))
    return xp.where(xp.isnan(waves), index == 0, waves)
