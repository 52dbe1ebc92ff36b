"""Boussinesq convection in an internally heated unit ball.

    ∂u/∂t + (∇×u)×u = −∇p + ν∇²u + r T,   ∇·u = 0,   ∂T/∂t + u·∇T = κ∇²T + 6κ

The surface lets no fluid through, bears no shear stress and has ∂T/∂r = −2, so T = 1 − r² is a steady state.
Values stand at Gauss latitudes and Gauss-Jacobi radii. SBDF2 is stable at dt 0.02 on 48 × 24 × 24.
"""

from functools import cache
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import Field
from scipy.special import roots_jacobi

from enfpde.geometry.grid import Grid

from ._dedalus import AbstractDedalusProblem, import_dedalus

Noise = Float[np.ndarray, "lon lat r"]


class Convection(AbstractDedalusProblem):
    symmetry: ClassVar = "so3"
    fields: ClassVar = {"temperature": "1"}

    latitudes: int = Field(24, ge=8, le=256, multiple_of=4)  # and as many radii
    viscosity: float = Field(1e-3, gt=0)
    diffusivity: float = Field(1e-3, gt=0)
    dt: float = Field(0.02, gt=0)
    first_frame: float = Field(3.0, ge=0)
    frame_interval: float = Field(0.2, gt=0)

    def grid(self) -> Grid:
        roots, _ = roots_jacobi(self.latitudes, 0, 1 / 2)
        return Grid("ball", {**super().grid().axes, "r": np.sqrt((roots + 1) / 2)})

    def sample(self, rng: np.random.Generator, split: str) -> Noise:
        return rng.normal(0, 0.1, self.grid().shape)

    def solve(self, start: Noise, frames: int) -> Float[np.ndarray, "1 frames lon lat r"]:
        solver, _, temperature = self.start_solver(start)
        return self.record(lambda: solver.step(self.dt), [temperature], frames)

    def start_solver(self, noise: Noise) -> tuple[Any, Any, Any]:
        """Return the solver at time zero, with its velocity and temperature."""
        solver, u, temperature = _build_solver(self)
        # A used solver remembers its last steps in all of these places, and would be silently wrong.
        solver.timestepper = import_dedalus().SBDF2(solver)
        solver.sim_time = 0.0
        solver.iteration = 0
        for handler in solver.evaluator.handlers:
            handler.last_iter_div = -1
        for field in solver.state:
            field["c"] = 0

        temperature["g"] = noise
        temperature.low_pass_filter(scales=0.5)
        temperature["g"] += 1 - self.grid().axes["r"] ** 2
        return solver, u, temperature


@cache  # building takes over a third as long as solving
def _build_solver(problem: Convection) -> tuple[Any, Any, Any]:
    d3 = import_dedalus()
    grid = problem.grid()
    coordinates = d3.SphericalCoordinates("phi", "theta", "r")
    distributor = d3.Distributor(coordinates, dtype=np.float64)
    ball = d3.BallBasis(coordinates, grid.shape, radius=1, dealias=1, dtype=np.float64)

    u = distributor.VectorField(coordinates, name="u", bases=ball)
    pressure, temperature = (distributor.Field(name=name, bases=ball) for name in ("p", "T"))
    # The tau method: an unknown on the surface for each boundary condition, and one for the pressure's mean.
    tau_u = distributor.VectorField(coordinates, bases=ball.surface)
    tau_temperature = distributor.Field(bases=ball.surface)
    gauge = distributor.Field()
    position = distributor.VectorField(coordinates, bases=ball.radial_basis)
    position["g"][2] = grid.axes["r"]

    forces = problem.viscosity * d3.lap(u) - d3.grad(pressure) + position * temperature
    conduction = problem.diffusivity * d3.lap(temperature)
    heating = 6 * problem.diffusivity - u @ d3.grad(temperature)
    strain = d3.grad(u) + d3.trans(d3.grad(u))
    equations = d3.IVP([pressure, u, temperature, gauge, tau_u, tau_temperature])
    for implicit, explicit in [
        (d3.div(u) + gauge, 0),
        (d3.dt(u) - forces + d3.Lift(tau_u, ball, -1), d3.cross(u, d3.curl(u))),
        (d3.dt(temperature) - conduction + d3.Lift(tau_temperature, ball, -1), heating),
        (d3.radial(u(r=1)), 0),
        (d3.angular(d3.radial(strain(r=1), index=1)), 0),
        (d3.radial(d3.grad(temperature)(r=1)), -2),
        (d3.integ(pressure), 0),
    ]:
        equations.add_equation((implicit, explicit))
    return equations.build_solver(d3.SBDF2), u, temperature


PROBLEM = Convection
