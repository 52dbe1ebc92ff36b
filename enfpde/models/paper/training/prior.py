"""Measuring the prior on the latents, once the encoder has learned."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.data.windows import MISSING
from enfpde.models.data import TrainingData, TrainingPoints
from enfpde.models.paper.encoder import MetaEncoder
from enfpde.models.paper.model import PaperModel
from enfpde.models.paper.prior import Changes, LatentPrior
from enfpde.models.paper.training.settings import PaperSettings

LARGEST_STATE = 2048  # values, whose covariance is stored whole
FRAMES_PER_VALUE = 4  # that the covariance is estimated from, if there are so many
FRAMES_AT_ONCE = 64  # which bounds the memory


def learn_prior(model: PaperModel, settings: PaperSettings, data: TrainingData) -> LatentPrior | None:
    """Return the prior, unless it is not wanted, or the training frames are too few to show it."""
    size = len(model.constellation.spacing) * (data.geometry.tangent_size + settings.context)
    numbers = np.unique(data.table("train", 1, FRAMES_PER_VALUE * size).frames)
    numbers = numbers[numbers != MISSING]
    is_measurable = size <= min(LARGEST_STATE, len(numbers) * len(model.motions.shift))
    if not (settings.prior and is_measurable and isinstance(model.encoder, MetaEncoder)):
        return None
    measured = [
        _encode(model, data.weighted_points, frame, settings.encoded_points)
        for some in np.array_split(numbers, -(-len(numbers) // FRAMES_AT_ONCE))
        for frame in data.read("train", some)
        if np.isfinite(frame).any()
    ]
    changes, errors = map(np.stack, zip(*measured, strict=True))
    # A frame that is read at all of its points is never sparse, however small the grid.
    fewer_than = min(settings.observed_points, len(data.support) // 2)
    return LatentPrior.of(changes, errors.mean(axis=0), model.constellation, fewer_than)


@eqx.filter_jit
def _encode(
    model: PaperModel, points: TrainingPoints, frame: Array, count: int
) -> tuple[Changes, Float[Array, " channels"]]:
    """Return the sum of the encoder's steps on a frame, and the MSE that is left at other points."""
    assert isinstance(model.encoder, MetaEncoder)
    observed, scored = (points.sample(frame, count, jax.random.key(seed)) for seed in (0, 1))
    latents, steps = model.encoder.descend(model.decoder, model.constellation.poses, observed)
    squares = scored.weights * (model.decoder(latents, jnp.asarray(scored.points)) - scored.values) ** 2
    return jnp.concatenate(steps, axis=-1).sum(axis=0), squares.sum(0) / jnp.maximum(jnp.sum(scored.weights, 0), 1)
