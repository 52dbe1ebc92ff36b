"""The lid-driven cavity, with the 159 sets of parameters of CFDBench (Luo, Chen and Zhang, 2023).

    ∂u/∂t + u · ∇u = −∇p/ρ + (μ/ρ) ∇²u,   u = (∂ψ/∂y, −∂ψ/∂x)

The fluid starts at rest, and the lid slides along x. Cavities differ in size, so all are recorded on the unit square.

The solver has staggered cells that crowd at the walls, on which advection keeps the energy (Verstappen and Veldman,
2003). Its implicit steps are therefore stable at any dt. A step may span many transits of the lid, so the flow is the
slow spin-up, without the eddies that are shed. Reynolds numbers reach 10⁵. Above about 1,000 an eddy viscosity sets
in, and the course of the spin-up then depends on the steps and the cells as well as on the fluid.
"""

import random
from itertools import product
from operator import add
from typing import ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from pydantic import Field
from scipy import sparse
from scipy.interpolate import RectBivariateSpline
from scipy.linalg import solve_banded

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid

USUAL = {"vel_top": 10.0, "density": 1.0, "viscosity": 1e-5, "height": 0.01, "width": 0.01}
DENSITIES = (0.1, 0.5, *range(1, 11))
VISCOSITIES = (1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 5e-3, 1e-2)
SIDES = (0.01, 0.02, 0.03, 0.04, 0.05)
SPLITS = {"train": slice(127), "val": slice(127, 143), "test": slice(143, None)}  # 80%, 10% and 10% of the cases
CROWDING = 0.75  # the share by which a cell at a wall is narrower than the mean cell
RELAXATION = 0.3  # of the flow that advects, which would else swing from one long step to the next
LARGEST_PECLET = 8  # of a cell. Beyond it an eddy viscosity stands in for the turbulence that is not resolved.

Stream = Float[np.ndarray, "x y"]  # ψ at the corners of all cells


class Line(NamedTuple):
    """A row of control volumes between two walls, along one axis."""

    widths: Float[np.ndarray, " volumes"]
    gaps: Float[np.ndarray, " volumes+1"]  # between the places of neighbouring values, those on the walls included

    @classmethod
    def of(cls, nodes: Float[np.ndarray, " nodes"], at_nodes: bool) -> Self:
        """Return the volumes around the inner nodes, or else the cells."""
        centres = _midpoints(nodes, 0)
        if at_nodes:
            return cls(np.diff(centres), np.diff(nodes))
        return cls(np.diff(nodes), np.diff(centres, prepend=nodes[0], append=nodes[-1]))

    @property
    def jumps(self) -> sparse.dia_array:
        """The matrix that gives the difference across each face, of values that are zero on the walls."""
        return sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(len(self.gaps), len(self.widths)))


class Momentum:
    """The balance of the velocity along one `axis`, summed over each of its control volumes."""

    def __init__(self, nodes: list[np.ndarray], axis: int, viscosity: float) -> None:
        x, y = (Line.of(nodes[each], at_nodes=each == axis) for each in (0, 1))
        self.axis = axis
        self.volumes = np.outer(x.widths, y.widths).ravel()
        along_x = sparse.kron(x.jumps, sparse.eye_array(len(y.widths)))
        along_y = sparse.kron(sparse.eye_array(len(x.widths)), y.jumps)
        self.jumps = sparse.vstack([along_x, along_y], "csr")
        self.conductances = viscosity * np.append(np.outer(1 / x.gaps, y.widths), np.outer(x.widths, 1 / y.gaps))
        # The force of a lid of unit speed, and this component from the stream function at the inner nodes.
        self.drag = np.zeros((len(x.widths), len(y.widths)))
        if axis == 0:
            self.drag[:, -1] = viscosity * x.widths / y.gaps[-1]
            self.curl = sparse.kron(sparse.eye_array(len(x.widths)), _slope(nodes[1]), "csr")
        else:
            self.curl = -sparse.kron(_slope(nodes[0]), sparse.eye_array(len(y.widths)), "csr")

    def system(self, stream: Stream, carrier: Stream, dt: float, lid: float) -> tuple[sparse.csr_array, np.ndarray]:
        """Return its part of the equations for the next stream function. The curl removes the pressure from them.

        The `carrier` is a known flow that advects the new one, which makes the step linear.
        """
        corners = _midpoints(carrier, self.axis)
        fluxes = np.append(np.diff(corners, axis=1), -np.diff(corners, axis=0))
        conductances = np.maximum(self.conductances, abs(fluxes) / LARGEST_PECLET)
        through_faces = abs(self.jumps) * fluxes[:, None] / 2 - self.jumps * conductances[:, None]
        balance = sparse.diags_array(self.volumes / dt) - self.jumps.T @ through_faces
        known = self.volumes / dt * (self.curl @ stream[1:-1, 1:-1].ravel()) + lid * self.drag.ravel()
        return self.curl.T @ balance @ self.curl, self.curl.T @ known


