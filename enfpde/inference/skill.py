"""How a model's forecasts lose their worth with lead, as measured on frames that it did not learn from."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

MOST_LOST = 0.99  # of a variance, in a table


class Skill(NamedTuple):
    """Leads are a frame apart, from zero. An order is the number of frames that a forecast starts from.

    Past the last lead, errors grow with a power of the lead until they are those of the climate, and the forecast
    gives way to the climate at the same pace. So nothing grows without bound where it was never checked.
    """

    lost: Float[ArrayLike, "orders leads parts"]  # −log of the share of each part's variance that is forecast
    damping: Float[ArrayLike, "orders leads"]  # −log of the factor that makes the forecast's square error least
    fading: Float[ArrayLike, " orders"]  # `lost` at the last lead, of the field as a whole
    power: Float[ArrayLike, ""]

    @classmethod
    def of(cls, errors: np.ndarray, factors: np.ndarray, whole: np.ndarray, power: float) -> Self:
        """Tabulate the skill.

        The `errors` of the parts, and of the `whole` at the last lead, are shares of their variances.
        """
        lost, fading = (-np.log1p(-np.clip(each, 0, MOST_LOST)) for each in (errors, whole))
        damping = np.maximum.accumulate(-np.log(np.clip(factors, 1e-2, 1)), axis=1)
        parts = np.maximum.accumulate(lost, axis=1), damping, np.maximum(fading, 1e-12), power
        return cls(*(np.asarray(part, np.float32) for part in parts))

    @classmethod
    def perfect(cls, parts: int, orders: int = 1) -> Self:
        return cls.of(np.zeros((orders, 2, parts)), np.ones((orders, 2)), np.zeros(orders), 0.0)

    def at(self, lead: Float[Array, ""], orders: Float[Array, " orders"]) -> tuple[Float[Array, " parts"], Array]:
        """Return `lost` and `damping` at a lead, for a forecast that blends the orders with these weights."""
        lost, damping, fading = (jnp.tensordot(orders, jnp.asarray(table), 1) for table in self[:3])
        leads = jnp.arange(len(lost), dtype=float)
        beyond = jnp.maximum(lead / leads[-1], 1) ** self.power
        within = jax.vmap(jnp.interp, (None, None, 1))(lead, leads, lost)
        return beyond * within, jnp.interp(lead, leads, damping) + fading * (beyond - 1) / 2

    def over(self, lead: Array, frames: Array, orders: Array) -> tuple[Float[Array, " parts"], Float[Array, ""]]:
        """Return what so many further frames add to `lost`, and the factor by which they damp the forecast."""
        lost, damping = self.at(lead, orders)
        later_lost, later_damping = self.at(lead + frames, orders)
        return later_lost - lost, jnp.exp(damping - later_damping)
