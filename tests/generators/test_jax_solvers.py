"""Each JAX solver against the reference, from the same starts."""

import jax
import numpy as np
import pytest
from enfpde.generators._dedalus import import_dedalus, on_grid
from enfpde.generators.shallow_water import SECOND

from enfpde.data.problem import load_problem

pytestmark = pytest.mark.optimised


def relative_mse(found, reference):
    return np.mean((found - reference) ** 2, axis=(-1, -2)) / np.mean(reference**2, axis=(-1, -2))


@pytest.mark.parametrize(
    ("name", "equation", "frames"),
    [
        ("heat-plane", {}, 20),
        ("navier-stokes", {}, 20),
        pytest.param("heat-sphere", {"latitudes": 32}, 20, marks=pytest.mark.dedalus),
        pytest.param("shallow-water", {"latitudes": 32, "first_frame": 0}, 2, marks=pytest.mark.dedalus),
    ],
)
def test_the_last_frame_is_the_references(name, equation, frames):
    problem = load_problem(name, equation)
    starts = [problem.sample(np.random.default_rng(seed), "train") for seed in range(2)]
    reference = np.stack([problem.solve(start, frames) for start in starts])
    assert relative_mse(problem.solve_batch(starts, frames), reference)[..., -1].max() < 1e-4


def test_a_flow_too_fast_for_long_steps_takes_the_references():
    problem = load_problem("navier-stokes", {"resolution": 32, "dt": 0.1, "first_frame": 0})
    slow = problem.sample(np.random.default_rng(0), "train")
    starts = [slow, 2.5 * np.cos(2 * np.pi * problem.grid().axes["x"]) + slow]
    reference = np.stack([problem.solve(start, 12) for start in starts])
    assert relative_mse(problem.solve_batch(starts, 12), reference)[..., -1].max() < 1e-4


@pytest.mark.dedalus
def test_the_unstable_jet_agrees_over_one_frame_from_the_same_state():
    """The instability magnifies any difference, so whole trajectories part."""
    from enfpde.generators._jax.shallow_water import Layer, Scheme

    d3, problem = import_dedalus(), load_problem("shallow-water", {})
    solver, u, h = problem.start_solver(problem.sample(np.random.default_rng(0), "train"))
    states = []
    for steps in problem.steps_before_each(2):
        for _ in range(steps):
            solver.step(problem.dt * SECOND)
        states.append(np.stack([on_grid(field) for field in (-d3.div(d3.skew(u)), d3.div(u), h)]))
    scheme, (before, after) = Scheme(Layer(*problem.constants)), states
    found = jax.jit(lambda fields: scheme.fields(scheme.stepper(steps)(scheme.state(*fields))))(before)
    assert relative_mse(before[0], after[0]) > 0.1
    assert relative_mse(found, after[[0, 2]]).max() < 1e-4
