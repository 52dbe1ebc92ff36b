"""What every model offers, and how it becomes a forecaster in the dataset's units, within its fields' bounds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PyTree

from enfpde.data.observations import Leads, Observations
from enfpde.geometry.base import AbstractGeometry, Motion
from enfpde.geometry.grid import Coordinates
from enfpde.inference.binning import bin_readings
from enfpde.inference.distribution import Bounds
from enfpde.inference.forecast import Forecast
from enfpde.inference.model import Drivers, Sample, TimedSample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.study_area import StudyArea

MOST_SNAPSHOTS = 200  # that one trajectory is fitted to


class AbstractModel(eqx.Module):
    @property
    @abstractmethod
    def geometry(self) -> AbstractGeometry: ...

    @property
    def form(self) -> str | None:
        """Which of its forms the model has taken, if it has several."""
        return None

    @property
    def motions(self) -> Motion:
        """The finite group that permutes the model's initial poses."""
        dim = self.geometry.domain.dim
        return Motion(jnp.eye(dim)[None], jnp.zeros((1, dim)))

    @property
    def sparse_variants(self) -> Mapping[str, "AbstractModel"]:
        """Other ways to start from sparse points, which a report shows too."""
        return {}

    @property
    @abstractmethod
    def learned(self) -> PyTree:
        """The parts that gradients train."""

    @abstractmethod
    def summarise(self, static: Sample) -> Float[ArrayLike, "latents static"]:
        """Fields, as `Drivers` hold them: the features of one after those of another."""

    @abstractmethod
    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "AbstractForecaster": ...

    def carried_by(self, motion: Motion) -> Self:
        """Return the model for a domain moved by one of its `motions`. What it knows of places moves too."""
        return self


@dataclass(frozen=True, eq=False)
class AbstractForecaster(ABC):
    model: AbstractModel
    normaliser: Normaliser

    @abstractmethod
    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast: ...

    @abstractmethod
    def state_of(self, observations: Observations) -> PyTree:
        """Return the model's own state at the time of the latest observation."""

    def means_only(self) -> Self:
        """Return a forecaster that saves the work of error bars."""
        return self


class AbstractPointModel(AbstractModel):
    """It forecasts one value, with no error bars."""

    @abstractmethod
    def assimilate(self, snapshots: Sequence[TimedSample], drivers: Drivers) -> list[PyTree]:
        """Return the state at each sample's time, given all of them. Their times ascend from zero."""

    @abstractmethod
    def predict(
        self,
        state: PyTree,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Float[np.ndarray, "points dim"],
    ) -> Forecast:
        """Forecast from a state at some points. The `times` ascend from zero or later."""

    def weighted(self, observed: Sample, coordinates: Coordinates, study_area: StudyArea) -> Sample:
        """Return the sample with the weights that the model wants on readings at those coordinates."""
        return observed

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "PointForecaster":
        return PointForecaster(self, normaliser, np.array([-np.inf, np.inf]) if bounds is None else bounds)


@dataclass(frozen=True, eq=False)
class PointForecaster(AbstractForecaster):
    model: AbstractPointModel
    bounds: Bounds

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        """Forecast each lead from the last readings before it."""
        normaliser = self.normaliser
        distinct, order = np.unique(leads, return_inverse=True)
        times, states, drivers = self._analysed(observations)
        spans = cut_at(times, distinct, normaliser.study_area.frame_interval)
        points = normaliser.embed(at)
        parts = [
            self.model.predict(state, own, span.round(6), points).mean
            for state, own, span in zip(states, drivers, spans, strict=True)
            if len(span)
        ]
        values = normaliser.unscaled(np.concatenate(parts), observations.start + distinct, at)
        return Forecast(values[order].clip(*self.bounds))

    def state_of(self, observations: Observations) -> PyTree:
        return self._analysed(observations)[1][-1]

    def _analysed(self, observations: Observations) -> tuple[list[float], list[PyTree], list[Drivers]]:
        normaliser = self.normaliser
        interval = normaliser.study_area.frame_interval
        binned = bin_readings(observations, interval, most=MOST_SNAPSHOTS)
        groups = [binned.readings.only(rows) for rows in binned.bins]
        leads = [float(group.leads.mean()) for group in groups]
        times = [(lead - leads[0]) / interval for lead in leads]
        conditions = observations.conditions.later(leads[0])
        start = observations.start + leads[0]
        drivers = normaliser.drivers(self.model.summarise, conditions, start)
        samples = (
            self.model.weighted(normaliser.sample(each), each.coordinates, normaliser.study_area) for each in groups
        )
        states = self.model.assimilate(list(map(TimedSample, times, samples)), drivers)
        return leads, states, list(map(drivers.later, times))


def cut_at(times: Sequence[float], leads: Leads, frame_interval: float) -> list[Float[np.ndarray, " frames"]]:
    """Ascending leads, each in frames since the last of the times before it."""
    parts = np.split(leads, np.searchsorted(leads, np.subtract(times[1:], 1e-6 * frame_interval)))
    return [np.maximum(part - time, 0) / frame_interval for time, part in zip(times, parts, strict=True)]
