"""Training the form `operator`, and sizing its error bars."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from enfpde.data.windows import evenly
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.models.anchored.settings import OperatorSettings
from enfpde.models.anchored.steady.forecaster import Design
from enfpde.models.anchored.steady.network import OperatorNetwork
from enfpde.models.anchored.steady.operator import Canvas, OperatorModel
from enfpde.models.anchored.steady.process import SteadyModel
from enfpde.models.anchored.steady.study import Case, Study
from enfpde.models.anchored.steady.waves import filter_count
from enfpde.training.feed import SharedRows, gather_rows, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData

CHECKED_VALUES = 2**20  # in the fields of val that a check looks at
ERROR_HEAD_WEIGHT = 0.01  # of its loss, which keeps it from setting off the clipping of the gradient


class Examples(NamedTuple):
    designs: Design
    anomalies: Float[Any, "designs points channels"]  # in the network's unit, with NaN in the gaps


@dataclass
class OperatorPhase(AbstractPhase[tuple[OperatorNetwork, Canvas]]):
    settings: OperatorSettings
    study: Study
    model: OperatorModel
    name: str = "operator"

    def trainable(self, model: tuple[OperatorNetwork, Canvas]) -> PyTree:
        return model[0]

    def prepare(self) -> PhaseData:
        checked = evenly(self.study.cases("val"), max(CHECKED_VALUES // self.model.mean.size, 8))
        return PhaseData(self._examples(self.study.cases("train")), None, load(self._examples(checked)))

    def batch(self, examples: Examples, common: None, key: PRNGKeyArray) -> Examples:
        return gather_rows(examples)

    def loss(self, model: tuple[OperatorNetwork, Canvas], batch: Examples) -> Loss:
        def of_one(example: Examples) -> Loss:
            network, canvas = model
            anomaly, log_error = canvas.apply(network, example.designs)
            known = jnp.isfinite(example.anomalies)
            errors = anomaly - jnp.nan_to_num(example.anomalies)
            mse = jnp.mean(errors**2, where=known)
            misjudged = abs(log_error - jnp.log(jax.lax.stop_gradient(abs(errors)) + 1e-7))
            # The root keeps the gradient's size as the error falls.
            return jnp.sqrt(mse + 1e-14) + ERROR_HEAD_WEIGHT * jnp.mean(misjudged, where=known), mse

        return jax.tree.map(jnp.nanmean, jax.lax.map(of_one, batch))  # a third quicker than `vmap` on a CPU

    def validate(self, model: tuple[OperatorNetwork, Canvas], val: Examples) -> Float[Array, ""]:
        network, canvas = model
        examples = gather_rows(val)
        anomalies, _ = jax.lax.map(lambda design: canvas.apply(network, design), examples.designs)
        return jnp.mean((anomalies - examples.anomalies) ** 2, where=jnp.isfinite(examples.anomalies))

    def _examples(self, cases: list[Case]) -> Examples:
        def column(read: Any) -> Any:
            return SharedRows(lambda rows: read([cases[row] for row in rows]), np.arange(len(cases)))

        study = self.study
        parameters = column(lambda some: study.designs(some).parameters)
        static = column(lambda some: study.designs(some).static)
        anomalies = column(lambda some: (study.fields(some) - self.model.mean) / self.model.spread)
        return Examples(Design(parameters, static), anomalies)


def untrained_operator(settings: OperatorSettings, study: Study, process: SteadyModel, seed: int) -> OperatorModel:
    """Return a model that predicts the mean field. It takes its statistics from the fitted Gaussian `process`."""
    data = study.data
    spread = np.sqrt(np.mean(process.fields**2, axis=(0, 1))) + np.float32(1e-12)
    canvas = Canvas.of(data.grid, data.support, process.mean)
    design = jax.tree.map(lambda part: part[0], study.designs([("train", 0)]))
    inputs = len(eqx.filter_eval_shape(canvas.inputs, design))
    functions = filter_count(len(data.grid.axes))
    network = OperatorNetwork(inputs, len(spread), settings.width, settings.layers, functions, key=jax.random.key(seed))
    return OperatorModel(data.geometry, process.kriging, network, process.mean, spread, spread)


def train_operator(
    settings: OperatorSettings, study: Study, model: OperatorModel, trainer: Trainer, checked: list[Case]
) -> tuple[OperatorModel, float]:
    """Return the model trained further and calibrated on the `checked` designs, and its MSE on them."""
    normaliser = study.data.normaliser
    phase = OperatorPhase(settings.capped(study.data.count("train")), study, model)
    network, _ = trainer.train(phase, (model.network, model.canvas(normaliser)))
    model = replace(model, network=network)

    predict = model.predictor(normaliser)
    predictions = [predict(Design(*design)) for design in zip(*study.designs(checked), strict=True)]
    means, variances = map(np.stack, zip(*predictions, strict=True))
    errors = means - study.fields(checked)
    factor = np.nanquantile(abs(errors) / np.sqrt(variances), 0.9, axis=(0, 1)) / HALF_WIDTH_90
    return replace(model, error_scale=factor * model.error_scale), float(np.nanmean(errors**2))
