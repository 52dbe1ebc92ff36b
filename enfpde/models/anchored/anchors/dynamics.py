"""The latent ODE on anchors: residual layers of convolution and gated MLP, and optionally a linear kernel.

Kernels depend on the anchors alone, so they are made once for a whole batch and rollout. States are laid out as
(features, batch, anchors), in which both the convolution and the MLP are plain matrix products.
"""

from dataclasses import replace
from math import gcd

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings
from enfpde.inference.model import Drivers
from enfpde.models.anchored.anchors.graph import Features, Graph, GraphConvolution, LinearMap
from enfpde.models.layers import Dense, sine

KERNEL_WIDTH = 64  # of the embedding of a pair's bi-invariants
RANGES = (1.0, 6.0)  # of a layer's kernels, in spacings: the shortest and the longest
LINEAR_RANGE = 3.0  # over which the linear kernel falls off
LINEAR_SPEED = 0.2  # per frame
INPUT_SIZE = 0.45  # of a typical state, to the layers. Larger ones saturate the gates.
CORRECTION_PACE = 3.0  # how much faster than the other weights the corrections learn

State = Float[Array, "context batch anchors"]


class AnchorOdeSettings(Settings):
    width: int = Field(48, ge=2, le=1024)
    layers: int = Field(3, ge=0, le=16)
    kernels: int = Field(16, ge=1, le=1024)  # in each layer, or their greatest common divisor with the width
    linear: bool = True
    corrections: bool = False  # whether each orbit of pairs adds weights of its own to the kernels
    steps_per_frame: int = Field(1, ge=1, le=64)

    @model_validator(mode="after")
    def _something_learns(self) -> "AnchorOdeSettings":
        if not (self.layers or self.linear):
            raise ValueError("With no layers, linear must be true.")
        return self


class Kernels(eqx.Module):
    """The map from the embedded bi-invariants of pairs of anchors to their weights."""

    shared: Dense
    corrections: Float[Array, "orbits outputs"] | None

    def __call__(self, edges: Float[Array, "orbits embedding"]) -> Float[Array, "orbits outputs"]:
        return self.shared(edges) + (0 if self.corrections is None else CORRECTION_PACE * self.corrections)


class AnchorLayer(eqx.Module):
    convolve: GraphConvolution
    message: Float[Array, "width width"]
    gate: Float[Array, "width width"]
    value: Float[Array, "width width"]
    output: Float[Array, "width width"]
    gate_bias: Float[Array, "width 1 1"]
    value_bias: Float[Array, "width 1 1"]

    def __call__(self, hidden: Features) -> Features:
        hidden = hidden + self.convolve(_mix(self.message, hidden))
        # Near zero this is a product, as in advection. The bound keeps large states from exploding.
        opening = 2 * jnp.tanh((_mix(self.gate, hidden) + self.gate_bias) / 4)
        return hidden + _mix(self.output, opening * (_mix(self.value, hidden) + self.value_bias))


class Layers(eqx.Module):
    """Stacked, so that the optimiser orthogonalises all their updates at once."""

    stem: Dense
    kernels: Kernels
    weight: Float[Array, "layers 4 width width"]  # message, gate, value and output; each outputs × inputs
    bias: Float[Array, "layers 2 width 1 1"]  # of gate and value
    head: Dense

    def __init__(
        self, settings: AnchorOdeSettings, context: int, drivers: int, orbits: int, *, key: PRNGKeyArray
    ) -> None:
        keys = jax.random.split(key, 4)
        width = settings.width
        depth = settings.layers
        kernels = depth * gcd(settings.kernels, width)
        corrections = jnp.zeros((orbits, kernels)) if settings.corrections else None
        self.stem = Dense(context + drivers, width, key=keys[0])
        self.kernels = Kernels(Dense(KERNEL_WIDTH, kernels, key=keys[1]), corrections)
        gains = np.array([1, 1, 1, 0.5], np.float32)[:, None, None] / width**0.5
        self.weight = gains * jax.random.normal(keys[2], (depth, 4, width, width))
        self.bias = jnp.zeros((depth, 2, width, 1, 1))
        self.head = Dense(width, context, gain=0.0, key=keys[3])  # untrained, a state only decays

    def on(self, graph: Graph, edges: Float[Array, "orbits embedding"]) -> list[AnchorLayer]:
        kernels = jnp.split(self.kernels(edges), len(self.weight), axis=1)
        falloff = graph.falloff(np.geomspace(*RANGES, kernels[0].shape[1]))
        matrices, biases = (jnp.unstack(part.reshape(-1, *part.shape[2:])) for part in (self.weight, self.bias))
        return [
            AnchorLayer(graph.convolution(falloff * own), *matrices[4 * at : 4 * at + 4], *biases[2 * at : 2 * at + 2])
            for at, own in enumerate(kernels)
        ]


