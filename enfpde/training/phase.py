"""A phase of training: which weights learn, from what, and how they are judged."""

from abc import ABC, abstractmethod
from math import ceil
from typing import Generic, Self, TypeVar

import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from pydantic import Field, model_validator

from enfpde.settings import Settings

MAX_BATCH_POINTS = 2**22

Model = TypeVar("Model")
Loss = tuple[Float[Array, ""], Float[Array, ""]]  # what is minimised, and the MSE that is logged


class PhaseSettings(Settings):
    steps: int = Field(ge=0, le=10**8)
    batch: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0)
    passes: float | None = Field(None, gt=0)  # over the data, after which it stops short of `steps`

    def capped(self, examples: int) -> Self:
        if self.passes is None:
            return self
        return self.model_copy(update={"steps": min(self.steps, ceil(self.passes * examples / self.batch))})

    def schedule(self) -> optax.Schedule:
        warm_up = min(self.steps // 10, 100)
        return optax.warmup_cosine_decay_schedule(self.learning_rate / 100, self.learning_rate, warm_up, self.steps)


class SampledPhaseSettings(PhaseSettings):
    points: int = Field(ge=1, le=2**16)  # scored in each frame

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.batch * self.points > MAX_BATCH_POINTS:
            raise ValueError(f"batch × points may be {MAX_BATCH_POINTS:,}. Lower one of them.")
        return self


class AbstractPhase(ABC, Generic[Model]):
    """Leave costly preparation to a cached property: a phase that is done already is built but never run."""

    name: str
    settings: PhaseSettings
    divisible = True  # whether a batch is a stack of examples, which devices can share

    @abstractmethod
    def trainable(self, model: Model) -> PyTree:
        """The parts of the model that learn."""

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> PyTree: ...

    @abstractmethod
    def loss(self, model: Model, batch: PyTree) -> Loss: ...

    @abstractmethod
    def validate(self, model: Model) -> float:
        """An MSE on the val split."""

    def optimiser(self) -> optax.GradientTransformation:
        return optax.adam(self.settings.schedule(), b2=0.99)
