"""Training the paper's model: reconstruction, then dynamics with the decoder frozen, then both."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from operator import itemgetter
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from pydantic import Field

from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.model import Drivers, Sample, Sizes
from enfpde.models.base import ModelKind, resumed
from enfpde.models.codes import Autodecoding
from enfpde.models.data import Stretch, TrainingData, stack
from enfpde.models.paper.latents import Latents
from enfpde.models.paper.model import PaperArchitecture, PaperModel
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, SampledPhaseSettings

VAL_WINDOWS = 32
AUTODECODED_VAL_FRAMES = 4  # each takes hundreds of steps


class PaperSettings(PaperArchitecture):
    observed_points: int = Field(256, ge=1, le=2**16)  # that the encoder sees while it learns
    encoded_points: int = Field(4096, ge=1, le=2**20)  # that it sees on val, and in starts that are encoded once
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
    learn_decoder = _autodecode if settings.encoder.kind == "autodecoding" else _meta_learn
    model, starts = learn_decoder(settings, data, trainer, resumed(model, earlier))
    frozen = FrozenDecoder(settings.dynamics, data, model, settings.encoded_points, trainer, starts)
    model = trainer.train(frozen, model)
    return trainer.train(Joint(settings.joint, data, model, settings.encoded_points, settings.observed_points), model)


def _meta_learn(
    settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel
) -> tuple[PaperModel, dict[int, Latents]]:
    phase = Reconstruction(settings.reconstruction, settings.observed_points, settings.encoded_points, data)
    return trainer.train(phase, model), {}


def _autodecode(
    settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel
) -> tuple[PaperModel, dict[int, Latents]]:
    """With the latents that the first frames of the windows have learned."""
    phase = Autodecoding(settings.reconstruction, data, settings.autodecoding.rate, AUTODECODED_VAL_FRAMES)
    shape = len(model.constellation.spacing), data.geometry.tangent_size + settings.context
    model, codes = trainer.train(phase, phase.start(model, shape))
    starts = jax.device_get(model.latents_of(codes[:, 0]))
    return model, {index: jax.tree.map(itemgetter(row), starts) for row, index in enumerate(phase.indices)}


@dataclass
class Reconstruction(AbstractPhase[PaperModel]):
    """Encode some points of a frame and score others. The gradient passes through the encoder's own gradients."""

    settings: SampledPhaseSettings
    observed_points: int
    encoded_points: int
    data: TrainingData

    name = "reconstruction"

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", 1)))

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Sample]:
        stretches = (self.data.draw("train", rng, 1) for _ in range(self.settings.batch))
        return stack([self._example(stretch, self.observed_points, rng) for stretch in stretches])

    def loss(self, model: PaperModel, batch: tuple[Sample, Sample]) -> Loss:
        error = jax.vmap(_reconstruction_error, (None, 0, 0))(model, *batch).mean()
        return error, error

    def validate(self, model: PaperModel) -> float:
        return float(np.mean([_reconstruction_error(model, *example) for example in self._val_examples]))

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Sample]]:
        rng = np.random.default_rng(0)
        return [self._example(self.data.draw("val", rng, 1), self.encoded_points, rng) for _ in range(VAL_WINDOWS)]

    def _example(self, stretch: Stretch, observed: int, rng: np.random.Generator) -> tuple[Sample, Sample]:
        (frame,) = stretch.frames
        return self.data.sample(frame, observed, rng), self.data.sample(frame, self.settings.points, rng)


