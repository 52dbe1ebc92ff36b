"""What the models share, and the adapter that makes one a forecaster."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float

from enfpde.data.statistics import Scaling
from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.geometry.base import AbstractGeometry, Motion


class Sample(NamedTuple):
    """Scaled values at embedded points. A value that is missing is zero, and so is its weight."""

    points: Float[ArrayLike, "*batch points dim"]
    values: Float[ArrayLike, "*batch points channels"]
    weights: Float[ArrayLike, "*batch points channels"]

    @classmethod
    def of(cls, points: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> Self:
        """From values with NaN in the gaps, and weights per point."""
        known = np.isfinite(values)
        parts = points, np.where(known, values, 0), known * np.asarray(weights)[..., None]
        return cls(*(part.astype(np.float32) for part in parts))


class AbstractModel(eqx.Module):
    @property
    @abstractmethod
    def geometry(self) -> AbstractGeometry: ...

    @property
    @abstractmethod
    def motions(self) -> Motion:
        """The finite group that permutes the model's initial poses."""

    @abstractmethod
    def predict(
        self, observed: Sample, times: Float[np.ndarray, " times"], points: Float[np.ndarray, "points dim"]
    ) -> Forecast:
        """`times` ascend from zero or later."""

    def carried_by(self, motion: Motion) -> Self:
        """The model for a world moved by one of its `motions`: what it knows of places moves too."""
        return self


@dataclass(frozen=True)
class ModelForecaster:
    model: AbstractModel
    scaling: Scaling
    frame_interval: float

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        embed = self.model.geometry.domain.embed
        values = self.scaling.to_model(observations.values, observations.coordinates)
        observed = Sample.of(embed(observations.coordinates), values, observations.weights)
        times, order = np.unique(np.round(leads / self.frame_interval, 6), return_inverse=True)
        mean, std = self.model.predict(observed, times, embed(at).astype(np.float32))
        return Forecast(
            self.scaling.to_data(mean[order], at), None if std is None else std[order] * self.scaling.spread
        )

    def carried_by(self, motion: Motion) -> Self:
        return replace(self, model=self.model.carried_by(motion))


def frames_spanned(times: Float[np.ndarray, " times"]) -> int:
    return max(int(np.ceil(times[-1])), 1)
