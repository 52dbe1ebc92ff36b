"""Rotations as matrices, with derivatives of every order finite at the identity."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from enfpde.geometry.base import Point, Scalar, apply

SERIES_BELOW = 0.04  # of a squared angle; the closed forms lose their second derivatives to rounding under it


def sinc_of_root(squared: Scalar) -> Scalar:
    """sin θ / θ as a function of θ²."""
    small = squared < SERIES_BELOW
    angle = jnp.sqrt(jnp.where(small, 1, squared))
    series = 1 - squared / 6 * (1 - squared / 20 * (1 - squared / 42))
    return jnp.where(small, series, jnp.sin(angle) / angle)


def plane_rotation(angle: Float[Array, "*angles"]) -> Float[Array, "*angles 2 2"]:
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    return jnp.stack([jnp.stack([cos, -sin], -1), jnp.stack([sin, cos], -1)], -2)


def space_rotation(vector: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Return the rotation about `vector` by its length, by Rodrigues' formula."""
    squared = jnp.sum(vector**2)
    cross = jnp.cross(jnp.eye(3), vector)
    return jnp.eye(3) + sinc_of_root(squared) * cross + sinc_of_root(squared / 4) ** 2 / 2 * apply(cross, cross)


def turn_between(start: Point, end: Point) -> Float[Array, "3"]:
    """Return the rotation vector of the shortest turn between unit vectors. Opposite ones give zero."""
    axis = jnp.cross(start, end)
    sine_squared = jnp.sum(axis**2)
    cosine = jnp.sum(start * end)
    small = jnp.where(cosine > 0, sine_squared < SERIES_BELOW / 4, sine_squared < 1e-8)
    sine = jnp.sqrt(jnp.where(small, 1, sine_squared))
    series = 1 + sine_squared * (1 / 6 + sine_squared * (3 / 40 + sine_squared * 15 / 336))
    return axis * jnp.where(small, series, jnp.arctan2(sine, cosine) / sine)
