"""A periodic rectangle, under translations."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.geometry.base import (
    Constellation,
    Motion,
    Point,
    Pose,
    Profile,
    Scalar,
    identity_frames,
    window_before_cut,
)
from enfpde.geometry.rectangle import AbstractRectangle, AbstractTranslation


class Torus(AbstractRectangle):
    """Points are not wrapped: every function of them is periodic."""

    def chart(self, point: Float[Array, "*points 2"]) -> Float[Array, "*points 4"]:
        angles = 2 * np.pi * point / self.sides
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)

    def charted(self, points: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 4"]:
        radii = self.sides / (2 * np.pi)
        return np.hstack([radii * np.cos(points / radii), radii * np.sin(points / radii)])

    def displacement(self, start: Point, end: Point) -> Point:
        return end - start - self.sides * jnp.round((end - start) / self.sides)

    def squared_distance(self, start: Point, end: Point) -> Scalar:
        return jnp.sum((self.sides / np.pi * jnp.sin(np.pi * (end - start) / self.sides)) ** 2)

    def log_window(self, start: Point, end: Point) -> Scalar:
        along_x, along_y = window_before_cut(self.chart(end - start)[:2])
        return along_x * along_y

    @property
    def largest_reach(self) -> float:
        return self.sides.min() / np.pi


class TorusTranslation(AbstractTranslation):
    def constellation(self, count: int, variance: Profile | None = None) -> Constellation:
        positions, spacing = self.domain.lattice(count)
        frames = identity_frames(len(positions), 2)
        return Constellation(Pose(positions, frames), spacing, Motion(frames, positions - positions[0]))


DOMAIN, SYMMETRIES = Torus, (TorusTranslation,)
