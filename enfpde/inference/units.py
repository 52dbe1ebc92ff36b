"""Between a dataset's values and the filter's scaled anomalies."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from enfpde.inference import filter
from enfpde.inference.atlas import harmonics
from enfpde.inference.belief import Belief, Map
from enfpde.inference.sites import Sites
from enfpde.law import Law, Warp


class Units(eqx.Module):
    spread: Float[Array, " channels"]
    bounds: Float[Array, "2 channels"]
    warp: Warp | None = None

    @filter.compiled
    def scaled(self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike, noise: Array) -> tuple[Map, Map]:
        """The anomalies, and how far the variance of each exceeds a sound sensor's `noise`."""
        values, std = jnp.asarray(values), jnp.nan_to_num(std)
        if self.warp is not None:
            slope = jax.lax.stop_gradient(self.warp.slope(jnp.nan_to_num(values)))  # the gain stays a constant
            values, std = self.warp(values), slope * std
        variance = jnp.broadcast_to(jnp.clip((std / self.spread) ** 2 - noise, 0, 1e12), values.shape)
        return (values - _usual(belief, sites)) / self.spread, variance

    @filter.compiled
    def unscaled(self, belief: Belief, sites: Sites, anomalies: Map) -> Map:
        values = _usual(belief, sites) + self.spread * anomalies
        return jnp.clip(values if self.warp is None else self.warp.inverse(values), *self.bounds)

    def law(self, belief: Belief, sites: Sites, anomalies: Map, variance: Map) -> Law:
        centre = _usual(belief, sites) + self.spread * anomalies
        return Law(centre, self.spread * jnp.sqrt(variance), self.bounds, self.warp)


def _usual(belief: Belief, sites: Sites) -> Map:
    turns = jnp.sum(jnp.asarray(belief.drivers.scalars.turns))  # there is one cycle, or none
    return jnp.einsum("h,phc->pc", harmonics(turns, sites.climate.shape[1]), sites.climate)
