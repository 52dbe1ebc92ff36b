"""The operator. Its cost is linear in the points, which may be scattered."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings
from enfpde.models.layers import Dense, FourierFeatures, normalise
from enfpde.models.stepping.base import AbstractOperator, Frame, Known, NodeChannels, Nodes
from enfpde.models.stepping.convolution import Convolution
from enfpde.models.stepping.training import stepping_kind
from enfpde.training.phase import PhaseSettings

Hidden = Float[Array, "*shape width"]


class TransolverArchitecture(Settings):
    width: int = Field(16, ge=2, le=1024, multiple_of=2)
    layers: int = Field(3, ge=1, le=16)
    heads: int = Field(1, ge=1, le=16)
    slices: int = Field(16, ge=1, le=256)
    frequency: float = Field(0.15, gt=0)  # the spread of the positions' Fourier features, in cycles per unit
    reach: int = Field(
        5, ge=0, le=64
    )  # on a grid, of the convolution before the slices, in nodes; with 0 there is none

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads = {self.heads} must divide width = {self.width}.")
        return self


class TransolverSettings(TransolverArchitecture):
    one_step: PhaseSettings = PhaseSettings(steps=10_000, batch=1, learning_rate=5e-3, optimiser="muon", momentum=0.95)


class PhysicsAttention(eqx.Module):
    """Each point shares itself out among slices. Their means attend to each other, and go back by the same shares."""

    heads: int = eqx.field(static=True)
    features: Dense | Convolution
    slicing: Dense
    attend: Dense  # to queries, keys and values
    output: Dense

    def __init__(self, settings: TransolverArchitecture, nodes: Nodes, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        width = settings.width
        self.heads = settings.heads
        if settings.reach and not nodes.mesh:
            self.features = Convolution(width, width, nodes.periodic, settings.reach, key=keys[0])
        else:
            self.features = Dense(width, width, key=keys[0])
        self.slicing = Dense(width, self.heads * settings.slices, gain=2.0, key=keys[1])
        self.attend = Dense(width // self.heads, 3 * width // self.heads, key=keys[2])
        self.output = Dense(width, width, key=keys[3])

    def __call__(self, hidden: Hidden) -> Hidden:
        features = self.features(hidden).reshape(-1, hidden.shape[-1])
        by_head = (jnp.split(each, self.heads, axis=1) for each in (features, self.slicing(features)))
        return self.output(jnp.hstack(list(map(self._head, *by_head)))).reshape(hidden.shape)

    def _head(
        self, features: Float[Array, "points size"], logits: Float[Array, "points slices"]
    ) -> Float[Array, "points size"]:
        shares = jax.nn.softmax(logits, axis=1)
        tokens = shares.T @ features / (shares.sum(axis=0)[:, None] + 1e-5)
        queries, keys, values = jnp.split(self.attend(tokens), 3, axis=1)
        attended = jax.nn.softmax(queries @ keys.T / keys.shape[1] ** 0.5, axis=1) @ values
        # Untrained attention gives every slice the same mean. Without a way past it, the slices would get no gradient.
        return features + shares @ (tokens + attended)


class TransolverBlock(eqx.Module):
    attention: PhysicsAttention
    expand: Dense
    contract: Dense

    def __init__(self, settings: TransolverArchitecture, nodes: Nodes, *, key: PRNGKeyArray) -> None:
        first, *others = jax.random.split(key, 3)
        self.attention = PhysicsAttention(settings, nodes, key=first)
        self.expand, self.contract = (Dense(settings.width, settings.width, key=key) for key in others)

    def __call__(self, hidden: Hidden) -> Hidden:
        hidden = hidden + self.attention(normalise(hidden))
        return hidden + self.contract(jax.nn.gelu(self.expand(normalise(hidden))))


class Transolver(AbstractOperator):
    places: FourierFeatures
    lift: Dense
    blocks: tuple[TransolverBlock, ...]
    project: Dense

    def __init__(
        self, settings: TransolverArchitecture, nodes: Nodes, ports: NodeChannels, *, key: PRNGKeyArray
    ) -> None:
        keys = iter(jax.random.split(key, settings.layers + 3))
        width = settings.width
        self.places = FourierFeatures(ports.chart, width, settings.frequency, key=next(keys))
        self.lift = Dense(ports.channels + ports.known, width, key=next(keys))
        self.blocks = tuple(TransolverBlock(settings, nodes, key=next(keys)) for _ in range(settings.layers))
        self.project = Dense(width, ports.channels, gain=0.0, key=next(keys))

    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        hidden = self.lift(jnp.concatenate([frame, known(0.0)], axis=-1)) + self.places(chart)
        for block in self.blocks:
            hidden = block(hidden)
        return self.project(normalise(hidden)) * gap


TRANSOLVER = stepping_kind(TransolverSettings, TransolverArchitecture, Transolver)
