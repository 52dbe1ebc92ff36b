"""Training the paper's model: reconstruction, then dynamics with the decoder frozen, then both."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from pydantic import Field

from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.model import Drivers, Sample, Sizes
from enfpde.models.base import ModelKind, loader, resumed
from enfpde.models.codes import Autodecoding
from enfpde.models.data import Points, TrainingData
from enfpde.models.paper.latents import Latents
from enfpde.models.paper.model import PaperArchitecture, PaperModel
from enfpde.training.feed import Indexed, gathered, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, SampledPhaseSettings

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
    model = trainer.train(FrozenDecoder(settings.dynamics, data, model, settings.encoded_points, starts), model)
    return trainer.train(Joint(settings.joint, data, model, settings.encoded_points, settings.observed_points), model)


def _meta_learn(
    settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel
) -> tuple[PaperModel, Latents | None]:
    phase = Reconstruction(settings.reconstruction, settings.observed_points, settings.encoded_points, data)
    return trainer.train(phase, model), None


def _autodecode(
    settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel
) -> tuple[PaperModel, Latents | None]:
    """With the latents that the first frames of the windows have learned."""
    phase = Autodecoding(settings.reconstruction, data, settings.autodecoding.rate, AUTODECODED_VAL_FRAMES)
    shape = len(model.constellation.spacing), data.geometry.tangent_size + settings.context
    model, codes = trainer.train(phase, phase.start(model, shape))
    return model, jax.device_get(model.latents_of(codes[:, 0]))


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

    def prepare(self) -> PhaseData:
        data, points = self.data, self.data.weighted_points
        val = load(data.frames(data.table("val", 1, VAL_WINDOWS)))
        return PhaseData(data.frames(data.table("train", 1)), points, (val, points))

    def batch(self, frames: Indexed, points: Points, key: PRNGKeyArray) -> tuple[Sample, Sample]:
        return self._samples(frames, points, self.observed_points, key)

    def loss(self, model: PaperModel, batch: tuple[Sample, Sample]) -> Loss:
        error = jax.vmap(partial(_reconstruction_error, model))(batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: tuple[Indexed, Points]) -> Float[Array, ""]:
        samples = self._samples(*val, self.encoded_points, jax.random.key(0))
        return jax.lax.map(partial(_reconstruction_error, model), samples).mean()

    def _samples(self, frames: Indexed, points: Points, observed: int, key: PRNGKeyArray) -> tuple[Sample, Sample]:
        values, (seen_key, scored_key) = frames.whole()[:, 0], jax.random.split(key)
        return points.samples(values, observed, seen_key), points.samples(values, self.settings.points, scored_key)


class Rollouts(NamedTuple):
    frames: Any  # `Rows`, and on the device `Indexed`
    times: Float[ArrayLike, "batch frames"]
    drivers: Drivers


@dataclass
class AbstractRolloutPhase(AbstractPhase[PaperModel]):
    """Scores the decoded forecast from the first frame of a window."""

    settings: SampledPhaseSettings
    data: TrainingData
    before: PaperModel  # as the phase finds it
    encoded_points: int

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", self.data.horizon)))

    def _rollouts(self, split: str, limit: int | None = None) -> Rollouts:
        table = self.data.table(split, self.data.horizon, limit)
        return Rollouts(self.data.frames(table), table.times, self.data.drivers(self.before, table))

    def _truth(self, rollouts: Rollouts, points: Points, key: PRNGKeyArray) -> Truth:
        frames, times, drivers = gathered(rollouts)
        started = jnp.isfinite(frames[:, :1]).any(axis=(2, 3), keepdims=True)
        samples = points.samples(jnp.where(started, frames, np.nan), self.settings.points, key)
        return Truth(samples, times.clip(max=self._frames), drivers)

    def _error(self, model: PaperModel, start: Latents, truth: Truth) -> Float[Array, ""]:
        states = model.evolve(start, truth.drivers, jnp.asarray(truth.times), self._frames)
        return truth.frames.error_of(jax.vmap(model.decoder)(states, jnp.asarray(truth.frames.points)))

    @cached_property
    def _frames(self) -> int:
        """How far to integrate. Uneven windows may last longer than their count of frames."""
        return ceil(max(self.data.table(split, self.data.horizon).times.max() for split in ("train", "val")) - 1e-4)


@dataclass
class FrozenDecoder(AbstractRolloutPhase):
    starts: Latents | None  # of windows at even distances, if autodecoding has found them

    name = "dynamics"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics

    def prepare(self) -> PhaseData:
        # Each start is encoded once, so no more windows take part than the phase will draw.
        count = self.settings.steps * self.settings.batch if self.starts is None else len(self.starts.contexts)
        train, val, points = (
            self._rollouts("train", count),
            self._rollouts("val", VAL_WINDOWS),
            self.data.weighted_points,
        )
        return PhaseData(
            (self.starts or self._encoded(train), train), points, ((self._encoded(val), load(val)), points)
        )

    def batch(self, examples: tuple[Latents, Rollouts], points: Points, key: PRNGKeyArray) -> tuple[Latents, Truth]:
        return examples[0], self._truth(examples[1], points, key)

    def loss(self, model: PaperModel, batch: tuple[Latents, Truth]) -> Loss:
        error = jax.vmap(partial(self._error, model))(*batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: PyTree) -> Float[Array, ""]:
        return jax.lax.map(lambda each: self._error(model, *each), self.batch(val[0], val[1], jax.random.key(0))).mean()

    def _encoded(self, rollouts: Rollouts) -> Latents:
        points, starts = self.data.weighted_points, []
        for index, first in enumerate(rollouts.frames.numbers[:, :1]):
            (frame,) = rollouts.frames.read(first)
            starts.append(self.before.encode(points.sample(frame, self.encoded_points, jax.random.key(index))))
        return jax.tree.map(lambda *parts: np.stack(parts), *starts)


@dataclass
class Joint(AbstractRolloutPhase):
    observed_points: int

    name = "joint"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.decoder, model.encoder, model.dynamics

    def prepare(self) -> PhaseData:
        points = self.data.weighted_points
        return PhaseData(self._rollouts("train"), points, (load(self._rollouts("val", VAL_WINDOWS)), points))

    def batch(self, rollouts: Rollouts, points: Points, key: PRNGKeyArray) -> tuple[Sample, Truth]:
        return self._examples(rollouts, points, self.observed_points, key)

    def loss(self, model: PaperModel, batch: tuple[Sample, Truth]) -> Loss:
        error = jax.vmap(partial(self._error_from_points, model))(batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: tuple[Rollouts, Points]) -> Float[Array, ""]:
        examples = self._examples(*val, self.encoded_points, jax.random.key(0))
        return jax.lax.map(partial(self._error_from_points, model), examples).mean()

    def _examples(self, rollouts: Rollouts, points: Points, observed: int, key: PRNGKeyArray) -> tuple[Sample, Truth]:
        seen_key, truth_key = jax.random.split(key)
        seen = points.samples(rollouts.frames.whole()[:, 0], observed, seen_key)
        return seen, self._truth(rollouts, points, truth_key)

    def _error_from_points(self, model: PaperModel, example: tuple[Sample, Truth]) -> Float[Array, ""]:
        return self._error(model, model.encode(example[0]), example[1])


def _reconstruction_error(model: PaperModel, example: tuple[Sample, Sample]) -> Float[Array, ""]:
    observed, truth = example
    return truth.error_of(model.decoder(model.encode(observed), jnp.asarray(truth.points)))


PAPER = ModelKind(PaperSettings, PaperArchitecture, train_paper_model, loader(empty_paper_model), "latents")
