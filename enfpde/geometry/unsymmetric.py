"""Any domain with no symmetry: the ablation, in which a model sees absolute positions."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.geometry.base import (
    AbstractGeometry,
    Constellation,
    Motion,
    Point,
    Pose,
    Profile,
    identity_frames,
)


class Unsymmetric(AbstractGeometry):
    layout: AbstractGeometry  # lends its positions and their motions, so that only the symmetry differs

    symmetry: ClassVar = "none"
    equivariant: ClassVar = False
    oriented: ClassVar = False

    def place(self, pose: Pose) -> Float[Array, " chart"]:
        return self.domain.chart(pose.position)

    def invariant(self, pose: Pose, point: Point) -> Float[Array, " invariant"]:
        return jnp.concatenate([self.place(pose), self.domain.chart(point)])

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return Motion(jnp.eye(self.domain.dim), jnp.zeros(self.domain.dim))

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        (positions, _), spacing, motions = self.layout.constellation(count)
        return Constellation(Pose(positions, identity_frames(*positions.shape)), spacing, motions)
