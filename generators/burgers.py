"""Burgers' equation for a velocity on the unit torus: fronts steepen until viscosity holds them.

    ∂u/∂t + (u · ∇) u = ν ∇²u

The solver is pseudo-spectral, with the top third of the modes dropped. It is stable while a step moves the flow less
than a cell, and resolves a front while ν is above about a quarter of a cell times the speed.
"""

from typing import ClassVar

import numpy as np
from jaxtyping import Float
from pydantic import Field

from enfpde.data.problem import AbstractProblem
from enfpde.geometry.grid import Grid

from ._spectral import Modes, exponential_steps


class Burgers(AbstractProblem):
    symmetry: ClassVar = "translation"
    fields: ClassVar = {"u": "1", "v": "1"}
    vectors: ClassVar = (("u", "v"),)

    resolution: int = Field(48, ge=8, le=2048)
    viscosity: float = Field(0.01, gt=0)
    speed: float = Field(0.3, gt=0)  # the RMS of each component at the start
    dt: float = Field(0.005, gt=0)
    frame_interval: float = Field(0.05, gt=0)

    def grid(self) -> Grid:
        return Grid("torus", dict.fromkeys("xy", np.arange(self.resolution) / self.resolution))

    def sample(self, rng: np.random.Generator, split: str) -> Float[np.ndarray, "2 x y"]:
        squares = np.sum(self._wave_numbers() ** 2, axis=0) / (2 * np.pi) ** 2
        noise = np.fft.rfft2(rng.normal(size=(2, self.resolution, self.resolution)))
        velocity = np.fft.irfft2(noise * np.exp(-squares / 3) * (squares > 0), 2 * (self.resolution,))
        return self.speed * velocity / velocity.std()

    def solve(self, start: Float[np.ndarray, "2 x y"], frames: int) -> Float[np.ndarray, "2 frames x y"]:
        k = self._wave_numbers()
        shape = start.shape[1:]
        kept = np.all(abs(k) < 2 / 3 * abs(k).max(), axis=0)

        def advection(modes: Modes, _: float) -> Modes:
            velocity = np.fft.irfft2(modes, shape)
            gradient = np.fft.irfft2(1j * k[:, None] * modes, shape)
            return kept * np.fft.rfft2(-np.sum(velocity[:, None] * gradient, axis=0))

        rates = -self.viscosity * np.sum(k**2, axis=0)
        steps = self.steps_before_each(frames)
        path = exponential_steps(np.fft.rfft2(start), rates, advection, self.dt, steps)
        return np.fft.irfft2(list(path), shape).swapaxes(0, 1)

    def _wave_numbers(self) -> Float[np.ndarray, "2 kx ky"]:
        along = (cycles(self.resolution, 1 / self.resolution) for cycles in (np.fft.fftfreq, np.fft.rfftfreq))
        return 2 * np.pi * np.array(np.meshgrid(*along, indexing="ij"))


PROBLEM = Burgers
