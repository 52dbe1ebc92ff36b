"""The operator. Every hidden field comes in four orientations, which a quarter turn of the input cycles through."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from pydantic import Field

from enfpde.geometry.grid import Grid
from enfpde.models.layers import Dense
from enfpde.models.stepping.base import AbstractOperator, Frame, Known, NodeChannels, Nodes
from enfpde.models.stepping.spectral import SpectralArchitecture, convolve
from enfpde.models.stepping.training import stepping_kind
from enfpde.training.phase import PhaseSettings

TURNS = 4  # the quarter turns of the group p4
GAIN = 0.58  # of the dense layers at the start

Hidden = Float[Array, "rows columns turns*width"]


class GfnoArchitecture(SpectralArchitecture):
    modes: int = Field(6, ge=1, le=64)
    width: int = Field(4, ge=1, le=64)  # in each orientation


class GfnoSettings(GfnoArchitecture):
    one_step: PhaseSettings = PhaseSettings(steps=6000, batch=2, learning_rate=1e-2, optimiser="muon")


class GroupDense(eqx.Module):
    """The weights between two orientations depend only on the turn between them."""

    weight: Float[Array, "turns*inputs outputs"]
    bias: Float[Array, " outputs"]

    def __init__(self, inputs: int, outputs: int, *, key: PRNGKeyArray) -> None:
        dense = Dense(TURNS * inputs, outputs, GAIN, key=key)
        self.weight = dense.weight
        self.bias = dense.bias

    def __call__(self, hidden: Float[Array, "*shape inputs"]) -> Float[Array, "*shape outputs"]:
        blocks = [_cycled(self.weight, turn) for turn in range(TURNS)]
        return hidden @ jnp.concatenate(blocks, axis=-1) + jnp.tile(self.bias, TURNS)


class GroupConvolution(eqx.Module):
    """The Fourier transform commutes with turns, so each orientation takes the same kernel, turned in Fourier space."""

    weights: Float[Array, "modes modes turns*width width"]  # the even part is real, and the odd part imaginary

    def __init__(self, size: int, modes: int, width: int, *, key: PRNGKeyArray) -> None:
        kept = 2 * min(modes, (size + 1) // 2) - 1
        self.weights = jax.random.normal(key, (kept, kept, TURNS * width, width)) / (TURNS * width) ** 0.5

    def __call__(self, hidden: Hidden) -> Hidden:
        kernel = jnp.concatenate([jnp.rot90(_cycled(self.weights, turn), turn) for turn in range(TURNS)], axis=-1)
        forward, backward = (each[len(kernel) // 2 :] for each in (kernel, kernel[::-1, ::-1]))
        return convolve(hidden, jnp.stack([forward + backward, forward - backward]) / 2)


class GfnoBlock(eqx.Module):
    """Residual, like that of our FNO."""

    convolution: GroupConvolution
    mix: GroupDense
    output: GroupDense

    def __init__(self, settings: GfnoArchitecture, size: int, *, key: PRNGKeyArray) -> None:
        first, *others = jax.random.split(key, 3)
        self.convolution = GroupConvolution(size, settings.modes, settings.width, key=first)
        self.mix, self.output = (GroupDense(settings.width, settings.width, key=key) for key in others)

    def __call__(self, hidden: Hidden) -> Hidden:
        return hidden + self.output(jax.nn.gelu(self.convolution(hidden) + self.mix(hidden)))


class Gfno(AbstractOperator):
    """It turns about the middle of a plane, and about the first node of a torus."""

    periodic: bool = eqx.field(static=True)
    lift: Dense
    blocks: tuple[GfnoBlock, ...]
    expand: GroupDense
    project: Dense

    def __init__(self, settings: GfnoArchitecture, nodes: Nodes, ports: NodeChannels, *, key: PRNGKeyArray) -> None:
        keys = iter(jax.random.split(key, settings.layers + 3))
        width = settings.width
        self.periodic = all(nodes.periodic)
        self.lift = Dense(ports.channels + ports.known + 2, width, GAIN, key=next(keys))
        self.blocks = tuple(GfnoBlock(settings, nodes.shape[0], key=next(keys)) for _ in range(settings.layers))
        self.expand = GroupDense(width, 2 * width, key=next(keys))
        self.project = Dense(2 * width, ports.channels, GAIN, key=next(keys))

    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        hidden = jnp.tile(self.lift(jnp.concatenate([frame, known(0.0), self._places(len(frame))], axis=-1)), TURNS)
        for block in self.blocks:
            hidden = block(hidden)
        by_turn = jax.nn.gelu(self.expand(hidden)).reshape(*frame.shape[:-1], TURNS, -1)
        return self.project(by_turn.mean(axis=-2)) * gap

    def _places(self, size: int) -> Float[np.ndarray, "size size 2"]:
        """Return as much of a node's position as no turn changes."""
        wave = np.cos(2 * np.pi * (np.arange(size) + 0.5 * (not self.periodic)) / size, dtype=np.float32)
        return np.stack([wave[:, None] + wave, 2 * wave[:, None] * wave], axis=-1)


def _cycled(weights: Float[Array, "*modes inputs outputs"], turn: int) -> Float[Array, "*modes inputs outputs"]:
    return jnp.roll(weights, turn * weights.shape[-2] // TURNS, axis=-2)


def _lack(grid: Grid) -> str | None:
    shape, periodic, _ = Nodes.of(grid)
    square = len(shape) == 2 and len(set(zip(shape, periodic, strict=True))) == 1
    return None if square else "a square grid on a plane or a torus"


GFNO = stepping_kind(GfnoSettings, GfnoArchitecture, Gfno, _lack)
