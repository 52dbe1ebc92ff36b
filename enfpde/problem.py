"""What a generator provides: an equation with its settings, a sampler of initial conditions and a solver."""

from abc import abstractmethod
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, model_validator

from enfpde.data.grid import Grid
from enfpde.errors import unknown
from enfpde.settings import Settings, Tree


class AbstractProblem(Settings):
    """Its fields are the recipe's `generate.equation` keys."""

    solver: ClassVar[str]  # the distribution that solves it
    solver_module: ClassVar[str]
    symmetry: ClassVar[str]
    fields: ClassVar[dict[str, str]]  # name → unit
    time_unit: ClassVar[str] = "1"

    dt: float = Field(gt=0)
    first_frame: float = Field(ge=0)
    frame_interval: float = Field(gt=0)

    @abstractmethod
    def grid(self) -> Grid:
        """The solver's nodes. Must not import the solver."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, split: str) -> Any:
        """A random initial condition, in whatever form `solve` takes."""

    @abstractmethod
    def solve(self, start: Any, frames: int) -> Float[np.ndarray, "channels frames *space"]: ...

    def times(self, frames: int) -> Float[np.ndarray, " frames"]:
        return self.first_frame + self.frame_interval * np.arange(frames, dtype=float)

    def steps_before_each(self, frames: int) -> list[int]:
        """How many solver steps lead to each frame from the one before, or from the start."""
        return [round(span / self.dt) for span in np.diff(self.times(frames), prepend=0)]

    @model_validator(mode="after")
    def _frames_fall_on_steps(self) -> Self:
        for name in ("first_frame", "frame_interval"):
            span = getattr(self, name)
            if not np.isclose(round(span / self.dt) * self.dt, span, rtol=1e-9, atol=0):
                raise ValueError(f"{name} = {span:g} must be a whole number of steps of dt = {self.dt:g}.")
        return self


def load_problem(name: str, equation: Tree) -> AbstractProblem:
    modules = iter_modules(import_module("enfpde.generators").__path__)
    known = {module.name.replace("_", "-"): module.name for module in modules if not module.name.startswith("_")}
    if name not in known:
        raise unknown("problem", name, known)
    module = import_module(f"enfpde.generators.{known[name]}")
    return module.PROBLEM.parse(equation, "generate.equation")