@dataclass
class AbstractRolloutPhase(AbstractPhase[PaperModel]):
    """Scores the decoded forecast from the first frame of a window."""

    settings: SampledPhaseSettings
    data: TrainingData
    before: PaperModel  # as the phase finds it
    encoded_points: int

    def __post_init__(self) -> None:
        self.windows = self.data.windows("train", self.data.horizon)
        self.settings = self.settings.capped(len(self.windows))

    def validate(self, model: PaperModel) -> float:
        pairs = zip(self._val_starts(model), self._val_examples, strict=True)
        return float(np.mean([_rollout_error(model, start, truth, self._frames) for start, (_, truth) in pairs]))

    def _val_starts(self, model: PaperModel) -> list[Latents]:
        return [model.encode(seen) for seen, _ in self._val_examples]

    def _mean_error(self, model: PaperModel, starts: Latents, truth: Truth) -> Loss:
        error = jax.vmap(lambda start, truth: _rollout_error(model, start, truth, self._frames))(starts, truth).mean()
        return error, error

    @cached_property
    def _frames(self) -> int:
        """How far to integrate. Uneven windows may last longer than their count of frames."""
        every = (
            window for split in ("train", "val") for window in self.data.windows(split, self.data.horizon).spread()
        )
        return ceil(max(np.ptp(window.times) for window in every) / self.data.normaliser.world.frame_interval - 1e-4)

    @cached_property
    def _val_examples(self) -> list[tuple[Sample, Truth]]:
        rng, stretches = np.random.default_rng(0), self.data.spread("val", VAL_WINDOWS, self.data.horizon)
        return [self._example("val", stretch, self.encoded_points, rng) for stretch in stretches]

    def _example(self, split: str, stretch: Stretch, observed: int, rng: np.random.Generator) -> tuple[Sample, Truth]:
        return self.data.sample(stretch.frames[0], observed, rng), self._truth(split, stretch, rng)

    def _truth(self, split: str, stretch: Stretch, rng: np.random.Generator) -> Truth:
        frames = stretch.frames if np.isfinite(stretch.frames[0]).any() else np.nan * stretch.frames
        samples = stack([self.data.sample(frame, self.settings.points, rng) for frame in frames])
        return Truth(samples, stretch.times.clip(max=self._frames), self.data.drivers(self.before, split, stretch))


@dataclass
class FrozenDecoder(AbstractRolloutPhase):
    trainer: Trainer
    starts: dict[int, Latents]  # by window, as far as they are known

    name = "dynamics"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Latents, Truth]:
        indices = rng.integers(len(self.windows), size=self.settings.batch).tolist()
        truth = [self._truth("train", self._stretch(index), rng) for index in indices]
        return stack([self._start(index) for index in indices]), stack(truth)

    def loss(self, model: PaperModel, batch: tuple[Latents, Truth]) -> Loss:
        return self._mean_error(model, *batch)

    def _stretch(self, index: int) -> Stretch:
        return self.data.stretch("train", index, self.data.horizon)

    def _start(self, index: int) -> Latents:
        if index not in self.starts:
            frame, rng = self._stretch(index).frames[0], self.trainer.rng("starts", index)
            observed = self.data.sample(frame, self.encoded_points, rng)
            self.starts[index] = jax.device_get(self.before.encode(observed))
        return self.starts[index]

    def _val_starts(self, model: PaperModel) -> list[Latents]:
        return self._frozen_val_starts

    @cached_property
    def _frozen_val_starts(self) -> list[Latents]:
        return super()._val_starts(self.before)


@dataclass
class Joint(AbstractRolloutPhase):
    observed_points: int

    name = "joint"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder, model.dynamics

    def batch(self, rng: np.random.Generator) -> tuple[Sample, Truth]:
        stretches = (self.data.draw("train", rng, self.data.horizon) for _ in range(self.settings.batch))
        return stack([self._example("train", stretch, self.observed_points, rng) for stretch in stretches])

    def loss(self, model: PaperModel, batch: tuple[Sample, Truth]) -> Loss:
        observed, truth = batch
        return self._mean_error(model, jax.vmap(model.encode)(observed), truth)


@jax.jit
def _reconstruction_error(model: PaperModel, observed: Sample, truth: Sample) -> Float[Array, ""]:
    return truth.error_of(model.decoder(model.encode(observed), jnp.asarray(truth.points)))


@eqx.filter_jit
def _rollout_error(model: PaperModel, start: Latents, truth: Truth, frames: int) -> Float[Array, ""]:
    states = model.evolve(start, truth.drivers, jnp.asarray(truth.times), frames)
    return truth.frames.error_of(jax.vmap(model.decoder)(states, jnp.asarray(truth.frames.points)))


PAPER = ModelKind(PaperSettings, PaperArchitecture, train_paper_model, empty_paper_model)
