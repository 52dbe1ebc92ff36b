"""Training a decoder with no encoder: every training frame has a code of its own, which learns too."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from enfpde.inference.model import Sample
from enfpde.models.data import Stretch, TrainingData, draw_points
from enfpde.training.phase import AbstractPhase, Loss, SampledPhaseSettings

MAX_WINDOWS = 8192
VAL_POINTS = 2048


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

    name = "reconstruction"

    def __post_init__(self) -> None:
        available = len(self.data.windows("train", self.data.horizon))
        count = min(available, MAX_WINDOWS)
        self.indices = (np.arange(count) * available // count).tolist()  # of the windows that get codes
        self.settings = self.settings.capped(count * self.data.horizon)

    def start(self, model: Autodecoded, code_shape: tuple[int, ...]) -> Coded:
        return Coded(model, jnp.zeros((len(self.indices), self.data.horizon, *code_shape)))

    def stretch(self, row: int) -> Stretch:
        return self.data.stretch("train", self.indices[row], self.data.horizon)

    def trainable(self, coded: Coded) -> PyTree:
        return coded.model.decoder, coded.codes

    def optimiser(self) -> optax.GradientTransformation:
        # A code's gradient is zero between its turns. That lowers the running mean square, and lengthens the steps.
        wait = max(len(self.indices) / self.settings.batch, 1)
        rate = optax.cosine_decay_schedule(self.code_rate / wait**0.5, self.settings.steps)
        parts = {"decoder": super().optimiser(), "codes": optax.adam(rate, b1=0, b2=1 - 0.1 / wait, eps=1e-12)}
        return optax.partition(parts, ("decoder", "codes"))

    def batch(self, rng: np.random.Generator) -> tuple[Int[np.ndarray, " batch"], Sample]:
        rows = rng.integers(len(self.indices), size=self.settings.batch)
        chosen = draw_points(rng, self.data.weights, self.settings.points)
        frames = np.concatenate([self.stretch(row).frames.take(chosen, axis=1) for row in rows])
        return rows, Sample.of(self.data.points[chosen], frames)

    def loss(self, coded: Coded, batch: tuple[Int[Array, " batch"], Sample]) -> Loss:
        rows, truth = batch
        codes = coded.codes[rows].reshape(-1, *coded.codes.shape[2:])
        error = truth.error_of(coded.model.decode_codes(codes, truth.points))
        return error, error

    def validate(self, coded: Coded) -> float:
        model = coded.model
        errors = [
            truth.error_of(model.decode_codes(model.code_of(seen)[None], truth.points)[0])
            for seen, truth in self._val_examples
        ]
        return float(np.mean(errors))

    @cached_property
    def _val_examples(self) -> list[list[Sample]]:
        rng = np.random.default_rng(0)
        frames = [self.data.draw("val", rng, 1).frames[0] for _ in range(self.val_frames)]
        return [[self.data.sample(frame, VAL_POINTS, rng) for _ in range(2)] for frame in frames]
