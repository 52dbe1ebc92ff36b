"""Solve a problem from many random starts, into a dataset."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from loky import cpu_count
from pydantic import Field

from enfpde.console import notice, progress
from enfpde.data.clock import Clock
from enfpde.data.dataset import Dataset
from enfpde.data.grid import Grid, block_means
from enfpde.data.store import SPLITS, Layout, StoreWriter, create_store
from enfpde.errors import ComputationError, InputError
from enfpde.problem import AbstractProblem, failure_in, load_problem, source_digest
from enfpde.recipes import Recipe
from enfpde.settings import Seed, Settings, Tree, require_same
from enfpde.stages.workers import as_finished, worker_pool
from enfpde.stages.workspace import Workspace, create_folder, locked

MAX_TRAJECTORIES = 1_000_000
MAX_TRAJECTORY_VALUES = 2**29
HOW_TO_GET_DEDALUS = (
    "Run `make install` in the enfpde checkout. Or, by hand: install FFTW and MPI (on Debian: libfftw3-dev "
    "libfftw3-mpi-dev libopenmpi-dev openmpi-bin), then `CC=mpicc pip install dedalus`; "
    "or `conda install -c conda-forge dedalus`."
)


class GenerateSettings(Settings):
    problem: str
    train: int = Field(ge=0, le=MAX_TRAJECTORIES)
    val: int = Field(ge=0, le=MAX_TRAJECTORIES)
    test: int = Field(ge=0, le=MAX_TRAJECTORIES)
    frames: int = Field(ge=2, le=100_000)
    horizon: int = Field(10, ge=2)
    pool: int = Field(1, ge=1)
    seed: Seed = 0
    equation: Tree = Field(default_factory=dict)


@dataclass(frozen=True)
class GeneratePlan:
    """A request for a dataset, checked."""

    recipe: Recipe
    settings: GenerateSettings
    source: str  # the problem's name, or the path of its file

    @property
    def problem(self) -> AbstractProblem:
        """Loaded anew in each worker, because a class from a user's file cannot be sent there."""
        return load_problem(self.source, self.settings.equation)

    @property
    def counts(self) -> dict[str, int]:
        return {split: getattr(self.settings, split) for split in SPLITS}

    @property
    def record(self) -> Tree:
        resolved = self.settings.model_dump() | {"equation": self.problem.model_dump(mode="json")}
        if self.source.endswith(".py"):
            resolved["source"] = source_digest(Path(self.source))
        return {"recipe": self.recipe.source, "preset": self.recipe.preset, "generate": resolved}

    @property
    def layout(self) -> Layout:
        grid = self.problem.grid()
        axes = dict(grid.axes)
        for axis in list(axes)[:2]:
            axes[axis] = block_means(axes[axis], self.settings.pool, 0)
        problem = self.problem
        return Layout(Grid(grid.geometry, axes), Clock(problem.time_unit), problem.frame_interval, problem.fields)


def plan_generate(recipe: Recipe) -> GeneratePlan:
    settings = GenerateSettings.parse(recipe.generate, "generate")
    own = settings.problem.endswith(".py")
    plan = GeneratePlan(
        recipe, settings, str(Path(recipe.source).parent / settings.problem) if own else settings.problem
    )
    problem, shape = plan.problem, plan.problem.grid().checked().shape
    if any(size % settings.pool or size == settings.pool for size in shape[:2]):
        raise InputError(f"generate.pool = {settings.pool} must divide {shape[:2]} and leave two cells or more.")
    if prod(shape) * settings.frames * len(problem.fields) > MAX_TRAJECTORY_VALUES:
        raise InputError(
            f"A trajectory may hold {MAX_TRAJECTORY_VALUES:,} values. Lower generate.frames or the resolution."
        )
    if not any(plan.counts.values()):
        raise InputError("generate.train, generate.val and generate.test are all 0. Ask for a trajectory.")
    return plan


