"""A state as a set of latents, each a pose with a context."""

from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from enfpde.geometry.base import AbstractGeometry, Pose


class Latents(NamedTuple):
    poses: Pose
    contexts: Float[Array, "*batch latents context"]


class LatentChange(NamedTuple):
    tangents: Float[Array, "latents tangent"]
    contexts: Float[Array, "latents context"]


def advance(geometry: AbstractGeometry, latents: Latents, change: LatentChange) -> Latents:
    return Latents(jax.vmap(geometry.exp)(latents.poses, change.tangents), latents.contexts + change.contexts)
