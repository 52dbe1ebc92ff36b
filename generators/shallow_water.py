"""The barotropic instability of a mid-latitude jet on the Earth (Galewsky, Scott and Polvani, 2004).

    ∂u/∂t + u·∇u + 2Ω sin φ k×u = −g∇h − ν∇⁴u
    ∂h/∂t + ∇·((H + h) u)       = −ν∇⁴h

Values stand at Gauss latitudes, and `height` is h, the departure from the mean depth H. Settings and results are
in SI units; the solver works in Earth radii and hours. RK222 is stable for dt ≤ 57,600 s / latitudes.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field

from ._dedalus import AbstractDedalusProblem, import_dedalus

METRE, SECOND = 1 / 6.37122e6, 1 / 3600
ROTATION = 7.292e-5 / SECOND
GRAVITY = 9.80616 * METRE / SECOND**2
MEAN_DEPTH = 1e4 * METRE
JET_SPEED = 80 * METRE / SECOND
JET_SOUTH, JET_NORTH = np.pi / 7, np.pi / 2 - np.pi / 7
MATCHED_DEGREE = 32


class Bump(NamedTuple):
    """The disturbance of the height, in metres and radians."""

    height: float
    lon: float
    lat: float
    lon_width: float
    lat_width: float


class ShallowWater(AbstractDedalusProblem):
    symmetry: ClassVar = "axial"
    jax_solver: ClassVar = "dinosaur"
    fields: ClassVar = {"vorticity": "1/s", "height": "m"}
    time_unit: ClassVar = "s"

    latitudes: int = Field(48, ge=8, le=1024, multiple_of=4)
    viscosity: float = Field(1e5, ge=0)  # m²/s; the hyperviscosity ν damps like it at MATCHED_DEGREE
    dt: float = Field(1200.0, gt=0)
    first_frame: float = Field(360_000.0, ge=0)
    frame_interval: float = Field(60_000.0, gt=0)

    @property
    def hyperviscosity(self) -> float:
        return self.viscosity * METRE**2 / SECOND / MATCHED_DEGREE**2

    def sample(self, rng: np.random.Generator, split: str) -> Bump:
        return Bump(
            height=rng.uniform(90, 150),
            lon=rng.uniform(0, 2 * np.pi),
            lat=np.pi / 4 + rng.uniform(-0.05, 0.05),
            lon_width=rng.uniform(2 / 9, 4 / 9),
            lat_width=rng.uniform(2 / 45, 4 / 45),
        )

    def solve(self, start: Bump, frames: int) -> Float[np.ndarray, "2 frames lon lat"]:
        d3 = import_dedalus()
        solver, u, h = self.start_solver(start)
        outputs = [-d3.div(d3.skew(u)) * SECOND, h / METRE]
        return self.record(lambda: solver.step(self.dt * SECOND), outputs, frames)

    def start_solver(self, start: Bump) -> tuple[Any, Any, Any]:
        """Return the solver at time zero, with its velocity and height."""
        d3 = import_dedalus()
        distributor, sphere = self.make_sphere(dealias=3 / 2)
        u = distributor.VectorField(sphere.coordsys, name="u", bases=sphere)
        h = distributor.Field(name="h", bases=sphere)
        advection = u @ d3.grad(u)
        coriolis = 2 * ROTATION * d3.MulCosine(d3.skew(u))

        u["g"][0] = self.jet()
        _balance(h, advection + coriolis)
        h.change_scales(1)
        h["g"] += self.bump(start)

        nu = self.hyperviscosity
        equations = d3.IVP([u, h])
        equations.add_equation((d3.dt(u) + coriolis + GRAVITY * d3.grad(h) + nu * d3.lap(d3.lap(u)), -advection))
        equations.add_equation((d3.dt(h) + MEAN_DEPTH * d3.div(u) + nu * d3.lap(d3.lap(h)), -d3.div(h * u)))
        return equations.build_solver(d3.RK222), u, h

    def solve_batch(self, starts: Sequence[Bump], frames: int) -> Float[np.ndarray, "batch 2 frames lon lat"]:
        from ._jax.shallow_water import Layer, solve

        bumps = np.stack([self.bump(start) for start in starts])
        steps = tuple(self.steps_before_each(2))
        fields = solve(Layer(*self.constants), steps, frames, self.jet(), bumps)
        return np.asarray(fields) * np.array([SECOND, 1 / METRE], np.float32)[:, None, None, None]

    @property
    def constants(self) -> tuple[int, float, float, float, float, float]:
        """The constants of the equations, in the solver's units."""
        return self.latitudes, self.dt * SECOND, self.hyperviscosity, ROTATION, GRAVITY, MEAN_DEPTH

    def jet(self) -> Float[np.ndarray, "1 lat"]:
        _, lat = self.angles()
        inside = (lat > JET_SOUTH) & (lat < JET_NORTH)
        exponent = np.divide(1, (lat - JET_SOUTH) * (lat - JET_NORTH), np.full_like(lat, -np.inf), where=inside)
        return JET_SPEED * np.exp(4 / (JET_NORTH - JET_SOUTH) ** 2 + exponent)

    def bump(self, bump: Bump) -> Float[np.ndarray, "lon lat"]:
        lon, lat = self.angles()
        east = (lon - bump.lon + np.pi) % (2 * np.pi) - np.pi
        shape = np.exp(-((east / bump.lon_width) ** 2) - ((lat - bump.lat) / bump.lat_width) ** 2)
        return bump.height * METRE * np.cos(lat) * shape


def _balance(h: Any, acceleration: Any) -> None:
    """Set `h` to the zero-mean height whose gradient cancels the divergent part of `acceleration`."""
    d3 = import_dedalus()
    gauge = h.dist.Field(name="gauge")
    equations = d3.LBVP([h, gauge])
    equations.add_equation((GRAVITY * d3.lap(h) + gauge, -d3.div(acceleration)))
    equations.add_equation((d3.Average(h), 0))
    equations.build_solver().solve()


PROBLEM = ShallowWater
