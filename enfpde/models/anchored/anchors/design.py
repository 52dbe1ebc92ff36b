"""The basis at many points: the matrix F, as dense tiles of nearby points and the anchors that reach them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse.linalg import LinearOperator, lsqr
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from enfpde.inference.algebra import map_in_batches
from enfpde.inference.model import Sample
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.blocks import BlockMatrix, in_contexts
from enfpde.models.anchored.anchors.poses import Points

TILE_POINTS = 256  # few enough that only nearby anchors reach them
TILE_CELLS = 16  # a tile's points are nearest to at most so many anchors, however few the points are
PADDED_ANCHORS = 64  # tiles come in multiples of this, so that one compiled program serves nearly all
KEPT_BYTES = 2**29  # beyond this, tiles are made anew at each use


class DesignTile(NamedTuple):
    points: Int[np.ndarray, " points"]
    anchors: Int[np.ndarray, " anchors"]
    matrix: Float[np.ndarray, "points*channels anchors*context"]


class SparseRows(NamedTuple):
    """F on the device, as each point's few anchors."""

    anchors: Int[Any, "points near"]
    values: Float[Any, "points near channels context"]

    def __matmul__(self, contexts: Float[Array, "size columns"]) -> Float[Array, "points channels columns"]:
        by_anchor = jnp.asarray(in_contexts(contexts, self.values.shape[-1]))
        return map_in_batches(lambda row: jnp.einsum("nck,nkm->cm", row.values, by_anchor[row.anchors]), self)


