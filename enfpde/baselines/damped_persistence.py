"""The climate, plus the starting anomaly times a factor fitted for each lead and channel."""

from typing import Self

import equinox as eqx
import numpy as np

from enfpde.baselines.base import AbstractBaseline, anomaly_windows
from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.inference.world import World

WINDOWS = 1024


class DampedPersistence(AbstractBaseline):
    damping: Damping = eqx.field(default_factory=lambda: Damping(np.zeros((0, 0))))

    @classmethod
    def learn(cls, world: World, dataset: Dataset) -> Self:
        windows = anomaly_windows(world, dataset, "train", dataset.usable or dataset.window, WINDOWS)
        return cls(world, Damping.fitted(((frames[:1], frames) for frames in windows), world.grid.weights))

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        world = self.world
        start = world.interpolate(observations.coordinates, world.anomalies(observations), at)
        usual = world.climate_at(at).frames(observations.start + leads)
        return Forecast(usual + self.damping.at(leads / world.frame_interval) * start)
