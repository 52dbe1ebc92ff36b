"""`Model.forecast` on the full grid, beside FNO, exponax and Dedalus, and with many starts or a faulty reading."""

from functools import partial
from itertools import product

import exponax
import fno
import jax
import numpy as np
from enfpde.generators._jax.navier_stokes import Flow, stepper
from enfpde.generators._jax.stepping import trajectory
from enfpde.generators.shallow_water import SECOND
from timing import evaluation_of, race, rounded, seconds, starts_and_leads, t_in

import enfpde
from enfpde.data.problem import load_problem

REPEATS = 20
STARTS = 64
GRIDS = range(22, 33)
STEPS = (2, 3, 4, 5)


def measure():
    evaluation = evaluation_of("navier-stokes")
    forecast, starts, frames = _ours(evaluation)
    first = starts.isel(trajectory=0)
    ours = partial(forecast, first, std=False)
    with_error_bars = partial(forecast, first)
    start = first.vorticity.values
    learned = partial(fno.forecast, fno.build(), start, frames)
    return {
        "fno": race(ours, learned, REPEATS),
        "fno, against ours with error bars": race(with_error_bars, learned, REPEATS),
        "exponax": _beside_exponax(evaluation, ours, start),
        "dedalus on shallow-water": _beside_dedalus("shallow-water", SECOND),
        "dedalus on convection": _beside_dedalus("convection", 1),
        f"one start, against {STARTS}": race(ours, partial(forecast, starts, std=False), repeats=5),
        "navier-stokes, against the same with a reading set aside": _beside_a_fault("navier-stokes"),
        "convection, against the same with a reading set aside": _beside_a_fault("convection"),
    }


def _ours(evaluation):
    """Return the forecast of a whole trajectory as a function of its start, some starts, and its number of frames."""
    starts, leads = starts_and_leads(evaluation, STARTS)
    return partial(enfpde.load(evaluation.run.path).forecast, leads=leads), starts, len(leads)


def _beside_a_fault(name):
    forecast, starts, _ = _ours(evaluation_of(name))
    sound = starts.isel(trajectory=0)
    faulty = sound.copy(deep=True)
    values = next(iter(faulty.data_vars.values())).values
    values.flat[values.size // 3] += 10 * values.std()
    return race(partial(forecast, sound), partial(forecast, faulty), repeats=5)


def _beside_exponax(evaluation, ours, start):
    solver, matched = _matching_exponax(evaluation)
    return matched | race(ours, lambda: np.asarray(solver(start)), REPEATS)


def _matching_exponax(evaluation):
    """The quickest grid and step whose t_in on val is at most ours."""
    truth = np.stack([case.truth.reshape(-1, 64, 64) for case in evaluation.cases.of("val", 1.0)])
    bar = t_in(evaluation, "val")
    passing = []
    for grid, steps in product(GRIDS, STEPS):
        if not any(grid >= other["grid"] and steps >= other["steps"] for _, other in passing):
            solver = jax.jit(partial(_exponax_forecast, grid, steps, truth.shape[1]))
            errors = np.stack([solver(frames[:1]) for frames in truth]) - truth
            if (error := np.mean(np.square(errors[:, : fno.HORIZON], dtype=float))) <= bar:
                passing.append((solver, {"grid": grid, "steps": steps, "t_in": rounded(error), "ours": rounded(bar)}))
    return min(passing, key=lambda each: min(seconds(partial(each[0], truth[0, :1])) for _ in range(REPEATS)))


def _exponax_forecast(grid, steps, frames, start):
    problem = load_problem("navier-stokes", {})
    advance = stepper(Flow(grid, problem.viscosity, problem.forcing), 1.0, steps)
    spectra = trajectory(lambda same: same, advance, exponax.fft(exponax.map_between_resolutions(start, grid)), frames)
    return exponax.map_between_resolutions(exponax.ifft(spectra[:, 0], num_spatial_dims=2, num_points=grid), 64)


def _beside_dedalus(name, time_unit):
    problem = load_problem(name, {})
    forecast, starts, frames = _ours(evaluation_of(name))
    ours = partial(forecast, starts.isel(trajectory=0), std=False)
    solver, *_ = problem.start_solver(problem.sample(np.random.default_rng(0), "val"))
    steps = sum(problem.steps_before_each(frames)[1:])
    return race(ours, lambda: [solver.step(problem.dt * time_unit) for _ in range(steps)], repeats=3)
