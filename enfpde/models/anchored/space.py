"""States: a field's coordinates in the orthonormal basis that is nearest to the learned one (Löwdin, 1950).

Neighbouring basis functions overlap, so contexts hold large terms that cancel, and dynamics learn them slowly. With
G the Gram matrix, the state z = G^½ c has none, stays local, and has the field's own mean square.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import eye_array
from scipy.sparse.linalg import aslinearoperator

from enfpde.forecaster import Frames
from enfpde.inference.memory import remember
from enfpde.inference.model import Sample
from enfpde.models.anchored.anchors import Points
from enfpde.models.anchored.basis import Basis
from enfpde.models.anchored.blocks import Blocks
from enfpde.models.anchored.design import design_at
from enfpde.models.anchored.linear import Columns, Operator, Square, States, averaged, inverse_root, solver

NEIGHBOURS = 21  # that a large model makes each anchor orthogonal to
NEARLY_WHOLE = 0.9  # of a frame

Weights = Float[np.ndarray, "points channels"]


class Evidence(NamedTuple):
    """All that observations say about a state."""

    gram: Operator
    projection: Float[np.ndarray, " size"]
    share: float  # of a whole frame


class StateSpace(eqx.Module):
    basis: Basis
    mixing: Square | Blocks  # from a state to contexts
    penalty: float  # the ridge on contexts, per unit of weight
    full_weight: float  # of a whole frame

    def contexts(self, states: States) -> Float[np.ndarray, "size states"]:
        return _operator(self.mixing) @ states.T

    def decode(self, states: States, points: Points) -> Frames:
        return np.moveaxis(design_at(self.basis, points).decode(self.contexts(states)), -1, 0)

    def project(self, points: Points, weighted: Frames) -> Float[np.ndarray, "size frames"]:
        columns = np.ascontiguousarray(np.moveaxis(weighted, 0, -1))
        return _operator(self.mixing).T @ design_at(self.basis, points).project(columns)

    def evidence(self, observed: Sample) -> Evidence:
        points, values, weights = map(np.asarray, observed)
        if not (seen := weights.any(axis=1)).all():
            points, values, weights = points[seen], values[seen], weights[seen]
        share = float(weights.sum(dtype=float)) / self.full_weight
        # Few points leave directions to the prior, where rounding would pass for a signal.
        weighted = weights.astype(np.float32 if share > NEARLY_WHOLE else float) * values
        return Evidence(_gram_at(self, points, weights), self.project(points, weighted[None])[:, 0], share)

    def pull_back(self, gram: Blocks, ridge: float) -> Operator:
        """From a quadratic form of contexts to one of states."""
        matrix, mixing = gram.sparse(), _operator(self.mixing)
        if isinstance(mixing, np.ndarray):
            return mixing.T @ (matrix.toarray() + ridge * np.eye(len(mixing))) @ mixing
        return mixing.T @ (aslinearoperator(matrix) + aslinearoperator(ridge * eye_array(self.basis.size))) @ mixing

    def renumbered(self, targets: Int[np.ndarray, " anchors"]) -> Self:
        order = self.basis.columns(np.argsort(targets))
        mixing = self.mixing.renumbered(targets) if isinstance(self.mixing, Blocks) else averaged(self.mixing, [order])
        return eqx.tree_at(lambda space: space.mixing, self, mixing)


class Encoder:
    """The inner loop, solved exactly: ridge regression on whole frames. Their points define the space."""

    def __init__(
        self, basis: Basis, points: Points, weights: Weights, ridge: float, local: bool = False, symmetric: bool = False
    ) -> None:
        """A `symmetric` space is unchanged by the anchors' symmetries, even if the points are not."""
        self._points, self._weights = points, (weights / weights.sum()).astype(np.float32)
        self._gram = gram = design_at(basis, points).gram(self._weights)
        self.mean_square = float(gram.sparse().trace()) / basis.size  # of a basis function
        penalty = ridge * self.mean_square
        mixing = (_local_mixing if local else _exact_mixing)(basis, gram, penalty, symmetric)
        self.space = StateSpace(basis, mixing, penalty, float(weights.sum()))

    def __call__(self, frames: Frames) -> States:
        """Gaps count as zero, the background."""
        weighted = self._weights * np.where(np.isnan(frames), 0, frames)
        return self._solve(self.space.project(self._points, weighted)).T.astype(np.float32)

    @cached_property
    def _solve(self) -> Callable[[Columns], Columns]:
        return solver(self.space.pull_back(self._gram, self.space.penalty))


def _exact_mixing(basis: Basis, gram: Blocks, penalty: float, symmetric: bool) -> Square:
    orders = map(basis.columns, basis.anchors.symmetries(symmetric))
    root = inverse_root(averaged(gram.sparse().toarray(), orders), penalty)
    return (root / basis.size**0.5).astype(np.float32)


def _local_mixing(basis: Basis, gram: Blocks, penalty: float, symmetric: bool) -> Blocks:
    """Nearly orthonormal, which also lets conjugate gradients converge in few steps."""
    orbits = list(basis.anchors.neighbourhoods(NEIGHBOURS, symmetric))
    every = np.concatenate(orbits)
    mixing = Blocks.zeros(every, every[:, :1], len(basis.anchors), basis.context)
    for members in orbits:
        root = inverse_root(sum(map(gram.patch, members), np.zeros(1)) / len(members), penalty) / basis.size**0.5
        for near in members:
            mixing.add(near, near[:1], root[:, : basis.context])
    return mixing._replace(values=mixing.values.astype(np.float32))


@remember(1)
def _operator(matrix: Square | Blocks) -> Operator:
    return aslinearoperator(matrix.sparse()) if isinstance(matrix, Blocks) else matrix


@remember(1)
def _gram_at(space: StateSpace, points: Points, weights: Weights) -> Operator:
    # A whole frame meets the ridge that the dynamics were trained with. Few points are left to the prior.
    weight = float(weights.sum(dtype=float))
    ridge = space.penalty * weight * min(weight / space.full_weight, 1)
    return space.pull_back(design_at(space.basis, points).gram(weights), ridge)
