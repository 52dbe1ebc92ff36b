"""Diffusion of a Gaussian spot on the unit sphere.

    ∂c/∂t = D ∇²c

Values stand at Gauss latitudes. The step is implicit, so any dt is stable.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import Field

from ._dedalus import AbstractDedalusProblem, import_dedalus

SPOT_WIDTH = 0.25


class HeatSphere(AbstractDedalusProblem):
    symmetry: ClassVar = "so3"
    jax_solver: ClassVar = "dinosaur"
    fields: ClassVar = {"c": "1"}

    latitudes: int = Field(64, ge=8, le=1024, multiple_of=4)
    diffusivity: float = Field(0.01, gt=0)
    dt: float = Field(0.5, gt=0)
    first_frame: float = Field(0.0, ge=0)
    frame_interval: float = Field(5.0, gt=0)

    def sample(self, rng: np.random.Generator, split: str) -> Float[np.ndarray, "lon lat"]:
        spot_lon = rng.uniform(0, 2 * np.pi)
        spot_lat = np.arcsin(rng.uniform(-1, 1))
        lon, lat = self.angles()
        cosine = np.sin(lat) * np.sin(spot_lat) + np.cos(lat) * np.cos(spot_lat) * np.cos(lon - spot_lon)
        return np.exp(-(np.arccos(cosine.clip(-1, 1)) ** 2) / (2 * SPOT_WIDTH**2))

    def solve(self, start: Float[np.ndarray, "lon lat"], frames: int) -> Float[np.ndarray, "1 frames lon lat"]:
        d3 = import_dedalus()
        distributor, sphere = self.make_sphere(dealias=1)
        c = distributor.Field(name="c", bases=sphere)
        equations = d3.IVP([c])
        equations.add_equation((d3.dt(c) - self.diffusivity * d3.lap(c), 0))
        solver = equations.build_solver(d3.RK222)
        c["g"] = start
        return self.record(lambda: solver.step(self.dt), [c], frames)

    def solve_batch(self, starts: Sequence[np.ndarray], frames: int) -> Float[np.ndarray, "batch 1 frames lon lat"]:
        from ._jax.heat_sphere import solve

        return np.asarray(solve(np.stack(starts), self.diffusivity * self.times(frames)))


PROBLEM = HeatSphere
