"""How soon `enfpde fit` on navier-stokes reaches the error that FNO has after a quarter of an hour."""

from functools import partial
from tempfile import TemporaryDirectory

import fno
from timing import command, evaluation_of, generated, rounded, seconds, spread, t_in

FNO_SECONDS, REPEATS = 900, 3
STEPS = (2000, 2500, 3000, 4000, 6000, 9000)
SHORT = {  # what suits a fit of a few thousand steps, chosen on val
    "placements": 2,
    "basis.steps": 30,
    "one_step.batch": 4,
    "one_step.momentum": 0.98,
    "one_step.learning_rate": 1e-2,
    "multi_step.steps": 0,
}


def measure():
    peer = fno.error_after(FNO_SECONDS, "seconds", generated("navier-stokes").encoding["source"])
    steps = next(steps for steps in STEPS if _t_in(steps, "val") <= peer["val t_in"])
    with TemporaryDirectory() as cache:
        settings = (f"--set={key}={value}" for key, value in _settings(steps).items())
        line = "fit", "navier-stokes", "--name=timed", "--overwrite", *settings
        first, *later = (seconds(partial(command, *line, JAX_COMPILATION_CACHE_DIR=cache)) for _ in range(REPEATS + 1))
    return {
        "fno": {"seconds": FNO_SECONDS, **peer},
        "ours": {"steps": steps, "val t_in": _t_in(steps, "val"), "t_in": _t_in(steps, "test")},
        "first seconds": rounded(first),
        "seconds": spread(later),
        "share of fno's time": spread([each / FNO_SECONDS for each in later]),
    }


def _settings(steps):
    return {f"fit.anchored.{key}": value for key, value in (SHORT | {"one_step.steps": steps}).items()}


def _t_in(steps, split):
    return rounded(t_in(evaluation_of("navier-stokes", _settings(steps), name=f"steps-{steps}"), split))
