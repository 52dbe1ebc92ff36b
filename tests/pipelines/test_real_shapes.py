"""Each shipped recipe trains each model for a few steps of every phase, at its real shapes and on every core.

A compiler's faults depend on the shapes and on its threads, so the tiny recipes of other tests cannot show them.
"""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.configuration.recipes import load_recipe, shipped_recipes
from enfpde.models.registry import MODELS, kind_of
from enfpde.training.phase import PhaseSettings

STEPS = 4
TRAJECTORIES = {"train": 4, "val": 2, "test": 1}
TEST_ONLY_SETTINGS = ("JAX_NUM_CPU_DEVICES", "JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS", "OMP_NUM_THREADS", "NPROC")
ON_A_SQUARE_GRID = ("heat-plane", "navier-stokes", "navier-stokes-long")
PAIRS = [
    pytest.param(recipe, model, marks=() if (recipe, model) == ("heat-plane", "paper") else pytest.mark.recipes)
    for recipe in shipped_recipes()
    for model in MODELS
    if model != "gfno" or recipe in ON_A_SQUARE_GRID
]


def run_as_a_user(cli, *arguments):
    environment = {name: value for name, value in os.environ.items() if name not in TEST_ONLY_SETTINGS}
    command = [sys.executable, "-m", "enfpde", *arguments]
    done = subprocess.run(command, cwd=cli.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def phases_of(recipe, model):
    settings = kind_of(model).settings.parse(load_recipe(recipe).fit.get(model, {}), model)
    return [name for name, phase in settings if isinstance(phase, PhaseSettings)]


@pytest.mark.parametrize(("recipe", "model"), PAIRS)
def test_every_phase_runs(shared_cli, recipe, model):
    solver = [] if recipe == "convection" else ["--solver=jax"]
    sizes = [f"--set=generate.{split}={count}" for split, count in TRAJECTORIES.items()]
    run_as_a_user(shared_cli, "generate", recipe, *solver, *sizes)

    steps = [f"--set=fit.{model}.{phase}.steps={STEPS}" for phase in phases_of(recipe, model)]
    run_as_a_user(shared_cli, "fit", recipe, f"--model={model}", f"--name={recipe}-{model}", *steps)
    assert (shared_cli.folder / f"runs/{recipe}-{model}/weights.npz").exists()


def test_the_installed_compiler_adds_up_correctly(optimising):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(3, 3)).astype(np.float32)
    points = rng.normal(size=(40_000, 3)).astype(np.float32)
    squared_lengths = jax.jit(jax.vmap(lambda point: jnp.sum((matrix @ point) ** 2)))(points)
    np.testing.assert_allclose(squared_lengths, np.sum((points @ matrix.T) ** 2, axis=1), rtol=1e-3, atol=1e-3)
