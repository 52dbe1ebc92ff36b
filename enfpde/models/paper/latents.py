"""A state as a set of latents, each a pose with a context."""

from typing import NamedTuple

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from enfpde.geometry.base import AbstractGeometry, Pose


class Latents(NamedTuple):
    """Each is a pose, which places it in the domain, and a context, which says what is there.

    Example:
        >>> latents = nn.Latents(poses, np.ones((4, 4)))
    """

    poses: Pose
    contexts: Float[Array, "*batch latents context"]


class LatentChange(NamedTuple):
    """The velocity of `Latents`, per frame. A tangent is in its pose's own frame.

    Example:
        >>> ode(latents).tangents.shape
        (4, 2)
    """

    tangents: Float[Array, "latents tangent"]
    contexts: Float[Array, "latents context"]


def advance(geometry: AbstractGeometry, latents: Latents, change: LatentChange) -> Latents:
    return Latents(jax.vmap(geometry.exp)(latents.poses, change.tangents), latents.contexts + change.contexts)


def flatten_latents(latents: Latents) -> Float[Array, " size"]:
    """Positions, frames and contexts, in that order."""
    return ravel_pytree(latents)[0]
