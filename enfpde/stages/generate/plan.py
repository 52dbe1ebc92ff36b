"""A request for a dataset, checked before any work starts."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import Field

from enfpde.configuration.recipes import Recipe, general_recipe, portable
from enfpde.configuration.settings import Seed, Settings, Tree, merge
from enfpde.data.clock import Clock
from enfpde.data.problem import AbstractProblem, Source, checked_class, failures_of, load_problem, source_digest
from enfpde.data.store import SPLITS, Layout
from enfpde.geometry.grid import Grid, block_means
from enfpde.geometry.shapes import SHAPE_FIELDS, has_holes
from enfpde.geometry.vectors import components_of
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

SOLVERS = ("reference", "jax")
FIXED_SETTINGS = {"first_frame", "frame_interval"}
MAX_TRAJECTORIES = 1_000_000
MAX_TRAJECTORY_VALUES = 2**29


class GenerateSettings(Settings):
    problem: str
    train: int = Field(ge=0, le=MAX_TRAJECTORIES)
    val: int = Field(ge=0, le=MAX_TRAJECTORIES)
    test: int = Field(ge=0, le=MAX_TRAJECTORIES)
    frames: int = Field(ge=1, le=100_000)  # one makes a steady study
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
    source: Source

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
        if digest := source_digest(self.source):
            resolved["source"] = digest
        return resolved | {"problem": Path(self.settings.problem).name}

    def drawn(self, split: str, index: int) -> dict[str, float]:
        """Return a trajectory's parameters, by their sorted names. Their stream of numbers is not that of its start."""
        problem = self.problem
        with failures_of(self.source, split, index):
            drawn = problem.draw_parameters(np.random.default_rng([*self.seed_of(split, index), 1]), split)
            drawn = {name: float(drawn[name]) for name in sorted(drawn)}
        for name in drawn.keys() & FIXED_SETTINGS:
            raise InputError(f"draw_parameters gave {name}, but all trajectories have their frames at the same times.")
        return drawn

    def problem_of(self, split: str, index: int) -> AbstractProblem:
        return self.problem.parse(self.settings.equation | self.drawn(split, index), "draw_parameters")

    def seed_of(self, split: str, index: int) -> list[int]:
        return [self.settings.seed, SPLITS.index(split), index]

    def parameters(self, split: str) -> Float[np.ndarray, "trajectories parameters"]:
        names = self.layout.parameters
        rows = [self.drawn(split, index) for index in range(self.counts[split])]
        for other in {tuple(row) for row in rows} - {names}:
            raise InputError(f"draw_parameters must always give the same names, but gave {names} and then {other}.")
        return np.reshape([list(row.values()) for row in rows], (len(rows), len(names)))

    def record(self, workspace: Path) -> Tree:
        """Return the settings that a dataset in that workspace keeps."""
        return portable(self.recipe, workspace) | {"generate": self.resolved}

    def start_of(self, split: str, index: int) -> Any:
        with failures_of(self.source, split, index):
            return self.problem_of(split, index).sample(np.random.default_rng(self.seed_of(split, index)), split)

    def mesh_of(self, split: str, index: int) -> Grid | None:
        with failures_of(self.source, split, index):
            mesh = self.problem_of(split, index).mesh_for(self.start_of(split, index))
        return mesh and mesh.checked()

    @property
    def layout(self) -> Layout:
        problem = self.problem
        axes = dict(problem.grid().axes)
        for axis in list(axes)[:2]:
            axes[axis] = block_means(axes[axis], self.settings.pool, 0)
        grid = replace(problem.grid(), axes=axes)
        mesh = self.mesh_of("train", 0) if self.has_meshes else None
        return Layout(
            grid=grid,
            clock=Clock(problem.time_unit),
            frame_interval=problem.frame_interval,
            fields=problem.fields,
            parameters=tuple(self.drawn("train", 0)),
            static=SHAPE_FIELDS if mesh and has_holes(mesh, grid) else (),
            forcing_fields=problem.forcing_fields,
            vectors=problem.vectors,
            own_meshes=mesh is not None,
        )

    @property
    def has_meshes(self) -> bool:
        return type(self.problem).mesh_for is not AbstractProblem.mesh_for


def plan_class(problem: type[AbstractProblem], preset: str, overrides: Tree) -> GeneratePlan:
    name = checked_class(problem, "The problem").__name__
    return plan_generate(general_recipe(preset, merge(overrides, {"generate": {"problem": name}})), problem)


def plan_generate(recipe: Recipe, source: Source | None = None) -> GeneratePlan:
    """Check the settings of a dataset. By default, `source` is the problem that the recipe names."""
    settings = GenerateSettings.parse(recipe.generate, "generate")
    if settings.solver not in (None, *SOLVERS):
        raise unknown("solver", settings.solver, SOLVERS)
    named = str(Path(recipe.source).parent / settings.problem) if settings.problem.endswith(".py") else settings.problem
    plan = GeneratePlan(recipe, settings, source or named)
    problem = plan.problem_of("train", 0)
    shape = plan.problem.grid().checked().shape
    if settings.solver == "jax" and problem.jax_solver is None:
        raise InputError(f"{settings.problem} has no JAX solver. Leave out {Option.SOLVER}.")
    if any(size % settings.pool or size == settings.pool for size in shape[:2]):
        raise InputError(f"generate.pool = {settings.pool} must divide {shape[:2]} and leave two cells or more.")
    if settings.pool > 1 and (plan.has_meshes or problem.grid().mesh):
        raise InputError(f"{settings.problem} is solved on a mesh, which cannot be pooled. Leave out generate.pool.")
    for name in {name for vector in problem.vectors for name in components_of(vector)} - set(problem.fields):
        raise unknown("field among the vectors", name, problem.fields)
    if settings.frames == 1 and not (plan.has_meshes or plan.drawn("train", 0)):
        raise InputError(f"generate.frames = 1 makes a steady study, but {settings.problem} draws no parameters.")
    if prod(shape) * settings.frames * len(problem.fields) > MAX_TRAJECTORY_VALUES:
        raise InputError(
            f"A trajectory may hold {MAX_TRAJECTORY_VALUES:,} values. Lower generate.frames or the resolution."
        )
    if not any(plan.counts.values()):
        raise InputError("generate.train, generate.val and generate.test are all 0. Ask for a trajectory.")
    return plan
