"""A fixed number of readings on the device, and the Gaussian process conditioned on them, for any JAX transform."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.algebra import cholesky, distances, solve_lower, surprise
from enfpde.inference.covariance import Covariance, Features, Points, identities
from enfpde.inference.posterior import EXACT

NEIGHBOURS = 48  # that each target is conditioned on, in a buffer too large for exact conditioning
TARGETS_AT_ONCE = 256  # which bounds the memory
ROUNDING = 1e-5  # by which two compiled programs may differ on one variance

Rows = Float[Array, " rows"]


class Estimates(NamedTuple):
    """What the readings say of some targets."""

    mean: Rows
    explained: Rows  # the part of the variance
    surprise: Rows
    is_read: Bool[Array, " rows"]  # by a sound sensor, at the target's own place and time
    reading: Rows  # the anomaly that it read


class Buffer(NamedTuple):
    """The newest readings come last. A row that is not `filled` counts for nothing."""

    points: Points
    anomalies: Rows
    noise: Rows
    filled: Bool[Array, " rows"]

    def only(self, rows: Array | slice) -> Self:
        return jax.tree.map(lambda part: part[rows], self)

    def joined(self, later: Self) -> Self:
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self, later)

    def with_newest(self, new: Self) -> Self:
        """Take in more rows at the same size. Empty rows leave first, and then the oldest."""
        both = self.joined(new)
        return both.only(jnp.argsort(both.filled, stable=True)[len(new.filled) :])

    def whiten(self, covariance: Covariance, targets: Features) -> tuple[Float[Array, "rows targets"], Rows]:
        """Return the readings' covariance with the targets, and their anomalies, both whitened."""
        features = covariance.features(self.points)
        among = covariance.among(features) * (self.filled[:, None] & self.filled)
        root = cholesky(among, jnp.where(self.filled, self.noise, 1))
        across = self.filled[:, None] * covariance.between(features, targets)
        return solve_lower(root, across), solve_lower(root, self.anomalies)

    def predict(self, covariance: Covariance, pace: Array, targets: Points) -> Estimates:
        """Condition the targets on all the readings, or on their nearest if there are many."""

        def exactly(buffer: Buffer, targets: Points) -> Estimates:
            across, anomalies = buffer.whiten(covariance, covariance.features(targets))
            surprises = jnp.full(across.shape[1], surprise(anomalies, buffer.filled.sum()))
            readings = buffer._sound_readings_at(covariance, targets)
            return Estimates(anomalies @ across, jnp.sum(across**2, axis=0), surprises, *readings)

        def from_neighbours(target: Points) -> Estimates:
            squares = jnp.sum((self.points.places - target.places) ** 2, axis=1)
            squares += (pace * (self.points.times - target.times)) ** 2
            nearest = jax.lax.top_k(-jnp.where(self.filled, squares, jnp.inf), NEIGHBOURS)[1]
            found = exactly(self.only(nearest), jax.tree.map(lambda part: part[None], target))
            return Estimates(*(part[0] for part in found))

        if len(self.filled) <= EXACT:
            return exactly(self, targets)
        return jax.lax.map(from_neighbours, targets, batch_size=TARGETS_AT_ONCE)

    def _sound_readings_at(self, covariance: Covariance, targets: Points) -> tuple[Bool[Array, " rows"], Rows]:
        """Return whether a sound sensor read each target itself, and the mean of what was read there."""
        own, wanted = (identities(each.places, each.times, each.fields) for each in (self.points, targets))
        is_sound = self.filled & (self.noise <= (1 + ROUNDING) * covariance.noise_at(self.points))
        matches = is_sound & (distances(wanted, own) < SAME_POINT)
        counts = matches.sum(axis=1)
        return counts > 0, matches @ self.anomalies / jnp.maximum(counts, 1)
