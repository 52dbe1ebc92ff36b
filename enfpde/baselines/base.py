"""What the baselines share. Each forecasts from one moment's observations."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Self

import equinox as eqx

from enfpde.data.dataset import Dataset
from enfpde.forecaster import Coordinates, Forecast, Frames, Leads, Observations
from enfpde.inference.world import World


class AbstractBaseline(eqx.Module):
    """Its other fields are what it learns. They are stored with a run, and have defaults to be loaded into."""

    world: World = eqx.field(static=True)

    @classmethod
    def learn(cls, world: World, dataset: Dataset) -> Self:
        return cls(world)

    @abstractmethod
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...


def anomaly_windows(world: World, dataset: Dataset, split: str, length: int, limit: int) -> Iterator[Frames]:
    for window in dataset.windows(split, length).spread(limit):
        yield dataset.splits[split].read_window(window) - world.climate.frames(window.times)
