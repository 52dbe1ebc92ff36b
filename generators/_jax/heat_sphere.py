"""Each spherical harmonic decays at its own rate, so no steps are needed."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from dinosaur.spherical_harmonic import Grid
from jaxtyping import Array, Float

from ..heat_sphere import HeatSphere


def solve(problem: HeatSphere, starts: Sequence[np.ndarray], frames: int) -> Float[Array, "batch 1 frames lon lat"]:
    return _evolved(problem, frames, np.stack(starts))


@partial(jax.jit, static_argnums=(0, 1))
def _evolved(problem: HeatSphere, frames: int, starts: Array) -> Float[Array, "batch 1 frames lon lat"]:
    count = problem.latitudes
    grid = Grid(count, count, longitude_nodes=2 * count, latitude_nodes=count)
    decay = jnp.exp(problem.diffusivity * problem.times(frames)[:, None, None] * grid.laplacian_eigenvalues)
    return jax.vmap(lambda start: grid.to_nodal(decay * grid.to_modal(start)))(starts)[:, None]
