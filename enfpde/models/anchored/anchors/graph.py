"""Which anchors hear which, described by bi-invariants. Pairs that a symmetry relates are described once."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.geometry.base import Pose
from enfpde.models.anchored.anchors.poses import Anchors

NEARBY = 3.0  # spacings

Features = Float[Array, "features batch anchors"]


class GraphConvolution(eqx.Module):
    """The features fall into as many groups as there are kernels."""

    weights: Float[Array, "kernels senders anchors"] | Float[Array, "anchors near kernels"]
    senders: Int[Array, "anchors near"] | None  # if not all

    def __call__(self, x: Features) -> Features:
        if self.senders is None:
            groups = x.reshape(len(self.weights), -1, *x.shape[1:])
            return jnp.einsum("kfbs,ksr->kfbr", groups, self.weights).reshape(x.shape)
        groups = jnp.moveaxis(x.reshape(self.weights.shape[-1], -1, *x.shape[1:]), -1, 0)
        return jnp.einsum("rskfb,rsk->kfbr", groups[self.senders], self.weights).reshape(x.shape)


class LinearMap(eqx.Module):
    weights: Float[Array, "inputs senders outputs anchors"] | Float[Array, "anchors near inputs outputs"]
    senders: Int[Array, "anchors near"] | None  # if not all

    def __call__(self, x: Features) -> Features:
        if self.senders is None:
            return jnp.einsum("ibs,isor->obr", x, self.weights)
        return jnp.einsum("rsib,rsio->obr", jnp.moveaxis(x, -1, 0)[self.senders], self.weights)


class Graph(eqx.Module):
    """A complete graph sums over senders by matrix products, and any other by its lists of neighbours."""

    senders: Int[Array, "anchors near"]  # ascending
    orbits: Int[Array, "anchors near"]  # of each such pair
    features: Float[Array, "orbits features"]
    squared_distances: Float[Array, " orbits"]  # in spacings

    @classmethod
    def of(cls, anchors: Anchors, neighbours: int, walls: bool) -> "Graph":
        groups = list(anchors.neighbourhoods(neighbours))
        first = np.array([members[0] for members in groups])
        every = np.concatenate(groups)
        orbits = np.repeat(np.arange(first.size).reshape(first.shape), list(map(len, groups)), axis=0)
        by_receiver = np.argsort(every[:, 0])
        by_sender = np.argsort(every)
        senders, kinds = (np.take_along_axis(part, by_sender, axis=1)[by_receiver] for part in (every, orbits))
        pairs = jnp.asarray(np.repeat(first[:, 0], first.shape[1])), jnp.asarray(first.ravel())
        return cls(jnp.asarray(senders), jnp.asarray(kinds), *_describe(anchors, *pairs, walls))

    def __len__(self) -> int:
        return len(self.senders)

    def falloff(self, ranges: Float[np.ndarray, " kernels"]) -> Float[Array, "orbits kernels"]:
        """Gaussians of the distance, scaled so that a sum over senders keeps the size of its terms."""
        gaussians = jnp.exp(-jnp.minimum(self.squared_distances[:, None] / ranges**2, 20))
        return gaussians * jax.lax.rsqrt(self.senders.shape[1] * jnp.mean(gaussians**2, axis=0))

    def convolution(self, kernels: Float[Array, "orbits kernels"]) -> GraphConvolution:
        if self._complete:
            return GraphConvolution(kernels[self.orbits.T].transpose(2, 0, 1), None)
        return GraphConvolution(kernels[self.orbits], self.senders)

    def linear_map(self, blocks: Float[Array, "orbits features features"]) -> LinearMap:
        if self._complete:
            return LinearMap(blocks[self.orbits].transpose(2, 1, 3, 0), None)
        return LinearMap(blocks[self.orbits], self.senders)

    @property
    def _complete(self) -> bool:
        return self.senders.shape[1] == len(self)


@eqx.filter_jit
def _describe(
    anchors: Anchors, receivers: Int[Array, " orbits"], senders: Int[Array, " orbits"], walls: bool
) -> tuple[Float[Array, "orbits features"], Float[Array, " orbits"]]:
    geometry = anchors.geometry
    poses, spacings, _ = anchors.constellation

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
