"""What models know about space. JAX methods take one point or pose, and callers `vmap`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

Point = Float[Array, " dim"]
Tangent = Float[Array, " tangent"]
Scalar = Float[Array, ""]
Bounds = tuple[tuple[float, float], ...]
Profile = Callable[[np.ndarray], np.ndarray]  # the variance of the data along `invariant_axis`


def apply(matrix: Float[ArrayLike, "m n"], operand: Float[ArrayLike, "n ..."]) -> Float[Array, "m ..."]:
    """Multiply in full float32. GPUs otherwise round the factors to three digits."""
    return jnp.matmul(matrix, operand, precision="highest")


class Pose(NamedTuple):
    """The frame's columns are the pose's own axes. A pose with no orientation keeps the identity.

    Example:
        >>> pose = nn.Pose(points[0], np.eye(2))
    """

    position: Float[Array, "*poses dim"]
    frame: Float[Array, "*poses dim dim"]


class Motion(NamedTuple):
    """A group element, x ↦ rotation · x + shift, on embedded points. Its methods take one point or pose.

    Example:
        >>> motion = geometry.random_motion(key)
        >>> np.allclose(motion.inverse().move_point(motion.move_point(points[0])), points[0], atol=1e-6)
        True
    """

    rotation: Float[Array, "*motions dim dim"]
    shift: Float[Array, "*motions dim"]

    def move_point(self, point: Point) -> Point:
        return apply(self.rotation, point) + self.shift

    def move_pose(self, pose: Pose) -> Pose:
        return Pose(self.move_point(pose.position), apply(self.rotation, pose.frame))

    def after(self, first: "Motion") -> "Motion":
        return Motion(apply(self.rotation, first.rotation), self.move_point(first.shift))

    def inverse(self) -> "Motion":
        return Motion(self.rotation.T, -apply(self.rotation.T, self.shift))


class Constellation(NamedTuple):
    """Poses spread over a domain, and the finite group of motions that permutes them, identity first.

    A pose's `spacing` is the distance to its neighbours, between embedded points.

    Example:
        >>> poses, spacing, motions = geometry.constellation(4)
        >>> poses.position.shape, len(motions.shift)
        ((4, 2), 4)
    """

    poses: Pose
    spacing: Float[Array, " poses"]
    motions: Motion


def identity_frames(count: int, dim: int) -> Float[Array, "count dim dim"]:
    return jnp.tile(jnp.eye(dim), (count, 1, 1))


class AbstractDomain(eqx.Module):
    """A space, scaled to a radius of about one. The defaults are those of a flat one."""

    bounds: Bounds = eqx.field(static=True)  # of the dataset's axes

    dim: ClassVar[int]

    @property
    def rank(self) -> int:
        """How many coordinates a place has."""
        return len(self.bounds)

    @abstractmethod
    def embed(self, coordinates: Float[np.ndarray, "points axes"]) -> Float[np.ndarray, "points dim"]:
        """Return the points that models see for a dataset's coordinates."""

    @abstractmethod
    def coordinates(self, points: Float[np.ndarray, "points dim"]) -> Float[np.ndarray, "points axes"]:
        """Return a dataset's coordinates for embedded points. This is the inverse of `embed`."""

    def chart(self, point: Float[Array, "*points dim"]) -> Float[Array, "*points chart"]:
        """Coordinates that are smooth over the whole domain."""
        return point

    def charted(self, points: Float[np.ndarray, "points dim"]) -> Float[np.ndarray, "points chart"]:
        """Return coordinates whose plain distances are those of `squared_distance`, for neighbour searches."""
        return np.asarray(points, float)

    def places(self, coordinates: Float[np.ndarray, "points axes"]) -> Float[np.ndarray, "points chart"]:
        """Turn a dataset's coordinates into some whose plain distances are true."""
        return self.charted(self.embed(coordinates))

    @property
    def circles(self) -> list[tuple[int, int]]:
        """The pairs of axes of `places` that make up a circle, as a longitude's or a periodic axis's two do."""
        return []

    @property
    def rotations(self) -> Float[np.ndarray, "circles chart chart"]:
        """The generator of turns about each of the `circles`."""
        chart = self.places(np.mean(self.bounds, axis=1)[None]).shape[1]
        generators = np.zeros((len(self.circles), chart, chart))
        for generator, (first, second) in zip(generators, self.circles, strict=True):
            generator[first, second] = -1
            generator[second, first] = 1
        return generators

    def displacement(self, start: Point, end: Point) -> Point:
        return end - start

    def squared_distance(self, start: Point, end: Point) -> Scalar:
        """Along the chord, which unlike the geodesic is smooth at zero and at the cut locus."""
        return jnp.sum((end - start) ** 2)

    def exp(self, start: Point, step: Point) -> Point:
        return start + step

    def log(self, start: Point, end: Point) -> Point:
        return self.displacement(start, end)

    def log_window(self, start: Point, end: Point) -> Scalar:
        return jnp.ones(())

    @property
    def largest_reach(self) -> float:
        """The distance up to which `displacement` is smooth."""
        return np.inf

    def walls(self, pose: Pose) -> Float[Array, " walls"]:
        """Return where the walls lie, seen from `pose`."""
        return jnp.zeros(0)


