"""Each spherical harmonic decays at its own rate, so no steps are needed."""

import jax
import jax.numpy as jnp
from dinosaur.spherical_harmonic import Grid
from jaxtyping import Array, Float


@jax.jit
def solve(
    starts: Float[Array, "batch lon lat"], diffusion: Float[Array, " frames"]
) -> Float[Array, "batch 1 frames lon lat"]:
    """Diffuse each start in spherical harmonics. `diffusion` is the diffusivity times each frame's time."""
    count = starts.shape[-1]
    grid = Grid(count, count, longitude_nodes=2 * count, latitude_nodes=count)
    decay = jnp.exp(diffusion[:, None, None] * grid.laplacian_eigenvalues)
    return jax.vmap(lambda start: grid.to_nodal(decay * grid.to_modal(start)))(starts)[:, None]
