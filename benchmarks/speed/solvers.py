"""`generate` with each solver, as a whole command of 256 trajectories and with nothing compiled before.

A command that would take many minutes is run at two smaller counts, and the line through them is followed to 256.
"""

from functools import partial
from tempfile import TemporaryDirectory

from timing import command, rounded, seconds

COUNT = 256
SMALLER = {
    ("navier-stokes", "reference"): (4, 24),
    ("heat-sphere", "reference"): (2, 12),
    ("shallow-water", "reference"): (1, 3),
    ("shallow-water", "jax"): (3, 15),
}


def measure():
    figures = {}
    for problem in ("heat-plane", "navier-stokes", "heat-sphere", "shallow-water"):
        reference, jax = (_whole(problem, solver) for solver in ("reference", "jax"))
        figures[problem] = {"reference": reference, "jax": jax, "times faster": rounded(reference[COUNT] / jax[COUNT])}
    return figures


def _whole(problem, solver):
    """Seconds by the count of trajectories."""
    times = {count: _seconds(problem, solver, count) for count in SMALLER.get((problem, solver), [COUNT])}
    if COUNT not in times:
        (few, short), (more, long) = times.items()
        times[COUNT] = short + (long - short) * (COUNT - few) / (more - few)
    return {count: rounded(value) for count, value in times.items()}


def _seconds(problem, solver, count):
    counts = (f"--set=generate.{key}" for key in (f"train={count}", "val=0", "test=0"))
    with TemporaryDirectory() as folder:
        line = "generate", problem, "--solver", solver, "--workers", 1, "--workdir", folder, *counts
        return seconds(partial(command, *line, JAX_COMPILATION_CACHE_DIR=folder))
