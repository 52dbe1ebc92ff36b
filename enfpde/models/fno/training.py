"""Training the operator on pairs of frames."""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from enfpde.inference.model import Drivers, Sample, frames_spanned
from enfpde.models.base import ModelKind, loader, resumed
from enfpde.models.data import TrainingData
from enfpde.models.fno.model import Fno, FnoArchitecture, at_times
from enfpde.training.feed import gathered, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, PhaseSettings

VAL_WINDOWS = 8


class FnoSettings(FnoArchitecture):
    one_step: PhaseSettings = PhaseSettings(steps=6000, batch=2, learning_rate=5e-3)


class Pairs(NamedTuple):
    before: Float[ArrayLike, "*batch nodes channels"]
    after: Sample
    gap: Float[ArrayLike, "*batch"]
    drivers: Drivers


@dataclass
class OneStep(AbstractPhase[Fno]):
    settings: PhaseSettings
    data: TrainingData
    before: Fno

    name = "one_step"

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", 2)))

    def trainable(self, model: Fno) -> PyTree:
        return model.operator

    def prepare(self) -> PhaseData:
        data = self.data
        tables = data.table("train", 2), data.table("val", data.horizon, VAL_WINDOWS)
        train, val = ((data.frames(each), each.times, data.drivers(self.before, each)) for each in tables)
        self._val_frames = frames_spanned(np.sort(tables[1].times, axis=None))
        return PhaseData(train, data.weights, (load(val), data.weights))

    def batch(self, examples: PyTree, weights: Float[Array, " nodes"], key: PRNGKeyArray) -> Pairs:
        frames, times, drivers = gathered(examples)
        before, after = frames[:, 0], frames[:, 1]
        after = jnp.where(jnp.isfinite(before).any(axis=(1, 2), keepdims=True), after, np.nan)
        return Pairs(jnp.nan_to_num(before), Sample.of(np.zeros((len(after), 0)), after, weights), times[:, 1], drivers)

    def loss(self, model: Fno, batch: Pairs) -> Loss:
        errors = jax.vmap(lambda pair: pair.after.error_of(model.step(pair.before, pair.drivers, 0.0, pair.gap)))(batch)
        return jnp.sqrt(errors + 1e-12).mean(), errors.mean()

    def validate(self, model: Fno, val: PyTree) -> Float[Array, ""]:
        def error(example: tuple[Array, Array, Drivers]) -> Float[Array, ""]:
            frames, times, drivers = example
            forecast = at_times(model.evolve(jnp.nan_to_num(frames[0]), drivers, self._val_frames), times)
            return Sample.of(np.zeros(0), frames, val[1]).error_of(forecast)

        return jax.lax.map(error, gathered(val[0])).mean()


def train_fno(settings: FnoSettings, data: TrainingData, trainer: Trainer, earlier: Fno | None) -> Fno:
    model = Fno(settings, data.geometry, data.sizes, data, trainer.seed)
    if earlier is not None:
        model = eqx.tree_at(lambda model: model.operator, model, resumed(model.operator, earlier.operator))
    return trainer.train(OneStep(settings.one_step, data, model), model)


FNO = ModelKind(
    FnoSettings,
    FnoArchitecture,
    train_fno,
    loader(Fno),
    "width",
    symmetric=False,
    gridded=True,
    frame_values=lambda *_: np.inf,
)
