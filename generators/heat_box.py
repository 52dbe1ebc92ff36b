"""Diffusion in the unit cube with insulating walls, from a source that wanders and flickers.

    ∂T/∂t = D ∇²T + s(x, t)

The source is a forcing: a model is given it at all times. Values stand at cell centres, and the solver steps their
cosine modes. It is exact in the diffusion and stable at any dt, which must only resolve the changes of the source.
"""

from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field
from scipy.fft import dctn, idctn

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid

from ._spectral import Modes, exponential_steps

SPACE = (-3, -2, -1)


class Start(NamedTuple):
    temperature: Float[np.ndarray, "x y z"]
    frequencies: Float[np.ndarray, "4"]  # at which the source's three coordinates and its power swing
    phases: Float[np.ndarray, "4"]


class HeatBox(AbstractProblem):
    symmetry: ClassVar = "translation"
    fields: ClassVar = {"T": "1"}
    forcing_fields: ClassVar = ("source",)

    resolution: int = Field(16, ge=4, le=256)
    diffusivity: float = Field(0.02, gt=0)
    width: float = Field(0.15, gt=0)  # of the source, a Gaussian
    power: float = Field(5.0, ge=0)  # its mean height
    dt: float = Field(0.025, gt=0)
    frame_interval: float = Field(0.1, gt=0)

    def grid(self) -> Grid:
        return Grid("box", dict.fromkeys("xyz", (np.arange(self.resolution) + 0.5) / self.resolution))

    def sample(self, rng: np.random.Generator, split: str) -> Start:
        squares = self._squared_wave_numbers()
        temperature = idctn(rng.normal(size=squares.shape) * np.exp(-squares / 50))
        return Start(0.3 * temperature / temperature.std(), rng.uniform(1, 4, 4), rng.uniform(0, 2 * np.pi, 4))

    def source(self, start: Start, time: float) -> Float[np.ndarray, "x y z"]:
        *swings, flicker = np.sin(start.frequencies * time + start.phases)
        centres = self.grid().axes["x"]
        along = (np.exp(-((centres - 0.5 - 0.3 * swing) ** 2) / (2 * self.width**2)) for swing in swings)
        return self.power * (1 + flicker) * np.einsum("x,y,z->xyz", *along)

    def solve(self, start: Start, frames: int) -> Float[np.ndarray, "2 frames x y z"]:
        def heating(_: Modes, time: float) -> Modes:
            return dctn(self.source(start, time))

        rates = -self.diffusivity * self._squared_wave_numbers()
        steps = self.steps_before_each(frames)
        path = exponential_steps(dctn(start.temperature), rates, heating, self.dt, steps)
        return np.array([idctn(list(path), axes=SPACE), [self.source(start, time) for time in self.times(frames)]])

    def _squared_wave_numbers(self) -> Float[np.ndarray, "x y z"]:
        return np.sum((np.pi * np.indices(3 * (self.resolution,))) ** 2, axis=0)


PROBLEM = HeatBox
