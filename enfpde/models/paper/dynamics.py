"""The latent ODE: message passing over bi-invariants, in the manner of PΘNITA (Bekkers et al., 2024)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from pydantic import Field

from enfpde.geometry.base import AbstractGeometry, all_pairs
from enfpde.models.layers import Dense, normalise
from enfpde.models.paper.latents import LatentChange, Latents
from enfpde.settings import Settings


class OdeSettings(Settings):
    width: int = Field(64, ge=4, le=1024)
    layers: int = Field(3, ge=1, le=16)
    speed: float = Field(0.03, gt=0)  # the scale of the outputs, per frame
    steps_per_frame: int = Field(1, ge=1, le=64)


class MessageLayer(eqx.Module):
    kernel: Dense
    expand: Dense
    contract: Dense

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.kernel = Dense(width, width, key=keys[0])
        self.expand = Dense(width, 2 * width, key=keys[1])
        self.contract = Dense(2 * width, width, gain=0.5, key=keys[2])

    def __call__(
        self, hidden: Float[Array, "latents width"], edges: Float[Array, "latents latents width"]
    ) -> Float[Array, "latents width"]:
        messages = jnp.sum(self.kernel(edges) * hidden, axis=1) / len(hidden) ** 0.5
        return hidden + self.contract(jax.nn.gelu(self.expand(normalise(hidden + messages))))


class Dynamics(eqx.Module):
    geometry: AbstractGeometry = eqx.field(static=True)
    speed: float = eqx.field(static=True)
    embed_edge: Dense
    embed_context: Dense
    layers: tuple[MessageLayer, ...]
    context_velocity: Dense
    own_velocity: Dense
    attraction: Dense

    def __init__(
        self, geometry: AbstractGeometry, settings: OdeSettings, context: int, drivers: int, *, key: PRNGKeyArray
    ) -> None:
        keys, width = iter(jax.random.split(key, 5 + settings.layers)), settings.width
        self.geometry, self.speed = geometry, settings.speed
        self.embed_edge = Dense(geometry.pair_invariant_size, width, gain=2.0, key=next(keys))
        self.embed_context = Dense(context + drivers, width, key=next(keys))
        self.layers = tuple(MessageLayer(width, key=next(keys)) for _ in range(settings.layers))
        # Zero outputs: an untrained model forecasts persistence.
        self.context_velocity = Dense(width, context, gain=0.0, key=next(keys))
        self.own_velocity = Dense(width, geometry.tangent_size, gain=0.0, key=next(keys))
        self.attraction = Dense(width, 1, gain=0.0, key=next(keys))

    def __call__(self, latents: Latents, drivers: Float[Array, "latents drivers"]) -> LatentChange:
        geometry, poses = self.geometry, latents.poses
        edges = jax.nn.gelu(self.embed_edge(all_pairs(geometry.pair_invariant, poses, poses)))
        hidden = self.embed_context(jnp.hstack([latents.contexts - 1, drivers]))  # contexts start at one
        for layer in self.layers:
            hidden = layer(hidden, edges)

        logs = all_pairs(geometry.log, poses, poses.position)
        windows = all_pairs(geometry.log_window, poses, poses.position)[..., None]
        pull = jnp.mean(self.attraction(edges * hidden) * windows * logs, axis=1)
        tangents = pull + self.own_velocity(hidden)
        return LatentChange(self.speed * tangents, self.speed * self.context_velocity(hidden))
