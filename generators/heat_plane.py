"""Diffusion of a point of heat on a square with insulating walls.

    ∂c/∂t = D ∇²c  on [−3, 3]²

Values stand at cell centres. Euler steps are stable for dt ≤ dx²/4D. Training and validation sources lie in the
upper half and test sources in the lower, so only a model that knows the square's symmetry can pass the test.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field

from enfpde.geometry.grid import Grid

from ._pypde import AbstractPyPdeProblem

HALF_WIDTH = 3.0


class Source(NamedTuple):
    x: float
    y: float
    mass: float


class HeatPlane(AbstractPyPdeProblem):
    symmetry: ClassVar = "se2"
    jax_solver: ClassVar = "jax"
    fields: ClassVar = {"c": "1"}

    resolution: int = Field(64, ge=8, le=2048)
    diffusivity: float = Field(0.1, gt=0)
    dt: float = Field(0.01, gt=0)
    first_frame: float = Field(3.5, ge=0)
    frame_interval: float = Field(0.5, gt=0)

    def grid(self) -> Grid:
        centres = HALF_WIDTH * ((2 * np.arange(self.resolution) + 1) / self.resolution - 1)
        return Grid("plane", {"x": centres, "y": centres})

    def sample(self, rng: np.random.Generator, split: str) -> Source:
        side = -1 if split == "test" else 1
        return Source(x=rng.uniform(-2, 2), y=side * rng.uniform(0, 2), mass=rng.uniform(5, 5.5))

    def solve(self, start: Source, frames: int) -> Float[np.ndarray, "1 frames x y"]:
        empty, stepper = _build_stepper(self)
        state = empty.copy()
        state.insert(np.array([start.x, start.y]), start.mass)
        return self.record(stepper, state, frames)

    def solve_batch(self, starts: Sequence[Source], frames: int) -> Float[np.ndarray, "batch 1 frames x y"]:
        from ._jax.heat_plane import solve

        nodes = self.grid().axes["x"]
        steps = self.steps_before_each(frames)
        return np.asarray(solve(np.array(starts), nodes, self.diffusivity * self.dt, steps))


@cache  # py-pde compiles for seconds, and then solves in milliseconds
def _build_stepper(problem: HeatPlane) -> tuple[Any, Any]:
    import pde

    empty = pde.ScalarField(pde.CartesianGrid([(-HALF_WIDTH, HALF_WIDTH)] * 2, problem.resolution))
    equation = pde.DiffusionPDE(problem.diffusivity, bc={"derivative": 0})
    return empty, pde.EulerSolver(equation, backend="numba", adaptive=False).make_stepper(empty, problem.dt)


PROBLEM = HeatPlane
