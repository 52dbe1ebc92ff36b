"""What the parts share."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import jax
import numpy as np
import xarray as xr

import enfpde
from enfpde.stages.evaluate import Evaluation
from enfpde.workspace.shelves import Workspace

ENFPDE = (sys.executable, "-m", "enfpde")
WORKSPACE = Workspace(Path())

jax.config.update("jax_enable_compilation_cache", False)  # so that a first call shows the time to compile


def rounded(value):
    return float(f"{value:.3g}")


def spread(values):
    return {"median": rounded(median(values)), "least": rounded(min(values)), "most": rounded(max(values))}


def seconds(work):
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(ours, peer, repeats):
    """They take turns, so that a busy machine slows both. The first calls compile, and stand apart."""
    (our_first, peer_first), *pairs = [(seconds(ours), seconds(peer)) for _ in range(repeats + 1)]
    return {"first seconds": {"ours": rounded(our_first), "peer": rounded(peer_first)}} | compared(pairs)


def compared(pairs):
    """Return the spreads of some pairs of seconds, ours and a peer's, and of their ratios."""
    return {
        "our seconds": spread([pair[0] for pair in pairs]),
        "peer seconds": spread([pair[1] for pair in pairs]),
        "times faster": spread([theirs / own for own, theirs in pairs]),
    }


def command(*arguments, program=ENFPDE, **environment):
    line = [*program, *map(str, arguments)]
    return subprocess.run(line, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def generated(problem):
    return enfpde.generate(problem, solver="reference" if problem == "convection" else "jax")


def evaluation_of(problem, settings=None, name=None):
    """The run, ready to score."""
    model = enfpde.fit(generated(problem), name=name, settings=settings)
    return Evaluation.of(WORKSPACE.runs.finished(str(model.path)), WORKSPACE.datasets.finished(problem), WORKSPACE)


def starts_and_leads(evaluation, count):
    """Return the first frames of some training trajectories, and the leads of all their frames."""
    train = xr.open_zarr(evaluation.dataset.path, group="train", chunks=None)
    return train.isel(trajectory=slice(count), time=[0]).load(), train.time.values - train.time.values[0]


def t_in(evaluation, split):
    forecaster = evaluation.fitted.forecaster.means_only()
    cases = evaluation.cases.of(split, 1.0)
    errors = [forecaster.forecast(*case[:2], case.grid.coordinates).mean - case.truth for case in cases]
    return float(np.mean(np.square(errors, dtype=float)[:, : evaluation.dataset.horizon]))
