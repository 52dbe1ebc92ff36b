"""A Gaussian prior on the latents, for frames that have fewer readings than the encoder has learned from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.base import Constellation, Pose
from enfpde.inference.model import Sample
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import LatentChange, Latents, advance

STEPS = 6  # of Gauss-Newton. The first takes the readings as very noisy, and each later one trusts them more.
LEAST_NOISE = 1e-5  # of the field's variance, which keeps the system solvable in single precision

# How far the encoder moves each latent: its tangent, and then its context.
Changes = Float[ArrayLike, "*frames latents tangent+context"]


class LatentPrior(NamedTuple):
    """The distribution of the encoder's steps over the training frames."""

    mean: Changes
    covariance: Float[ArrayLike, "size size"]
    noise: Float[ArrayLike, " channels"]  # the variance that a frame's own encoding leaves
    fewer_than: int  # points, for which it takes the encoder's place

    @classmethod
    def of(cls, changes: Changes, noise: ArrayLike, constellation: Constellation, fewer_than: int) -> "LatentPrior":
        """Estimate it from each frame under each motion of the constellation, so that it keeps their symmetry."""
        orders = _permutations(constellation)
        own = np.asarray(changes, float)
        mean = own.mean(axis=0)[orders].mean(axis=0)
        moved = ((own[:, order] - mean).reshape(len(own), -1) for order in orders)
        covariance = sum(each.T @ each for each in moved) / (len(own) * len(orders))
        return cls(
            mean.astype(np.float32), np.asarray(covariance, np.float32), np.asarray(noise, np.float32), fewer_than
        )

    @classmethod
    def empty(cls) -> "LatentPrior":
        """Return the structure that a stored prior is loaded into."""
        array = jnp.zeros(0)
        return cls(array, array, array, 0)

    def most_likely(self, decoder: EquivariantField, start: Latents, observed: Sample) -> Latents:
        """Return the latents that are most likely given the readings, by the iterated extended Kalman update."""
        mean = jnp.ravel(self.mean)
        known = jnp.ravel(observed.weights) > 0
        noise = jnp.tile(jnp.maximum(self.noise, LEAST_NOISE), jnp.shape(observed.points)[0])

        def latents_at(change: Float[Array, " size"]) -> Latents:
            parts = jnp.split(change.reshape(jnp.shape(self.mean)), [decoder.geometry.tangent_size], axis=1)
            return advance(decoder.geometry, start, LatentChange(*parts))

        def value_at(change: Float[Array, " size"], point: Array) -> tuple[Array, Array]:
            value = decoder(latents_at(change), point[None])[0]
            return value, value

        def step(change: Float[Array, " size"], trust: Array) -> tuple[Array, None]:
            slopes, values = jax.vmap(jax.jacrev(value_at, has_aux=True), (None, 0))(change, observed.points)
            jacobian = known[:, None] * slopes.reshape(len(known), -1)
            innovations = known * jnp.ravel(observed.values - values) + jacobian @ (change - mean)
            cross = self.covariance @ jacobian.T
            weights = jnp.linalg.solve(jacobian @ cross + jnp.diag(noise**trust), innovations)
            return mean + cross @ weights, None

        trusts = jnp.minimum(jnp.linspace(0.25, 1.25, STEPS), 1)
        with jax.default_matmul_precision("highest"):
            return latents_at(jax.lax.scan(step, mean, trusts)[0])


def _permutations(constellation: Constellation) -> Int[np.ndarray, "motions latents"]:
    """Return, for each motion, which pose each pose is moved onto."""

    def rows(poses: Pose) -> np.ndarray:
        return np.concatenate([poses.position, np.reshape(poses.frame, (*poses.position.shape[:-1], -1))], axis=-1)

    moved = jax.vmap(lambda motion: jax.vmap(motion.move_pose)(constellation.poses))(constellation.motions)
    return KDTree(rows(constellation.poses)).query(rows(moved))[1]
