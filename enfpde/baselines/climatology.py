"""The forecast that ignores the observations: the mean of the training frames, point by point."""

from dataclasses import dataclass

import numpy as np

from enfpde.baselines.base import Knowledge, interpolate
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations


@dataclass(frozen=True)
class Climatology:
    knowledge: Knowledge

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        domain, grid, climate = self.knowledge
        frame = interpolate(domain, grid.coordinates, climate.mean, at)
        return Forecast(np.broadcast_to(frame, (len(leads), *frame.shape)))
