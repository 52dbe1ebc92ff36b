"""The dynamics of the form `motion`, as the filter runs them."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.geometry.grid import Grid
from enfpde.inference.dynamics import WELL_READ, AbstractDynamics, Rollout, RolloutErrors, frames_in_a_row
from enfpde.inference.programs import compiled
from enfpde.inference.skill import Skill
from enfpde.inference.stepping import WHOLE
from enfpde.models.anchored.linear.motion.optical_flow import Spectrum
from enfpde.models.anchored.linear.motion.raster import Raster, Vectors
from enfpde.models.anchored.linear.motion.transport import LAGS, Frame, Transport
from enfpde.models.anchored.linear.motion.wind import Wind
from enfpde.models.anchored.linear.propagator import Driving


class Order(IntEnum):
    """The order says what a forecast starts from. Each has its own weights and its own skill."""

    ONE_FRAME = 1  # which moves at the expected velocity
    VELOCITY = 2  # the earlier frames show the velocity, but are too few or too sparse to show growth and decay
    TENDENCY = 3  # three whole frames show both


class MotionState(NamedTuple):
    """A rollout carries these beside its frames."""

    earlier: Float[Any, "lags-1 *space axes"]  # the velocities that were expected of the last steps, latest first
    correction: Vectors  # what the frames of the launch added to those, and add to all later ones
    variance: Frame  # of the error that the steps have made


class StepWeights(NamedTuple):
    """Each step has weights for the regressors of `Transport`. The last step's serve all later ones."""

    growth: Float[Any, "*orders_and_steps regressors channels"]
    variance: Float[Any, "*orders_and_steps channels regressors"]


class MotionDynamics(AbstractDynamics):
    skill: Skill
    transport: Transport
    wind: Wind
    spectrum: Spectrum  # of the corrections to the wind
    weights: StepWeights

    form = "motion"

    @classmethod
    def empty(cls, grid: Grid) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        transport = Transport(Raster.of(grid).periodic, array, array, array)
        return cls(Skill.perfect(0), transport, Wind(array, array), array, StepWeights(array, array))

    def blank(self) -> tuple[Float[Array, "lags points channels"], MotionState]:
        shape = self.transport.raster.shape
        still = jnp.zeros((*shape, len(shape)))
        frame = jnp.zeros(self.transport.background.shape)
        return jnp.stack([frame] * LAGS), MotionState(jnp.stack([still] * (LAGS - 1)), still, frame)

    def frames_needed(self, shares_read: Float[Any, " lags"]) -> Float[Any, ""]:
        """Sparse frames show the velocity too, if they were read about as well as the latest."""
        return frames_in_a_row(shares_read, WELL_READ * shares_read[0])

    @compiled
    def launch(self, rollout: Rollout, frames: Float[Array, "lags points channels"], shares_read: Array) -> Rollout:
        needed = self.frames_needed(shares_read)
        shares_read = jnp.where(jnp.arange(LAGS) < needed, jnp.minimum(shares_read, 1), 0)
        all_whole = jnp.all(shares_read >= WELL_READ)
        order = jnp.where(all_whole, Order.TENDENCY, jnp.minimum(needed, Order.VELOCITY))

        earlier = rollout.carried.earlier
        correction = self.transport.correction(frames, shares_read, list(earlier), self.spectrum)
        motion = MotionState(earlier, correction, jnp.zeros_like(frames[0]))
        return rollout._replace(frames=frames, order=order, age=jnp.zeros(()), carried=motion)

    def stepped(self, rollout: Rollout, frames: Float[Array, ""]) -> Rollout:
        transport = self.transport
        motion = rollout.carried
        numbers, maps = (part[..., 0] for part in Driving.of(rollout.drivers))
        expected = self.wind.velocity(numbers, transport.on_grid(maps))
        velocities = [frames * (expected + motion.correction), *(motion.earlier + motion.correction)]
        carried = transport.carry(rollout.frames, motion.variance, velocities)
        carried = carried._replace(changes=jnp.where(rollout.order == Order.TENDENCY, carried.changes, 0))

        weights = self._weights_at(rollout)
        growth = transport.regressors_of_growth(carried, numbers, maps) @ weights.growth
        variance = jnp.sum(transport.regressors_of_variance(carried, growth) * weights.variance, axis=-1)

        # A part of a frame moves the field by that part of the way, and makes that part of every other change.
        latest = transport.at_points(carried.latest) + frames * growth
        variance = _blend(transport.at_points(carried.variance), variance, frames)
        older = _blend(rollout.frames[1:], rollout.frames[:-1], frames)
        earlier = _blend(motion.earlier, jnp.concatenate([expected[None], motion.earlier[:-1]]), frames)
        _, damping = self.skill.over(rollout.age, frames, self.one_hot(rollout.order))
        return rollout._replace(
            frames=damping * jnp.concatenate([latest[None], older]),
            age=rollout.age + frames,
            drivers=rollout.drivers.later(frames),
            carried=MotionState(earlier, motion.correction, variance),
        )

    @compiled
    def errors(self, rollout: Rollout) -> RolloutErrors:
        """Return the error, as a map that moves with the field.

        Past the measured leads it gives way to the climate's.
        """
        measured = jnp.minimum(rollout.age, self.weights.growth.shape[1] - 1)
        lost_since, _ = self.skill.over(measured, rollout.age - measured, self.one_hot(rollout.order))
        kept = jnp.exp(-lost_since)
        extrapolated = rollout.extrapolation.variance(rollout.age)
        return RolloutErrors(1 - kept, kept * rollout.carried.variance, extrapolated)

    def _weights_at(self, rollout: Rollout) -> StepWeights:
        order = rollout.order.astype(int) - 1
        step = jnp.minimum(rollout.age + WHOLE, self.weights.growth.shape[1] - 1).astype(int)
        return jax.tree.map(lambda table: jnp.asarray(table)[order, step], self.weights)


def _blend(first: Any, second: Any, share: Any) -> Any:
    return first + share * (second - first)
