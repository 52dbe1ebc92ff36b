"""The climate, plus the starting anomaly times a factor fitted for each lead and channel."""

from typing import ClassVar, Self

import equinox as eqx
import numpy as np

from enfpde.baselines.base import AbstractMemoryless, TrainingSet
from enfpde.data.damping import Damping
from enfpde.data.observations import Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast


class DampedPersistence(AbstractMemoryless):
    description: ClassVar = "the last anomaly, fading towards climatology"

    damping: Damping = eqx.field(default_factory=lambda: Damping(np.zeros((0, 0))))

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self:
        return cls(whole.study_area, thinned.damping)

    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        study_area = self.study_area
        start = study_area.interpolate(observations.coordinates, study_area.anomalies(observations), at)
        usual = study_area.climate_at(at).frames(observations.start + leads)
        return Forecast(usual + self.damping.at(leads / study_area.frame_interval) * start)
