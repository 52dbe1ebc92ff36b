"""The forecast that nothing changes."""

from dataclasses import dataclass

import numpy as np

from enfpde.baselines.base import Knowledge, interpolate
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations


@dataclass(frozen=True)
class Persistence:
    knowledge: Knowledge

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        frame = interpolate(self.knowledge.domain, observations.coordinates, observations.values, at)
        return Forecast(np.broadcast_to(frame, (len(leads), *frame.shape)))
