"""Poses that stay put: how far each reaches, and how their symmetries permute them."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.base import AbstractGeometry, Constellation, Motion, Point, all_pairs

PROBE_POINTS = 4096


class Anchors(eqx.Module):
    geometry: AbstractGeometry = eqx.field(static=True)
    constellation: Constellation
    reach: Float[Array, " anchors"]
    most_in_reach: int  # of any one point

    @classmethod
    def covering(
        cls,
        geometry: AbstractGeometry,
        constellation: Constellation,
        reach: float,
        points: Float[np.ndarray, "points dim"],
    ) -> Self:
        """`reach` is in spacings, and `points` sample the domain."""
        radii = jnp.minimum(reach * constellation.spacing, geometry.domain.largest_reach)
        probes = jnp.asarray(np.random.default_rng(0).permutation(points)[:PROBE_POINTS])
        distances = all_pairs(geometry.domain.squared_distance, probes, constellation.poses.position)
        most = int(jnp.max(jnp.sum(distances < radii**2, axis=1)))
        return cls(geometry, constellation, radii, most)

    def __len__(self) -> int:
        return len(self.reach)

    def near(self, point: Point) -> tuple[Int[Array, " near"], Float[Array, " near"]]:
        """The anchors in reach, and the window (1 − (distance/reach)²)³ of each."""
        distances = jax.vmap(self.geometry.domain.squared_distance, (0, None))(self.constellation.poses.position, point)
        closeness, indices = jax.lax.top_k(1 - distances / self.reach**2, self.most_in_reach)
        return indices, jnp.maximum(closeness, 0) ** 3

    def moved(self, motion: Motion) -> Self:
        poses = jax.vmap(motion.move_pose)(self.constellation.poses)
        return eqx.tree_at(lambda anchors: anchors.constellation.poses, self, poses)

    def permutation(self, motion: Motion) -> Int[np.ndarray, " anchors"]:
        """Which anchor each one lands on, under one of the constellation's motions."""
        chart, positions = self.geometry.domain.charted, np.asarray(self.constellation.poses.position)
        moved = positions @ np.asarray(motion.rotation).T + np.asarray(motion.shift)
        return KDTree(chart(positions)).query(chart(moved))[1]

    def symmetries(self) -> Int[np.ndarray, "symmetries anchors"]:
        """The permutations that a model may rely on."""
        if not self.geometry.equivariant:
            return np.arange(len(self))[None]
        motions = zip(*jax.device_get(self.constellation.motions), strict=True)
        return np.stack([self.permutation(Motion(*motion)) for motion in motions])
