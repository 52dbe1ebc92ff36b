"""The training step's rate of matrix products, against that of one large product."""

import time
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params
from timing import fitted, race, rounded

from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training.dynamics import LatentRollout
from enfpde.models.anchored.training.latents import EncodedData
from enfpde.models.data import TrainingData
from enfpde.training.devices import Sharding
from enfpde.training.loop import Trainer
from enfpde.training.update import clipped, compiled_update, update

SIDE = 1024
REPEATS = 100


def measure():
    evaluation = fitted("navier-stokes")
    contents, settings = evaluation.contents, AnchoredSettings(**evaluation.run.settings["anchored"])
    model, data = (
        contents.forecaster.model,
        TrainingData(evaluation.dataset, contents.geometry, contents.normaliser, 0.0),
    )
    with TemporaryDirectory() as folder:
        encoded = EncodedData(model.space.basis, data, Trainer(Path(folder), 0), settings.ridge, 1, True, False)
        phases = (LatentRollout(name, getattr(settings, name), encoded) for name in ("one_step", "multi_step"))
        return {phase.name: _rate(phase, model.dynamics) for phase in phases}


def _rate(phase, dynamics):
    batch, optimiser, weights = phase.batch(np.random.default_rng(0)), clipped(phase), phase.trainable(dynamics)
    sharding = Sharding(batch)
    arguments = *sharding.copied((weights, optimiser.init(weights))), sharding.split(batch), 1.0, jnp.zeros(())
    start, (arrays, rest) = time.perf_counter(), eqx.partition(dynamics, eqx.is_array)
    compiled = compiled_update(phase, dynamics, optimiser, sharding, arguments)
    compiling, square = time.perf_counter() - start, jnp.ones((SIDE, SIDE))
    operations = _operations(jax.make_jaxpr(partial(update, phase, optimiser, rest))(arrays, *arguments).jaxpr)
    times = race(lambda: compiled(*arguments), lambda: jnp.matmul(square, square, precision="highest"), REPEATS)
    return {
        "operations": operations,
        "seconds to compile": rounded(compiling),
        "seconds": times["our seconds"],
        "host's GFLOP/s": rounded(2e-9 * SIDE**3 / times["peer seconds"]["median"]),
        "share of it": {key: rounded(ratio * operations / 2 / SIDE**3) for key, ratio in times["times faster"].items()},
    }


def _operations(jaxpr):
    """Multiplications and additions in matrix products, the optimiser's too. Nothing else counts."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * prod(equation.invars[0].aval.shape[i] for i in contracted)
        total += equation.params.get("length", 1) * sum(map(_operations, jaxprs_in_params(equation.params)))
    return total
