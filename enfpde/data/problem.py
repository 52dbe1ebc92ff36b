"""What a generator provides: an equation with its settings, a sampler of initial conditions and a solver."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field, model_validator

from enfpde.configuration.own_code import compiled_methods, describe_failure, run_file
from enfpde.configuration.recipes import shipped_problems
from enfpde.configuration.settings import Settings, Tree
from enfpde.geometry.grid import Grid
from enfpde.geometry.vectors import Vector
from enfpde.messages.errors import ComputationError, EnfpdeError, InputError, unknown

MAX_STEPS = 10**8


class AbstractProblem(Settings):
    """An equation that `generate` can solve. A subclass sets `symmetry` and `fields`, and has the first three methods.

    Its annotated attributes are its settings, the keys of a recipe's `generate.equation`.

    Attributes:
        dt: The solver's step, in the `time_unit`.
        first_frame: The time of the first frame that is kept.
        frame_interval: The time between frames. Both are whole numbers of steps.

    Example:
        >>> class Decay(enfpde.Problem):
        ...     symmetry, fields = "translation", {"u": "K"}
        ...     dt: float = 0.5
        ...     frame_interval: float = 0.5
        ...
        ...     def grid(self):
        ...         return enfpde.Grid("box", {"x": np.arange(8.0)})
        ...
        ...     def sample(self, rng, split):
        ...         return rng.normal(size=8)
        ...
        ...     def solve(self, start, frames):
        ...         return np.outer(np.exp(-self.times(frames)), start)[None]
        >>> Decay().solve(np.ones(8), 3).shape
        (1, 3, 8)
    """

    solver: ClassVar[str] = "numpy"  # the distribution that solves it
    solver_module: ClassVar[str] = "numpy"
    jax_solver: ClassVar[str | None] = None  # the distribution behind `solve_batch`, if there is one
    symmetry: ClassVar[str]
    fields: ClassVar[dict[str, str]]  # name → unit
    vectors: ClassVar[tuple[Vector, ...]] = ()  # the fields along each axis
    forcing_fields: ClassVar[tuple[str, ...]] = ()  # known at all times, which `solve` gives after the others
    time_unit: ClassVar[str] = "1"

    dt: float = Field(gt=0)
    first_frame: float = Field(0.0, ge=0)
    frame_interval: float = Field(gt=0)

    @abstractmethod
    def grid(self) -> Grid:
        """Return the solver's nodes. This must not import the solver."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, split: str) -> Any:
        """Draw a start for `train`, `val` or `test` from `rng` alone, in whatever form `solve` takes."""

    @abstractmethod
    def solve(self, start: Any, frames: int) -> Float[np.ndarray, "channels frames *space"]:
        """Return the `fields` and then the `forcing_fields` on the grid, in their units, at `self.times(frames)`."""

    def mesh_for(self, start: Any) -> Grid | None:
        """Return a trajectory's own mesh, on which `solve` then gives its values. Models learn from all on `grid`."""
        return None

    def draw_parameters(self, rng: np.random.Generator, split: str) -> dict[str, float]:
        """Values of some of its settings for one trajectory, which `sample` and `solve` then see as its own.

        The dataset keeps them as that trajectory's parameters, so models learn how the dynamics depend on them.
        """
        return {}

    def solve_batch(self, starts: Sequence[Any], frames: int) -> Float[np.ndarray, "batch channels frames *space"]:
        """Return what `solve` gives for each start, from `--solver jax`."""
        raise NotImplementedError

    def times(self, frames: int) -> Float[np.ndarray, " frames"]:
        return self.first_frame + self.frame_interval * np.arange(frames, dtype=float)

    def steps_before_each(self, frames: int) -> list[int]:
        """Return how many solver steps lead to each frame from the one before, or from the start."""
        return [round(span / self.dt) for span in np.diff(self.times(frames), prepend=0)]

    @model_validator(mode="after")
    def _frames_fall_on_steps(self) -> Self:
        for name in ("first_frame", "frame_interval"):
            span = getattr(self, name)
            if span / self.dt > MAX_STEPS:
                raise ValueError(f"{name} = {span:g} may be {MAX_STEPS:,} steps of dt = {self.dt:g}. Lengthen dt.")
            if not np.isclose(round(span / self.dt) * self.dt, span, rtol=1e-9, atol=0):
                raise ValueError(f"{name} = {span:g} must be a whole number of steps of dt = {self.dt:g}.")
        return self


Source = str | type[AbstractProblem]  # a shipped problem's name, the path of a Python file, or a class


def load_problem(source: Source, equation: Tree) -> AbstractProblem:
    if isinstance(source, str):
        digest = source_digest(source)
        source = _shipped_problem(source) if digest is None else _own_problem(Path(source), digest)
    return source.parse(equation, "generate.equation")


def source_digest(source: Source) -> str | None:
    """Return a digest of a user's code, so that a dataset is not continued with other code."""
    if isinstance(source, str) and not source.endswith(".py"):
        return None
    try:
        code = (
            Path(source).read_bytes() if isinstance(source, str) else compiled_methods(source, AbstractProblem.__mro__)
        )
    except OSError as error:
        raise InputError(
            f"Cannot read the problem {source}: {error.strerror}. Its path counts from the recipe."
        ) from None
    return hashlib.sha256(code).hexdigest()[:16]


def checked_class(problem: Any, what: str) -> type[AbstractProblem]:
    if not (isinstance(problem, type) and issubclass(problem, AbstractProblem)):
        raise InputError(f"{what} must be a subclass of enfpde.Problem.")
    lacking = [*problem.__abstractmethods__, *(key for key in ("symmetry", "fields") if not hasattr(problem, key))]
    if lacking:
        raise InputError(f"{what}, {problem.__name__}, must also define {', '.join(sorted(lacking))}.")
    return problem


def _shipped_problem(name: str) -> type[AbstractProblem]:
    if name not in shipped_problems():
        raise unknown("problem", name, shipped_problems())
    return import_module(f"enfpde.generators.{name.replace('-', '_')}").PROBLEM


def _own_problem(path: Path, digest: str) -> type[AbstractProblem]:
    module = run_file(path, f"problem_{digest}")
    return checked_class(getattr(module, "PROBLEM", None), f"PROBLEM in {path}")


@contextmanager
def failures_of(source: Source, split: str, index: int) -> Iterator[None]:
    """Tell in one line what went wrong in a problem's code."""
    try:
        yield
    except EnfpdeError:
        raise
    except Exception as error:
        name = source if isinstance(source, str) else source.__name__
        failure = describe_failure(
            error, Path(source if isinstance(source, str) else source.solve.__code__.co_filename)
        )
        raise ComputationError(f"{name} failed on trajectory {index} of {split}. {failure}") from error
