"""Meta-SGD: a few gradient steps on the reconstruction error, from shared latents and at learned rates."""

from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry, Pose
from enfpde.inference.model import Sample
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import LatentChange, Latents, advance

POINTS_AT_ONCE = 2048  # which bounds the memory


class EncoderSettings(Settings):
    kind: Literal["meta-learning", "autodecoding"] = "meta-learning"  # the others here are for the first
    steps: int = Field(3, ge=1, le=20)
    # The rates before learning, per latent: more latents each see a smaller share of the error.
    context_rate: float = Field(1.25, gt=0)
    pose_rate: float = Field(0.0075, gt=0)
    quadrature: bool = True  # whether a reading counts by the share of the domain that it stands for


class MetaEncoder(eqx.Module):
    """Meta-SGD (Li et al., 2017): a few steps down the reconstruction error, which training can differentiate.

    All latents share one initial context and one set of rates, and pose steps are in the pose's own frame. Anything
    less would single out a latent or a direction, and break the symmetry.

    Args:
        geometry: The domain and its symmetry.
        latents: How many there are.
        context: Values in each latent's context.
        **settings: `steps`, `context_rate` and `pose_rate`, as under `fit.paper.encoder`.

    Example:
        >>> encoder = nn.MetaEncoder(geometry, latents=4, context=4, steps=1)
        >>> encoder(field, poses, readings).contexts.shape
        (4, 4)
    """

    steps: int = eqx.field(static=True)
    initial_context: Float[Array, " context"]
    log_context_rates: Float[Array, " context"]
    log_pose_rates: Float[Array, " tangent"]

    def __init__(self, geometry: AbstractGeometry, latents: int, context: int, **settings: Any) -> None:
        chosen = EncoderSettings.parse(settings, "MetaEncoder")
        self.steps = chosen.steps
        self.initial_context = jnp.ones(context)
        self.log_context_rates = jnp.log(chosen.context_rate * latents * jnp.ones(context))
        self.log_pose_rates = jnp.log(chosen.pose_rate * latents * jnp.ones(geometry.tangent_size))

    def __call__(self, decoder: EquivariantField, initial_poses: Pose, observed: Sample) -> Latents:
        """Return the latents whose field fits `observed`. Weights that sum to less than one shorten the steps."""
        return self.descend(decoder, initial_poses, observed)[0]

    def start(self, initial_poses: Pose) -> Latents:
        """Return the latents from which every frame's encoding starts."""
        return Latents(initial_poses, jnp.tile(self.initial_context, (len(initial_poses.position), 1)))

    def descend(self, decoder: EquivariantField, initial_poses: Pose, observed: Sample) -> tuple[Latents, LatentChange]:
        """Return the latents, and the steps that led to them along a first axis."""
        count = len(initial_poses.position)
        rates = LatentChange(jnp.exp(self.log_pose_rates), jnp.exp(self.log_context_rates))
        no_change = jax.tree.map(lambda rate: jnp.zeros((count, len(rate))), rates)
        total_weight = jnp.maximum(jnp.sum(observed.weights), 1)
        chunks = _chunks(observed)
        # As in training, whose second derivative is far slower through a loop.
        few_points = jnp.shape(chunks.points)[0] == 1

        def error(change: LatentChange, latents: Latents, chunk: Sample) -> Float[Array, ""]:
            decoded = decoder(advance(decoder.geometry, latents, change), jnp.asarray(chunk.points))
            return jnp.sum(chunk.weights * (decoded - chunk.values) ** 2) / total_weight

        def take_step(latents: Latents, _: None) -> tuple[Latents, LatentChange]:
            _, slopes = jax.lax.scan(
                lambda _, chunk: (None, jax.grad(error)(no_change, latents, chunk)), None, chunks, unroll=few_points
            )
            step = jax.tree.map(lambda rate, slope: -rate * slope.sum(0), rates, slopes)
            return advance(decoder.geometry, latents, step), step

        return jax.lax.scan(take_step, self.start(initial_poses), length=self.steps, unroll=few_points)


def _chunks(sample: Sample) -> Sample:
    """Equal parts along a new first axis, padded with points of no weight."""
    points = jnp.shape(sample.points)[0]
    count = -(-points // POINTS_AT_ONCE)
    padding = ((0, -points % count), (0, 0))
    return jax.tree.map(lambda part: jnp.pad(part, padding).reshape(count, -1, part.shape[-1]), sample)
