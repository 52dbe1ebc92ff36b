"""The next frame as a linear function of the last few: a kernel that all places share, modes, and each point's own."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from enfpde.inference.atlas import harmonics

Lags = Float[Any, "points lags channels batch"]  # the latest frame, and then each change back in time
Batch = Float[Array, "points channels batch"]


class Weights(NamedTuple):
    kernel: Float[Any, "*orders offsets lags channels channels"]
    coupling: Float[Any, "*orders lags modes modes"]
    own: Float[Any, "*orders points lags channels harmonics"]  # which may follow the phase of a cycle


class Propagator(NamedTuple):
    near: Int[Any, "offsets points"]  # the point that is nearest to each offset from each point
    areas: Float[Any, " points"]  # with a mean of one
    modes: Float[Any, "points channels modes"]  # orthonormal over the areas
    weights: Weights

    def __call__(self, lags: Lags, turns: Float[Array, " batch"]) -> Batch:
        """`turns` is the phase of the frame that is forecast."""
        kernel, coupling, own = self.weights
        amplitudes = jnp.einsum("pck,plcb->lkb", self.modes, self.areas[:, None, None, None] * lags)
        coupled = jnp.einsum("pck,kb->pcb", self.modes, jnp.einsum("lkj,lkb->jb", coupling, amplitudes))
        pointwise = jnp.sum(lags * jnp.einsum("plch,bh->plcb", own, harmonics(turns, own.shape[-1])), axis=1)
        return convolved(kernel, self.near, lags) + coupled + pointwise

    def blended(self, orders: Float[Array, " orders"]) -> "Propagator":
        """Of one that has weights for each number of frames."""
        return self._replace(weights=Weights(*(jnp.tensordot(orders, part, 1) for part in self.weights)))


@jax.jit
def convolved(
    kernel: Float[Array, "offsets lags channels channels"], near: Int[Array, "offsets _"], lags: Lags
) -> Batch:
    def add(total: Batch, offset: tuple[Array, Array]) -> tuple[Batch, None]:
        weights, around = offset[0], lags[offset[1]]
        terms = (weights[lag, at, :, None] * around[:, lag, at, None] for lag, at in _pairs(*weights.shape[:2]))
        return sum(terms, total), None

    return jax.lax.scan(add, jnp.zeros_like(lags[:, 0]), (kernel, near))[0]


def as_lags(frames: Float[Any, "lags points channels batch"]) -> Lags:
    """From frames, latest first. Unlike they, their changes are far from collinear."""
    xp = frames.__array_namespace__()
    return xp.concat([frames[:1], frames[:-1] - frames[1:]]).swapaxes(0, 1)


def _pairs(lags: int, channels: int) -> list[tuple[int, int]]:
    return [(lag, channel) for lag in range(lags) for channel in range(channels)]
