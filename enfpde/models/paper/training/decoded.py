"""The paper's own objective: the error of the decoded forecast from a window's first frame."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from enfpde.inference.model import Drivers, Sample
from enfpde.models.data import TrainingPoints
from enfpde.models.paper.latents import Latents, flatten_latents
from enfpde.models.paper.model import PaperModel
from enfpde.models.paper.training.encoded import EncodedData
from enfpde.training.feed import Indexed, SharedRows, gather_rows, load
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, SampledPhaseSettings


class DecodedWindows(NamedTuple):
    frames: Any  # `SharedRows`, and on the device `Indexed`
    times: Float[ArrayLike, "batch frames"]
    drivers: Drivers


class Truth(NamedTuple):
    """What a forecast from a window's first frame is scored on."""

    frames: Sample
    times: Float[ArrayLike, "*batch frames"]
    drivers: Drivers


@dataclass
class AbstractDecodedPhase(AbstractPhase[PaperModel]):
    settings: SampledPhaseSettings
    encoded: EncodedData

    def __post_init__(self) -> None:
        self.data = self.encoded.data
        self.settings = self.settings.capped(len(self.data.windows("train", self.data.horizon)))

    def _rollouts(self, split: str) -> DecodedWindows:
        table = self.encoded.table(split)
        return DecodedWindows(self.data.frames(table), table.times, self.data.drivers(self.encoded.model, table))

    def _truth(self, rollouts: DecodedWindows, points: TrainingPoints, key: PRNGKeyArray) -> Truth:
        frames, times, drivers = gather_rows(rollouts)
        started = jnp.isfinite(frames[:, :1]).any(axis=(2, 3), keepdims=True)
        samples = points.samples(jnp.where(started, frames, np.nan), self.settings.points, key)
        return Truth(samples, times.clip(max=self._frames), drivers)

    def _error(self, model: PaperModel, start: Latents, truth: Truth) -> Float[Array, ""]:
        states = model.evolve(start, truth.drivers, jnp.asarray(truth.times), self._frames)
        return truth.frames.error_of(jax.vmap(model.decoder)(states, jnp.asarray(truth.frames.points)))

    @cached_property
    def _frames(self) -> int:
        """How far to integrate. Uneven windows may last longer than their count of frames."""
        return ceil(max(self.encoded.table(split).times.max() for split in ("train", "val")) - 1e-4)


class FrozenDecoder(AbstractDecodedPhase):
    name = "dynamics"

    def trainable(self, model: PaperModel) -> PyTree:
        return model.dynamics.network

    def prepare(self) -> PhaseData:
        train, val = ((self._starts(split), self._rollouts(split)) for split in ("train", "val"))
        return PhaseData(train, points := self.data.weighted_points, (load(val), points))

    def batch(
        self, examples: tuple[Indexed, DecodedWindows], points: TrainingPoints, key: PRNGKeyArray
    ) -> tuple[Latents, Truth]:
        starts = jnp.where(jnp.isnan(flat := examples[0].whole()), flatten_latents(self.encoded.blank), flat)
        return jax.vmap(self.encoded.latents)(starts), self._truth(examples[1], points, key)

    def loss(self, model: PaperModel, batch: tuple[Latents, Truth]) -> Loss:
        error = jax.vmap(partial(self._error, model))(*batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: PyTree) -> Float[Array, ""]:
        batch = self.batch(val[0], val[1], jax.random.key(0))
        return jax.lax.map(lambda example: self._error(model, *example), batch).mean()

    def _starts(self, split: str) -> SharedRows:
        states = self.encoded.paths(split).states
        return SharedRows(states.read, states.numbers[:, 0])


class Joint(AbstractDecodedPhase):
    name = "joint"

    def trainable(self, model: PaperModel) -> PyTree:
        return *model.decoder.network, model.encoder, *model.dynamics.network

    def prepare(self) -> PhaseData:
        points = self.data.weighted_points
        return PhaseData(self._rollouts("train"), points, (load(self._rollouts("val")), points))

    def batch(self, rollouts: DecodedWindows, points: TrainingPoints, key: PRNGKeyArray) -> tuple[Sample, Truth]:
        return self._examples(rollouts, points, self.encoded.settings.observed_points, key)

    def loss(self, model: PaperModel, batch: tuple[Sample, Truth]) -> Loss:
        error = jax.vmap(partial(self._error_from_points, model))(batch).mean()
        return error, error

    def validate(self, model: PaperModel, val: tuple[DecodedWindows, TrainingPoints]) -> Float[Array, ""]:
        examples = self._examples(*val, self.encoded.settings.encoded_points, jax.random.key(0))
        return jax.lax.map(partial(self._error_from_points, model), examples).mean()

    def _examples(
        self, rollouts: DecodedWindows, points: TrainingPoints, observed: int, key: PRNGKeyArray
    ) -> tuple[Sample, Truth]:
        seen_key, truth_key = jax.random.split(key)
        seen = points.samples(rollouts.frames.whole()[:, 0], observed, seen_key)
        return seen, self._truth(rollouts, points, truth_key)

    def _error_from_points(self, model: PaperModel, example: tuple[Sample, Truth]) -> Float[Array, ""]:
        return self._error(model, model.encode(example[0]), example[1])
