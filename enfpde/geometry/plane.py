"""A rectangle with walls, under rigid motions or translations."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.geometry.base import (
    AbstractGeometry,
    Constellation,
    Motion,
    Point,
    Pose,
    Profile,
    Tangent,
    apply,
    identity_frames,
    relative_rotation,
)
from enfpde.geometry.rectangle import AbstractRectangle, AbstractTranslation, random_shift
from enfpde.geometry.rotations import plane_rotation, sinc_of_root


class Plane(AbstractRectangle):
    def walls(self, pose: Pose) -> Float[Array, "2"]:
        # With the frame along the sides, this is the distance to the walls ahead and to the left, less a constant.
        return apply(pose.frame.T, pose.position)


class PlaneTranslation(AbstractTranslation):
    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        positions, spacing = self.domain.lattice(count)
        identity = Motion(identity_frames(1, 2), jnp.zeros((1, 2)))
        return Constellation(Pose(positions, identity_frames(len(positions), 2)), spacing, identity)

    def random_placement(self, key: PRNGKeyArray, spacing: float) -> Motion:
        return random_shift(key, spacing)


class PlaneSE2(AbstractGeometry):
    """A tangent is two components of velocity and a rate of turn."""

    domain: AbstractRectangle

    symmetry: ClassVar = "se2"

    @property
    def tangent_size(self) -> int:
        return 3

    def invariant(self, pose: Pose, point: Point) -> Float[Array, "2"]:
        return self.offset(pose, point)

    def pair_invariant(self, pose: Pose, other: Pose) -> Float[Array, "6"]:
        return jnp.concatenate([self.offset(pose, other.position), relative_rotation(pose, other)])

    def exp(self, pose: Pose, tangent: Tangent) -> Pose:
        velocity, angle = tangent[:2], tangent[2]
        chord = sinc_of_root(angle**2 / 4) * apply(plane_rotation(angle / 2), velocity)
        return Pose(pose.position + apply(pose.frame, chord), apply(pose.frame, plane_rotation(angle)))

    def log(self, pose: Pose, point: Point) -> Tangent:
        return jnp.append(self.offset(pose, point), 0)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        turn_key, shift_key = jax.random.split(key)
        rotation = plane_rotation(jax.random.uniform(turn_key, maxval=2 * np.pi))
        return Motion(rotation, random_shift(shift_key, self.domain.sides).shift)

    def random_placement(self, key: PRNGKeyArray, spacing: float) -> Motion:
        return random_shift(key, spacing)

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        """A lattice whose frames turn with the quadrant, so that they point outward."""
        positions, spacing = self.domain.lattice(count, multiple=2)
        order = 4 if np.isclose(*self.domain.sides) else 2
        turn = 2 * np.pi / order
        sectors = jnp.floor(jnp.arctan2(positions[:, 1], positions[:, 0]) / turn)
        motions = Motion(plane_rotation(turn * jnp.arange(order)).round(), jnp.zeros((order, 2)))
        return Constellation(Pose(positions, plane_rotation(turn * sectors).round()), spacing, motions)


DOMAIN, SYMMETRIES = Plane, (PlaneSE2, PlaneTranslation)
