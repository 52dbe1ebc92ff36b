"""The operator: a few midpoint steps of ∂u/∂t = CNN(u)."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field

from enfpde.configuration.settings import Settings
from enfpde.models.layers import Dense
from enfpde.models.midpoint import midpoint_step
from enfpde.models.stepping.base import AbstractOperator, Frame, Known, NodeChannels, Nodes
from enfpde.models.stepping.convolution import Convolution
from enfpde.models.stepping.training import lack_of_a_grid, stepping_kind
from enfpde.training.phase import PhaseSettings


class CnodeArchitecture(Settings):
    width: int = Field(12, ge=2, le=256)
    layers: int = Field(6, ge=1, le=16)
    dilation: int = Field(2, ge=1, le=4)  # how much farther each layer reaches than the one before
    steps_per_frame: int = Field(1, ge=1, le=16)


class CnodeSettings(CnodeArchitecture):
    one_step: PhaseSettings = PhaseSettings(steps=6000, batch=1, learning_rate=5e-3, optimiser="muon", momentum=0.95)


class Cnode(AbstractOperator):
    steps_per_frame: int = eqx.field(static=True)
    lift: Dense
    layers: tuple[Convolution, ...]
    project: Dense

    def __init__(self, settings: CnodeArchitecture, nodes: Nodes, ports: NodeChannels, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, settings.layers + 2))
        width = settings.width
        reaches = [min(settings.dilation**layer, max(nodes.shape) // 3 or 1) for layer in range(settings.layers)]
        self.steps_per_frame = settings.steps_per_frame
        self.lift = Dense(sum(ports), width, key=next(keys))
        # From far to near: what distant nodes contribute is then there when the fine derivatives are taken.
        self.layers = tuple(Convolution(width, width, nodes.periodic, reach, key=next(keys)) for reach in reaches[::-1])
        self.project = Dense(width, ports.channels, gain=0.0, key=next(keys))

    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        def velocity(lead: Array, state: Frame) -> Frame:
            hidden = self.lift(jnp.concatenate([state, known(lead), chart], axis=-1))
            for layer in self.layers:
                hidden = hidden + jax.nn.gelu(layer(hidden))
            return self.project(hidden)

        state = frame
        size = jnp.divide(gap, self.steps_per_frame)
        for step in range(self.steps_per_frame):
            state = midpoint_step(velocity, jnp.add, step * size, state, size)[0]
        return state - frame


CNODE = stepping_kind(CnodeSettings, CnodeArchitecture, Cnode, lack_of_a_grid)
