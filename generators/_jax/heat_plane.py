"""The reference's Euler steps, all at once: each multiplies a cosine mode by a constant."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.fft import dct


def solve(
    sources: Float[np.ndarray, "batch 3"], nodes: Float[np.ndarray, " x"], diffusion: float, steps: Sequence[int]
) -> Float[Array, "batch 1 frames x y"]:
    """Diffuse point sources, each of which is x, y and mass.

    `diffusion` is the diffusivity times dt, and `steps` lead to each frame in turn.
    """
    count = len(nodes)
    spacing = nodes[1] - nodes[0]
    x, y, mass = sources.T
    across, up = (np.maximum(1 - abs(nodes - centre[:, None]) / spacing, 0) / spacing for centre in (x, y))
    losses = diffusion * (2 * np.sin(np.pi * np.arange(count) / (2 * count)) / spacing) ** 2
    factors = (1 - np.add.outer(losses, losses)) ** np.cumsum(steps)[:, None, None]
    cosines = dct(np.eye(count), axis=0, norm="ortho")
    return _evolved(cosines, factors, mass[:, None] * across @ cosines.T, up @ cosines.T)


@jax.jit
def _evolved(cosines: Array, factors: Array, across: Array, up: Array) -> Float[Array, "batch 1 frames x y"]:
    return jnp.einsum("bi,bj,tij,ix,jy->btxy", across, up, factors, cosines, cosines, precision="highest")[:, None]
