"""The operator."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from enfpde.models.layers import Dense
from enfpde.models.stepping.base import AbstractOperator, Frame, Known, NodeChannels, Nodes
from enfpde.models.stepping.spectral import SpectralArchitecture, convolve
from enfpde.models.stepping.training import lack_of_a_grid, stepping_kind
from enfpde.training.phase import PhaseSettings

GAIN = 0.58  # of the dense layers at the start


class FnoSettings(SpectralArchitecture):
    one_step: PhaseSettings = PhaseSettings(steps=6000, batch=2, learning_rate=5e-3)


class SpectralConvolution(eqx.Module):
    weights: Float[Array, "2 *modes width width"]  # real and imaginary

    def __init__(self, shape: tuple[int, ...], modes: int, width: int, *, key: PRNGKeyArray) -> None:
        first, *others = (min(modes, (size + 1) // 2) for size in shape)
        kept = [first, *(2 * count - 1 for count in others)]  # a real field needs one sign along one axis
        self.weights = jax.random.normal(key, (2, *kept, width, width)) / (2 * width) ** 0.5

    def __call__(self, field: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        return convolve(field, self.weights)


class FnoBlock(eqx.Module):
    """Unlike the published layer it is residual, which learns several times sooner."""

    convolution: SpectralConvolution
    mix: Dense
    output: Dense

    def __init__(self, settings: SpectralArchitecture, shape: tuple[int, ...], *, key: PRNGKeyArray) -> None:
        first, *others = jax.random.split(key, 3)
        self.convolution = SpectralConvolution(shape, settings.modes, settings.width, key=first)
        self.mix, self.output = (Dense(settings.width, settings.width, GAIN, key=key) for key in others)

    def __call__(self, hidden: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        return hidden + self.output(jax.nn.gelu(self.convolution(hidden) + self.mix(hidden)))


class Fno(AbstractOperator):
    lift: Dense
    blocks: tuple[FnoBlock, ...]
    expand: Dense
    project: Dense

    def __init__(self, settings: SpectralArchitecture, nodes: Nodes, ports: NodeChannels, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, settings.layers + 3))
        width = settings.width
        self.lift = Dense(ports.channels + len(nodes.shape) + ports.known, width, GAIN, key=next(keys))
        self.blocks = tuple(FnoBlock(settings, nodes.shape, key=next(keys)) for _ in range(settings.layers))
        self.expand = Dense(width, 2 * width, GAIN, key=next(keys))
        self.project = Dense(2 * width, ports.channels, GAIN, key=next(keys))

    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        shape = frame.shape[:-1]
        places = np.moveaxis(np.indices(shape, np.float32), 0, -1) / np.array(shape, np.float32)
        hidden = self.lift(jnp.concatenate([frame, places, known(0.0)], axis=-1))
        for block in self.blocks:
            hidden = block(hidden)
        return self.project(jax.nn.gelu(self.expand(hidden))) * gap


FNO = stepping_kind(FnoSettings, SpectralArchitecture, Fno, lack_of_a_grid)