class AbstractGeometry(eqx.Module):
    """A domain with a symmetry. Tangents are in the pose's own frame, so motions leave them unchanged.

    `geometry` makes one. `domain.embed` takes (points, axes) in your coordinates to the points that models see. The
    methods take one pose and one such point, and their defaults are those of poses with no orientation.

    Example:
        >>> moved = geometry.invariant(motion.move_pose(pose), motion.move_point(points[1]))
        >>> np.allclose(moved, geometry.invariant(pose, points[1]), atol=1e-5)
        True
    """

    domain: AbstractDomain

    symmetry: ClassVar[str]
    equivariant: ClassVar[bool] = True
    oriented: ClassVar[bool] = True  # whether poses have frames of their own, with which vectors turn
    invariant_axis: ClassVar[str | None] = None  # the dataset axis that no motion changes

    @abstractmethod
    def invariant(self, pose: Pose, point: Point) -> Float[Array, " invariant"]:
        """Unchanged when a motion moves both."""

    @abstractmethod
    def random_motion(self, key: PRNGKeyArray) -> Motion: ...

    @abstractmethod
    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        """About `count` poses: as near as a symmetric layout comes. They crowd where the variance is."""

    @property
    def tangent_size(self) -> int:
        return self.domain.dim

    @property
    def invariant_size(self) -> int:
        return jax.eval_shape(self.invariant, self._some_pose, self._some_pose.position).size

    @property
    def pair_invariant_size(self) -> int:
        return jax.eval_shape(self.pair_invariant, self._some_pose, self._some_pose).size

    @property
    def place_size(self) -> int:
        return jax.eval_shape(self.place, self._some_pose).size

    @property
    def _some_pose(self) -> Pose:
        return Pose(jnp.ones(self.domain.dim), jnp.eye(self.domain.dim))

    def pair_invariant(self, pose: Pose, other: Pose) -> Float[Array, " pair"]:
        return self.invariant(pose, other.position)

    def offset(self, pose: Pose, point: Point) -> Point:
        """Return the point's local coordinates. With `place` they hold the same as `invariant`."""
        return apply(pose.frame.T, self.domain.displacement(pose.position, point))

    def place(self, pose: Pose) -> Float[Array, " place"]:
        """Return what no motion changes about a pose."""
        return jnp.zeros(0)

    def exp(self, pose: Pose, tangent: Tangent) -> Pose:
        return Pose(self.domain.exp(pose.position, tangent), pose.frame)

    def log(self, pose: Pose, point: Point) -> Tangent:
        """Return the tangent that carries the pose to the point without spinning it."""
        return self.domain.log(pose.position, point)

    def log_window(self, pose: Pose, point: Point) -> Scalar:
        """Return a weight that is one at the pose, and zero before the cut locus, where `log` jumps."""
        return self.domain.log_window(pose.position, point)

    def random_placement(self, key: PRNGKeyArray, spacing: float) -> Motion:
        """Draw a motion after which a constellation still covers the domain."""
        return self.random_motion(key)


def window_before_cut(cosine: Float[Array, "*angles"]) -> Float[Array, "*angles"]:
    """Falls from one at no turn to zero shortly before half a turn, with two continuous derivatives."""
    return jnp.maximum((cosine + 0.9) / 1.9, 0) ** 3


def relative_rotation(pose: Pose, other: Pose) -> Float[Array, " entries"]:
    return apply(pose.frame.T, other.frame).ravel()


def all_pairs(function: Callable[[Any, Any], Array], firsts: Any, seconds: Any) -> Float[Array, "firsts seconds ..."]:
    return jax.vmap(jax.vmap(function, (None, 0)), (0, None))(firsts, seconds)
