"""Poses that stay put: how far each reaches, which are neighbours, and how their symmetries permute them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.spatial import KDTree

from enfpde.data.scaling import Channels
from enfpde.geometry.base import AbstractGeometry, Constellation, Motion, Point, Pose

PROBE_POINTS = 4096  # at which the anchors in reach are counted

Points = Float[np.ndarray, "points dim"]
Indices = Int[np.ndarray, " chosen"]


class Anchors(eqx.Module):
    geometry: AbstractGeometry = eqx.field(static=True)
    constellation: Constellation
    reach: Float[ArrayLike, " anchors"]
    most_in_reach: int  # of any one point
    vectors: Channels = eqx.field(static=True, default=())  # the channels that turn with the anchors' frames

    @classmethod
    def covering(cls, geometry: AbstractGeometry, constellation: Constellation, reach: float, points: Points) -> Self:
        """Return anchors that each `reach` so many spacings. The `points` sample the domain."""
        constellation = jax.device_get(constellation)
        charted = geometry.domain.charted
        radii = np.minimum(reach * constellation.spacing, geometry.domain.largest_reach).astype(np.float32)
        probes = KDTree(charted(np.random.default_rng(0).permutation(points)[:PROBE_POINTS]))
        reached = np.concatenate(probes.query_ball_point(charted(np.asarray(constellation.poses.position)), radii))
        return cls(geometry, constellation, radii, int(np.bincount(reached.astype(int), minlength=1).max()))

    def __len__(self) -> int:
        return len(self.constellation.spacing)

    def tree(self) -> KDTree:
        return KDTree(self.geometry.domain.charted(np.asarray(self.constellation.poses.position)), leafsize=2)

    def near(self, point: Point) -> tuple[Int[Array, " near"], Float[Array, " near"]]:
        """Return the anchors in reach, and the window (1 − (distance/reach)²)³ of each."""
        distances = jax.vmap(self.geometry.domain.squared_distance, (0, None))(self.constellation.poses.position, point)
        closeness = jnp.where(jnp.greater(self.reach, 0), 1 - distances / self.reach**2, 0)
        closeness, indices = jax.lax.top_k(closeness, min(self.most_in_reach, len(self)))
        return indices, jnp.maximum(closeness, 0) ** 3

    def subset(self, chosen: Indices, padding: int = 0) -> Self:
        """Return some anchors, with no symmetries.

        The padding reaches nothing, and lets subsets of unlike sizes share a program.
        """
        (positions, frames), spacing, (rotations, shifts) = jax.device_get(self.constellation)
        padded = np.pad(chosen, (0, padding))
        reach = np.pad(np.asarray(self.reach)[chosen], (0, padding), constant_values=-1)
        poses = Pose(positions[padded], frames[padded])
        return replace(
            self, constellation=Constellation(poses, spacing[padded], Motion(rotations[:1], shifts[:1])), reach=reach
        )

    def moved(self, motion: Motion) -> Self:
        poses = jax.device_get(jax.vmap(motion.move_pose)(jax.device_put(self.constellation.poses)))
        return eqx.tree_at(lambda anchors: anchors.constellation.poses, self, poses)

    def permutation(self, motion: Motion) -> Indices:
        """Return which anchor each one lands on, under one of the constellation's motions."""
        return self._images(self.tree(), np.arange(len(self)), motion)[0]

    def symmetries(self, symmetric: bool = True) -> Int[np.ndarray, "symmetries anchors"]:
        """Return the permutations that a model may rely on: unless it is `symmetric`, only the identity."""
        return self._images(self.tree(), np.arange(len(self)), self._motions(symmetric))

    def neighbourhoods(self, count: int, symmetric: bool = True) -> Iterator[Int[np.ndarray, "members count"]]:
        """Yield each anchor, followed by its nearest.

        They come an orbit at a time, in rows that are images of each other.
        """
        tree = self.tree()
        waiting = np.ones(len(self), bool)
        motions = self._motions(symmetric)
        for anchor, nearest in enumerate(tree.query(tree.data, range(1, min(count, len(self)) + 1))[1]):
            if waiting[anchor]:
                images = self._images(tree, nearest, motions)
                waiting[images[:, 0]] = False
                yield images

    def overlapping(self) -> tuple[Indices, Indices]:
        """Return the pairs that both reach some point."""
        tree = self.tree()
        reach = np.asarray(self.reach)
        pairs = tree.sparse_distance_matrix(tree, 2 * float(reach.max()), output_type="ndarray")
        pairs = pairs[pairs["v"] < reach[pairs["i"]] + reach[pairs["j"]]]
        return pairs["i"], pairs["j"]

    def _motions(self, symmetric: bool) -> Motion:
        kept = slice(None if symmetric and self.geometry.equivariant else 1)
        return jax.tree.map(lambda part: part[kept], self.constellation.motions)

    def _images(self, tree: KDTree, chosen: Indices, motions: Motion) -> Int[np.ndarray, "motions chosen"]:
        positions = np.asarray(self.constellation.poses.position)[chosen]
        moved = positions @ np.asarray(motions.rotation).mT + np.asarray(motions.shift)[..., None, :]
        return tree.query(self.geometry.domain.charted(moved.reshape(-1, moved.shape[-1])))[1].reshape(-1, len(chosen))
