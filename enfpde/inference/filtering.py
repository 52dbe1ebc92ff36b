"""What the stages need of a model that filters: readings in, and beliefs, forecasts and members out."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.data.scaling import Channels
from enfpde.geometry.grid import Coordinates
from enfpde.inference.binning import Binned, bin_readings
from enfpde.inference.core import AbstractCore, AbstractNames
from enfpde.inference.distribution import Bounds, Distribution
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractForecaster
from enfpde.inference.placement import PriorErrors
from enfpde.inference.quality_control import Flags


class Analysis(Protocol):
    """What the readings of one start come to."""

    @property
    def flags(self) -> Flags:
        """Quality control's findings on each of the observations."""


@dataclass(frozen=True, eq=False)
class AbstractFilter(AbstractForecaster):
    bounds: Bounds | None
    error_bars: bool = True
    quality_control: bool = False  # without which every reading is kept
    vectors: Channels = ()  # whose components are set aside together

    @abstractmethod
    def analyse(self, observations: Observations, since: float = np.inf) -> Analysis:
        """Take the readings in. No lead before `since` will be asked for."""

    @abstractmethod
    def outlooks(self, analyses: Sequence[Any], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        """Return the forecast of each start at its own leads."""

    @abstractmethod
    def members(
        self, analysis: Any, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]: ...

    @abstractmethod
    def prior_errors(self, conditions: Conditions, at: Coordinates) -> PriorErrors:
        """Return the errors of the field at these places before any reading."""

    @abstractmethod
    def core(self, names: AbstractNames) -> AbstractCore: ...

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        return self.outlooks([self.analyse(observations, leads.min())], [leads], at)[0]

    def means_only(self) -> Self:
        return replace(self, error_bars=False)

    def _bin(self, observations: Observations) -> Binned:
        study_area = self.normaliser.study_area
        return bin_readings(
            observations, study_area.frame_interval, cells=study_area if study_area.cell_means else None
        )

    def _forecast_of(self, distribution: Distribution) -> Forecast:
        with np.errstate(all="ignore"):  # a forecast that has blown up is the caller's to name
            mean, std = distribution.moments()
        return Forecast(mean, std, distribution) if self.error_bars else Forecast(mean)
