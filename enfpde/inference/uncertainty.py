"""From an ensemble's spread to a standard deviation."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

CLIMATE_SPREAD = 1.0  # of scaled values


class Calibration(NamedTuple):
    times: Float[np.ndarray, " known"]
    model_error: Float[np.ndarray, "known channels"]  # the standard deviation when the whole start is seen
    inflation: float  # of the ensemble's spread

    @classmethod
    def none(cls, channels: int) -> "Calibration":
        return cls(np.ones(1), np.zeros((1, channels)), 1.0)

    def std(
        self,
        times: Float[np.ndarray, " times"],
        spread: Float[np.ndarray, "*cases times points channels"],
        unrest: Float[np.ndarray, "*#cases 1 points channels"],
    ) -> Float[np.ndarray, "*cases times points channels"]:
        """The model's error at a point is in proportion to its `unrest`."""
        error = np.stack([np.interp(times, self.times, channel) for channel in self.model_error.T], axis=1)
        # Past the last time that was calibrated, errors grow with the square of the lead until they saturate.
        growth = np.maximum(times / max(self.times[-1], 1), 1)[:, None] ** 2
        error = np.minimum(error * growth, np.maximum(error, CLIMATE_SPREAD))
        # Inflating a spread that is wide already would claim less than the climate knows.
        spread = np.minimum(self.inflation * spread, np.maximum(spread, CLIMATE_SPREAD * unrest))
        return np.hypot(error[:, None] * unrest, spread)
