"""Training the paper's model: reconstruction, then dynamics with the decoder frozen, then both."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from pydantic import Field

from enfpde.geometry.base import AbstractGeometry
from enfpde.model.base import Sample
from enfpde.model.paper.latents import Latents
from enfpde.model.paper.model import PaperArchitecture, PaperModel
from enfpde.training.data import Frames, TrainingData, draw_points
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

VAL_TRAJECTORIES = 32
CACHED_POINTS = 4096  # an encoding that is made once can afford more points


class SampledPhaseSettings(PhaseSettings):
    points: int = Field(ge=1, le=2**16)  # scored in each frame


class PaperSettings(PaperArchitecture):
    observed_points: int = Field(256, ge=1, le=2**16)  # that the encoder sees while it learns
    reconstruction: SampledPhaseSettings
    dynamics: SampledPhaseSettings
    joint: SampledPhaseSettings


def empty_paper_model(settings: PaperSettings, geometry: AbstractGeometry, channels: int) -> PaperModel:
    return PaperModel(geometry, settings, channels, key=jax.random.key(0))


def train_paper_model(settings: PaperSettings, data: TrainingData, trainer: Trainer) -> PaperModel:
    key = jax.random.key(trainer.seed)
    model = PaperModel(data.geometry, settings, data.channels, data.variance_profile, key=key)
    model = trainer.train(Reconstruction(settings.reconstruction, settings.observed_points, data), model)
    model = trainer.train(FrozenDecoder(settings.dynamics, data, model, trainer), model)
    return trainer.train(Joint(settings.joint, settings.observed_points, data), model)


@dataclass
class Reconstruction(AbstractPhase[PaperModel]):
    """Encode some points of a frame and score others. The gradient passes through the encoder's own gradients."""

    settings: SampledPhaseSettings
    observed_points: int
    data: TrainingData

    name = "reconstruction"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Sample]:
        indices = rng.integers(self.data.count("train"), size=self.settings.batch)
        return _stack([self._example(self.data.read("train", index), self.observed_points, rng) for index in indices])

    def loss(self, model: PaperModel, batch: tuple[Sample, Sample]) -> Loss:
        error = jax.vmap(_reconstruction_error, (None, 0, 0))(model, *batch).mean()
        return error, error

    def validate(self, model: PaperModel) -> float:
        return float(np.mean([_reconstruction_error(model, *example) for example in self._val_examples]))

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Sample]]:
        rng = np.random.default_rng(0)
        return [self._example(frames, CACHED_POINTS, rng) for frames in self.data.stream("val", VAL_TRAJECTORIES)]

    def _example(self, frames: Frames, observed: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        frame = frames[rng.integers(len(frames))]
        return _sample(self.data, frame, observed, rng), _sample(self.data, frame, self.settings.points, rng)


class AbstractRolloutPhase(AbstractPhase[PaperModel]):
    """Scores the decoded forecast from frame 0."""

    settings: SampledPhaseSettings
    data: TrainingData

    def validate(self, model: PaperModel) -> float:
        errors = [_rollout_error(model, model.encode(observed), truth) for observed, truth in self._val_examples]
        return float(np.mean(errors))

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Sample]]:
        rng = np.random.default_rng(0)
        return [self._example(frames, CACHED_POINTS, rng) for frames in self.data.stream("val", VAL_TRAJECTORIES)]

    def _example(self, frames: Frames, observed: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        return _sample(self.data, frames[0], observed, rng), self._truth(frames, rng)

    def _truth(self, frames: Frames, rng: np.random.Generator) -> Sample:
        return _stack([_sample(self.data, frame, self.settings.points, rng) for frame in frames])


@dataclass
class FrozenDecoder(AbstractRolloutPhase):
    settings: SampledPhaseSettings
    data: TrainingData
    frozen: PaperModel
    trainer: Trainer

    name = "dynamics"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Latents, Sample]:
        indices = rng.integers(self.data.count("train"), size=self.settings.batch)
        truth = _stack([self._truth(self.data.read("train", index), rng) for index in indices])
        return jax.tree.map(lambda part: part[indices], self._starts), truth

    def loss(self, model: PaperModel, batch: tuple[Latents, Sample]) -> Loss:
        error = jax.vmap(_rollout_error, (None, 0, 0))(model, *batch).mean()
        return error, error

    @cached_property
    def _starts(self) -> Latents:
        rng, first_frames = self.trainer.rng("starts"), self.data.stream("train", frames=1)
        samples = (_sample(self.data, frame, CACHED_POINTS, rng) for (frame,) in first_frames)
        return _stack([jax.device_get(self.frozen.encode(sample)) for sample in samples])


@dataclass
class Joint(AbstractRolloutPhase):
    settings: SampledPhaseSettings
    observed_points: int
    data: TrainingData

    name = "joint"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder, model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Sample]:
        indices = rng.integers(self.data.count("train"), size=self.settings.batch)
        return _stack([self._example(self.data.read("train", index), self.observed_points, rng) for index in indices])

    def loss(self, model: PaperModel, batch: tuple[Sample, Sample]) -> Loss:
        error = jax.vmap(lambda observed, truth: _rollout_error(model, model.encode(observed), truth))(*batch).mean()
        return error, error


@jax.jit
def _reconstruction_error(model: PaperModel, observed: Sample, truth: Sample) -> Float[Array, ""]:
    return _mse(model.decoder(model.encode(observed), jnp.asarray(truth.points)), truth)


@jax.jit
def _rollout_error(model: PaperModel, start: Latents, truth: Sample) -> Float[Array, ""]:
    frames = jnp.shape(truth.points)[0]
    states = model.evolve(start, jnp.arange(frames, dtype=jnp.float32), frames - 1)
    return _mse(jax.vmap(model.decoder)(states, jnp.asarray(truth.points)), truth)


def _mse(decoded: Float[Array, "*frames points channels"], truth: Sample) -> Float[Array, ""]:
    return jnp.sum(truth.weights * (decoded - truth.values) ** 2) / jnp.maximum(jnp.sum(truth.weights), 1)


def _sample(
    data: TrainingData, frame: Float[np.ndarray, "points channels"], count: int, rng: np.random.Generator
) -> Sample:
    chosen = draw_points(rng, data.weights, count)
    return Sample.of(data.points[chosen], frame[chosen])


def _stack(examples: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *examples)
