"""What the plane and the torus share."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.geometry.base import AbstractDomain, AbstractGeometry, Motion, Point, Pose


class AbstractRectangle(AbstractDomain):
    """Centred on the origin, and scaled so that its longer side spans [−1, 1]."""

    dim: ClassVar = 2

    @property
    def sides(self) -> Float[np.ndarray, "2"]:
        return np.ptp(self.bounds, axis=1) / self._unit

    @property
    def _stretch(self) -> Float[np.ndarray, "2"]:
        """The length of one step in each coordinate."""
        return np.ones(2)

    @property
    def _unit(self) -> Float[np.ndarray, "2"]:
        return np.max(np.ptp(self.bounds, axis=1) * self._stretch) / 2 / self._stretch

    def embed(self, coordinates: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 2"]:
        return (coordinates - np.mean(self.bounds, axis=1)) / self._unit

    def coordinates(self, points: Float[np.ndarray, "points 2"]) -> Float[np.ndarray, "points 2"]:
        return points * self._unit + np.mean(self.bounds, axis=1)

    def lattice(self, count: int, multiple: int = 1) -> tuple[Float[Array, "poses 2"], Float[Array, " poses"]]:
        """The centres of about `count` squarish cells, a `multiple` of them along each side, and their spacing."""
        spacing = np.sqrt(self.sides.prod() / count)
        cells = multiple * np.maximum(np.round(self.sides / spacing / multiple), 1).astype(int)
        centres = ((np.indices(cells).reshape(2, -1).T + 0.5) / cells - 0.5) * self.sides
        return jnp.asarray(centres), jnp.full(len(centres), np.max(self.sides / cells), float)


class AbstractTranslation(AbstractGeometry):
    domain: AbstractRectangle

    symmetry: ClassVar = "translation"

    def invariant(self, pose: Pose, point: Point) -> Float[Array, " invariant"]:
        return self.domain.chart(point - pose.position)

    def random_motion(self, key: PRNGKeyArray) -> Motion:
        return random_shift(key, self.domain.sides)


def random_shift(key: PRNGKeyArray, width: Float[np.ndarray, "2"] | float) -> Motion:
    return Motion(jnp.eye(2), width * jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5))
