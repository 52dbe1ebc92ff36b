"""A problem's two solvers, as work that can be sent to a worker."""

import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module, metadata

import numpy as np
from jaxtyping import Float

from enfpde.configuration.settings import Tree
from enfpde.data.problem import AbstractProblem, Source, failures_of, load_problem
from enfpde.geometry.grid import block_means
from enfpde.messages.errors import InputError
from enfpde.stages.generate.plan import GeneratePlan

BATCH_POINTS = {"cpu": 2**14, "accelerator": 2**19}  # of the starts that the JAX solver takes at once
MAX_BATCH_VALUES = 2**26
HOW_TO_GET_DEDALUS = (
    "Run `make install` in the enfpde checkout. Or, by hand: install FFTW and MPI (on Debian: libfftw3-dev "
    "libfftw3-mpi-dev libopenmpi-dev openmpi-bin), then `CC=mpicc pip install dedalus`; "
    "or `conda install -c conda-forge dedalus`."
)

Batch = tuple[str, range]  # trajectories of one split

_one_at_a_time = threading.Lock()  # the reference solvers keep state, and a Dask worker may have several threads


def solver_name(problem: AbstractProblem, kind: str) -> str:
    return str(problem.jax_solver) if kind == "jax" else problem.solver


def solver_version(source: Source, equation: Tree, kind: str = "reference") -> str:
    """Load the solver, which is the only sure test that it works, and return its version. It is for a worker."""
    problem = load_problem(source, equation)
    name = solver_name(problem, kind)
    try:
        import_module(name if kind == "jax" else problem.solver_module)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second when it finds no MPI
        remedy = HOW_TO_GET_DEDALUS if name == "dedalus" else "Install enfpde again."
        raise InputError(f"The solver {name.capitalize()} cannot be loaded ({error}). {remedy}") from None
    return metadata.version(name)


def batch_size(plan: GeneratePlan, kind: str) -> int:
    """Return how many trajectories to solve at once. It is for a worker, whose device decides."""
    if kind != "jax" or plan.layout.parameters or plan.has_meshes:  # a batch shares one equation and one grid
        return 1
    import jax

    points = len(plan.problem.grid().coordinates)
    wanted = BATCH_POINTS["cpu" if jax.default_backend() == "cpu" else "accelerator"] // points
    return max(min(wanted, MAX_BATCH_VALUES // (points * plan.settings.frames)), 1)


def solve(plan: GeneratePlan, kind: str, batch: Batch) -> Float[np.ndarray, "batch channels frames *space"]:
    split, indices = batch
    settings = plan.settings
    with np.errstate(all="ignore"):  # a blow-up is reported once, by the caller
        problem = plan.problem_of(split, indices[0])
        starts = [plan.start_of(split, index) for index in indices]
        with failures_of(plan.source, split, indices[0]):
            solver = problem.solve_batch if kind == "jax" else partial(_by_reference, problem)
            frames = np.asarray(solver(starts, settings.frames))
            space = (problem.mesh_for(starts[0]) or plan.problem.grid()).shape
        found = frames.shape[1:]
        shape = (len(problem.fields) + len(problem.forcing_fields), settings.frames, *space)
        if found != shape:
            raise InputError(f"{settings.problem}: solve gave the shape {found}, not (fields, frames, …) = {shape}.")
        for axis in range(3, min(frames.ndim, 5)):
            frames = block_means(frames, settings.pool, axis)
        return frames.astype(np.float32)


def _by_reference(problem: AbstractProblem, starts: Sequence[object], frames: int) -> list[np.ndarray]:
    with _one_at_a_time:
        return [problem.solve(start, frames) for start in starts]
