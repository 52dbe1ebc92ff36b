"""The propagator as the filter runs it: with as many earlier frames as it has, and damped as its skill fades."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.dynamics import WELL_READ, AbstractDynamics, Rollout, RolloutErrors, frames_in_a_row
from enfpde.inference.programs import compiled
from enfpde.inference.skill import Skill
from enfpde.models.anchored.linear.propagator import Driving, Propagator, Responses, Weights, as_lags


class LinearDynamics(AbstractDynamics):
    skill: Skill
    propagator: Propagator  # with weights for each number of frames

    form = "linear"

    @classmethod
    def empty(cls) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        propagator = Propagator(array, array, array, Weights(*4 * [array]), Responses(array, array))
        return cls(Skill.perfect(0), propagator)

    def blank(self) -> tuple[Float[Array, "lags points channels"], None]:
        return jnp.zeros((self.lags, *self.propagator.modes.shape[:2])), None

    def frames_needed(self, shares_read: Float[Any, " lags"]) -> Float[Any, ""]:
        return frames_in_a_row(shares_read, WELL_READ)

    @compiled
    def launch(self, rollout: Rollout, frames: Float[Array, "lags points channels"], shares_read: Array) -> Rollout:
        return rollout._replace(frames=frames, order=self.frames_needed(shares_read), age=jnp.zeros(()))

    def stepped(self, rollout: Rollout, frames: Float[Array, ""]) -> Rollout:
        now = rollout.frames
        drivers = rollout.drivers
        # To the next step, a forecast is as good as a frame that was read.
        propagator = self.propagator.blended(self.one_hot(rollout.order + jnp.floor(rollout.age)))
        turns = jnp.sum(drivers.scalars.later(1.0).turns)[None]
        following = propagator(as_lags(now[..., None]), turns, Driving.of(drivers))[..., 0]
        later = now + frames * (jnp.concatenate([following[None], now[:-1]]) - now)
        _, damping = self.skill.over(rollout.age, frames, self.one_hot(rollout.order))
        return rollout._replace(frames=damping * later, age=rollout.age + frames, drivers=drivers.later(frames))

    @compiled
    def errors(self, rollout: Rollout) -> RolloutErrors:
        return RolloutErrors(self.lost(rollout), None, rollout.extrapolation.variance(rollout.age))
