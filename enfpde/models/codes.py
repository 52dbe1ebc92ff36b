"""Training a decoder with no encoder: every training frame has a code of its own, which learns too."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from enfpde.inference.model import Sample
from enfpde.models.data import TrainingData, TrainingPoints, draw_points
from enfpde.training.feed import Indexed
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, SampledPhaseSettings

MAX_WINDOWS = 8192
VAL_POINTS = 2048  # of a frame, on which a check on val is scored


class Autodecoded(Protocol):
    @property
    def decoder(self) -> PyTree: ...

    def code_of(self, observed: Sample) -> Float[Array, "..."]: ...

    def decode_codes(
        self, codes: Float[Array, "codes ..."], points: Float[ArrayLike, "points dim"]
    ) -> Float[Array, "codes points channels"]: ...


class Coded(NamedTuple):
    model: Any  # an `Autodecoded`
    codes: Float[Array, "windows frames ..."]


@dataclass
class Autodecoding(AbstractPhase[Coded]):
    """A batch is whole windows, all at the same points."""

    settings: SampledPhaseSettings
    data: TrainingData
    code_rate: float
    val_frames: int
    most_windows: int = MAX_WINDOWS

    name = "reconstruction"
    batch_axes = (0, None, 0, 0)

    def __post_init__(self) -> None:
        self.windows = self.data.table("train", self.data.horizon, self.most_windows)  # that get codes
        self.settings = self.settings.capped(self.windows.frames.size)

    def start(self, model: Autodecoded, code_shape: tuple[int, ...]) -> Coded:
        return Coded(model, jnp.zeros((*self.windows.frames.shape, *code_shape)))

    def trainable(self, coded: Coded) -> PyTree:
        return coded.model.decoder, coded.codes

    def optimiser(self) -> optax.GradientTransformation:
        # A code's gradient is zero between its turns. That lowers the running mean square, and lengthens the steps.
        wait = max(len(self.windows.frames) / self.settings.batch, 1)
        rate = self.code_rate / wait**0.5
        parts = {"decoder": super().optimiser(), "codes": optax.adam(rate, b1=0, b2=1 - 0.1 / wait, eps=1e-12)}
        return optax.partition(parts, ("decoder", "codes"))

    def prepare(self) -> PhaseData:
        points = self.data.weighted_points
        frames = jnp.asarray(self.data.spread("val", self.val_frames, 1)[:, 0])
        val = [points.samples(frames, VAL_POINTS, key) for key in jax.random.split(jax.random.key(0))]
        return PhaseData((np.arange(len(self.windows.frames)), self.data.frames(self.windows)), points, val)

    def batch(
        self, examples: tuple[Int[Array, " batch"], Indexed], points: TrainingPoints, key: PRNGKeyArray
    ) -> PyTree:
        chosen = draw_points(jnp.asarray(points.weights), self.settings.points, key)
        positions, values, weights = Sample.of(jnp.asarray(points.positions)[chosen], examples[1].at(chosen))
        return examples[0], positions, values, weights / jnp.maximum(jnp.mean(weights), 1e-12)

    def loss(self, coded: Coded, batch: PyTree) -> Loss:
        rows, positions, values, weights = batch
        decoded = coded.model.decode_codes(coded.codes[rows].reshape(-1, *coded.codes.shape[2:]), positions)
        error = jnp.mean(weights * (decoded.reshape(values.shape) - values) ** 2)
        return error, error

    def validate(self, coded: Coded, val: list[Sample]) -> Float[Array, ""]:
        def error(example: list[Sample]) -> Float[Array, ""]:
            seen, truth = example
            return truth.error_of(coded.model.decode_codes(coded.model.code_of(seen)[None], truth.points)[0])

        return jax.lax.map(error, val).mean()
