"""What the Gaussian process needs of dynamics that carry its analysed frames into the future."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from enfpde.forecaster import Conditions
from enfpde.inference.algebra import namespace
from enfpde.inference.model import Drivers
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.inference.stepping import Extrapolation

WELL_READ = 0.5  # the share of a frame, or of the most readings at one time, from which the dynamics may start


class Rollout(NamedTuple):
    frames: Float[Array, "lags points channels"]  # the anomalies at the training points, latest first
    order: Float[Array, ""]  # how many of the frames that it started from were well read, and at least one
    age: Float[Array, ""]  # frames that the dynamics have run since
    pending: Float[Array, ""]  # the part of a frame that has passed after those, which they have yet to run
    drivers: Drivers  # of the time at which `age` ends
    extrapolation: Extrapolation


class AbstractDynamics(eqx.Module):
    @property
    @abstractmethod
    def lags(self) -> int:
        """The most frames that a step looks at."""

    @abstractmethod
    def at_rest(self, drivers: Drivers, nearest_parameters: Float[Any, " parameters"]) -> Rollout:
        """Return a rollout with no anomalies. The `nearest_parameters` are those within the training data's range."""

    @abstractmethod
    def stepped(self, rollout: Rollout, frames: Float[Array, ""]) -> Rollout: ...

    @abstractmethod
    def lost(self, rollout: Rollout) -> Float[Array, " channels"]:
        """Return the share of the anomalies' variance that a forecast of this age misses, from whole frames."""

    def under(self, normaliser: Normaliser, summarise: Summarise, conditions: Conditions, time: float) -> Rollout:
        """Return a rollout with no anomalies, under these conditions and at a time on the dataset's clock."""
        drivers = normaliser.drivers(summarise, conditions._replace(forcing=None), time)
        return self.at_rest(drivers, normaliser.parameters(normaliser.within_range(conditions.parameters)))


def order_of(ages: Float[Any, " readings"], frame_size: int, lags: int) -> Float[Any, ""]:
    """Return how many frames in a row were well read, from readings so many frames before the start."""
    xp = namespace(ages)
    counts = xp.sum(xp.round(ages) == xp.arange(lags)[:, None], axis=1)
    return xp.maximum(xp.sum(xp.cumprod(counts >= WELL_READ * frame_size)), 1).astype("float32")


def forecast_variance(lost: Any, prior_variance: Any, analysis_variance: Any, noise: Any) -> Any:
    """Return the variance of a reading: the climate's for the share that is lost, and the start's for the rest."""
    blended = lost * (prior_variance + noise) + (1 - lost) * analysis_variance
    return namespace(blended).maximum(blended, analysis_variance + noise)
