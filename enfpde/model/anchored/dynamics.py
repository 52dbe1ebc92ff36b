"""The latent ODE on anchors: a linear kernel, plus residual layers of convolution and gated MLP.

Kernels depend on the anchors alone, so they are made once for a whole batch and rollout. States are laid out as
(features, batch, anchors), in which both the convolution and the MLP are plain matrix products.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field

from enfpde.model.anchored.graph import Graph
from enfpde.model.base import Drivers
from enfpde.model.layers import Dense, sine
from enfpde.settings import Settings

KERNEL_WIDTH = 64
RANGES = (1.2, 8.0)  # of the convolutions' channels, in spacings: the shortest and the longest
LINEAR_RANGE = 3.0
SPEED = 0.2  # the scale of the outputs, per frame

State = Float[Array, "context batch anchors"]
Hidden = Float[Array, "width batch anchors"]


class OdeSettings(Settings):
    width: int = Field(48, ge=2, le=1024)
    layers: int = Field(3, ge=0, le=16)  # with none, the dynamics are linear
    steps_per_frame: int = Field(1, ge=1, le=64)


class Layer(eqx.Module):
    message: Dense
    gate: Dense
    value: Dense
    output: Dense

    def __init__(self, width: int, *, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.message, self.gate, self.value = (Dense(width, width, key=key) for key in keys[:3])
        self.output = Dense(width, width, gain=0.5, key=keys[3])

    def __call__(self, hidden: Hidden, kernel: Float[Array, "width anchors anchors"]) -> Hidden:
        hidden = hidden + _mix(self.message, hidden) @ kernel
        # Near zero this is a product, as in advection. The bound keeps large states from exploding.
        gated = _mix(self.value, hidden) * 2 * jnp.tanh(_mix(self.gate, hidden) / 4)
        return hidden + _mix(self.output, gated)


class Network(eqx.Module):
    """All that the dynamics learn."""

    edge: tuple[Dense, Dense]
    linear_kernel: Dense
    kernels: tuple[Dense, ...]
    stem: Dense
    layers: tuple[Layer, ...]
    head: Dense

    def __init__(self, settings: OdeSettings, features: int, context: int, drivers: int, *, key: PRNGKeyArray) -> None:
        keys, width = iter(jax.random.split(key, 5 + 2 * settings.layers)), settings.width
        first = Dense(features, KERNEL_WIDTH, gain=1.5, key=next(keys))
        self.edge = (first, Dense(KERNEL_WIDTH, KERNEL_WIDTH, gain=1.5, key=next(keys)))
        self.kernels = tuple(Dense(KERNEL_WIDTH, width, key=next(keys)) for _ in range(settings.layers))
        self.stem = Dense(context + drivers, width, key=next(keys))
        self.layers = tuple(Layer(width, key=next(keys)) for _ in range(settings.layers))
        # Zero outputs: untrained, a state only decays.
        self.linear_kernel = Dense(KERNEL_WIDTH, context * context, gain=0.0, key=next(keys))
        self.head = Dense(width, context, gain=0.0, key=next(keys))


class Dynamics(eqx.Module):
    graph: Graph
    network: Network
    steps_per_frame: int = eqx.field(static=True)
    decay: float = 0.0  # per frame

    def velocity(self, drivers: Drivers) -> Callable[[Float[ArrayLike, "*#batch"], State], State]:
        """The right-hand side. `drivers` are for each of the batch, or for all."""
        network, graph = self.network, self.graph
        context, anchors = len(network.head.bias), len(graph.orbits)
        first, second = network.edge
        edges = jax.nn.gelu(second(sine(first(graph.features) / (2 * np.pi))))
        falloff = graph.falloff(np.geomspace(*RANGES, len(network.stem.bias)))
        kernels = [(falloff * kernel(edges))[graph.orbits].transpose(2, 1, 0) for kernel in network.kernels]
        linear = (graph.falloff(np.array([LINEAR_RANGE])) * network.linear_kernel(edges))[graph.orbits]
        linear = linear.reshape(anchors, anchors, context, context).transpose(1, 2, 0, 3).reshape(anchors * context, -1)

        def velocity(time: Float[ArrayLike, "*#batch"], state: State) -> State:
            driving = drivers.at(jnp.ravel(time).squeeze())
            driving = jnp.broadcast_to(driving, (*state.shape[1:], driving.shape[-1])).transpose(2, 0, 1)
            hidden = _mix(network.stem, jnp.concatenate([state, driving]))
            for layer, kernel in zip(network.layers, kernels, strict=True):
                hidden = layer(hidden, kernel)
            return (
                SPEED * (_mix(network.head, hidden) + to_state(to_flat(state) @ linear, anchors)) - self.decay * state
            )

        return velocity


def to_state(contexts: Float[Array, "batch size"], anchors: int) -> State:
    return contexts.reshape(len(contexts), anchors, contexts.shape[1] // anchors).transpose(2, 0, 1)


def to_flat(state: State) -> Float[Array, "batch size"]:
    return state.transpose(1, 2, 0).reshape(state.shape[1], -1)


def _mix(dense: Dense, x: Float[Array, "inputs batch anchors"]) -> Float[Array, "outputs batch anchors"]:
    return (dense.weight.T @ x.reshape(len(x), -1) + dense.bias[:, None]).reshape(-1, *x.shape[1:])
