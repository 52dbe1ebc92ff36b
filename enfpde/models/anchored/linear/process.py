"""The linear model as the filter sees it.

The mean follows the whole propagator. The errors of the modes turn as it turns them, and fade as its skill does.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.belief import Belief, Map
from enfpde.inference.fine import LEAST_VARIANCE, Fine
from enfpde.inference.model import Drivers
from enfpde.inference.process import AbstractProcess, States, first_belief
from enfpde.inference.sites import Sites
from enfpde.inference.skill import Skill
from enfpde.models.anchored.linear.propagator import Driving, Propagator, as_lags

PROBED_POINTS = 256
LARGEST_ERRORS = 32  # that error bars follow as patterns


class LinearProcess(AbstractProcess):
    """The state is the modes' amplitudes, each over its own spread. The skill's parts are modes, and then channels."""

    fine: Fine
    noise: Float[Any, " channels"]
    propagator: Propagator
    spreads: Float[Any, " modes"]
    rotation: Float[Any, "modes modes"]
    skill: Skill

    def prior(self, drivers: Drivers) -> Belief:
        size, lags = len(self.spreads), np.size(self.skill.fading) - 1
        return first_belief(jnp.zeros(size), jnp.eye(size), drivers, self.fine, True, lags)

    def observe(self, sites: Sites, states: States) -> Float[Array, "sites channels columns"]:
        return sites.basis @ (self.spreads[:, None] * states)

    def step(self, belief: Belief, frames: Array) -> Belief:
        assert belief.fine is not None
        lost, damping = self.skill.over(belief.age, frames, _orders(belief.memory))
        turns = jnp.sum(belief.drivers.scalars.later(1.0).turns)[None]
        now = jnp.concatenate([(self._field(belief.state) + belief.fine.mean)[None], belief.past])
        propagator = self.propagator.blended(_orders(_aged(belief.memory, belief.age)))
        following = jnp.concatenate(
            [propagator(as_lags(now[..., None]), turns, _driving(belief.drivers))[None, ..., 0], now[:-1]]
        )
        later = damping * (now + frames * (following - now))

        turn = frames * self.rotation + (1 - frames) * jnp.eye(len(self.spreads))
        turn = jnp.exp(-lost[: len(turn), None] / 2) * turn
        state = turn @ belief.state
        fine = self.fine.faded(belief.fine, later[0] - self._field(state), lost[len(turn) :])
        return belief._replace(state=state, root=turn @ belief.root, fine=fine, past=later[1:])

    def error_root(self, belief: Belief) -> States:
        return jnp.diag(jnp.sqrt(self._errors(belief.age, belief)[: len(self.spreads)]))

    def error_variance(self, belief: Belief, sites: Sites) -> Map:
        return sites.basis**2 @ (self.spreads**2 * self._errors(belief.age, belief)[: len(self.spreads)])

    def fine_lost(self, belief: Belief) -> Float[Array, " channels"]:
        return self.skill.at(belief.age, _orders(belief.memory))[0][len(self.spreads) :]

    def updated(self, before: Belief, after: Belief) -> Belief:
        """A correction beyond the error of one step is no news of this frame alone: earlier ones were wrong too."""
        if not len(before.memory):
            return after
        probed, size = slice(None, None, -(-len(self.fine.places) // PROBED_POINTS)), len(self.spreads)
        basis, errors = self.propagator.modes[probed] * self.spreads, self._errors(jnp.ones(()), before)
        one_step = jnp.mean(basis**2 @ errors[:size] + self.fine.variance[probed] * errors[size:]) + LEAST_VARIANCE

        def variance(belief: Belief) -> Float[Array, ""]:
            assert belief.fine is not None and belief.fine.coupling is not None
            shared = jnp.sum((basis @ belief.root + belief.fine.coupling[probed]) ** 2, axis=-1)
            return jnp.mean(shared + belief.fine.variance[probed])

        news = one_step / jnp.maximum(variance(before) - variance(after), one_step)
        return after._replace(memory=news * _aged(before.memory, before.age))

    def lightened(self, belief: Belief) -> Belief:
        """All but the largest errors become local ones, so that each point keeps its variance."""
        assert belief.fine is not None and belief.fine.coupling is not None
        if belief.root.shape[1] <= LARGEST_ERRORS:
            return belief
        shared = (self.propagator.modes * self.spreads) @ belief.root + belief.fine.coupling
        largest = shared.reshape(-1, shared.shape[-1])
        directions = jnp.linalg.eigh(largest.T @ largest)[1][:, -LARGEST_ERRORS:]
        dropped = jnp.maximum(jnp.sum(shared**2, axis=-1) - jnp.sum((shared @ directions) ** 2, axis=-1), 0)
        return belief._replace(fine=belief.fine._replace(variance=belief.fine.variance + dropped)).recombined(
            directions
        )

    def _errors(self, lead: Array, belief: Belief) -> Float[Array, " parts"]:
        return -jnp.expm1(-self.skill.at(lead, _orders(belief.memory))[0]) + belief.extrapolation.variance(lead)

    def _field(self, state: Float[Array, " modes"]) -> Map:
        return self.propagator.modes @ (self.spreads * state)


def _driving(drivers: Drivers) -> Driving:
    forcing = drivers.forcing.at(0.0)[:1] if drivers.forcing else ()
    numbers = jnp.concatenate([jnp.ones(1), jnp.asarray(drivers.scalars.parameters), *forcing])
    return Driving(numbers[:, None], drivers.maps(0.0)[..., None])


def _aged(memory: Float[Array, " lags"], frames: Array) -> Float[Array, " lags"]:
    """So many frames later. To the next step, a forecast is as good as a frame that was read."""
    lags = np.arange(len(memory) + 1.0)
    return jnp.interp(lags[1:] - frames, lags, jnp.append(1.0, memory)) if len(memory) else memory


def _orders(memory: Float[Array, " lags"]) -> Float[Array, " lags+1"]:
    """The weight of the propagator from each number of frames."""
    return -jnp.diff(memory, prepend=1.0, append=0.0) if len(memory) else jnp.ones(1)
