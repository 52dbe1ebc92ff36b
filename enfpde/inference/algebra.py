"""Dense linear algebra that runs in SciPy on the host, and in JAX on the device or under a trace."""

from collections.abc import Callable
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float, PyTree

Matrix = Float[Any, "rows columns"]
Square = Float[Any, "rows rows"]

ROWS_AT_ONCE = 1024  # which bounds the memory
USUAL_READINGS = 16  # the weight of the belief that the field varies as usual


def namespace(*arrays: Any) -> Any:
    """Return `jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def map_in_batches(function: Callable[[PyTree], PyTree], arrays: PyTree) -> PyTree:
    """Map a function over the arrays' rows, in batches of one size, which take little memory and compile once."""
    count = len(jax.tree.leaves(arrays)[0])
    if count <= ROWS_AT_ONCE:
        return jax.vmap(function)(arrays)

    def of_batch(rows: jax.Array) -> PyTree:
        return jax.vmap(function)(jax.tree.map(lambda part: jnp.asarray(part)[rows], arrays))

    batches = ceil(count / ROWS_AT_ONCE)
    size = ceil(count / batches)
    results = jax.lax.map(of_batch, jnp.arange(batches * size).reshape(batches, size) % count)
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:count], results)


def distances(first: Float[Any, "rows axes"], second: Float[Any, "columns axes"]) -> Matrix:
    if namespace(first, second) is np:
        return scipy.spatial.distance.cdist(first, second)
    squares = sum((first[:, None, axis] - second[None, :, axis]) ** 2 for axis in range(first.shape[1]))
    return jnp.sqrt(squares + 1e-20)  # whose gradient would be infinite at zero


def safe_norm(vector: Float[Any, " size"]) -> Float[jax.Array, ""]:
    """Return the length of a vector, with a gradient that is finite at zero."""
    return jnp.sqrt(jnp.sum(vector**2) + 1e-30)


def cholesky(covariance: Square, noise: Float[Any, " rows"]) -> Square:
    """Return the lower factor of a covariance with `noise` on its diagonal, and enough more to outweigh rounding."""
    xp = namespace(covariance, noise)
    diagonal = noise + 2 * xp.finfo(covariance.dtype).eps * xp.trace(covariance)
    if xp is jnp:
        return jnp.linalg.cholesky(covariance + jnp.diag(diagonal), symmetrize_input=False)
    noisy = covariance.copy()
    noisy[np.diag_indices_from(noisy)] += diagonal
    return scipy.linalg.cholesky(noisy.T, lower=True, overwrite_a=True, check_finite=False)


def solve_lower(root: Square, right: Any, transposed: bool = False) -> Any:
    """Return root⁻¹ right, or root⁻ᵀ right."""
    library: Any = scipy.linalg if namespace(root, right) is np else jax.scipy.linalg
    return library.solve_triangular(root, right, lower=True, trans=int(transposed), check_finite=False)


def inverse_lower(root: Square) -> Square:
    if namespace(root) is np:
        return scipy.linalg.lapack.dtrtri(root, lower=True)[0]
    return solve_lower(root, jnp.eye(len(root)))


def surprise(whitened: Float[Any, " rows"], count: Any) -> Float[Any, ""]:
    """Return the mean square of `count` whitened readings, which is one where the field varies as it usually does."""
    return (whitened @ whitened + USUAL_READINGS) / (count + USUAL_READINGS)


def leave_one_out(root: Square, values: Float[Any, " rows"]) -> tuple[Float[Any, " rows"], Float[Any, " rows"]]:
    """Return each value minus its prediction from the others, and the variance of that difference.

    `root` is the Cholesky factor of the values' covariance (Rasmussen and Williams, 2006, equation 5.12).
    """
    whitening = inverse_lower(root)
    precision = namespace(whitening).einsum("ij,ij->j", whitening, whitening)
    return (whitening @ values) @ whitening / precision, 1 / precision
