"""What the Dedalus problems share.

Dedalus orders its grid by longitude, then colatitude descending. That is latitude ascending, as datasets have it.
"""

import logging
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import Field

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid


def import_dedalus() -> ModuleType:
    from dedalus.tools.config import config

    # FFTW's timed planning picks different algorithms from run to run, and so different rounding.
    config["transforms-fftw"]["PLANNING_RIGOR"] = "estimate"
    config["parallelism-fftw"]["PLANNING_RIGOR"] = "estimate"
    import dedalus.public

    logging.disable(logging.INFO)  # Dedalus narrates to stdout through the root logger
    return dedalus.public


def on_grid(field: Any) -> Float[np.ndarray, "..."]:
    """Return a field's or operator's values on the nodes, without the padding for dealiasing."""
    field = field.evaluate().copy()
    field.change_scales(1)
    return field["g"]


class AbstractDedalusProblem(AbstractProblem):
    solver: ClassVar = "dedalus"
    solver_module: ClassVar = "dedalus.public"

    latitudes: int = Field(ge=8, le=1024, multiple_of=4)  # there are twice as many longitudes

    def grid(self) -> Grid:
        lon = np.linspace(0, 360, 2 * self.latitudes, endpoint=False)
        sines, _ = np.polynomial.legendre.leggauss(self.latitudes)
        return Grid("sphere", {"lon": lon, "lat": np.degrees(np.arcsin(sines))})

    def angles(self) -> tuple[Float[np.ndarray, "lon 1"], Float[np.ndarray, "1 lat"]]:
        axes = self.grid().axes
        return np.radians(axes["lon"])[:, None], np.radians(axes["lat"])[None]

    def make_sphere(self, dealias: float) -> tuple[Any, Any]:
        """Return a distributor and a basis on the unit sphere."""
        d3 = import_dedalus()
        coordinates = d3.S2Coordinates("phi", "theta")
        shape = (2 * self.latitudes, self.latitudes)
        basis = d3.SphereBasis(coordinates, shape, radius=1, dealias=dealias, dtype=np.float64)
        return d3.Distributor(coordinates, dtype=np.float64), basis

    def record(
        self, step: Callable[[], None], outputs: list[Any], frames: int
    ) -> Float[np.ndarray, "channels frames *space"]:
        recorded = []
        for steps in self.steps_before_each(frames):
            for _ in range(steps):
                step()
            recorded.append([on_grid(output) for output in outputs])
        return np.stack(recorded, axis=1)
