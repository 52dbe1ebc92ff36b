"""The reference's Euler steps, all at once: each multiplies a cosine mode by a constant."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.fft import dct

from ..heat_plane import HeatPlane, Source


def solve(problem: HeatPlane, starts: Sequence[Source], frames: int) -> Float[Array, "batch 1 frames x y"]:
    nodes, count = problem.grid().axes["x"], problem.resolution
    spacing, (x, y, mass) = nodes[1] - nodes[0], np.transpose(starts)
    across, up = (np.maximum(1 - abs(nodes - centre[:, None]) / spacing, 0) / spacing for centre in (x, y))
    rates = problem.diffusivity * (2 * np.sin(np.pi * np.arange(count) / (2 * count)) / spacing) ** 2
    steps = np.cumsum(problem.steps_before_each(frames))
    factors = (1 - problem.dt * np.add.outer(rates, rates)) ** steps[:, None, None]
    cosines = dct(np.eye(count), axis=0, norm="ortho")
    return _evolved(cosines, factors, mass[:, None] * across @ cosines.T, up @ cosines.T)


@jax.jit
def _evolved(cosines: Array, factors: Array, across: Array, up: Array) -> Float[Array, "batch 1 frames x y"]:
    return jnp.einsum("bi,bj,tij,ix,jy->btxy", across, up, factors, cosines, cosines, precision="highest")[:, None]
