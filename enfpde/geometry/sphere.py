"""The unit sphere, under all rotations or those about its axis."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.geometry import rings
from enfpde.geometry.base import (
    AbstractDomain,
    AbstractGeometry,
    Constellation,
    Motion,
    Point,
    Pose,
    Profile,
    Scalar,
    Tangent,
    apply,
    relative_rotation,
    window_before_cut,
)
from enfpde.geometry.rotations import space_rotation, turn_between


def directions(lon_lat: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 3"]:
    lon, lat = np.radians(lon_lat).T
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)


def lon_lat(points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 2"]:
    x, y, z = points.T
    return np.stack([np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))], axis=1)


def random_rotation(key: PRNGKeyArray) -> Motion:
    matrix = jax.random.orthogonal(key, 3)
    return Motion(matrix * jnp.sign(jnp.linalg.det(matrix)), jnp.zeros(3))


def random_spin(key: PRNGKeyArray) -> Motion:
    """About the axis."""
    return Motion(space_rotation(jnp.array([0, 0, jax.random.uniform(key, maxval=2 * np.pi)])), jnp.zeros(3))


class Sphere(AbstractDomain):
    dim: ClassVar = 3

    @property
    def circles(self) -> list[tuple[int, int]]:
        return [(0, 1)]

    def embed(self, coordinates: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 3"]:
        return directions(coordinates)

    def coordinates(self, points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 2"]:
        return lon_lat(points)

    def exp(self, start: Point, step: Point) -> Point:
        return apply(space_rotation(jnp.cross(start, step)), start)

    def log(self, start: Point, end: Point) -> Point:
        return jnp.cross(turn_between(start, end), start)

    def log_window(self, start: Point, end: Point) -> Scalar:
        return window_before_cut(jnp.sum(start * end))


class AbstractSphereRotation(AbstractGeometry):
    """A pose is a rotation, which carries the north pole to its position. A tangent is a rotation vector."""

    def pair_invariant(self, pose: Pose, other: Pose) -> Float[Array, " pair"]:
        return jnp.concatenate([self.invariant(pose, other.position), relative_rotation(pose, other)])

    def exp(self, pose: Pose, tangent: Tangent) -> Pose:
        frame = apply(pose.frame, space_rotation(tangent))
        return Pose(frame[:, 2], frame)

    def log(self, pose: Pose, point: Point) -> Tangent:
        return apply(pose.frame.T, turn_between(pose.position, point))

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        spacing = rings.relative_spacing(variance, np.linspace(-90, 90, 181))

        def layout(scale: float) -> rings.Layout:
            return rings.shell(1.0, lambda lat: scale * spacing(np.degrees(lat)))

        return rings.nearest_in_count(count, layout, dim=2)


class SphereSO3(AbstractSphereRotation):
    symmetry: ClassVar = "so3"

    def invariant(self, pose: Pose, point: Point) -> Float[Array, "3"]:
        return apply(pose.frame.T, point)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return random_rotation(key)


class SphereAxial(AbstractSphereRotation):
    symmetry: ClassVar = "axial"
    invariant_axis: ClassVar = "lat"

    def invariant(self, pose: Pose, point: Point) -> Float[Array, "6"]:
        return jnp.concatenate([apply(pose.frame.T, point), self.place(pose)])

    def place(self, pose: Pose) -> Float[Array, "3"]:
        return pose.frame[2]  # the axis, in the pose's own frame

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return random_spin(key)
