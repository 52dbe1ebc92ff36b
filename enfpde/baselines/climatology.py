"""The forecast that ignores the observations: the mean of the training frames at each point, with its cycle."""

from typing import ClassVar

from enfpde.baselines.base import AbstractBaseline
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast


class Climatology(AbstractBaseline):
    description: ClassVar = "the mean of the training frames at each point"
    steady: ClassVar = (False, True)

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        return Forecast(self.study_area.climate_at(at).frames(observations.start + leads))
