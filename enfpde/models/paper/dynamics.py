"""The latent ODE: message passing over bi-invariants, in the manner of PΘNITA (Bekkers et al., 2024)."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from pydantic import Field

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry, all_pairs
from enfpde.inference.model import Drivers
from enfpde.models.integrator import integrate
from enfpde.models.layers import Dense, normalise
from enfpde.models.paper.latents import LatentChange, Latents, advance

UNMEASURED_SPEED = 0.03  # of the latents in a frame, until the data has shown theirs
LEAST_SCALE = 1e-4  # which keeps the scaling finite for latents that never change


class OdeSettings(Settings):
    width: int = Field(64, ge=4, le=1024)
    edge_width: int | None = Field(None, ge=1, le=1024)  # features of a pair of poses; `width` by default and at most
    layers: int = Field(3, ge=1, le=16)
    speed: float | None = Field(None, gt=0)  # the scale of the outputs, per frame; by default that of the data
    steps_per_frame: int = Field(1, ge=1, le=64)


class Scales(NamedTuple):
    """They bring the network's inputs and outputs to a size of one."""

    centre: Float[Array, " context"]
    spread: Float[Array, ""]
    pose_speed: Float[Array, ""]
    context_speed: Float[Array, ""]


class MessageLayer(eqx.Module):
    kernel: Dense
    expand: Dense
    contract: Dense

    def __init__(self, width: int, edge_width: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        self.kernel = Dense(edge_width, width, key=keys[0])
        self.expand = Dense(width, 2 * width, key=keys[1])
        self.contract = Dense(2 * width, width, gain=0.5, key=keys[2])

    def __call__(
        self, hidden: Float[Array, "latents width"], edges: Float[Array, "latents latents edge_width"]
    ) -> Float[Array, "latents width"]:
        messages = jnp.sum(self.kernel(edges) * hidden, axis=1) / len(hidden) ** 0.5
        return hidden + self.contract(jax.nn.gelu(self.expand(normalise(hidden + messages))))


class LatentOde(eqx.Module):
    """The velocity of a set of latents. A motion of all the poses leaves it unchanged, so it moves whole solutions.

    Each layer is hᵢ ← hᵢ + MLP(hᵢ + Σⱼ k(aᵢⱼ) ⊙ hⱼ), where aᵢⱼ is the bi-invariant of two poses. The last gives
    dcᵢ/dt, and a pose velocity from the logs towards the other poses and a term in the pose's own frame.

    Args:
        geometry: The domain and its symmetry.
        context: Values in each latent's context.
        drivers: Further inputs of each latent, which do not evolve.
        key: For the initial weights. The outputs start at zero, so an untrained ODE stands still.
        **settings: `width`, `edge_width`, `layers`, `speed` and `steps_per_frame`, as under `fit.paper.ode`.

    Example:
        >>> ode = nn.LatentOde(geometry, context=4, width=8, layers=1, key=key)
        >>> ode.solve(latents, np.array([0.5, 1, 2]), frames=2).contexts.shape
        (3, 4, 4)
    """

    geometry: AbstractGeometry = eqx.field(static=True)
    settings: OdeSettings = eqx.field(static=True)
    scales: Scales
    embed_edge: Dense
    embed_context: Dense
    layers: tuple[MessageLayer, ...]
    context_velocity: Dense
    own_velocity: Dense
    attraction: Dense

    def __init__(
        self, geometry: AbstractGeometry, context: int, drivers: int = 0, *, key: PRNGKeyArray, **settings: Any
    ) -> None:
        self.geometry = geometry
        self.settings = OdeSettings.parse(settings, "LatentOde")
        width = self.settings.width
        layers = self.settings.layers
        speed = self.settings.speed or UNMEASURED_SPEED
        keys = iter(jax.random.split(key, 5 + layers))
        edge_width = min(self.settings.edge_width or width, width)
        self.scales = Scales(jnp.ones(context), *jnp.array([1, speed, speed]))  # contexts start at one
        self.embed_edge = Dense(geometry.pair_invariant_size, edge_width, gain=2.0, key=next(keys))
        self.embed_context = Dense(context + drivers, width, key=next(keys))
        self.layers = tuple(MessageLayer(width, edge_width, key=next(keys)) for _ in range(layers))
        self.context_velocity = Dense(width, context, gain=0.0, key=next(keys))
        self.own_velocity = Dense(width, geometry.tangent_size, gain=0.0, key=next(keys))
        self.attraction = Dense(edge_width, 1, gain=0.0, key=next(keys))

    def __call__(self, latents: Latents, drivers: Float[Array, "latents drivers"] | None = None) -> LatentChange:
        """Return the change of the latents per frame. Tangents are in each pose's own frame."""
        geometry = self.geometry
        poses = latents.poses
        scales = jax.lax.stop_gradient(self.scales)
        edges = jax.nn.gelu(self.embed_edge(all_pairs(geometry.pair_invariant, poses, poses)))
        contexts = (latents.contexts - scales.centre) / scales.spread
        hidden = self.embed_context(contexts if drivers is None else jnp.hstack([contexts, drivers]))
        for layer in self.layers:
            hidden = layer(hidden, edges)

        logs = all_pairs(geometry.log, poses, poses.position)
        windows = all_pairs(geometry.log_window, poses, poses.position)[..., None]
        pull = jnp.mean(self.attraction(edges * hidden[:, : edges.shape[-1]]) * windows * logs, axis=1)
        tangents = pull + self.own_velocity(hidden)
        return LatentChange(scales.pose_speed * tangents, scales.context_speed * self.context_velocity(hidden))

    def solve(
        self, start: Latents, times: Float[Array, " times"], frames: int, drivers: Drivers | None = None
    ) -> Latents:
        """Return the latents at ascending `times`, from 0 to at most `frames`, along a new first axis."""

        def velocity(time: Array, latents: Latents) -> LatentChange:
            return self(latents, None if drivers is None else drivers.at(time))

        move = partial(advance, self.geometry)
        return integrate(velocity, move, start, jnp.asarray(times, float), frames, self.settings.steps_per_frame)

    def scaled_to(self, before: Latents, after: Latents) -> "LatentOde":
        """Return the ODE on the scales of some latents and of their change over one frame.

        Both have a first axis of examples.
        """
        if len(before.contexts) == 0:
            return self
        centre = before.contexts.mean(axis=(0, 1))
        poses, contexts = jax.tree.map(jnp.subtract, after, before)
        speeds = [self.settings.speed or _size(change) for change in (poses, contexts)]
        scales = Scales(centre, *jnp.array([_size(before.contexts - centre), *speeds]))
        return eqx.tree_at(lambda ode: ode.scales, self, scales)

    @property
    def network(self) -> PyTree:
        """The parts that learn."""
        outputs = self.context_velocity, self.own_velocity, self.attraction
        return self.embed_edge, self.embed_context, self.layers, *outputs


def _size(tree: PyTree) -> Float[Array, ""]:
    """Return the largest RMS of a tree's leaves."""
    mean_squares = [jnp.mean(leaf**2) for leaf in jax.tree.leaves(tree)]
    return jnp.sqrt(jnp.array([LEAST_SCALE**2, *mean_squares]).max())
