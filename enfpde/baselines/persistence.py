"""The forecast that nothing changes."""

import numpy as np

from enfpde.baselines.base import AbstractMemoryless
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations


class Persistence(AbstractMemoryless):
    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        frame = self.world.interpolate(observations.coordinates, observations.values, at)
        return Forecast(np.broadcast_to(frame, (len(leads), *frame.shape)))
