"""Training the paper's model: reconstruction, then dynamics with the decoder frozen, then both."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from pydantic import Field

from enfpde.geometry.base import AbstractGeometry
from enfpde.model.base import Drivers, Sample, Sizes
from enfpde.model.paper.latents import Latents
from enfpde.model.paper.model import PaperArchitecture, PaperModel
from enfpde.training.data import Stretch, TrainingData, draw_points
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings

VAL_WINDOWS = 32
CACHED_POINTS = 4096  # an encoding that is made once can afford more points


class SampledPhaseSettings(PhaseSettings):
    points: int = Field(ge=1, le=2**16)  # scored in each frame


class PaperSettings(PaperArchitecture):
    observed_points: int = Field(256, ge=1, le=2**16)  # that the encoder sees while it learns
    reconstruction: SampledPhaseSettings
    dynamics: SampledPhaseSettings
    joint: SampledPhaseSettings


class Truth(NamedTuple):
    """What a forecast from a window's first frame is scored on."""

    frames: Sample
    times: Float[ArrayLike, "*batch frames"]
    drivers: Drivers


def empty_paper_model(settings: PaperSettings, geometry: AbstractGeometry, sizes: Sizes) -> PaperModel:
    return PaperModel(geometry, settings, sizes, key=jax.random.key(0))


def train_paper_model(
    settings: PaperSettings, data: TrainingData, trainer: Trainer, earlier: PaperModel | None
) -> PaperModel:
    model = PaperModel(data.geometry, settings, data.sizes, data.variance_profile, key=jax.random.key(trainer.seed))
    if earlier is not None:
        model = jax.tree.unflatten(jax.tree.structure(model), jax.tree.leaves(earlier))
    model = trainer.train(Reconstruction(settings.reconstruction, settings.observed_points, data), model)
    model = trainer.train(FrozenDecoder(settings.dynamics, data, model, trainer), model)
    return trainer.train(Joint(settings.joint, data, model, settings.observed_points), model)


@dataclass
class Reconstruction(AbstractPhase[PaperModel]):
    """Encode some points of a frame and score others. The gradient passes through the encoder's own gradients."""

    settings: SampledPhaseSettings
    observed_points: int
    data: TrainingData

    name = "reconstruction"

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", 1)))

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Sample]:
        stretches = (self.data.draw("train", rng, 1) for _ in range(self.settings.batch))
        return _stack([self._example(stretch, self.observed_points, rng) for stretch in stretches])

    def loss(self, model: PaperModel, batch: tuple[Sample, Sample]) -> Loss:
        error = jax.vmap(_reconstruction_error, (None, 0, 0))(model, *batch).mean()
        return error, error

    def validate(self, model: PaperModel) -> float:
        return float(np.mean([_reconstruction_error(model, *example) for example in self._val_examples]))

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Sample]]:
        rng = np.random.default_rng(0)
        return [self._example(self.data.draw("val", rng, 1), CACHED_POINTS, rng) for _ in range(VAL_WINDOWS)]

    def _example(self, stretch: Stretch, observed: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        (frame,) = stretch.frames
        return _sample(self.data, frame, observed, rng), _sample(self.data, frame, self.settings.points, rng)


@dataclass
class AbstractRolloutPhase(AbstractPhase[PaperModel]):
    """Scores the decoded forecast from the first frame of a window."""

    settings: SampledPhaseSettings
    data: TrainingData
    before: PaperModel  # as the phase finds it

    def __post_init__(self) -> None:
        self.windows = self.data.windows("train", self.data.horizon)
        self.settings = self.settings.capped(len(self.windows))

    def validate(self, model: PaperModel) -> float:
        errors = [_rollout_error(model, model.encode(seen), truth, self._frames) for seen, truth in self._val_examples]
        return float(np.mean(errors))

    def _mean_error(self, model: PaperModel, starts: Latents, truth: Truth) -> Loss:
        error = jax.vmap(lambda start, truth: _rollout_error(model, start, truth, self._frames))(starts, truth).mean()
        return error, error

    @cached_property
    def _frames(self) -> int:
        """How far to integrate. Uneven windows may last longer than their count of frames."""
        every = (
            window for split in ("train", "val") for window in self.data.windows(split, self.data.horizon).spread()
        )
        return ceil(max(np.ptp(window.times) for window in every) / self.data.lens.world.frame_interval - 1e-4)

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Truth]]:
        rng, stretches = np.random.default_rng(0), self.data.spread("val", VAL_WINDOWS, self.data.horizon)
        return [self._example("val", stretch, CACHED_POINTS, rng) for stretch in stretches]

    def _example(self, split: str, stretch: Stretch, observed: int, rng: np.random.Generator) -> tuple[Sample, Truth]:
        return _sample(self.data, stretch.frames[0], observed, rng), self._truth(split, stretch, rng)

    def _truth(self, split: str, stretch: Stretch, rng: np.random.Generator) -> Truth:
        frames = stretch.frames if np.isfinite(stretch.frames[0]).any() else np.nan * stretch.frames
        samples = _stack([_sample(self.data, frame, self.settings.points, rng) for frame in frames])
        static = np.asarray(self.before.summarise(self.data.static(split, stretch.trajectory)))
        return Truth(samples, stretch.times.clip(max=self._frames), Drivers(static, stretch.scalars))


