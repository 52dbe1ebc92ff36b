"""SOAP (Vyas et al., 2024): Adam, in the eigenbases of each weight matrix's gradient covariances.

It suits small networks that must fit very closely, since their weights are strongly correlated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

MEMORY = 0.99  # of the covariances and the squares, from one step to the next
REFRESH = 20  # steps between eigendecompositions
LONGEST_ROTATED = 128  # axis of a weight. A longer one keeps its own basis.

Squares = tuple[Float[Array, "size size"] | None, ...]  # one for each axis of a weight


class Moments(NamedTuple):
    mean: Array  # of the gradient
    square: Array  # of the gradient, in the eigenbases
    covariances: Squares
    bases: Squares


def soap(learning_rate: float, momentum: float) -> optax.GradientTransformation:
    def start(weights: PyTree) -> tuple[Array, PyTree]:
        return jnp.zeros((), int), jax.tree.map(_first_moments, weights)

    def update(gradients: PyTree, state: tuple[Array, PyTree], weights: PyTree = None) -> tuple[PyTree, tuple]:
        count = state[0] + 1

        def direction(gradient: Array, own: Moments) -> Array:
            mean = _rotate(own.mean, own.bases) / (1 - momentum**count)
            step = mean / (jnp.sqrt(own.square / (1 - MEMORY**count)) + 1e-12)
            return -learning_rate * _rotate(step, jax.tree.map(jnp.transpose, own.bases))

        moments = jax.tree.map(lambda gradient, own: _accumulate(gradient, own, momentum), gradients, state[1])
        updates = jax.tree.map(direction, gradients, moments)
        is_due = count % REFRESH == 1
        moments = jax.lax.cond(is_due, lambda: jax.tree.map(_refresh, gradients, moments), lambda: moments)
        return updates, (count, moments)

    return optax.GradientTransformation(start, update)


def _first_moments(weight: Array) -> Moments:
    bases = tuple(jnp.eye(size) if 1 < size <= LONGEST_ROTATED else None for size in weight.shape)
    return Moments(jnp.zeros_like(weight), jnp.zeros_like(weight), jax.tree.map(jnp.zeros_like, bases), bases)


def _accumulate(gradient: Array, moments: Moments, momentum: float) -> Moments:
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


def _refresh(gradient: Array, moments: Moments) -> Moments:
    """Return the moments in the present eigenbases. The squares move as the variances of independent entries would."""
    bases = jax.tree.map(lambda each: jnp.linalg.eigh(each / (jnp.trace(each) + 1e-30))[1], moments.covariances)
    overlaps = jax.tree.map(lambda old, new: (old.T @ new) ** 2, moments.bases, bases)
    return moments._replace(square=_rotate(moments.square, overlaps), bases=bases)


def _rotate(array: Array, bases: Squares) -> Array:
    for axis, basis in enumerate(bases):
        if basis is not None:
            array = jnp.moveaxis(jnp.tensordot(array, basis, (axis, 0)), -1, axis)
    return array
