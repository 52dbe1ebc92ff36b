"""Meta-learning the field: encode some points of a frame, and score others."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from enfpde.inference.model import Sample
from enfpde.models.data import TrainingData, TrainingPoints
from enfpde.models.paper.model import PaperModel
from enfpde.models.paper.training.settings import PaperSettings
from enfpde.training.feed import Indexed, load
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, SampledPhaseSettings

VAL_FRAMES = 23  # a prime, so that at even distances they fall all through the trajectories

Task = tuple[Sample, Sample]  # observed and scored


class Reconstruction(AbstractPhase[PaperModel]):
    """The gradient passes through the encoder's own gradients."""

    name = "reconstruction"
    settings: SampledPhaseSettings

    def __init__(self, paper: PaperSettings, data: TrainingData) -> None:
        self.paper = paper
        self.data = data
        self.settings = paper.reconstruction.capped(len(data.windows("train", 1)))
        self._spacing = float(data.geometry.constellation(paper.latents, data.variance_profile).spacing.min())

    def trainable(self, model: PaperModel) -> PyTree:
        return *model.decoder.network, model.encoder

    def prepare(self) -> PhaseData:
        data = self.data
        points = data.weighted_points
        val = load(data.frames(data.table("val", 1, VAL_FRAMES)))
        return PhaseData(data.frames(data.table("train", 1)), points, (val, points))

    def batch(self, frames: Indexed, points: TrainingPoints, key: PRNGKeyArray) -> Task:
        points_key, placement_key = jax.random.split(key)
        tasks = self._tasks(frames, points, self.paper.observed_points, points_key)
        if self.paper.placements == 1:
            return tasks
        return jax.vmap(self._placed)(tasks, jax.random.split(placement_key, self.settings.batch))

    def loss(self, model: PaperModel, batch: Task) -> Loss:
        error = jax.vmap(partial(_error, model))(batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: tuple[Indexed, TrainingPoints]) -> Float[Array, ""]:
        tasks = self._tasks(*val, self.paper.encoded_points, jax.random.key(0))
        return jax.lax.map(partial(_error, model), tasks).mean()

    def _tasks(self, frames: Indexed, points: TrainingPoints, observed: int, key: PRNGKeyArray) -> Task:
        values = frames.whole()[:, 0]
        seen_key, scored_key = jax.random.split(key)
        return points.samples(values, observed, seen_key), points.samples(values, self.settings.points, scored_key)

    def _placed(self, task: Task, key: PRNGKeyArray) -> Task:
        move = jax.vmap(self.data.geometry.random_placement(key, self._spacing).move_point)
        observed, scored = (sample._replace(points=move(jnp.asarray(sample.points))) for sample in task)
        return observed, scored


def _error(model: PaperModel, task: Task) -> Float[Array, ""]:
    observed, scored = task
    return scored.error_of(model.decoder(model.encode(observed), jnp.asarray(scored.points)))
