"""The climate, plus the starting anomaly times a factor fitted for each lead and channel."""

from typing import Self

import equinox as eqx
import numpy as np

from enfpde.baselines.base import AbstractMemoryless, Lesson
from enfpde.data.damping import Damping
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations


class DampedPersistence(AbstractMemoryless):
    damping: Damping = eqx.field(default_factory=lambda: Damping(np.zeros((0, 0))))

    @classmethod
    def learn(cls, whole: Lesson, thinned: Lesson) -> Self:
        return cls(whole.world, thinned.damping)

    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        world = self.world
        start = world.interpolate(observations.coordinates, world.anomalies(observations), at)
        usual = world.climate_at(at).frames(observations.start + leads)
        return Forecast(usual + self.damping.at(leads / world.frame_interval) * start)
