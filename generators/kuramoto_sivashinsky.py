"""The Kuramoto-Sivashinsky equation on a periodic line: the simplest chaos of a field.

    ∂u/∂t = −u ∂u/∂x − ∂²u/∂x² − ∂⁴u/∂x⁴  on [0, L)

Waves longer than 2π grow, and the line is chaotic from a length of about 22. The solver is pseudo-spectral, with the
top third of the modes dropped, and stable for dt up to about 0.25. The first frame comes once the start is forgotten.
"""

from typing import ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import Field

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid

from ._spectral import Modes, exponential_steps


class KuramotoSivashinsky(AbstractProblem):
    symmetry: ClassVar = "translation"
    fields: ClassVar = {"u": "1"}

    resolution: int = Field(128, ge=16, le=65_536)
    length: float = Field(32.0, gt=0)
    dt: float = Field(0.05, gt=0)
    first_frame: float = Field(60.0, ge=0)
    frame_interval: float = Field(1.0, gt=0)

    def grid(self) -> Grid:
        return Grid("box", {"x": self.length * np.arange(self.resolution) / self.resolution}, periodic=("x",))

    def sample(self, rng: np.random.Generator, split: str) -> Float[np.ndarray, " x"]:
        noise = rng.normal(size=self.resolution)
        return noise - noise.mean()

    def solve(self, start: Float[np.ndarray, " x"], frames: int) -> Float[np.ndarray, "1 frames x"]:
        size = self.resolution
        k = 2 * np.pi * np.fft.rfftfreq(size, self.length / size)
        slope = 1j * k * (k < 2 / 3 * k.max())

        def advection(modes: Modes, _: float) -> Modes:
            return -slope * np.fft.rfft(np.fft.irfft(modes, size) ** 2 / 2)

        path = exponential_steps(np.fft.rfft(start), k**2 - k**4, advection, self.dt, self.steps_before_each(frames))
        return np.fft.irfft(list(path), size)[None]


PROBLEM = KuramotoSivashinsky
