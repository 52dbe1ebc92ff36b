"""The decoder, f(x) = Σᵢ w(aᵢ) φ(aᵢ)·cᵢ: a basis of the field, with one small sine network φ for all anchors."""

from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from enfpde.geometry.base import Point
from enfpde.inference.programs import compiled
from enfpde.models.anchored.anchors.poses import Anchors
from enfpde.models.layers import Dense, sine

WIDTH = 32  # of the sine network. It runs for every pair of a point and an anchor.


class Basis(eqx.Module):
    """The learned basis of the field.

    As a matrix, it has a row per point and channel, and a column per anchor and context entry.
    """

    anchors: Anchors
    channels: int = eqx.field(static=True)
    layers: tuple[Dense, Dense, Dense]

    def __init__(self, anchors: Anchors, context: int, channels: int, *, key: PRNGKeyArray) -> None:
        waves_key, phases_key, mix_key, output_key = jax.random.split(key, 4)
        self.anchors = anchors
        self.channels = channels
        dim = anchors.geometry.domain.dim
        inputs = anchors.geometry.domain.dim + anchors.geometry.place_size
        # Half the wavenumber that so many values in a cell can resolve. The place starts with little say.
        wavenumbers = jnp.where(jnp.arange(inputs) < dim, 0.9 * (context / channels) ** 0.5, 0.3)[:, None]
        waves = Dense(inputs, WIDTH, gain=inputs**0.5, key=waves_key)
        phases = jax.random.uniform(phases_key, (WIDTH,), maxval=2 * np.pi)
        waves = eqx.tree_at(lambda layer: (layer.weight, layer.bias), waves, (wavenumbers * waves.weight, phases))
        mix = Dense(WIDTH, WIDTH, gain=0.3, key=mix_key)
        self.layers = (waves, mix, Dense(WIDTH, channels * context, gain=2.0, key=output_key))

    @property
    def context(self) -> int:
        return len(self.layers[-1].bias) // self.channels

    @property
    def size(self) -> int:
        return len(self.anchors) * self.context

    def columns(self, anchors: Int[np.ndarray, " anchors"]) -> Int[np.ndarray, " columns"]:
        return (self.context * anchors[:, None] + np.arange(self.context)).ravel()

    def on(self, anchors: Anchors) -> Self:
        return eqx.tree_at(lambda basis: basis.anchors, self, anchors)

    def for_scalars(self) -> Self:
        """Return the basis with no channel turned, so that its products with a scalar field are invariant."""
        return self.on(replace(self.anchors, vectors=()))

    @compiled
    def matrix(self, points: Float[ArrayLike, "points dim"]) -> Float[Array, "rows size"]:
        """Dense, so for a few anchors and points at a time."""
        return jax.vmap(self._rows)(jnp.asarray(points)).reshape(-1, self.size)

    def _rows(self, point: Point) -> Float[Array, "channels anchors context"]:
        geometry = self.anchors.geometry
        constellation = self.anchors.constellation
        near, windows = self.anchors.near(point)
        poses = jax.tree.map(lambda part: part[near], constellation.poses)
        offsets = jax.vmap(geometry.offset, (0, None))(poses, point) / constellation.spacing[near, None]
        waves, mix, output = self.layers
        hidden = sine(waves(jnp.concatenate([offsets, jax.vmap(geometry.place)(poses)], axis=1)) / (2 * np.pi))
        values = windows[:, None] * output(hidden + sine(mix(hidden) / (2 * np.pi)))
        values = values.reshape(len(near), self.channels, self.context)
        for vector in map(list, self.anchors.vectors):
            values = values.at[:, vector].set(poses.frame @ values[:, vector])
        return (
            jnp.zeros((len(self.anchors), *values.shape[1:])).at[near].set(values, unique_indices=True).swapaxes(0, 1)
        )
