"""A request for a dataset, checked before any work starts."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

from pydantic import Field

from enfpde.data.clock import Clock
from enfpde.data.store import SPLITS, Layout
from enfpde.errors import InputError, unknown
from enfpde.geometry.grid import Grid, block_means
from enfpde.problem import AbstractProblem, load_problem, source_digest
from enfpde.recipes import Recipe, portable
from enfpde.settings import Seed, Settings, Tree

SOLVERS = ("reference", "jax")
MAX_TRAJECTORIES = 1_000_000
MAX_TRAJECTORY_VALUES = 2**29


class GenerateSettings(Settings):
    problem: str
    train: int = Field(ge=0, le=MAX_TRAJECTORIES)
    val: int = Field(ge=0, le=MAX_TRAJECTORIES)
    test: int = Field(ge=0, le=MAX_TRAJECTORIES)
    frames: int = Field(ge=2, le=100_000)
    horizon: int = Field(10, ge=2)
    pool: int = Field(1, ge=1)
    seed: Seed = 0
    solver: str | None = None  # by default the reference, if it is installed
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
    def resolved(self) -> Tree:
        resolved = self.settings.model_dump(exclude={"solver"}) | {"equation": self.problem.model_dump(mode="json")}
        if self.source.endswith(".py"):
            resolved["source"] = source_digest(Path(self.source))
        return resolved | {"problem": Path(self.settings.problem).name}

    def record(self, workspace: Path) -> Tree:
        """The settings that a dataset in that workspace keeps."""
        return portable(self.recipe, workspace) | {"generate": self.resolved}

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
    if settings.solver not in (None, *SOLVERS):
        raise unknown("solver", settings.solver, SOLVERS)
    own = settings.problem.endswith(".py")
    plan = GeneratePlan(
        recipe, settings, str(Path(recipe.source).parent / settings.problem) if own else settings.problem
    )
    problem, shape = plan.problem, plan.problem.grid().checked().shape
    if settings.solver == "jax" and problem.jax_solver is None:
        raise InputError(f"{settings.problem} has no JAX solver. Leave out --solver.")
    if any(size % settings.pool or size == settings.pool for size in shape[:2]):
        raise InputError(f"generate.pool = {settings.pool} must divide {shape[:2]} and leave two cells or more.")
    if prod(shape) * settings.frames * len(problem.fields) > MAX_TRAJECTORY_VALUES:
        raise InputError(
            f"A trajectory may hold {MAX_TRAJECTORY_VALUES:,} values. Lower generate.frames or the resolution."
        )
    if not any(plan.counts.values()):
        raise InputError("generate.train, generate.val and generate.test are all 0. Ask for a trajectory.")
    return plan
