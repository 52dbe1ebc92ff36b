"""What the baselines share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import equinox as eqx
import numpy as np

from enfpde.data.damping import Damping
from enfpde.data.dataset import Dataset
from enfpde.data.observations import Frames, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.forecast import Forecast
from enfpde.inference.study_area import StudyArea

DAMPING_WINDOWS = 1024  # enough for one factor at each lead, however long the record


@dataclass(frozen=True)
class TrainingSet:
    """What a baseline learns from."""

    study_area: StudyArea
    dataset: Dataset

    def anomalies(self, split: str, length: int, limit: int) -> Iterator[Frames]:
        """Yield the anomalies of so many windows."""
        for window in self.dataset.windows(split, length).spread(limit):
            frames = self.dataset.splits[split].read_window(window)
            yield np.subtract(frames, self.study_area.climate.frames(window.times), out=frames, casting="same_kind")

    @cached_property
    def damping(self) -> Damping:
        """The factor by which an anomaly is damped at each lead."""
        windows = self.anomalies("train", self.dataset.usable or self.dataset.window, DAMPING_WINDOWS)
        return Damping.fitted(((frames[:1], frames) for frames in windows), self.study_area.grid.weights)


class AbstractBaseline(eqx.Module):
    """A simple forecaster.

    Its further fields are what it learns. They are stored with a run, and have defaults to be loaded into.
    """

    study_area: StudyArea = eqx.field(static=True)

    description: ClassVar[str] = "a simple method"  # for the legend of a report
    forecasts: ClassVar[bool] = True  # if not, it only fills in space, and a report with all points seen leaves it out
    needs_val: ClassVar[bool] = False  # to choose its rank
    steady: ClassVar[tuple[bool, ...]] = (False,)  # whether the data that it applies to is a steady study

    @classmethod
    def learn(cls, whole: TrainingSet, thinned: TrainingSet) -> Self | None:
        """Fit the baseline, or return None if it does not apply to such data.

        `thinned` has few enough points for long windows to fit in memory. For most data it is `whole`.
        """
        return cls(whole.study_area)

    @abstractmethod
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...


class AbstractMemoryless(AbstractBaseline):
    """It uses the observations of the last time alone."""

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        return self.from_frame(observations.latest(), leads - observations.leads.max(), at)

    @abstractmethod
    def from_frame(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...