def generate(
    plan: GeneratePlan,
    workspace: Workspace,
    name: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Dataset:
    path = workspace.datasets.path_for(plan.recipe.dataset_name if name is None else name)
    if not overwrite and _is_done(path, plan):
        notice(f"The dataset {path} is done already.")
        return Dataset(path)

    workers = min(workers or cpu_count(), sum(plan.counts.values()))
    with worker_pool(workers) as pool:
        solver = {
            "name": plan.problem.solver,
            "version": pool.submit(solver_version, plan.source, plan.settings.equation).result(),
        }
        with locked(path):
            if overwrite or not path.exists():
                attributes = {"symmetry": plan.problem.symmetry, "settings": plan.record, "solver": solver}
                times = dict.fromkeys(SPLITS, plan.problem.times(plan.settings.frames))
                create_folder(path, partial(create_store, layout=plan.layout, times=times, attributes=attributes))
            elif _is_done(path, plan):  # another command may have come first
                return Dataset(path)
            store = StoreWriter(path)
            store.begin(plan.counts, plan.record)
            missing = list(dict.fromkeys((split, index) for split, index, _ in store.missing()))
            total = sum(plan.counts.values())
            done = total - len(missing)
            notice(f"Solving {len(missing)} of {total} trajectories with {solver['name']} into {path}.")
            solved = as_finished(pool, partial(_solve, plan), missing, workers)
            with progress(plan.settings.problem, total, done) as update:
                for count, ((split, index), frames) in enumerate(solved, done + 1):
                    _require_finite(frames, split, index, plan.problem)
                    store.write(split, index, frames)
                    update(count)
            store.finish()
    return Dataset(path)


def solver_version(source: str, equation: Tree) -> str:
    """To be run in a worker: loading the solver is the only sure test that it works."""
    problem = load_problem(source, equation)
    try:
        import_module(problem.solver_module)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second when it finds no MPI
        remedy = HOW_TO_GET_DEDALUS if problem.solver == "dedalus" else "Install enfpde again."
        raise InputError(f"The solver {problem.solver.capitalize()} cannot be loaded ({error}). {remedy}") from None
    return metadata.version(problem.solver)


def _is_done(path: Path, plan: GeneratePlan) -> bool:
    """Also refuses a dataset that the plan does not merely continue or enlarge."""
    if not path.exists():
        return False
    dataset = Dataset(path)
    if dataset.imported:
        raise InputError(f"{path} holds imported data. Choose another --name, or discard it with --overwrite.")
    stored: dict[str, Any] = dataset.settings["generate"]
    enlarged = stored | {split: max(stored[split], count) for split, count in plan.counts.items()}
    require_same(
        f"The dataset {path}",
        {"preset": dataset.settings["preset"], "generate": enlarged},
        {"preset": plan.recipe.preset, "generate": plan.record["generate"]},
    )
    return enlarged == stored and dataset.fingerprint is not None


def _solve(plan: GeneratePlan, trajectory: tuple[str, int]) -> Float[np.ndarray, "channels frames *space"]:
    (split, index), settings, problem = trajectory, plan.settings, plan.problem
    rng = np.random.default_rng([settings.seed, SPLITS.index(split), index])
    with np.errstate(all="ignore"):  # a blow-up is reported once, by the caller
        try:
            frames = np.asarray(problem.solve(problem.sample(rng, split), settings.frames))
        except Exception as error:
            failure = failure_in(Path(plan.source), error)
            raise ComputationError(f"{plan.source} failed on trajectory {index} of {split}. {failure}") from error
        if frames.shape != (shape := (len(problem.fields), settings.frames, *problem.grid().shape)):
            raise InputError(f"{plan.source}: solve gave the shape {frames.shape}, not (fields, frames, …) = {shape}.")
        return block_means(block_means(frames, settings.pool, 2), settings.pool, 3).astype(np.float32)


def _require_finite(frames: Float[np.ndarray, "..."], split: str, index: int, problem: AbstractProblem) -> None:
    if not np.isfinite(frames).all():
        raise ComputationError(
            f"The solver returned NaN or infinity in trajectory {index} of the {split} split; the finished "
            f"trajectories are kept. The step is probably too long: try --set generate.equation.dt="
            f"{problem.dt / 2:g} with a new --name, or with --overwrite."
        )
