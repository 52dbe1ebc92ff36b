"""A product of intervals and circles. The plane has two intervals, and the torus two circles."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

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
    identity_frames,
    relative_rotation,
    window_before_cut,
)
from enfpde.geometry.rotations import plane_rotation, sinc_of_root

Points = Float[np.ndarray, "points dim"]


class Box(AbstractDomain):
    """Centred on the origin, and scaled so that its longest side spans [−1, 1].

    Points are not wrapped along a periodic axis: every function of them is periodic there.
    """

    periodic: tuple[bool, ...] = eqx.field(static=True)
    stretch: tuple[float, ...] = eqx.field(static=True)  # the length of one step in each coordinate
    levels: tuple[float, ...] = eqx.field(static=True, default=())  # edges on the last axis, which become even

    @property
    def dim(self) -> int:  # type: ignore[override]
        return len(self.bounds)

    @property
    def sides(self) -> Float[np.ndarray, " dim"]:
        return np.ptp(self.bounds, axis=1) / self._unit

    @property
    def largest_reach(self) -> float:
        return float(self.sides[self._joined].min(initial=np.inf) / np.pi)

    def embed(self, coordinates: Points) -> Points:
        return (_relaid(coordinates, self.levels, self._even_levels) - np.mean(self.bounds, axis=1)) / self._unit

    def coordinates(self, points: Points) -> Points:
        return _relaid(points * self._unit + np.mean(self.bounds, axis=1), self._even_levels, self.levels)

    def chart(self, point: Float[Array, "*points dim"]) -> Float[Array, "*points chart"]:
        angles = 2 * np.pi * point[..., self._joined] / self.sides[self._joined]
        return jnp.concatenate([point[..., ~self._joined], jnp.cos(angles), jnp.sin(angles)], axis=-1)

    def charted(self, points: Points) -> Float[np.ndarray, "points chart"]:
        radii = self.sides[self._joined] / (2 * np.pi)
        angles = points[:, self._joined] / radii
        return np.hstack([points[:, ~self._joined], radii * np.cos(angles), radii * np.sin(angles)])

    @property
    def circles(self) -> list[tuple[int, int]]:
        joined = sum(self.periodic)
        return [(axis, axis + joined) for axis in range(self.dim - joined, self.dim)]

    def displacement(self, start: Point, end: Point) -> Point:
        return end - start - self._joined * self.sides * jnp.round((end - start) / self.sides)

    def squared_distance(self, start: Point, end: Point) -> Scalar:
        if not any(self.periodic):
            return super().squared_distance(start, end)
        chords = self.sides / np.pi * jnp.sin(np.pi * (end - start) / self.sides)
        return jnp.sum(jnp.where(self._joined, chords, end - start) ** 2)

    def log_window(self, start: Point, end: Point) -> Scalar:
        return jnp.prod(window_before_cut(jnp.cos(2 * np.pi * (end - start) / self.sides)[self._joined]))

    def walls(self, pose: Pose) -> Float[Array, " walls"]:
        # With the frame along the sides, this is the distance to the walls ahead and to the left, less a constant.
        return apply(pose.frame.T, pose.position)[~self._joined]

    def lattice(self, count: int, multiple: int = 1) -> tuple[Float[Array, "poses dim"], Float[Array, " poses"]]:
        """Return the centres of about `count` cubic cells, a `multiple` of them along each side, and their spacing."""
        spacing = (self.sides.prod() / count) ** (1 / self.dim)
        cells = multiple * np.maximum(np.round(self.sides / spacing / multiple), 1).astype(int)
        centres = ((np.indices(cells).reshape(self.dim, -1).T + 0.5) / cells - 0.5) * self.sides
        return jnp.asarray(centres), jnp.full(len(centres), np.max(self.sides / cells), float)

    @property
    def _joined(self) -> Bool[np.ndarray, " dim"]:
        return np.array(self.periodic)

    @property
    def _unit(self) -> Float[np.ndarray, " dim"]:
        return np.max(np.ptp(self.bounds, axis=1) * self.stretch) / 2 / np.array(self.stretch)

    @property
    def _even_levels(self) -> tuple[float, ...]:
        return tuple(np.linspace(*self.bounds[-1], len(self.levels)))


class Region(Box):
    """Part of the globe. Coordinates are longitude, modulo 360, latitude, and perhaps a height or depth."""

    def embed(self, coordinates: Points) -> Points:
        turns = np.round((coordinates[:, :1] - np.mean(self.bounds[0])) / 360)
        return super().embed(coordinates - 360 * turns * np.eye(1, self.dim))

    @property
    def circles(self) -> list[tuple[int, int]]:
        return []

    def places(self, coordinates: Points) -> Float[np.ndarray, "points chart"]:
        """Return places on the globe: east, north and up as seen from the map's middle, and then any third axis."""
        middle = np.mean(self.bounds, axis=1)
        lon, lat = np.radians(coordinates[:, :2] - [middle[0], 0]).T
        tilt = np.radians(middle[1])
        outward = np.cos(lat) * np.cos(lon)
        axial = np.sin(lat)
        north = np.cos(tilt) * axial - np.sin(tilt) * outward
        up = np.sin(tilt) * axial + np.cos(tilt) * outward - 1
        surface = np.column_stack([np.cos(lat) * np.sin(lon), north, up]) / np.radians(self._unit[1])
        return np.hstack([surface, self.embed(coordinates)[:, 2:]])


