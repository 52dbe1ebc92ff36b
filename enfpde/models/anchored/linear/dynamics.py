"""The propagator as the filter runs it: with as many earlier frames as it has, and damped as its skill fades."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.dynamics import AbstractDynamics, Rollout
from enfpde.inference.model import Drivers
from enfpde.inference.skill import Skill
from enfpde.inference.stepping import Extrapolation, compiled
from enfpde.models.anchored.linear.propagator import Driving, Propagator, Responses, Weights, as_lags


class LinearDynamics(AbstractDynamics):
    propagator: Propagator  # with weights for each number of frames
    skill: Skill  # whose parts are the channels

    @classmethod
    def empty(cls) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        return cls(Propagator(array, array, array, Weights(*4 * [array]), Responses(array, array)), Skill.perfect(0))

    @property
    def lags(self) -> int:
        return np.size(self.skill.fading)

    @compiled
    def at_rest(self, drivers: Drivers, nearest_parameters: Float[Any, " parameters"]) -> Rollout:
        drivers = jax.tree.map(lambda part: jnp.asarray(part, float), drivers)
        zero = jnp.zeros(())
        frames = jnp.zeros((self.lags, *self.propagator.modes.shape[:2]))
        rollout = Rollout(frames, jnp.ones(()), zero, zero, drivers, Extrapolation(zero, zero))
        if not np.size(nearest_parameters):
            return rollout

        def step_with(parameters: Array) -> Rollout:
            scalars = drivers.scalars._replace(parameters=parameters)
            return self.stepped(rollout._replace(drivers=drivers._replace(scalars=scalars)), jnp.ones(()))

        usual = step_with(0 * nearest_parameters)
        nearest = step_with(nearest_parameters)
        effect = jnp.mean((nearest.frames[0] - usual.frames[0]) ** 2) / jnp.maximum(jnp.sum(nearest_parameters**2), 1)
        unseen = self.lost(usual).mean()  # an effect may hide under the error of one step
        distance = jnp.linalg.norm(drivers.scalars.parameters - nearest_parameters)
        return rollout._replace(extrapolation=Extrapolation(distance, jnp.sqrt(effect + unseen)))

    def stepped(self, rollout: Rollout, frames: Float[Array, ""]) -> Rollout:
        now, drivers = rollout.frames, rollout.drivers
        # To the next step, a forecast is as good as a frame that was read.
        propagator = self.propagator.blended(self._one_hot(rollout.order + jnp.floor(rollout.age)))
        turns = jnp.sum(drivers.scalars.later(1.0).turns)[None]
        following = propagator(as_lags(now[..., None]), turns, _driving(drivers))[..., 0]
        later = now + frames * (jnp.concatenate([following[None], now[:-1]]) - now)
        _, damping = self.skill.over(rollout.age, frames, self._one_hot(rollout.order))
        return rollout._replace(frames=damping * later, age=rollout.age + frames, drivers=drivers.later(frames))

    def lost(self, rollout: Rollout) -> Float[Array, " channels"]:
        return -jnp.expm1(-self.skill.at(rollout.age, self._one_hot(rollout.order))[0])

    def _one_hot(self, order: Float[Array, ""]) -> Float[Array, " lags"]:
        return (jnp.arange(1, self.lags + 1) == jnp.minimum(order, self.lags)).astype(float)


def _driving(drivers: Drivers) -> Driving:
    forcing = drivers.forcing.at(0.0)[:1] if drivers.forcing else ()
    numbers = jnp.concatenate([jnp.ones(1), jnp.asarray(drivers.scalars.parameters), *forcing])
    return Driving(numbers[:, None], drivers.maps(0.0)[..., None])
