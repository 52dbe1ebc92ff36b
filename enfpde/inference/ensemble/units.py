"""Between a dataset's values and the filter's scaled anomalies."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from enfpde.inference.distribution import Bounds, Distribution
from enfpde.inference.ensemble.belief import Belief, Map
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.mean import harmonics
from enfpde.inference.programs import compiled


class Units(eqx.Module):
    spread: Float[Array, " channels"]
    bounds: Bounds | None

    @compiled
    def scaled(
        self, belief: Belief, sites: EnsembleSites, values: ArrayLike, std: ArrayLike, noise: Array
    ) -> tuple[Map, Map]:
        """Return readings as scaled anomalies, and how far the variance of each exceeds a sound sensor's `noise`."""
        values = jnp.asarray(values)
        std = jnp.nan_to_num(std)
        variance = jnp.broadcast_to(jnp.clip((std / self.spread) ** 2 - noise, 0, 1e12), values.shape)
        return (values - _usual(belief, sites)) / self.spread, variance

    @compiled
    def unscaled(self, belief: Belief, sites: EnsembleSites, anomalies: Map) -> Map:
        return _usual(belief, sites) + self.spread * anomalies

    def distribution(self, belief: Belief, sites: EnsembleSites, anomalies: Map, variance: Map) -> Distribution:
        centre = self.unscaled(belief, sites, anomalies)
        return Distribution(centre, self.spread * jnp.sqrt(variance), self.bounds).with_mean_at_centre()


def _usual(belief: Belief, sites: EnsembleSites) -> Map:
    turns = jnp.sum(jnp.asarray(belief.drivers.scalars.turns))  # there is one cycle, or none
    return jnp.einsum("h,phc->pc", harmonics(turns, sites.climate.shape[1]), sites.climate)
