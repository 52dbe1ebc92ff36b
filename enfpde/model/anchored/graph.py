"""The pairs of anchors, described by bi-invariants. Pairs that a symmetry relates are described once."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.geometry.base import Pose
from enfpde.model.anchored.anchors import Anchors

NEARBY = 3.0  # spacings


class Graph(eqx.Module):
    orbits: Int[Array, "anchors anchors"]  # of each pair (receiver, sender)
    features: Float[Array, "orbits features"]
    squared_distances: Float[Array, " orbits"]  # in spacings

    def __init__(self, anchors: Anchors, walls: bool) -> None:
        count = len(anchors)
        smallest = np.arange(count * count).reshape(count, count)
        for permutation in anchors.symmetries():
            smallest = np.minimum(smallest, count * permutation[:, None] + permutation)
        pairs, orbits = np.unique(smallest, return_inverse=True)
        self.orbits = jnp.asarray(orbits.reshape(count, count))
        self.features, self.squared_distances = _describe(
            anchors, jnp.asarray(pairs // count), jnp.asarray(pairs % count), walls
        )

    def falloff(self, ranges: Float[np.ndarray, " kernels"]) -> Float[Array, "orbits kernels"]:
        """Gaussians of the distance, scaled so that a sum over senders keeps the size of its terms."""
        gaussians = jnp.exp(-jnp.minimum(self.squared_distances[:, None] / ranges**2, 20))
        return gaussians * jax.lax.rsqrt(len(self.orbits) * jnp.mean(gaussians**2, axis=0))


@eqx.filter_jit
def _describe(
    anchors: Anchors, receivers: Int[Array, " orbits"], senders: Int[Array, " orbits"], walls: bool
) -> tuple[Float[Array, "orbits features"], Float[Array, " orbits"]]:
    geometry, (poses, spacings, _) = anchors.geometry, anchors.constellation

    def describe(receiver: Int[Array, ""], sender: Int[Array, ""]) -> tuple[Array, Array]:
        pose, other = (Pose(poses.position[index], poses.frame[index]) for index in (receiver, sender))
        spacing = (spacings[receiver] + spacings[sender]) / 2
        squared = geometry.domain.squared_distance(pose.position, other.position) / spacing**2
        # Neighbours matter most and differ little in the plain invariants, so magnify their offsets.
        nearness = jnp.exp(-squared / NEARBY**2) * geometry.log_window(pose, other.position)
        magnified = 2 * nearness * geometry.offset(pose, other.position) / spacing
        parts = [geometry.pair_invariant(pose, other), magnified, 2 * jnp.exp(-2 * squared)[None]]
        if walls:
            parts += [2 * geometry.domain.walls(pose), 2 * geometry.domain.walls(other)]
        return jnp.concatenate(parts), squared

    return jax.vmap(describe)(receivers, senders)
