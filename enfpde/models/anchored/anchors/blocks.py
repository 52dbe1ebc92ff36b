"""A sparse matrix between contexts, with a block for some pairs of anchors."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import bsr_array

Indices = Int[np.ndarray, "*shape"]


def in_contexts(states: Float[Array, "size columns"], context: int) -> Float[Array, "anchors context columns"]:
    return states.reshape(len(states) // context, context, states.shape[1])  # there may be no columns


class BlockProduct(NamedTuple):
    """`BlockMatrix` on the device."""

    rows: Int[Any, " blocks"]
    columns: Int[Any, " blocks"]
    values: Float[Any, "blocks context context"]

    def __matmul__(self, states: Float[Array, "size columns"]) -> Float[Array, "size columns"]:
        by_anchor = in_contexts(states, self.values.shape[-1])
        products = self.values @ by_anchor[self.columns]
        return jax.ops.segment_sum(products, self.rows, len(by_anchor), indices_are_sorted=True).reshape(states.shape)


class BlockMatrix(NamedTuple):
    keys: Int[np.ndarray, " pairs"]  # row · anchors + column, ascending
    values: Float[np.ndarray, "pairs context context"]
    anchors: int

    @classmethod
    def zeros(cls, rows: Indices, columns: Indices, anchors: int, context: int) -> Self:
        keys = np.unique(rows.astype(int) * anchors + columns)
        return cls(keys, np.zeros((len(keys), context, context)), anchors)

    @classmethod
    def empty(cls) -> Self:
        """Return the structure that a stored one is loaded into."""
        return cls(np.zeros(0, int), np.zeros((0, 0, 0)), 0)

    def add(self, rows: Indices, columns: Indices, dense: Float[np.ndarray, "height width"]) -> None:
        """Add a dense matrix between some anchors, in place. Pairs that have no block are dropped."""
        slots, found = self._find(rows, columns)
        self.values[slots[found]] += dense.reshape(len(rows), self._context, len(columns), -1).swapaxes(1, 2)[found]

    def patch(self, anchors: Indices) -> Float[np.ndarray, "size size"]:
        """Return the dense matrix among a few anchors."""
        slots, found = self._find(anchors, anchors)
        return (self.values[slots] * found[..., None, None]).swapaxes(1, 2).reshape(len(anchors) * self._context, -1)

    def sparse(self) -> bsr_array:
        rows, columns = np.divmod(self.keys, self.anchors)
        starts = np.searchsorted(rows, np.arange(self.anchors + 1))
        size = self.anchors * self._context
        return bsr_array((self.values.astype(float, copy=False), columns, starts), shape=(size, size))

    def product(self) -> BlockProduct:
        return BlockProduct(*np.divmod(self.keys, self.anchors), self.values)

    def renumbered(self, targets: Indices) -> Self:
        rows, columns = np.divmod(self.keys, self.anchors)
        keys = targets[rows] * self.anchors + targets[columns]
        return self._replace(keys=np.sort(keys), values=self.values[np.argsort(keys)])

    @property
    def _context(self) -> int:
        return self.values.shape[-1]

    def _find(self, rows: Indices, columns: Indices) -> tuple[Indices, np.ndarray]:
        wanted = rows[:, None] * self.anchors + columns
        slots = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return slots, self.keys[slots] == wanted