class DesignMatrix:
    """The basis at some points. Its products have a column for each frame, and keep their operand's precision."""

    def __init__(self, basis: Basis, points: Points) -> None:
        self.basis = basis
        self.points = points
        self._tree = basis.anchors.tree()
        self._charted = basis.anchors.geometry.domain.charted(points)
        self._kept: dict[int, DesignTile] = {}
        self._room = KEPT_BYTES

    def __iter__(self) -> Iterator[DesignTile]:
        for index, part in enumerate(self._parts):
            tile = self._kept.get(index) or self._tile(part)
            if index not in self._kept and tile.matrix.nbytes <= self._room:
                self._kept[index] = tile
                self._room = self._room - tile.matrix.nbytes
            if len(tile.anchors):
                yield tile

    def gram(self, weights: Float[np.ndarray, "points channels"]) -> BlockMatrix:
        """FᵀWF."""
        basis = self.basis
        gram = BlockMatrix.zeros(*basis.anchors.overlapping(), len(basis.anchors), basis.context)
        for points, anchors, matrix in self:
            weighted = np.sqrt(weights[points].reshape(-1, 1), dtype=float) * matrix
            gram.add(anchors, anchors, weighted.T @ weighted)
        return gram

    def project(self, values: Float[np.ndarray, "points channels frames"]) -> Float[np.ndarray, "size frames"]:
        """Fᵀy."""
        frames = values.shape[-1]
        sums = np.zeros((len(self.basis.anchors), self.basis.context, frames), values.dtype)
        for points, anchors, matrix in self:
            sums[anchors] += (matrix.T @ values[points].reshape(-1, frames)).reshape(len(anchors), -1, frames)
        return sums.reshape(-1, frames)

    def decode(self, contexts: Float[np.ndarray, "size frames"]) -> Float[np.ndarray, "points channels frames"]:
        """Fc."""
        values = np.zeros((len(self.points), self.basis.channels, contexts.shape[1]), np.float32)
        by_anchor = contexts.astype(np.float32).reshape(len(self.basis.anchors), self.basis.context, -1)
        for points, anchors, matrix in self:
            values[points] = (matrix @ by_anchor[anchors].reshape(matrix.shape[1], -1)).reshape(-1, *values.shape[1:])
        return values

    def dense(self) -> Float[np.ndarray, "points channels size"]:
        rows = np.zeros((len(self.points), self.basis.channels, self.basis.size), np.float32)
        for points, anchors, matrix in self:
            index = np.ix_(points, np.arange(self.basis.channels), self.basis.columns(anchors))
            rows[index] = matrix.reshape(len(points), self.basis.channels, -1)
        return rows

    def sparse(self) -> SparseRows:
        basis = self.basis
        shape = (len(self.points), self.basis.anchors.most_in_reach)
        rows = SparseRows(np.zeros(shape, np.int32), np.zeros((*shape, basis.channels, basis.context), np.float32))
        for points, anchors, matrix in self:
            values = matrix.reshape(len(points), basis.channels, len(anchors), -1).swapaxes(1, 2)
            near = np.argsort(~values.any(axis=(2, 3)), axis=1, kind="stable")[:, : shape[1]]
            rows.anchors[points, : near.shape[1]] = anchors[near]
            rows.values[points, : near.shape[1]] = np.take_along_axis(values, near[..., None, None], axis=1)
        return rows

    def local_shapes(self, fields: Sample) -> Float[np.ndarray, "anchors features"]:
        """Static fields, as their products with the basis. Unlike contexts, these stay tame beside a mask."""
        basis = self.basis
        values, weights = map(np.asarray, fields[1:])
        if values.size == 0:
            return np.zeros((len(basis.anchors), 0), np.float32)
        shares = weights / np.maximum(weights.sum(axis=0), 1e-12)
        products = self.project(np.repeat((shares * values)[:, None], basis.channels, axis=1))
        return products.reshape(len(basis.anchors), basis.context, -1).mT.reshape(len(basis.anchors), -1)

    def fields_with(self, shapes: Float[np.ndarray, "anchors features"]) -> Float[np.ndarray, "points fields"]:
        """Return the smallest static fields that have these `local_shapes`, where all points weigh the same."""
        basis = self.basis
        count = len(self.points)
        projection = LinearOperator(
            (basis.size, count),
            matvec=lambda values: self.project(np.tile(values[:, None, None], (1, basis.channels, 1)))[:, 0],
            rmatvec=lambda contexts: self.decode(contexts[:, None]).sum(axis=(1, 2)),
            dtype=float,
        )
        products = count * shapes.reshape(len(basis.anchors), -1, basis.context).mT.reshape(basis.size, -1)
        return np.column_stack([lsqr(projection, own, iter_lim=500)[0] for own in products.T])

    @cached_property
    def _parts(self) -> list[Int[np.ndarray, " part"]]:
        ranks = np.argsort(self._tree.indices)[self._tree.query(self._charted)[1]]  # near in rank is near in space
        order = np.argsort(ranks, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(ranks[order] // TILE_CELLS)) + 1)
        return [group[part] for group in groups if len(group) for part in _compact_parts(self._charted[group])]

    def _tile(self, part: Int[np.ndarray, " points"]) -> DesignTile:
        basis = self.basis
        reach = np.asarray(self.basis.anchors.reach)
        places = self._charted[part]
        radius = cdist(places, places[:1]).max() + reach.max()
        candidates = np.array(self._tree.query_ball_point(places[0], radius, return_sorted=True), int)
        anchors = candidates[cdist(places, self._tree.data[candidates]).min(axis=0) < reach[candidates]]
        if not len(anchors):
            return DesignTile(part, anchors, np.zeros((0, 0), np.float32))
        padding = -len(anchors) % PADDED_ANCHORS
        points = np.pad(self.points[part], ((0, TILE_POINTS - len(part)), (0, 0)))
        matrix = np.asarray(basis.on(basis.anchors.subset(anchors, padding)).matrix(points))
        return DesignTile(part, anchors, matrix[: len(part) * basis.channels, : len(anchors) * basis.context].copy())


def _compact_parts(places: Float[np.ndarray, "points chart"]) -> list[Int[np.ndarray, " part"]]:
    halvings = max(int(np.ceil(np.log2(len(places) / TILE_POINTS))), 0)
    return np.array_split(KDTree(places, leafsize=TILE_POINTS // 4).indices, 2**halvings)
