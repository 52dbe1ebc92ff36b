"""The next frame as a linear function of the last few: a kernel that all places share, modes, and each point's own.

Static and forcing fields are further inputs of the kernel. Each parameter or forcing that is a number has a map of its
own, and the rest acts on what those numbers leave unexplained, which by Frisch and Waugh (1933) is the joint fit.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.inference.mean import harmonics
from enfpde.inference.model import Drivers

Lags = Float[Any, "points lags channels batch"]  # the latest frame, and then each change back in time
Batch = Float[Array, "points channels batch"]


class Weights(NamedTuple):
    kernel: Float[Any, "*orders offsets lags inputs channels"]
    coupling: Float[Any, "*orders lags modes modes"]
    own: Float[Any, "*orders points lags channels harmonics"]  # which may follow the phase of a cycle
    beyond: Float[Any, "*orders"]  # the share that counts, of what the kernel gives beyond the modes

    def padded(self, lags: int) -> "Weights":
        """Return weights for so many lags, with zeros for the earlier frames."""
        widths = [(0, lags - self.coupling.shape[-3]), (0, 0), (0, 0)]
        kernel, coupling, own = (np.pad(part, [(0, 0)] * (part.ndim - 3) + widths) for part in self[:3])
        return Weights(kernel, coupling, own, self.beyond)


class Driving(NamedTuple):
    """What is given of a step."""

    numbers: Float[Any, "*leads numbers batch"]  # one, the parameters, and the forcings with their changes
    maps: Float[Any, "*leads points maps batch"]  # the static fields, and the forcing fields with their changes

    @classmethod
    def of(cls, drivers: Drivers) -> Self:
        """Return what is given of the step that starts now, as a batch of one."""
        forcing = drivers.forcing.at(0.0)[:1] if drivers.forcing else ()
        numbers = jnp.concatenate([jnp.ones(1), jnp.asarray(drivers.scalars.parameters), *forcing])
        return cls(numbers[:, None], drivers.maps(0.0)[..., None])


class Responses(NamedTuple):
    """What each number adds to the inputs and to the next frame. A single series with no drivers has no numbers."""

    inputs: Float[Any, "points lags inputs numbers"]
    output: Float[Any, "points channels numbers"]


class Propagator(NamedTuple):
    near: Int[Any, "offsets points"]  # the point that is nearest to each offset from each point
    areas: Float[Any, " points"]  # with a mean of one
    modes: Float[Any, "points channels modes"]  # orthonormal over the areas
    weights: Weights
    responses: Responses

    def __call__(self, lags: Lags, turns: Float[Array, " batch"], driving: Driving) -> Batch:
        """Return the next frame. `turns` is the phase of that frame in the cycle."""
        kernel, coupling, own, beyond = self.weights
        numbers = driving.numbers[: self.responses.output.shape[-1]]
        inputs = with_maps(lags, driving.maps) - self.responses.inputs[:, : lags.shape[1]] @ numbers
        moved = convolve(kernel, self.near, inputs)
        lags = inputs[:, :, : lags.shape[2]]
        fields = self.areas[:, None, None, None] * jnp.concatenate([moved[:, None], lags], axis=1)
        amplitudes = jnp.einsum("pck,plcb->lkb", self.modes, fields)
        later = (1 - beyond) * amplitudes[0] + jnp.einsum("lkj,lkb->jb", coupling, amplitudes[1:])
        pointwise = jnp.sum(lags * jnp.einsum("plch,bh->plcb", own, harmonics(turns, own.shape[-1])), axis=1)
        return beyond * moved + self.modes @ later + pointwise + self.responses.output @ numbers

    def blended(self, orders: Float[Array, " orders"]) -> "Propagator":
        """Blend the weights of a propagator that has some for each number of frames."""
        return self._replace(weights=Weights(*(jnp.tensordot(orders, part, 1) for part in self.weights)))


@jax.jit
def convolve(kernel: Float[Array, "offsets lags inputs channels"], near: Int[Array, "offsets _"], lags: Lags) -> Batch:
    def add(total: Batch, offset: tuple[Array, Array]) -> tuple[Batch, None]:
        weights = offset[0]
        around = lags[offset[1]]
        terms = (weights[lag, at, :, None] * around[:, lag, at, None] for lag, at in _pairs(*weights.shape[:2]))
        return sum(terms, total), None

    return jax.lax.scan(add, jnp.zeros_like(lags[:, 0, : kernel.shape[-1]]), (kernel, near))[0]


def as_lags(frames: Float[Any, "lags points channels batch"]) -> Lags:
    """Return the latest frame and the changes before it. Unlike the frames, those are far from collinear."""
    xp = frames.__array_namespace__()
    return xp.concat([frames[:1], frames[:-1] - frames[1:]]).swapaxes(0, 1)


def with_maps(lags: Lags, maps: Float[Any, "points maps batch"]) -> Lags:
    """Add the maps that drive a step to the lags, as further channels of the latest frame."""
    if not maps.shape[1]:
        return lags
    xp = lags.__array_namespace__()
    return xp.concat([lags, xp.stack([maps, *[0 * maps] * (lags.shape[1] - 1)], axis=1)], axis=2)


def _pairs(lags: int, channels: int) -> list[tuple[int, int]]:
    return [(lag, channel) for lag in range(lags) for channel in range(channels)]
