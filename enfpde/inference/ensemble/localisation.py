"""The ensemble transform: from whitened readings to new weights for the members, everywhere or region by region.

The state's error is its root times whitened coefficients. An update gives those a mean, the `shift`, and a root of
their covariance, the `shrink`. An ensemble that spans the state has one such pair. A smaller one has a pair at each
of many centres, from the readings nearby, as in the LETKF (Hunt et al., 2007), and the pairs are interpolated between
the centres (Yang et al., 2009).
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Places, Stencil
from enfpde.inference.algebra import map_in_batches
from enfpde.inference.ensemble.belief import States

MEMBERS = 40  # the columns of an ensemble whose state is too large for a full root
MEMBERS_PER_FREEDOM = 4  # of a region. A forecast's errors have smaller scales than the field, and so more freedoms.
CENTRES_PER_RADIUS = 3  # so that the transform changes little from one to the next
MOST_CENTRES = 1024  # since each has an analysis of its own
SAMPLED_NODES = 2**14  # among which the centres are chosen

Rows = Float[Array, "sites channels columns"]
Shift = Float[Array, "centres columns"]
Square = Float[Array, "centres columns columns"]


class GlobalTransform(NamedTuple):
    """It comes from a QR factorisation, so single precision is enough even for readings with almost no noise."""

    left: Float[Array, "readings columns"]  # the whitened rows times the shrink
    shrink: Square

    @classmethod
    def of(cls, rows: Float[Array, "readings columns"]) -> Self:
        count, columns = rows.shape
        orthonormal = jnp.linalg.qr(jnp.vstack([rows, jnp.eye(columns)]))[0] if columns else rows
        return cls(orthonormal[:count], orthonormal[None, count:])

    def shift(self, innovations: Float[Array, " readings"]) -> Shift:
        return self.shrink @ (innovations @ self.left)

    def without(self, rows: Int[Array, " rows"]) -> Self:
        """Return the transform with zeros in place of a few rows, which may repeat, and without a new factorisation.

        The factor stays orthonormal in all directions but those that these rows span, so only those are mended.
        """
        directions = jnp.linalg.qr(self.left[rows].T)[0]
        left = self.left.at[rows].set(0)
        shrink = self.shrink[0]
        shortened = jnp.vstack([left @ directions, shrink @ directions])
        of_left, of_shrink = jnp.split(jnp.linalg.qr(shortened)[0] - shortened, [len(left)])
        return type(self)(left + of_left @ directions.T, (shrink + of_shrink @ directions.T)[None])


class LocalTransform(NamedTuple):
    rows: Rows
    nearest: Array  # centre to each site
    taper: Float[Array, "centres centres"]
    shrink: Square  # the symmetric root, which changes each member least and so varies smoothly in space

    def shift(self, innovations: Float[Array, " readings"]) -> Shift:
        pull = self.sum_nearby(innovations.reshape(self.rows.shape[:2]))
        return jnp.einsum("cij,ckj,ck->ci", self.shrink, self.shrink, pull)

    def sum_nearby(self, values: Float[Array, "sites channels"]) -> Shift:
        """Return the rows times these values, summed about each centre with weights that fall with the distance."""
        products = jnp.sum(self.rows * values[..., None], axis=1)
        return self.taper @ jax.ops.segment_sum(products, self.nearest, len(self.taper))


class Localisation(NamedTuple):
    """The centres of the local analyses, and how they are blended. With no centres, the analysis is global."""

    centres: Float[Any, "centres chart"]
    radius: Float[Any, ""]  # beyond which a reading has no say
    blend: Stencil  # from the centres to the nodes of the state

    @classmethod
    def none(cls) -> Self:
        nothing = np.zeros((0, 0), np.float32)
        return cls(nothing, np.zeros((), np.float32), Stencil(nothing.astype(np.int32), nothing))

    @classmethod
    def of(cls, nodes: Places, rank: int, degrees_of_freedom: float) -> Self:
        """Return the localisation whose regions are small enough for the members to span their errors.

        Args:
            nodes: The places of the state's values, which come node after node.
            rank: The number of the domain's axes.
            degrees_of_freedom: How many independent values a whole frame is worth.
        """
        sample = np.random.default_rng(0).permutation(nodes)[:SAMPLED_NODES]
        share = MEMBERS / MEMBERS_PER_FREEDOM / degrees_of_freedom
        distances = np.linalg.norm(sample[:64, None] - sample, axis=-1)
        radius = np.median(np.quantile(distances, min(share, 1), axis=1)) * max(share, 1) ** (1 / rank)
        centres, gap = _farthest_points(sample, radius / CENTRES_PER_RADIUS / 2)
        blend = Stencil.by_inverse_distance(KDTree(centres), nodes, 2**rank)
        return cls(centres.astype(np.float32), np.asarray(max(radius, CENTRES_PER_RADIUS * gap), np.float32), blend)

    @property
    def is_global(self) -> bool:
        return not len(self.centres)

    def transform(self, rows: Rows, places: Float[Array, "sites chart"]) -> LocalTransform:
        """Return the transform for whitened readings at these places."""
        nearest = jnp.argmin(_square_distances(places, self.centres), axis=1)
        taper = jnp.maximum(1 - _square_distances(self.centres, self.centres) / self.radius**2, 0) ** 3
        transform = LocalTransform(rows, nearest, taper, jnp.zeros(0))
        information = jax.lax.map(transform.sum_nearby, jnp.moveaxis(rows, -1, 0)).swapaxes(0, 1)
        return transform._replace(shrink=matrix_root(information + jnp.eye(rows.shape[-1]), -1))

    def multiply(self, root: States, matrices: Float[Array, "centres columns new"]) -> Float[Array, "size new"]:
        """Return each row of the root times the matrix that holds at its place."""
        if len(matrices) == 1:
            return root @ matrices[0]

        def at_node(own: tuple[Array, Stencil]) -> Array:
            rows, (near, weights) = own
            return rows @ jnp.sum(weights[:, None, None] * matrices[near], axis=0)

        by_node = root.reshape(len(self.blend.near), -1, root.shape[1])
        return map_in_batches(at_node, (by_node, self.blend)).reshape(len(root), -1)


def matrix_root(matrices: Square, sign: int) -> Square:
    """Return the symmetric square roots of positive matrices, or with a `sign` of −1 their inverses.

    The gradient of an eigendecomposition is infinite where two eigenvalues are equal, though that of the root is not.
    So the root's own is given, by the formula of Daleckii and Krein.
    """
    fixed = jax.lax.stop_gradient(matrices)
    values, vectors = jnp.linalg.eigh(fixed)
    roots = jnp.sqrt(jnp.maximum(values, 1e-12 if sign > 0 else 1))
    first = roots[..., :, None]
    second = roots[..., None, :]
    slopes = 1 / (first + second) if sign > 0 else -1 / (first * second * (first + second))
    change = slopes * (vectors.mT @ (matrices - fixed) @ vectors)  # which is zero, and carries the gradient
    return vectors @ (first**sign * jnp.eye(roots.shape[-1]) + change) @ vectors.mT


def _square_distances(first: Float[Array, "rows chart"], second: Float[Array, "columns chart"]) -> Array:
    return jnp.sum((first[:, None] - second[None]) ** 2, axis=-1)


def _farthest_points(places: Places, gap: float) -> tuple[Places, float]:
    """Return evenly spread places that have all the others within about `gap`, and the gap that they achieve."""
    chosen = [0]
    distances = np.linalg.norm(places - places[0], axis=1)
    while distances.max() > gap and len(chosen) < MOST_CENTRES:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(places - places[chosen[-1]], axis=1))
    return places[chosen], float(distances.max())
