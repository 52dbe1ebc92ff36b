"""Linear algebra for encoding training frames: direct for a small model, and iterative for a large one."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve, eigh
from scipy.sparse.linalg import LinearOperator, cg

from enfpde.messages.errors import ComputationError

TOLERANCE = 1e-5  # of the residual, against the right-hand side
MAX_ITERATIONS = 4000

Square = Float[np.ndarray, "size size"]
Columns = Float[np.ndarray, "size columns"]
States = Float[np.ndarray, "states size"]
Operator: TypeAlias = Square | LinearOperator


def solver(matrix: Operator) -> Callable[[Columns], Columns]:
    """Return a function that solves systems with a symmetric positive definite matrix."""
    if isinstance(matrix, np.ndarray):
        return partial(cho_solve, cho_factor(matrix), check_finite=False)

    def solve(columns: Columns) -> Columns:
        # As one long system the columns share each pass over the matrix. Scaling holds them to one tolerance.
        sizes = np.linalg.norm(columns, axis=0) + 1e-30
        whole = LinearOperator((columns.size,) * 2, lambda x: (matrix @ x.reshape(columns.shape)).ravel(), dtype=float)
        solution, failed = cg(whole, (columns / sizes).ravel().astype(float), rtol=TOLERANCE, maxiter=MAX_ITERATIONS)
        if failed:
            raise ComputationError("Encoding the frames does not converge. Fit with a larger fit.anchored.ridge.")
        return sizes * solution.reshape(columns.shape)

    return solve


def inverse_root(matrix: Square, shift: float) -> Square:
    """Return the symmetric (matrix + shift)^−½."""
    values, vectors = eigh(matrix, driver="evd")
    return vectors / np.sqrt(np.maximum(values, 0) + shift) @ vectors.T


def average_over_orders(matrix: Square, orders: Iterable[Int[np.ndarray, " size"]]) -> Square:
    orders = list(orders)
    return sum((matrix[np.ix_(order, order)] for order in orders), np.zeros(1)) / len(orders)