class BoxTranslation(AbstractGeometry):
    domain: Box

    symmetry: ClassVar = "translation"
    oriented: ClassVar = False

    def invariant(self, pose: Pose, point: Point) -> Float[Array, " invariant"]:
        return self.domain.chart(point - pose.position)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return _random_shift(key, self.domain.sides)

    def random_placement(self, key: PRNGKeyArray, spacing: float) -> Motion:
        return _random_shift(key, np.where(self.domain.periodic, self.domain.sides, spacing))

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        """Return a lattice, which shifts along the periodic axes permute."""
        positions, spacing = self.domain.lattice(count)
        dim = self.domain.dim
        shifts = np.asarray(positions - positions[0])
        shifts = shifts[np.all((shifts == 0) | self.domain.periodic, axis=1)]
        poses = Pose(positions, identity_frames(len(positions), dim))
        return Constellation(poses, spacing, Motion(identity_frames(len(shifts), dim), jnp.asarray(shifts)))


class PlaneSE2(AbstractGeometry):
    """A tangent is two components of velocity and a rate of turn."""

    domain: Box

    symmetry: ClassVar = "se2"

    @property
    def tangent_size(self) -> int:
        return 3

    def invariant(self, pose: Pose, point: Point) -> Float[Array, "2"]:
        return self.offset(pose, point)

    def pair_invariant(self, pose: Pose, other: Pose) -> Float[Array, "6"]:
        return jnp.concatenate([self.offset(pose, other.position), relative_rotation(pose, other)])

    def exp(self, pose: Pose, tangent: Tangent) -> Pose:
        velocity = tangent[:2]
        angle = tangent[2]
        chord = sinc_of_root(angle**2 / 4) * apply(plane_rotation(angle / 2), velocity)
        return Pose(pose.position + apply(pose.frame, chord), apply(pose.frame, plane_rotation(angle)))

    def log(self, pose: Pose, point: Point) -> Tangent:
        return jnp.append(self.offset(pose, point), 0)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        turn_key, shift_key = jax.random.split(key)
        rotation = plane_rotation(jax.random.uniform(turn_key, maxval=2 * np.pi))
        return Motion(rotation, _random_shift(shift_key, self.domain.sides).shift)

    def random_placement(self, key: PRNGKeyArray, spacing: float) -> Motion:
        return _random_shift(key, np.full(2, spacing))

    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        """Return a lattice whose frames turn with the quadrant, so that they point outward."""
        positions, spacing = self.domain.lattice(count, multiple=2)
        order = 4 if np.isclose(*self.domain.sides) else 2
        turn = 2 * np.pi / order
        sectors = jnp.floor(jnp.arctan2(positions[:, 1], positions[:, 0]) / turn)
        motions = Motion(plane_rotation(turn * jnp.arange(order)).round(), jnp.zeros((order, 2)))
        return Constellation(Pose(positions, plane_rotation(turn * sectors).round()), spacing, motions)


def symmetries_of(box: Box) -> list[AbstractGeometry]:
    return [*[PlaneSE2(box)] * (box.periodic == (False, False)), BoxTranslation(box)]


def _random_shift(key: PRNGKeyArray, widths: Float[np.ndarray, " dim"]) -> Motion:
    return Motion(jnp.eye(len(widths)), widths * jax.random.uniform(key, widths.shape, minval=-0.5, maxval=0.5))


def _relaid(coordinates: Points, old: tuple[float, ...], new: tuple[float, ...]) -> Points:
    """Move the last axis from the `old` edges to the `new`, which have the same ends."""
    if not old:
        return coordinates
    last = coordinates[:, -1]
    return np.column_stack([coordinates[:, :-1], last + np.interp(last, old, np.subtract(new, old))])
