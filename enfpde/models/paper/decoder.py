"""The equivariant neural field: each point attends to the latents through their bi-invariants."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings
from enfpde.data.scaling import Channels
from enfpde.geometry.base import AbstractGeometry, all_pairs
from enfpde.models.layers import Dense, FourierFeatures, normalise
from enfpde.models.paper.latents import Latents


class DecoderSettings(Settings):
    width: int = Field(64, ge=4, le=1024, multiple_of=4)
    heads: int = Field(2, ge=1, le=16)
    query_frequency: float = Field(0.2, gt=0)
    value_frequency: float = Field(0.4, gt=0)
    window: float = Field(0.7, gt=0)  # σ of the Gaussian window, in spacings of the initial poses
    nearest: int | None = Field(None, ge=1)  # latents that a point attends to; all by default
    adaptive: bool = False  # whether the Fourier features and the window learn too

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> "DecoderSettings":
        if self.width % self.heads:
            raise ValueError(f"heads = {self.heads} must divide width = {self.width}.")
        return self


class EquivariantField(eqx.Module):
    """A field that a set of latents describes. Moving the poses and the points alike changes no value.

    With aᵢ the bi-invariant of pose i and a point, γ random Fourier features and hᵢ = LayerNorm(W cᵢ), each head puts
    the weights softmaxᵢ(⟨W_q γ(aᵢ), W_k hᵢ⟩/√d − distanceᵢ²/σ²) on the values W_v hᵢ ⊙ W_α γ(aᵢ) + W_β γ(aᵢ).
    A three-layer MLP reads the result out.

    Args:
        geometry: The domain and its symmetry.
        context: Values in each latent's context.
        channels: Values of the field at a point.
        spacing: The distance between neighbouring poses, in which the window σ is measured.
        key: For the initial weights.
        vectors: The channels of each vector, one for each axis of the embedded points. They are read out in each
            latent's own frame and rotated out, so that they turn with the poses.
        **settings: `width`, `heads`, `query_frequency`, `value_frequency`, `window`, `nearest` and `adaptive`, as
            under `fit.paper.decoder`.

    Example:
        >>> field = nn.EquivariantField(geometry, context=4, channels=1, spacing=1.0, width=8, key=key)
        >>> field(latents, points).shape
        (2, 1)
    """

    geometry: AbstractGeometry = eqx.field(static=True)
    heads: int = eqx.field(static=True)
    nearest: int | None = eqx.field(static=True)
    adaptive: bool = eqx.field(static=True)
    vectors: Channels = eqx.field(static=True)
    window: Float[Array, ""]
    query_features: FourierFeatures
    value_features: FourierFeatures
    stem: Dense
    query: Dense
    key: Dense
    value: Dense
    scale: Dense
    shift: Dense
    readout: tuple[Dense, Dense, Dense]

    def __init__(
        self,
        geometry: AbstractGeometry,
        context: int,
        channels: int,
        spacing: float,
        *,
        key: PRNGKeyArray,
        vectors: Channels = (),
        **settings: Any,
    ) -> None:
        chosen = DecoderSettings.parse(settings, "EquivariantField")
        keys = iter(jax.random.split(key, 11))
        width = chosen.width
        inputs = geometry.invariant_size
        self.geometry = geometry
        self.heads = chosen.heads
        self.nearest = chosen.nearest
        self.adaptive = chosen.adaptive
        self.vectors = tuple(map(tuple, vectors))
        self.window = jnp.asarray(chosen.window * spacing, jnp.float32)
        self.query_features = FourierFeatures(inputs, width // 2, chosen.query_frequency, key=next(keys))
        self.value_features = FourierFeatures(inputs, width, chosen.value_frequency, key=next(keys))
        self.stem = Dense(context, width, key=next(keys))
        self.query = Dense(width // 2, width, key=next(keys))
        self.key, self.value, self.scale, self.shift = (Dense(width, width, key=next(keys)) for _ in range(4))
        first, second, last = (Dense(width, size, key=next(keys)) for size in (width, width, channels))
        self.readout = (first, second, last)

    def __call__(self, latents: Latents, points: Float[Array, "points dim"]) -> Float[Array, "points channels"]:
        """Return the field at points that `geometry.domain.embed` has given."""
        hidden = normalise(self.stem(latents.contexts))
        distances = all_pairs(self.geometry.domain.squared_distance, latents.poses.position, points)
        if self.nearest is None or self.nearest >= len(hidden):
            queries, features = self._features(all_pairs(self.geometry.invariant, latents.poses, points))
            logits = self._folded_logits(hidden, queries)
            values = self._folded_values(hidden, features)
            frames = latents.poses.frame[:, None]
        else:
            chosen = jax.lax.top_k(-distances.T, self.nearest)[1].T
            poses = jax.tree.map(lambda part: part[chosen], latents.poses)
            queries, features = self._features(jax.vmap(jax.vmap(self.geometry.invariant), (0, None))(poses, points))
            keys = self._by_head(self.key(hidden))[chosen]
            logits = jnp.sum(self._by_head(self.query(queries)) * keys, axis=-1) / keys.shape[-1] ** 0.5
            values = self.value(hidden)[chosen] * self.scale(features) + self.shift(features)
            distances = jnp.take_along_axis(distances, chosen, axis=0)
            frames = poses.frame
        weights = jax.nn.softmax(logits - distances[..., None] / self._fixed(self.window) ** 2, axis=0)
        attended = jnp.sum(weights[..., None] * self._by_head(values), axis=0).reshape(len(points), -1)
        field = self._read_out(attended)
        for vector in map(list, self.vectors):
            turned = jnp.sum(frames * self._read_out(attended + values)[..., None, vector], axis=-1)
            field = field.at[:, vector].set(jnp.sum(weights.mean(axis=-1, keepdims=True) * turned, axis=0))
        return field

    def _read_out(self, hidden: Float[Array, "*batch width"]) -> Float[Array, "*batch channels"]:
        first, second, last = self.readout
        return last(jax.nn.gelu(second(jax.nn.gelu(first(hidden)))))

    @property
    def network(self) -> PyTree:
        """The parts that learn. The others get no gradient."""
        features = (self.window, self.query_features, self.value_features) if self.adaptive else ()
        return self.stem, self.query, self.key, self.value, self.scale, self.shift, self.readout, *features

    def _fixed(self, parts: PyTree) -> PyTree:
        return parts if self.adaptive else jax.lax.stop_gradient(parts)

    def _features(self, invariants: Float[Array, "latents points invariant"]) -> tuple[Array, Array]:
        for_queries, for_values = self._fixed((self.query_features, self.value_features))
        return for_queries(invariants), for_values(invariants)

    # Both of these fold each latent into the weights before they touch the points, of which there are many more.

    def _folded_logits(
        self, hidden: Float[Array, "latents width"], features: Float[Array, "latents points features"]
    ) -> Float[Array, "latents points heads"]:
        keys = self._by_head(self.key(hidden))
        folded = jnp.einsum("fhe,nhe->nfh", self._by_head(self.query.weight), keys)
        bias = jnp.einsum("he,nhe->nh", self._by_head(self.query.bias), keys)
        return (features @ folded + bias[:, None]) / keys.shape[-1] ** 0.5

    def _folded_values(
        self, hidden: Float[Array, "latents width"], features: Float[Array, "latents points width"]
    ) -> Float[Array, "latents points width"]:
        values = self.value(hidden)[:, None]
        folded = values * self.scale.weight + self.shift.weight
        return features @ folded + values * self.scale.bias + self.shift.bias

    def _by_head(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch heads size"]:
        return x.reshape(*x.shape[:-1], self.heads, -1)
