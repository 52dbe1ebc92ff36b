"""The interface that every model and baseline meets: observations in, values at points and times out.

Everything here is in the dataset's own coordinates and units.
"""

from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

HALF_WIDTH_90 = NormalDist().inv_cdf(0.95)  # of the 90% interval, in standard deviations

Coordinates = Float[np.ndarray, "points axes"]
Frames = Float[np.ndarray, "frames points channels"]
Leads = Float[np.ndarray, " leads"]  # times since the earliest observation: not negative, in any order


class Conditions(NamedTuple):
    """What is known of a whole trajectory. NaN stands for the mean of the training data."""

    parameters: Float[np.ndarray, " parameters"]
    coordinates: Coordinates
    static: Float[np.ndarray, "points static"]


class Observations(NamedTuple):
    coordinates: Float[np.ndarray, "observed axes"]
    values: Float[np.ndarray, "observed channels"]  # NaN where a channel was not observed
    weights: Float[np.ndarray, " observed"]  # smaller where points crowd
    leads: Float[np.ndarray, " observed"]
    start: float  # the time of the earliest, on the dataset's clock; NaN if that is unknown
    conditions: Conditions


class Forecast(NamedTuple):
    mean: Float[np.ndarray, "leads points channels"]
    std: Float[np.ndarray, "leads points channels"] | None = None


class Forecaster(Protocol):
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...
