"""The interface that every model and baseline meets: observations in, and values at points and times out."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.distribution import Distribution


class Forecast(NamedTuple):
    mean: Float[np.ndarray, "leads points channels"]
    std: Float[np.ndarray, "leads points channels"] | None = None
    exact: Distribution | None = None  # where it is more than the mean and the standard deviation tell

    @property
    def distribution(self) -> Distribution | None:
        return self.exact or (None if self.std is None else Distribution(self.mean, self.std))

    def at(self, points: Any) -> Self:
        std = None if self.std is None else self.std[:, points]
        return type(self)(self.mean[:, points], std, self.exact and self.exact.at(points))


class Forecaster(Protocol):
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...
