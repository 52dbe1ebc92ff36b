"""The forecast that nothing changes."""

from typing import ClassVar

import numpy as np

from enfpde.baselines.base import AbstractMemoryless
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast


class Persistence(AbstractMemoryless):
    description: ClassVar = "the last frame, unchanged"

    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        frame = self.study_area.interpolate(observations.coordinates, observations.values, at)
        return Forecast(np.broadcast_to(frame, (len(leads), *frame.shape)))
