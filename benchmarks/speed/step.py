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
from timing import evaluation_of, race, rounded

from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training.dynamics import LatentRollout
from enfpde.models.anchored.training.latents import EncodedFrames
from enfpde.models.data import TrainingData
from enfpde.training.devices import Replicas
from enfpde.training.feed import load
from enfpde.training.loop import Trainer
from enfpde.training.program import Program

SIDE = 1024
REPEATS, STEPS = 20, 25


def measure():
    evaluation = evaluation_of("navier-stokes")
    fitted = evaluation.fitted
    settings = AnchoredSettings(**evaluation.run.settings["anchored"])
    model = fitted.forecaster.model
    data = TrainingData(evaluation.dataset, fitted.geometry, fitted.normaliser, 0.0, fitted.bounds[0] == 0)
    with TemporaryDirectory() as folder:
        trainer = Trainer(Path(folder), 0, "fit.anchored")
        encoded = EncodedFrames(model.space.basis, data, trainer, settings.ridge, 1, True, False)
        phases = (LatentRollout(name, getattr(settings, name), encoded) for name in ("one_step", "multi_step"))
        return {phase.name: _rate(phase, model.dynamics) for phase in phases}


def _rate(phase, dynamics):
    arrays, skeleton = eqx.partition(dynamics, eqx.is_array)
    replicas = Replicas(1)
    data = phase.prepare()
    program = Program(phase, skeleton, replicas)
    data = replicas.copied(data._replace(examples=load(data.examples)))
    state = program.start(phase.trainable(dynamics), jnp.int32(phase.settings.steps))
    state = state._replace(best_val=jnp.ones(()))  # so that no check is due
    arguments = replicas.copied((arrays, data, np.uint32(0), state, np.int32(STEPS)))
    start = time.perf_counter()
    compiled = replicas.compiled(program.advance, arguments)
    compiling = time.perf_counter() - start
    square = jnp.ones((SIDE, SIDE))
    operations = _operations(jax.make_jaxpr(partial(program.step, dynamics))(data, jax.random.key(0), state).jaxpr)
    times = race(lambda: compiled(*arguments), lambda: jnp.matmul(square, square, precision="highest"), REPEATS)
    products = STEPS * operations / 2 / SIDE**3
    return {
        "operations": operations,
        "seconds to compile": rounded(compiling),
        "seconds": {key: rounded(seconds / STEPS) for key, seconds in times["our seconds"].items()},
        "host's GFLOP/s": rounded(2e-9 * SIDE**3 / times["peer seconds"]["median"]),
        "share of it": {key: rounded(ratio * products) for key, ratio in times["times faster"].items()},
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
