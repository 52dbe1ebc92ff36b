"""The fine scales, which the state misses: a Matérn field on the support, which readings correct by kriging.

Its error is a variance at each point times one fixed correlation, so its cost follows the number of points.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from enfpde.geometry.kriging import NUGGET_RANGE, Matern
from enfpde.inference.algebra import map_in_batches
from enfpde.inference.ensemble.belief import FineBelief, Map
from enfpde.inference.ensemble.sites import NOBODY, EnsembleSites

LEAST_VARIANCE = 1e-12  # which keeps the covariance invertible
LEAST_NOISE = 1e-10  # the variance of the soundest sensor
ROUNDING = 1e-6  # of a variance, added to it so that two readings may share a place
NARROWEST = 0.1  # of the lengths
WAVES = 512  # that draws share. Kriging takes out the long ones, so enough short ones must be left.


class LocalMap(NamedTuple):
    """A linear map from the sites, in which each group of results takes from a few of them."""

    members: Int[Array, "groups members"]
    weights: Float[Array, "groups channels results members"]

    def __call__(self, values: Float[Array, "sites channels *columns"]) -> Float[Array, "results channels *columns"]:
        def group(own: tuple[Array, Array]) -> Array:
            return jnp.einsum("crm,mc...->rc...", own[1], values[own[0]])

        return map_in_batches(group, tuple(self)).reshape(-1, *values.shape[1:])

    def transposed(self, results: Float[Array, "sites channels *columns"]) -> Float[Array, "sites channels *columns"]:
        """Apply the transpose of a map that has a result for each site."""
        return jax.linear_transpose(self.__call__, results)(results)[0]


class DiagonalMap(NamedTuple):
    """A linear map that only scales the value at each site."""

    weights: Map

    def __call__(self, values: Float[Array, "sites channels *columns"]) -> Float[Array, "sites channels *columns"]:
        return jnp.expand_dims(self.weights, range(2, values.ndim)) * values

    def transposed(self, results: Float[Array, "sites channels *columns"]) -> Float[Array, "sites channels *columns"]:
        return self(results)


class LocalErrors(NamedTuple):
    """Places, and the local error there."""

    places: Float[Array, "*spots chart"]
    std: Float[Array, "*spots channels"]  # with no readings at all
    share: Float[Array, "*spots channels"]  # of that variance, which is left


class Fine(NamedTuple):
    places: Float[Any, "points chart"]
    variance: Float[Any, "points channels"]  # with no readings at all
    correlation: Matern

    @classmethod
    def of(cls, places: np.ndarray, variance: np.ndarray, correlation: Matern) -> Self:
        return cls(places.astype(np.float32), np.maximum(variance, LEAST_VARIANCE).astype(np.float32), correlation)

    def prior(self) -> FineBelief:
        return FineBelief(jnp.zeros(self.variance.shape), jnp.asarray(self.variance))

    def narrowed(self, variance: Map) -> Self:
        """Forecasts lose the smallest scales first, so the less of the variance an error has, the shorter it is."""
        share = jnp.clip(jnp.sum(jax.lax.stop_gradient(variance)) / jnp.sum(self.variance), NARROWEST**2, 1)
        return self._replace(correlation=self.correlation._replace(lengths=share**0.5 * self.correlation.lengths))

    def whitening(
        self, variance: Map, sites: EnsembleSites, noise: Map, known: Bool[Array, "sites channels"]
    ) -> LocalMap:
        """Return the map that makes the readings' local errors and `noise` independent, with unit variance."""
        assert sites.groups is not None
        readings = self._readings(variance, sites, known)
        earlier = sites.groups.earlier
        results = len(noise) // len(earlier)

        def group(members: Int[Array, " members"]) -> Array:
            _, seen, root = self._factorised(readings, noise, known, members)
            last = jnp.broadcast_to(jnp.eye(len(members))[:, -results:], (*seen.shape, results))
            return solve_triangular(root, last, trans=1, lower=True).mT * seen[:, None]

        return LocalMap(earlier, map_in_batches(group, earlier))

    def kriging(self, variance: Map, sites: EnsembleSites, noise: Map, known: Array) -> tuple[LocalMap, Map]:
        """Return the map from the readings' residuals to corrections on the support, and the variance left."""
        assert sites.groups is not None
        readings = self._readings(variance, sites, known)
        nearest = sites.groups.nearest
        support = LocalErrors(jnp.asarray(self.places), jnp.sqrt(self.variance), variance / self.variance)

        def group(own: tuple[Int[Array, " members"], LocalErrors]) -> tuple[Array, Array]:
            near, _, root = self._factorised(readings, noise, known, own[0])
            across = self._covariance(near, own[1])
            weights = cho_solve((root, True), across)
            return weights.mT, jnp.sum(weights * across, axis=1).T

        grouped = jax.tree.map(lambda part: part.reshape(len(nearest), -1, part.shape[-1]), support)
        weights, explained = map_in_batches(group, (nearest, grouped))
        # The variance that only `ROUNDING` leaves at a reading is no doubt about the field.
        left = (1 - 2 * ROUNDING) * variance - explained.reshape(variance.shape)
        return LocalMap(nearest, weights), jnp.maximum(left, 0)

    def draw(
        self, places: Float[ArrayLike, "sites chart"], key: PRNGKeyArray, count: int
    ) -> Float[Array, "sites channels count"]:
        """Return fields of variance one with this correlation, as sums of waves that are drawn from its spectrum."""
        lengths, smoothness, nugget = self.correlation
        places = jnp.asarray(places) / lengths
        kind_key, scale_key, direction_key, amplitude_key = jax.random.split(key, 4)
        # The spectra of both orders, and near enough that of the nugget, are those of Student's t.
        smooth, rough = jax.random.uniform(kind_key, (2, WAVES)) < jnp.array([smoothness, nugget])[:, None]
        squares = jax.random.normal(scale_key, (3, WAVES)) ** 2
        scales = jax.lax.rsqrt(squares[0] + smooth * (squares[1] + squares[2])) * jnp.where(rough, 3 / NUGGET_RANGE, 1)
        wave_vectors = scales * jax.random.normal(direction_key, (places.shape[1], WAVES))
        cosines, sines = jax.random.normal(amplitude_key, (2, WAVES, self.variance.shape[1], count))

        def at(place: Float[Array, " chart"]) -> Float[Array, "channels count"]:
            angles = place @ wave_vectors
            return jnp.tensordot(jnp.cos(angles), cosines, 1) + jnp.tensordot(jnp.sin(angles), sines, 1)

        return map_in_batches(at, places) / WAVES**0.5

    def _readings(self, variance: Map, sites: EnsembleSites, known: Array) -> LocalErrors:
        assert sites.stencil is not None
        whole = sites.stencil.averaged(jnp.asarray(self.variance))
        return LocalErrors(jnp.asarray(sites.places), known * jnp.sqrt(whole), sites.stencil.averaged(variance) / whole)

    def _factorised(
        self, readings: LocalErrors, noise: Map, known: Array, members: Array
    ) -> tuple[LocalErrors, Array, Array]:
        """Return some of the readings, which of them have values, and the Cholesky factor of their covariance."""
        seen = known[members] & (members != NOBODY)[:, None]
        near = LocalErrors(*(part[members] for part in readings))
        near = near._replace(std=seen * near.std)
        own = jnp.where(seen, noise[members] + ROUNDING * near.share * near.std**2, 1).T
        among = self._covariance(near, near) + own[..., None] * jnp.eye(len(members))
        return near, seen.T, jnp.linalg.cholesky(among, symmetrize_input=False)

    def _covariance(self, first: LocalErrors, second: LocalErrors) -> Float[Array, "channels rows columns"]:
        # Where sensors stay put, two places share only the detail that has arisen since either was read.
        shared = jnp.minimum(first.share.T[:, :, None], second.share.T[:, None])
        correlation = self.correlation.between(first.places, second.places)
        return first.std.T[:, :, None] * second.std.T[:, None] * shared * correlation
