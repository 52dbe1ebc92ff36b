"""States: a field's coordinates in the orthonormal basis that is nearest to the learned one (Löwdin, 1950).

Neighbouring basis functions overlap, so contexts hold large terms that cancel, and dynamics learn them slowly. With
G the Gram matrix, the state z = G^½ c has none, stays local, and has the field's own mean square.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import eye_array
from scipy.sparse.linalg import aslinearoperator

from enfpde.data.observations import Frames
from enfpde.models.anchored.anchors.algebra import (
    Columns,
    Operator,
    Square,
    States,
    average_over_orders,
    inverse_root,
    solver,
)
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.blocks import BlockMatrix
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.poses import Points

NEIGHBOURS = 21  # that a large model makes each anchor orthogonal to

Weights = Float[np.ndarray, "points channels"]


class StateSpace(eqx.Module):
    basis: Basis
    mixing: Square | BlockMatrix  # from a state to contexts
    penalty: float  # the ridge on contexts, per unit of weight
    full_weight: float  # of a whole frame

    def contexts(self, states: States) -> Float[np.ndarray, "size states"]:
        return _operator(self.mixing) @ states.T

    def renumbered(self, targets: Int[np.ndarray, " anchors"]) -> Self:
        order = self.basis.columns(np.argsort(targets))
        mixing = (
            self.mixing.renumbered(targets)
            if isinstance(self.mixing, BlockMatrix)
            else average_over_orders(self.mixing, [order])
        )
        return eqx.tree_at(lambda space: space.mixing, self, mixing)


class Encoder:
    """The inner loop, solved exactly: ridge regression on whole frames. Their points define the space."""

    def __init__(
        self, basis: Basis, points: Points, weights: Weights, ridge: float, local: bool = False, symmetric: bool = False
    ) -> None:
        """Prepare to encode frames at the points.

        A `symmetric` space is unchanged by the anchors' symmetries, even if the points are not.
        """
        self.design = DesignMatrix(basis, points)
        self._weights = (weights / weights.sum()).astype(np.float32)
        self._gram = gram = self.design.gram(self._weights)
        self.mean_square = float(gram.sparse().trace()) / basis.size  # of a basis function
        penalty = ridge * self.mean_square
        mixing = (_local_mixing if local else _exact_mixing)(basis, gram, penalty, symmetric)
        self.space = StateSpace(basis, mixing, penalty, float(weights.sum()))

    def __call__(self, frames: Frames) -> States:
        """Gaps count as zero, the background."""
        weighted = self._weights * np.where(np.isnan(frames), 0, frames)
        return self._solve(self.on_states(np.ascontiguousarray(np.moveaxis(weighted, 0, -1)))).T.astype(np.float32)

    def on_states(self, weights: Float[np.ndarray, "points channels sums"]) -> Columns:
        """Return the weights on a state that give the same sums as these do on its field."""
        return self._mixing.T @ self.design.project(weights)

    def decode(self, states: States) -> Frames:
        return np.moveaxis(self.design.decode(self._mixing @ states.T), -1, 0)

    @cached_property
    def _mixing(self) -> Operator:
        return _operator(self.space.mixing)

    @cached_property
    def _solve(self) -> Callable[[Columns], Columns]:
        gram = self._gram.sparse() + self.space.penalty * eye_array(self.space.basis.size)
        inner = gram.toarray() if isinstance(self._mixing, np.ndarray) else aslinearoperator(gram)
        return solver(self._mixing.T @ inner @ self._mixing)


def _exact_mixing(basis: Basis, gram: BlockMatrix, penalty: float, symmetric: bool) -> Square:
    orders = map(basis.columns, basis.anchors.symmetries(symmetric))
    root = inverse_root(average_over_orders(gram.sparse().toarray(), orders), penalty)
    return (root / basis.size**0.5).astype(np.float32)


def _local_mixing(basis: Basis, gram: BlockMatrix, penalty: float, symmetric: bool) -> BlockMatrix:
    """Nearly orthonormal, which also lets conjugate gradients converge in few steps."""
    orbits = list(basis.anchors.neighbourhoods(NEIGHBOURS, symmetric))
    every = np.concatenate(orbits)
    mixing = BlockMatrix.zeros(every, every[:, :1], len(basis.anchors), basis.context)
    for members in orbits:
        root = inverse_root(sum(map(gram.patch, members), np.zeros(1)) / len(members), penalty) / basis.size**0.5
        for near in members:
            mixing.add(near, near[:1], root[:, : basis.context])
    return mixing._replace(values=mixing.values.astype(np.float32))


def _operator(matrix: Square | BlockMatrix) -> Operator:
    return aslinearoperator(matrix.sparse()) if isinstance(matrix, BlockMatrix) else matrix
