"""The decoder's own measure of a change of the latents: its mean JᵀJ, which gives the MSE between their fields."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from enfpde.models.data import TrainingPoints
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import Latents, flatten_latents

PROBES = 4096  # random changes, from whose effect the metric is estimated
PROBED_POINTS = 16  # at which each is decoded
FLOOR = 0.1  # against the typical weight of a context: the ODE should follow even what the decoder hardly sees


class Metric(NamedTuple):
    root: Float[ArrayLike, "rank size"]
    floor: Float[ArrayLike, ""]

    @staticmethod
    def of(decoder: EquivariantField, states: Latents, points: TrainingPoints) -> "Metric":
        """About some states, along their first axis."""
        states = jax.tree.map(lambda part: np.resize(part, (PROBES, *part.shape[1:])), states)
        rows = np.asarray(_probed(decoder, jax.device_put(states), points)) / PROBES**0.5
        weights = np.sum(rows**2, axis=0)[-states.contexts[0].size :]
        return Metric(np.asarray(np.linalg.qr(rows, mode="r")), np.float32(FLOOR * np.median(weights)))

    def __call__(self, change: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
        """Return the squared size of a change of `flatten_latents` latents."""
        return jnp.sum((change @ jnp.transpose(self.root)) ** 2, axis=-1) + self.floor * jnp.sum(change**2, axis=-1)


@eqx.filter_jit
def _probed(decoder: EquivariantField, states: Latents, points: TrainingPoints) -> Float[Array, "probes size"]:
    """Slopes of the field along random signs at random points. Their mean outer product is JᵀJ (Hutchinson, 1989)."""

    def slope(probe: tuple[Latents, Array, PRNGKeyArray]) -> Float[Array, " size"]:
        latents, at, key = probe
        field, pull_back = jax.vjp(lambda latents: decoder(latents, at), latents)
        return flatten_latents(*pull_back(jax.random.rademacher(key, field.shape, float) / field.size**0.5))

    points_key, signs_key = jax.random.split(jax.random.key(0))
    weights = jnp.asarray(points.weights)
    at = jax.random.choice(points_key, points.positions, (PROBES, PROBED_POINTS), p=weights / weights.sum())
    return jax.lax.map(slope, (states, at, jax.random.split(signs_key, PROBES)), batch_size=16)
