"""What the Gaussian process needs of dynamics that carry its analysed frames into the future."""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.data.observations import Conditions
from enfpde.geometry.kriging import Stencil
from enfpde.inference.algebra import namespace, safe_norm
from enfpde.inference.model import Drivers
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.inference.programs import compiled
from enfpde.inference.skill import Skill
from enfpde.inference.stepping import Extrapolation

WELL_READ = 0.5  # the share of a frame, or of the most readings at one time, from which the dynamics may start


class Rollout(NamedTuple):
    frames: Float[Array, "lags points channels"]  # the anomalies at the training points, latest first
    order: Float[Array, ""]  # how many of the frames that it started from were well read, and at least one
    age: Float[Array, ""]  # frames that the dynamics have run since
    pending: Float[Array, ""]  # the part of a frame that has passed after those, which they have yet to run
    drivers: Drivers  # of the time at which `age` ends
    extrapolation: Extrapolation
    carried: Any  # what else the dynamics carry from step to step, such as a velocity


class AtLaunch(Protocol):
    """The Gaussian process says this of some sites, at the time from which a rollout starts."""

    @property
    def variance(self) -> Any: ...
    @property
    def prior_variance(self) -> Any: ...
    @property
    def noise(self) -> Any: ...
    @property
    def surprise(self) -> Any: ...


class RolloutErrors(NamedTuple):
    """A rollout has made these errors, if it started from whole frames."""

    lost: Float[Any, " channels"]  # the share of each place's own variance that it misses
    local: Float[Any, "points channels"] | None  # a further variance that follows the field, if the dynamics know one
    extrapolated: Float[Any, ""]

    def variance_and_surprise(self, stencil: Stencil, launch: AtLaunch) -> tuple[Any, Any]:
        """Return the variance of a reading, and the surprise by which its error bar is still to be scaled.

        The variance is the climate's for the share that is lost, and the launch's for the rest. A local variance
        already follows how lively the field is, so the surprise applies only to the other part.
        """
        xp = namespace(launch.variance, self.lost)
        blended = self.lost * (launch.prior_variance + launch.noise) + (1 - self.lost) * launch.variance
        local = 0.0
        if self.local is not None:  # it belongs to the part of the field that the readings have shown
            local = (1 - launch.variance / launch.prior_variance) * stencil.averaged(self.local)
        variance = xp.maximum(blended + local, launch.variance + launch.noise) + self.extrapolated
        return variance, launch.surprise ** (1 - local / variance)


class AbstractDynamics(eqx.Module):
    skill: eqx.AbstractVar[Skill]  # whose parts are the channels
    form: eqx.AbstractClassVar[str]  # as `run.json` names a model with these dynamics

    @abstractmethod
    def blank(self) -> tuple[Float[Array, "lags points channels"], Any]:
        """Return frames with no anomalies, and what else a rollout carries before any reading."""

    @abstractmethod
    def frames_needed(self, shares_read: Float[Any, " lags"]) -> Float[Any, ""]:
        """Return how many of the latest frames a launch uses, from the share of each that was read."""

    @abstractmethod
    def launch(self, rollout: Rollout, frames: Float[Array, "lags points channels"], shares_read: Array) -> Rollout:
        """Return the rollout started afresh from the analysed frames, the latest first."""

    @abstractmethod
    def stepped(self, rollout: Rollout, frames: Float[Array, ""]) -> Rollout: ...

    @abstractmethod
    def errors(self, rollout: Rollout) -> RolloutErrors: ...

    @property
    def lags(self) -> int:
        """The most frames that a step looks at."""
        return np.size(self.skill.fading)

    def lost(self, rollout: Rollout) -> Float[Array, " channels"]:
        """Return the share of the anomalies' variance that a forecast of this age misses, from whole frames."""
        return -jnp.expm1(-self.skill.at(rollout.age, self.one_hot(rollout.order))[0])

    def one_hot(self, order: Float[Array, ""]) -> Float[Array, " lags"]:
        return (jnp.arange(1, self.lags + 1) == jnp.minimum(order, self.lags)).astype(float)

    @compiled
    def at_rest(self, drivers: Drivers, nearest_parameters: Float[Any, " parameters"]) -> Rollout:
        """Return a rollout with no anomalies. The `nearest_parameters` are those within the training data's range."""
        drivers = jax.tree.map(lambda part: jnp.asarray(part, float), drivers)
        zero = jnp.zeros(())
        frames, carried = self.blank()
        rollout = Rollout(frames, jnp.ones(()), zero, zero, drivers, Extrapolation(zero, zero), carried)
        if not np.size(nearest_parameters):
            return rollout

        def step_with(parameters: Array) -> Rollout:
            scalars = drivers.scalars._replace(parameters=parameters)
            return self.stepped(rollout._replace(drivers=drivers._replace(scalars=scalars)), jnp.ones(()))

        usual = step_with(0 * nearest_parameters)
        nearest = step_with(nearest_parameters)
        effect = jnp.mean((nearest.frames[0] - usual.frames[0]) ** 2) / jnp.maximum(jnp.sum(nearest_parameters**2), 1)
        unseen = self.lost(usual).mean()  # an effect may hide under the error of one step
        distance = safe_norm(drivers.scalars.parameters - nearest_parameters)
        return rollout._replace(extrapolation=Extrapolation(distance, jnp.sqrt(effect + unseen)))

    def under(self, normaliser: Normaliser, summarise: Summarise, conditions: Conditions, time: float) -> Rollout:
        """Return a rollout with no anomalies, under these conditions and at a time on the dataset's clock."""
        drivers = normaliser.drivers(summarise, conditions._replace(forcing=None), time)
        return self.at_rest(drivers, normaliser.parameters(normaliser.within_range(conditions.parameters)))


def shares_read(ages: Float[Any, " readings"], frame_size: int, lags: int) -> Float[Any, " lags"]:
    """Return the share of each of the latest frames that was read, from readings so many frames before the start."""
    xp = namespace(ages)
    counts = xp.sum(xp.round(ages) == xp.arange(lags)[:, None], axis=1)
    return (counts / frame_size).astype("float32")


def frames_in_a_row(shares: Float[Any, " lags"], least: Any) -> Float[Any, ""]:
    """Return how many of the latest frames were read to at least this share, and at least one."""
    xp = namespace(shares)
    return xp.maximum(xp.sum(xp.cumprod(shares >= least)), 1).astype("float32")