class Cavity(AbstractProblem):
    symmetry: ClassVar = "translation"
    fields: ClassVar = {"u": "m/s", "v": "m/s"}
    time_unit: ClassVar = "s"

    resolution: int = Field(64, ge=4, le=512)  # of the recorded grid
    cells: int = Field(48, ge=8, le=256)  # of the solver, along a wall
    vel_top: float = Field(USUAL["vel_top"], gt=0)  # m/s
    density: float = Field(USUAL["density"], gt=0)  # kg/m³
    viscosity: float = Field(USUAL["viscosity"], gt=0)  # Pa s
    height: float = Field(USUAL["height"], gt=0)  # m
    width: float = Field(USUAL["width"], gt=0)  # m
    dt: float = Field(0.025, gt=0)
    first_frame: float = Field(0.1, ge=0)
    frame_interval: float = Field(0.1, gt=0)

    def grid(self) -> Grid:
        return Grid("plane", dict.fromkeys("xy", (np.arange(self.resolution) + 0.5) / self.resolution))

    def draw_parameters(self, rng: np.random.Generator, split: str) -> dict[str, float]:
        """Draw one of the split's cases. No case lies in two splits, since it always has the same flow."""
        cases = benchmark_cases()[SPLITS[split]]
        return cases[rng.integers(len(cases))]

    def sample(self, rng: np.random.Generator, split: str) -> None:
        """Draw nothing, since every flow starts at rest."""

    def solve(self, start: None, frames: int) -> Float[np.ndarray, "2 frames x y"]:
        even = np.linspace(0, 1, self.cells + 1)
        crowded = even - CROWDING * np.sin(2 * np.pi * even) / (2 * np.pi)
        nodes = [self.width * crowded, self.height * crowded]
        components = [Momentum(nodes, axis, self.viscosity / self.density) for axis in (0, 1)]
        stream = np.zeros((self.cells + 1, self.cells + 1))
        carrier = stream.copy()
        recorded = []
        for steps in self.steps_before_each(frames):
            for _ in range(steps):
                carrier += RELAXATION * (stream - carrier)
                systems = (each.system(stream, carrier, self.dt, self.vel_top) for each in components)
                matrix, known = map(add, *systems)
                stream[1:-1, 1:-1] = _solve(matrix, known).reshape(self.cells - 1, -1)
            recorded.append(self._velocity(stream, nodes))
        return np.stack(recorded, axis=1)

    def _velocity(self, stream: Stream, nodes: list[np.ndarray]) -> Float[np.ndarray, "2 x y"]:
        spline = RectBivariateSpline(*nodes, stream)
        along, up = self.grid().axes.values()
        places = along * self.width, up * self.height
        return np.array([spline(*places, dy=1), -spline(*places, dx=1)])


def benchmark_cases() -> list[dict[str, float]]:
    """Return the cases in a fixed random order. They vary the fluid, the lid's speed, or the shape."""
    fluids = [
        {"density": float(density), "viscosity": viscosity} for density, viscosity in product(DENSITIES, VISCOSITIES)
    ]
    lids = [{"vel_top": float(speed)} for speed in range(1, 51)]
    shapes = [{"height": height, "width": width} for height, width in product(SIDES, SIDES)]
    cases = [USUAL | case for case in (*fluids, *lids, *shapes)]
    random.Random(0).shuffle(cases)
    return cases


def _midpoints(values: np.ndarray, axis: int) -> np.ndarray:
    return np.delete(values, 0, axis) / 2 + np.delete(values, -1, axis) / 2


def _slope(nodes: Float[np.ndarray, " nodes"]) -> sparse.csr_array:
    """Return the matrix that gives the slope in each cell, of values at the inner nodes that are zero on the walls."""
    line = Line.of(nodes, at_nodes=True)
    return line.jumps.tocsr() / line.gaps[:, None]


def _solve(matrix: sparse.csr_array, known: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    """Solve a banded system, which LAPACK does several times sooner than a general sparse solver."""
    entries = matrix.tocoo()
    reach = int(abs(entries.row - entries.col).max())
    bands = np.zeros((2 * reach + 1, len(known)))
    bands[reach + entries.row - entries.col, entries.col] = entries.data
    return solve_banded((reach, reach), bands, known, overwrite_ab=True, check_finite=False)


PROBLEM = Cavity
