"""SOAP (Vyas et al., 2024): Adam, in the eigenbases of each weight matrix's gradient covariances.

It suits small networks that must fit very closely, since their weights are strongly correlated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

MEMORY = 0.99  # of the covariances and the squares, from one step to the next
REFRESH = 20  # steps between eigendecompositions
LONGEST_ROTATED = 128  # axis of a weight. A longer one keeps its own basis.

Squares = tuple[Float[Array, "size size"] | None, ...]  # one for each axis of a weight


class GradientMoments(NamedTuple):
    mean: Array  # of the gradient
    square: Array  # of the gradient, in the eigenbases
    covariances: Squares
    bases: Squares


def soap(learning_rate: float, momentum: float) -> optax.GradientTransformation:
    """Return the optimiser. It stacks the weights of each shape, which makes it several times quicker to compile."""

    def start(weights: PyTree) -> tuple[Array, list[GradientMoments]]:
        return jnp.zeros((), int), [jax.vmap(_first_moments)(stack) for stack in _stack(weights)]

    def update(
        gradients: PyTree, state: tuple[Array, list[GradientMoments]], weights: PyTree = None
    ) -> tuple[PyTree, tuple]:
        count = state[0] + 1

        def step(gradient: Array, moments: GradientMoments) -> tuple[Array, GradientMoments]:
            moments = _accumulate(gradient, moments, momentum)
            mean = _rotate(moments.mean, moments.bases) / (1 - momentum**count)
            direction = mean / (jnp.sqrt(moments.square / (1 - MEMORY**count)) + 1e-12)
            return -learning_rate * _rotate(direction, jax.tree.map(jnp.transpose, moments.bases)), moments

        updates, moments = zip(*map(jax.vmap(step), _stack(gradients), state[1]), strict=True)
        is_due = count % REFRESH == 1
        refreshed = jax.lax.cond(is_due, _refresh_all, list, moments)
        return _unstack(updates, gradients), (count, refreshed)

    return optax.GradientTransformation(start, update)


def _stack(tree: PyTree) -> list[Array]:
    """Return the leaves in one stack for each shape."""
    leaves = jax.tree.leaves(tree)
    shapes = dict.fromkeys(leaf.shape for leaf in leaves)
    return [jnp.stack([leaf for leaf in leaves if leaf.shape == shape]) for shape in shapes]


def _unstack(stacks: Sequence[Array], like: PyTree) -> PyTree:
    by_shape = {stack.shape[1:]: iter(stack) for stack in stacks}
    return jax.tree.map(lambda leaf: next(by_shape[leaf.shape]), like)


def _first_moments(weight: Array) -> GradientMoments:
    bases = tuple(jnp.eye(size) if 1 < size <= LONGEST_ROTATED else None for size in weight.shape)
    return GradientMoments(jnp.zeros_like(weight), jnp.zeros_like(weight), jax.tree.map(jnp.zeros_like, bases), bases)


def _accumulate(gradient: Array, moments: GradientMoments, momentum: float) -> GradientMoments:
    def covariance(axis: int, old: Array | None) -> Array | None:
        if old is None:
            return None
        rows = jnp.moveaxis(gradient, axis, 0).reshape(len(old), -1)
        return MEMORY * old + (1 - MEMORY) * rows @ rows.T

    return moments._replace(
        mean=momentum * moments.mean + (1 - momentum) * gradient,
        square=MEMORY * moments.square + (1 - MEMORY) * _rotate(gradient, moments.bases) ** 2,
        covariances=tuple(covariance(axis, old) for axis, old in enumerate(moments.covariances)),
    )


def _refresh_all(stacks: Sequence[GradientMoments]) -> list[GradientMoments]:
    # Not `vmap`. On a CPU, JAX blocks a thread for each batch of factorisations, and deadlocks when none is left.
    return [jax.lax.map(_refresh, stack) for stack in stacks]


def _refresh(moments: GradientMoments) -> GradientMoments:
    """Return the moments in the present eigenbases. The squares move as the variances of independent entries would."""
    bases = jax.tree.map(lambda each: jnp.linalg.eigh(each / (jnp.trace(each) + 1e-30))[1], moments.covariances)
    overlaps = jax.tree.map(lambda old, new: (old.T @ new) ** 2, moments.bases, bases)
    return moments._replace(square=_rotate(moments.square, overlaps), bases=bases)


def _rotate(array: Array, bases: Squares) -> Array:
    for axis, basis in enumerate(bases):
        if basis is not None:
            array = jnp.moveaxis(jnp.tensordot(array, basis, (axis, 0)), -1, axis)
    return array
