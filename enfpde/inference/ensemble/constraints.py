"""What every state of a forecast keeps to: the fields' bounds, the conserved integrals, and the training range."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.inference.ensemble.belief import Excursion, States

MARGIN = 1.5  # times the largest training state. New runs of a chaotic system set records of their own.
LEAST_ROOM = 1e-6  # keeps the projection defined where every value lies at a bound

Nodal = Float[Array, "nodes groups width"]


class Constraints(NamedTuple):
    lower: Float[Any, " #size"]
    upper: Float[Any, " #size"]
    integrals: Float[Any, "#size integrals"]  # each column's product with the state is conserved
    extent: Float[Any, " #groups"]  # the largest norm of any node in training

    @classmethod
    def none(cls) -> Self:
        far = np.full(1, np.inf, np.float32)
        return cls(-far, far, np.zeros((1, 0), np.float32), far)

    def project(self, states: States, before: States) -> States:
        """Return the states within their bounds, and with the integrals that they had `before`.

        The correction goes to each value in proportion to its distance from a bound, so that it crosses none.
        """
        lower = self.lower[:, None]
        upper = self.upper[:, None]
        states = jnp.clip(states, lower, upper)
        if not self.integrals.size:
            return states
        room = jnp.clip(jnp.minimum(states - lower, upper - states), LEAST_ROOM, 1)
        deficits = (before - states).T @ self.integrals
        overlaps = jnp.einsum("sm,si,sj->mij", room, self.integrals, self.integrals)
        # Most data has one such integral, and a division is much quicker than a call to LAPACK in each step.
        is_single = self.integrals.shape[1] == 1
        amounts = deficits / overlaps[..., 0] if is_single else jnp.linalg.solve(overlaps, deficits[..., None])[..., 0]
        return states + room * (self.integrals @ amounts.T)

    def start_excursion(self, state: Nodal) -> Excursion:
        """Return the excursion of a new forecast. Readings beyond the training range widen what it is allowed."""
        return Excursion(MARGIN * jnp.maximum(self._magnitude(state), 1), jnp.zeros(()), jnp.zeros(()))

    def follow_excursion(self, excursion: Excursion, state: Nodal, frames: Float[Array, ""]) -> Excursion:
        """Return the excursion after a step. Its rate rises for as long as the state is beyond what is allowed."""
        overshoot = jnp.log(jnp.maximum(self._magnitude(state) / excursion.allowed, 1))
        rate = excursion.rate + frames * overshoot
        return Excursion(excursion.allowed, rate, excursion.lost + 2 * frames * rate)

    def _magnitude(self, state: Nodal) -> Float[Array, ""]:
        norms = jnp.linalg.norm(jax.lax.stop_gradient(state), axis=-1)
        return jnp.max(norms / self.extent)
