"""The interface that every model and baseline meets: observations in, values at points and times out.

Everything here is in the dataset's own coordinates and units.
"""

from statistics import NormalDist
from typing import Any, NamedTuple, Protocol, Self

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

    def only(self, rows: Any) -> Self:
        """Their leads count from the same time as before."""
        return self._replace(
            **{part: getattr(self, part)[rows] for part in ("coordinates", "values", "weights", "leads")}
        )

    def latest(self) -> Self:
        """Those of the last time, with leads that count from it."""
        last = self.only(self.leads == self.leads.max())
        return last._replace(leads=0 * last.leads, start=self.start + self.leads.max())


class Forecast(NamedTuple):
    mean: Float[np.ndarray, "leads points channels"]
    std: Float[np.ndarray, "leads points channels"] | None = None

    def at(self, points: Any) -> Self:
        return type(self)(self.mean[:, points], None if self.std is None else self.std[:, points])


class Forecaster(Protocol):
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...
