"""The ablation of meta-learning: latents found by many steps at a fixed rate, each on a few of the points."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import Field

from enfpde.geometry.base import Pose
from enfpde.inference.model import Sample
from enfpde.models.autodecoding import AutodecodingSettings, descend
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import LatentChange, Latents, advance

POSE_SHARE = 0.1  # of the rate: the domain is small beside the range of a context


class AutodecoderSettings(AutodecodingSettings):
    steps: int = Field(200, ge=1, le=10_000)
    rate: float = Field(0.25, gt=0)
    points: int = Field(64, ge=1, le=2**16)  # in each step


class Autodecoder(eqx.Module):
    """A code is a latent's tangent and context, as a change from where all latents start."""

    settings: AutodecoderSettings = eqx.field(static=True)
    context: int = eqx.field(static=True)

    def __call__(self, decoder: EquivariantField, initial_poses: Pose, observed: Sample) -> Latents:
        return self.latents(decoder, initial_poses, self.code_of(decoder, initial_poses, observed))

    def code_of(self, decoder: EquivariantField, initial_poses: Pose, observed: Sample) -> Float[Array, "latents code"]:
        steps = self.settings.steps
        count = jnp.shape(observed.points)[0]
        chosen = jax.random.randint(jax.random.key(0), (steps, self.settings.points), 0, count)
        decoder, observed = jax.lax.stop_gradient((decoder, jax.tree.map(jnp.asarray, observed)))

        def error(code: Float[Array, "latents code"], step: Int[Array, ""]) -> Float[Array, ""]:
            some = jax.tree.map(lambda part: part[chosen[step]], observed)
            return some.error_of(decoder(self.latents(decoder, initial_poses, code), some.points))

        start = jnp.zeros((len(initial_poses.position), decoder.geometry.tangent_size + self.context))
        return descend(error, start, steps, self.settings.rate)

    def latents(self, decoder: EquivariantField, initial_poses: Pose, code: Float[Array, "latents code"]) -> Latents:
        tangents, contexts = jnp.split(code, [decoder.geometry.tangent_size], axis=1)
        start = Latents(initial_poses, jnp.ones_like(contexts))
        return advance(decoder.geometry, start, LatentChange(POSE_SHARE * tangents, contexts))
