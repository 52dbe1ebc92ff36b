"""What the baselines share. Each forecasts from one moment's observations."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np

from enfpde.data.dataset import Dataset
from enfpde.forecaster import Coordinates, Forecast, Frames, Leads, Observations
from enfpde.inference.world import World


class Lesson(NamedTuple):
    """What a baseline learns from."""

    world: World
    dataset: Dataset

    def anomalies(self, split: str, length: int, limit: int) -> Iterator[Frames]:
        """Of so many windows."""
        for window in self.dataset.windows(split, length).spread(limit):
            frames = self.dataset.splits[split].read_window(window)
            yield np.subtract(frames, self.world.climate.frames(window.times), out=frames, casting="same_kind")


class AbstractBaseline(eqx.Module):
    """Its other fields are what it learns. They are stored with a run, and have defaults to be loaded into."""

    world: World = eqx.field(static=True)

    @classmethod
    def learn(cls, whole: Lesson, thinned: Lesson) -> Self:
        """`thinned` has few enough points for long windows to fit in memory. For most data it is `whole`."""
        return cls(whole.world)

    @abstractmethod
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...