@dataclass
class FrozenDecoder(AbstractRolloutPhase):
    trainer: Trainer

    name = "dynamics"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Latents, Truth]:
        indices = rng.integers(len(self.windows), size=self.settings.batch).tolist()
        truth = [self._truth("train", self.data.read("train", self.windows[index]), rng) for index in indices]
        return _stack([self._start(index) for index in indices]), _stack(truth)

    def loss(self, model: PaperModel, batch: tuple[Latents, Truth]) -> Loss:
        return self._mean_error(model, *batch)

    def _start(self, index: int) -> Latents:
        if index not in self._starts:
            frame = self.data.read("train", self.windows[index]).frames[0]
            observed = _sample(self.data, frame, CACHED_POINTS, self.trainer.rng("starts", index))
            self._starts[index] = jax.device_get(self.before.encode(observed))
        return self._starts[index]

    @cached_property
    def _starts(self) -> dict[int, Latents]:
        return {}


@dataclass
class Joint(AbstractRolloutPhase):
    observed_points: int

    name = "joint"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder, model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Truth]:
        stretches = (self.data.draw("train", rng, self.data.horizon) for _ in range(self.settings.batch))
        return _stack([self._example("train", stretch, self.observed_points, rng) for stretch in stretches])

    def loss(self, model: PaperModel, batch: tuple[Sample, Truth]) -> Loss:
        observed, truth = batch
        return self._mean_error(model, jax.vmap(model.encode)(observed), truth)


@jax.jit
def _reconstruction_error(model: PaperModel, observed: Sample, truth: Sample) -> Float[Array, ""]:
    return _mse(model.decoder(model.encode(observed), jnp.asarray(truth.points)), truth)


@eqx.filter_jit
def _rollout_error(model: PaperModel, start: Latents, truth: Truth, frames: int) -> Float[Array, ""]:
    states = model.evolve(start, truth.drivers, jnp.asarray(truth.times), frames)
    return _mse(jax.vmap(model.decoder)(states, jnp.asarray(truth.frames.points)), truth.frames)


def _mse(decoded: Float[Array, "*frames points channels"], truth: Sample) -> Float[Array, ""]:
    return jnp.sum(truth.weights * (decoded - truth.values) ** 2) / jnp.maximum(jnp.sum(truth.weights), 1)


def _sample(
    data: TrainingData, frame: Float[np.ndarray, "points channels"], count: int, rng: np.random.Generator
) -> Sample:
    chosen = draw_points(rng, data.weights * np.isfinite(frame).any(axis=1), count)
    return Sample.of(data.points[chosen], frame[chosen])


def _stack(examples: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *examples)
