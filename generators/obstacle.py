"""Heat round a pin that stands at another place, with another radius, in each run.

    ∂T/∂t = ∇²T  on the unit square less a disc,   −∂T/∂r = P / 2πR  on its rim,   T = T₀  on the walls and at t = 0

Each run has its own mesh of linear triangles, and a model learns where the pin is from that alone. The power P is a
parameter. Steps are implicit, of first order, and stable at any dt. By t = 0.5 the field is steady.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid

AMBIENT = 293.15


class Pin(NamedTuple):
    x: float
    y: float
    radius: float


class Obstacle(AbstractProblem):
    solver: ClassVar = "scikit-fem"
    solver_module: ClassVar = "skfem"
    symmetry: ClassVar = "translation"
    fields: ClassVar = {"T": "K"}

    resolution: int = Field(32, ge=16, le=512)  # cells along a wall
    power: float = Field(150.0, gt=0)  # per unit of conductivity, in K
    dt: float = Field(0.001, gt=0)
    frame_interval: float = Field(0.01, gt=0)

    def grid(self) -> Grid:
        return Grid("plane", dict.fromkeys("xy", np.linspace(0, 1, self.resolution + 1)))

    def draw_parameters(self, rng: np.random.Generator, split: str) -> dict[str, float]:
        return {"power": self.power * rng.uniform(2 / 3, 4 / 3)}

    def sample(self, rng: np.random.Generator, split: str) -> Pin:
        return Pin(x=rng.uniform(0.3, 0.7), y=rng.uniform(0.3, 0.7), radius=rng.uniform(0.08, 0.12))

    def mesh_for(self, start: Pin) -> Grid:
        """Rings round the pin, as far as they fit, and the grid's nodes beyond them."""
        cell = 1 / self.resolution
        centre = np.array(start[:2])
        nodes = self.grid().coordinates
        radii = start.radius + cell * np.array([0, 0.7, 1.5])
        count = round(2 * np.pi * start.radius / (0.7 * cell))
        angles = 2 * np.pi * (np.arange(count) + np.arange(len(radii))[:, None] / 2) / count
        rings = centre + (radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)).reshape(-1, 2)
        nodes = np.vstack([rings, nodes[np.linalg.norm(nodes - centre, axis=1) > radii[-1] + 0.6 * cell]])
        triangles: Int[np.ndarray, "cells 3"] = Delaunay(nodes).simplices
        return Grid(
            "plane", dict(zip("xy", nodes.T, strict=True)), True, cells=triangles[triangles.max(axis=1) >= count]
        )

    def solve(self, start: Pin, frames: int) -> Float[np.ndarray, "1 frames nodes"]:
        import skfem
        from skfem.models.poisson import laplace, mass, unit_load

        own = self.mesh_for(start)
        mesh = skfem.MeshTri(own.coordinates.T.copy(), np.transpose(np.asarray(own.cells)).copy())
        basis = skfem.Basis(mesh, skfem.ElementTriP1())
        rim = mesh.facets_satisfying(lambda at: abs(at - 0.5).max(axis=0) < 0.499, boundaries_only=True)
        load = unit_load.assemble(basis.boundary(rim))
        free = np.flatnonzero(abs(own.coordinates - 0.5).max(axis=1) < 0.499)
        capacity, conduction = (form.assemble(basis)[free][:, free] for form in (mass, laplace))
        system = splu((capacity + self.dt * conduction).tocsc())
        heating = self.power * load[free] / load.sum()

        rise = np.zeros(len(free))
        recorded = np.full((1, frames, basis.N), AMBIENT)
        for frame, steps in enumerate(self.steps_before_each(frames)):
            for _ in range(steps):
                rise = system.solve(capacity @ rise + self.dt * heating)
            recorded[0, frame, free] += rise
        return recorded


PROBLEM = Obstacle
