"""A ball, scaled to a radius of one, under all rotations or those about its axis."""

from typing import ClassVar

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
from enfpde.geometry.sphere import directions, lon_lat, random_rotation, random_spin

# In spacings. Fields in a ball tend to vary fastest along the radius: on convection, cubes triple the error.
SHELL_THICKNESS = 0.5


class Ball(AbstractDomain):
    dim: ClassVar = 3

    @property
    def circles(self) -> list[tuple[int, int]]:
        return [(0, 1)]

    def embed(self, coordinates: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
        return coordinates[:, 2:] / self.bounds[-1][1] * directions(coordinates[:, :2])

    def coordinates(self, points: Float[np.ndarray, "points 3"]) -> Float[np.ndarray, "points 3"]:
        return np.column_stack([lon_lat(points), self.bounds[-1][1] * np.linalg.norm(points, axis=1)])


class AbstractBallRotation(AbstractGeometry):
    """A pose is a rotation and a radius along its third axis. A tangent is a rotation vector and a radial speed."""

    invariant_axis: ClassVar = "r"

    @property
    def tangent_size(self) -> int:
        return 4

    def invariant(self, pose: Pose, point: Point) -> Float[Array, " invariant"]:
        return jnp.concatenate([apply(pose.frame.T, point), self.place(pose), _radius(point)[None]])

    def pair_invariant(self, pose: Pose, other: Pose) -> Float[Array, " pair"]:
        return jnp.concatenate([self.invariant(pose, other.position), relative_rotation(pose, other)])

    def exp(self, pose: Pose, tangent: Tangent) -> Pose:
        frame = apply(pose.frame, space_rotation(tangent[:3]))
        return Pose((_height(pose) + tangent[3]) * frame[:, 2], frame)

    def log(self, pose: Pose, point: Point) -> Tangent:
        turn = turn_between(pose.frame[:, 2], point / _radius(point))
        return jnp.concatenate([apply(pose.frame.T, turn), _radius(point) - _height(pose)])

    def log_window(self, pose: Pose, point: Point) -> Scalar:
        return window_before_cut(jnp.sum(pose.frame[:, 2] * point) / _radius(point))

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        outer = self.domain.bounds[-1][1]
        spacing = rings.relative_spacing(variance and (lambda r: variance(outer * r)), np.linspace(0, 1, 101))

        def shell(radius: float, width: float) -> rings.Layout:
            return rings.shell(radius, lambda lat: np.full_like(lat, width))

        def layout(scale: float) -> rings.Layout:
            radii = rings.divide(0.0, 1.0, lambda r: SHELL_THICKNESS * scale * spacing(r))
            return np.concatenate([shell(radius, scale * spacing(radius).item()) for radius in radii])

        return rings.nearest_in_count(count, layout, dim=3)


class BallSO3(AbstractBallRotation):
    symmetry: ClassVar = "so3"

    def place(self, pose: Pose) -> Float[Array, "1"]:
        return _height(pose)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return random_rotation(key)


class BallAxial(AbstractBallRotation):
    symmetry: ClassVar = "axial"

    def place(self, pose: Pose) -> Float[Array, "4"]:
        return jnp.concatenate([_height(pose), pose.frame[2]])  # the second is the axis, in the pose's own frame

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return random_spin(key)


def _height(pose: Pose) -> Float[Array, "1"]:
    return jnp.sum(pose.position * pose.frame[:, 2], keepdims=True)


def _radius(point: Point) -> Scalar:
    return jnp.sqrt(jnp.sum(point**2) + 1e-8)  # rounded off at the centre, to keep derivatives finite
