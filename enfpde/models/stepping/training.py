"""Training an operator on pairs of frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Grid
from enfpde.inference.model import Drivers, Sample, frames_spanned
from enfpde.inference.normaliser import Normaliser
from enfpde.models.base import ModelKind, Stored, resume_from
from enfpde.models.data import TrainingData
from enfpde.models.stepping.base import AbstractOperator, NodeChannels, Nodes
from enfpde.models.stepping.model import GridModel, at_times
from enfpde.training.checkpoints import restore_leaves
from enfpde.training.feed import gather_rows, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, PhaseSettings

VAL_WINDOWS = 8  # few, so that scoring on val stays cheap


class Pairs(NamedTuple):
    before: Float[ArrayLike, "*batch nodes channels"]
    after: Sample
    gap: Float[ArrayLike, "*batch"]
    drivers: Drivers


@dataclass
class OneStep(AbstractPhase[GridModel]):
    settings: PhaseSettings
    data: TrainingData
    before: GridModel

    name = "one_step"

    def __post_init__(self) -> None:
        self.settings = self.settings.capped(len(self.data.windows("train", 2)))

    def trainable(self, model: GridModel) -> PyTree:
        return model.learned

    def prepare(self) -> PhaseData:
        data = self.data
        tables = data.table("train", 2), data.table("val", data.horizon, VAL_WINDOWS)
        train, val = ((data.frames(each), each.times, data.drivers(self.before, each)) for each in tables)
        self._val_frames = frames_spanned(np.sort(tables[1].times, axis=None))
        return PhaseData(train, data.weights, (load(val), data.weights))

    def batch(self, examples: PyTree, weights: Float[Array, " nodes"], key: PRNGKeyArray) -> Pairs:
        frames, times, drivers = gather_rows(examples)
        before = frames[:, 0]
        after = frames[:, 1]
        after = jnp.where(jnp.isfinite(before).any(axis=(1, 2), keepdims=True), after, np.nan)
        return Pairs(jnp.nan_to_num(before), Sample.of(np.zeros((len(after), 0)), after, weights), times[:, 1], drivers)

    def loss(self, model: GridModel, batch: Pairs) -> Loss:
        errors = jax.vmap(lambda pair: pair.after.error_of(model.step(pair.before, pair.drivers, 0.0, pair.gap)))(batch)
        return jnp.sqrt(errors + 1e-12).mean(), errors.mean()

    def validate(self, model: GridModel, val: PyTree) -> Float[Array, ""]:
        def error(example: tuple[Array, Array, Drivers]) -> Float[Array, ""]:
            frames, times, drivers = example
            forecast = at_times(model.evolve(jnp.nan_to_num(frames[0]), drivers, self._val_frames), times)
            return Sample.of(np.zeros(0), frames, val[1]).error_of(forecast)

        return jax.lax.map(error, gather_rows(val[0])).mean()


def stepping_kind(
    settings: type[Settings],
    architecture: type[Settings],
    operator: Callable[..., AbstractOperator],
    lack: Callable[[Grid], str | None] = lambda grid: None,
) -> ModelKind:
    """Describe a model that steps a grid.

    `settings` has the phase `one_step`. `operator` is made from them, `Nodes`, `NodeChannels` and a key.
    """

    def untrained(chosen: Settings, geometry: AbstractGeometry, normaliser: Normaliser, seed: int) -> GridModel:
        sizes = normaliser.sizes
        grid = normaliser.study_area.grid
        nodes = normaliser.embed(grid.coordinates).reshape(*grid.shape, -1)
        ports = NodeChannels(
            sizes.channels, sizes.scalars + sizes.static, len(geometry.domain.chart(jnp.zeros(geometry.domain.dim)))
        )
        observed = np.isfinite(normaliser.study_area.climate.mean).astype(np.float32)
        return GridModel(geometry, nodes, observed, operator(chosen, Nodes.of(grid), ports, key=jax.random.key(seed)))

    def train(chosen: Any, data: TrainingData, trainer: Trainer, earlier: GridModel | None) -> GridModel:
        model = untrained(chosen, data.geometry, data.normaliser, trainer.seed)
        if earlier is not None:
            model = eqx.tree_at(lambda model: model.operator, model, resume_from(model.operator, earlier.operator))
        return trainer.train(OneStep(chosen.one_step, data, model), model)

    def load(
        chosen: Settings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored, form: str | None
    ) -> GridModel:
        return restore_leaves(stored, {"model": untrained(chosen, geometry, normaliser, 0)})["model"]

    return ModelKind(
        settings,
        architecture,
        train,
        load,
        size_setting="width",
        symmetric=False,
        lack=lack,
        frame_values=lambda *_: np.inf,
        build=partial(untrained, seed=0),
    )


def lack_of_a_grid(grid: Grid) -> str | None:
    return "a grid, and these points are scattered" if grid.mesh else None