class AnchorNetwork(eqx.Module):
    """All that the dynamics learn."""

    edge: tuple[Dense, Dense]
    linear: Kernels | None
    drive: Dense | None  # the linear part's term in the drivers
    layers: Layers | None

    def __init__(
        self, settings: AnchorOdeSettings, graph: Graph, context: int, drivers: int, *, key: PRNGKeyArray
    ) -> None:
        keys = jax.random.split(key, 4)
        orbits, features = graph.features.shape
        first = Dense(features, KERNEL_WIDTH, gain=1.5, key=keys[0])
        self.edge = (first, Dense(KERNEL_WIDTH, KERNEL_WIDTH, gain=1.5, key=keys[1]))
        corrections = jnp.zeros((orbits, context**2)) if settings.corrections else None
        linear = Kernels(Dense(KERNEL_WIDTH, context**2, gain=0.0, key=keys[2]), corrections)
        self.linear = linear if settings.linear else None
        self.drive = Dense(drivers, context, gain=0.0, key=keys[2]) if settings.linear and drivers else None
        self.layers = Layers(settings, context, drivers, orbits, key=keys[3]) if settings.layers else None


class Dynamics(eqx.Module):
    graph: Graph
    network: AnchorNetwork
    steps_per_frame: int = eqx.field(static=True)
    speed: float = 1.0  # the scale of the layers' output, per frame
    decay: float = 0.0  # per frame

    def velocity(self) -> "Velocity":
        network = self.network
        graph = self.graph
        first, second = network.edge
        edges = jax.nn.gelu(second(sine(first(graph.features) / (2 * np.pi))))
        linear = None
        if network.linear is not None:
            blocks = graph.falloff(np.array([LINEAR_RANGE])) * network.linear(edges)
            linear = graph.linear_map(blocks.reshape(len(blocks), round(blocks.shape[1] ** 0.5), -1))
        ends = None
        layers = []
        if (stack := network.layers) is not None:
            ends = (stack.stem, stack.head)
            layers = stack.on(graph, edges)
        paces = jnp.asarray(self.speed), jnp.asarray(self.decay)
        return Velocity(linear, network.drive, ends, layers, *paces, len(graph), self.steps_per_frame)

    def scaled(self, factor: float) -> "Dynamics":
        """Return dynamics in which all that was learned, though not the decay, acts so many times as fast."""
        network = self.network
        if network.linear is not None:
            network = eqx.tree_at(lambda each: each.linear, network, jax.tree.map(lambda x: factor * x, network.linear))
        return replace(self, network=network, speed=factor * self.speed)


class Velocity(eqx.Module):
    """The right-hand side of the ODE, with its kernels laid out on the pairs of anchors."""

    linear: LinearMap | None
    drive: Dense | None
    ends: tuple[Dense, Dense] | None  # the stem and the head, if there are layers between them
    layers: list[AnchorLayer]
    speed: Float[Array, ""]
    decay: Float[Array, ""]
    anchors: int = eqx.field(static=True)
    steps_per_frame: int = eqx.field(static=True)

    def __call__(self, drivers: Drivers, time: Float[ArrayLike, "*#batch"], state: State) -> State:
        """Return the rate of change of a batch of states. The `drivers` are for each of them, or for all."""
        change = -self.decay * state
        driving = drivers.at(jnp.ravel(time).squeeze())
        driving = jnp.broadcast_to(driving, (*state.shape[1:], driving.shape[-1])).transpose(2, 0, 1)
        if self.linear is not None:
            change += LINEAR_SPEED * self.linear(state)
        if self.drive is not None:
            change += self.speed * _affine(self.drive, driving)
        if self.ends is not None:
            hidden = _affine(self.ends[0], jnp.concatenate([INPUT_SIZE * state, driving]))
            for layer in self.layers:
                hidden = layer(hidden)
            change += self.speed * _affine(self.ends[1], hidden)
        return change


def to_state(flat: Float[Array, "batch size"], anchors: int) -> State:
    return flat.reshape(len(flat), anchors, flat.shape[1] // anchors).transpose(2, 0, 1)


def to_flat(state: State) -> Float[Array, "batch size"]:
    return state.transpose(1, 2, 0).reshape(state.shape[1], -1)


def _affine(dense: Dense, x: Features) -> Features:
    return _mix(dense.weight.T, x) + dense.bias[:, None, None]


def _mix(matrix: Float[Array, "outputs inputs"], x: Features) -> Features:
    return (matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])
