"""Random waves that drift and fade: data of any size, in no time."""

import numpy as np
from scipy import fft

import enfpde

WAVENUMBER = 12  # typical, in cycles across the domain


class Waves(enfpde.Problem):
    symmetry = "translation"
    fields = {"u": "1"}  # noqa: RUF012

    resolution: int = 320
    dt: float = 1.0
    frame_interval: float = 1.0

    def grid(self):
        nodes = np.arange(self.resolution) / self.resolution
        return enfpde.Grid("torus", {"x": nodes, "y": nodes})

    def sample(self, rng, split):
        return rng.normal(size=self.grid().shape)

    def solve(self, start, frames):
        count = self.resolution
        kx = fft.fftfreq(count, 1 / count)[:, None]
        ky = fft.rfftfreq(count, 1 / count)
        squares = (kx**2 + ky**2) / WAVENUMBER**2
        spectrum = fft.rfft2(start) * np.exp(-squares)
        step = np.exp(-0.02 * squares - 0.04j * (kx + ky / 2))
        return np.stack([fft.irfft2(spectrum * step**frame, start.shape) for frame in range(frames)])[None]


PROBLEM = Waves
