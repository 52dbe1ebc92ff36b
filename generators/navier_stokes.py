"""Forced two-dimensional flow on the unit torus, in vorticity form.

    ∂ω/∂t + u·∇ω = ν ∇²ω + f (cos 4πx + cos 4πy),   u = (∂ψ/∂y, −∂ψ/∂x),   −∇²ψ = ω

Values stand at i/n. The right-hand side is pseudo-spectral, on the modes that the 2/3 rule keeps, and py-pde
steps it with RK4. Viscosity sets the stability limit, dt ≤ 0.3/(ν n²).
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float
from pydantic import Field
from scipy import fft

from enfpde.geometry.grid import Grid

from ._pypde import AbstractPyPdeProblem

Vorticity = Float[np.ndarray, "x y"]


class NavierStokes(AbstractPyPdeProblem):
    symmetry: ClassVar = "translation"
    jax_solver: ClassVar = "exponax"
    fields: ClassVar = {"vorticity": "1"}

    resolution: int = Field(64, ge=8, le=2048)
    viscosity: float = Field(1e-3, ge=0)
    forcing: float = 0.3
    dt: float = Field(0.05, gt=0)
    first_frame: float = Field(28.5, ge=0)
    frame_interval: float = Field(1.0, gt=0)

    def grid(self) -> Grid:
        nodes = np.arange(self.resolution) / self.resolution
        return Grid("torus", {"x": nodes, "y": nodes})

    def sample(self, rng: np.random.Generator, split: str) -> Vorticity:
        """Draw a Gaussian field with zero mean and the covariance 7³(−∇² + 49)^−2.5."""
        n = self.resolution
        kx, ky, _ = self._modes()
        amplitude = 7**1.5 * (kx**2 + ky**2 + 49) ** -1.25
        amplitude[0, 0] = 0
        return fft.irfft2(n * amplitude * fft.rfft2(rng.normal(size=(n, n))), (n, n))

    def solve(self, start: Vorticity, frames: int) -> Float[np.ndarray, "1 frames x y"]:
        import pde

        n = self.resolution
        tendency = self._make_tendency()

        class VorticityEquation(pde.PDEBase):
            def evolution_rate(self, state: Any, t: float = 0) -> Any:
                return pde.ScalarField(state.grid, tendency(state.data))

        # py-pde's points are cell centres: shift the cells so that those fall on i/n.
        grid = pde.CartesianGrid([(-0.5 / n, 1 - 0.5 / n)] * 2, n, periodic=True)
        *_, kept = self._modes()
        state = pde.ScalarField(grid, fft.irfft2(kept * fft.rfft2(start), (n, n)))
        solver = pde.RungeKuttaSolver(VorticityEquation(), backend="numpy", adaptive=False)
        return self.record(solver.make_stepper(state, self.dt), state, frames)

    def solve_batch(self, starts: Sequence[Vorticity], frames: int) -> Float[np.ndarray, "batch 1 frames x y"]:
        from ._jax.navier_stokes import Flow, solve

        flow = Flow(self.resolution, self.viscosity, self.forcing)
        spans = (self.first_frame, self.frame_interval)
        return np.asarray(solve(flow, starts, spans, tuple(self.steps_before_each(2)), frames))

    def _modes(self) -> tuple[Float[np.ndarray, "x k"], Float[np.ndarray, "x k"], Bool[np.ndarray, "x k"]]:
        """Return the wavenumbers of a real FFT, and which of them the 2/3 rule keeps."""
        n = self.resolution
        i, j = np.meshgrid(fft.fftfreq(n, 1 / n), fft.rfftfreq(n, 1 / n), indexing="ij")
        return 2 * np.pi * i, 2 * np.pi * j, np.maximum(abs(i), j) < n / 3

    def _make_tendency(self) -> Callable[[Vorticity], Vorticity]:
        shape = self.grid().shape
        kx, ky, kept = self._modes()
        k_squared = kx**2 + ky**2
        to_stream = np.divide(1, k_squared, out=np.zeros_like(k_squared), where=k_squared > 0)
        to_velocity_and_gradient = 1j * np.stack([ky * to_stream, -kx * to_stream, kx, ky])
        wave = self.forcing * np.cos(4 * np.pi * self.grid().axes["x"])
        forcing = np.add.outer(wave, wave)
        damping = self.viscosity * k_squared

        def tendency(vorticity: Vorticity) -> Vorticity:
            spectrum = fft.rfft2(vorticity)
            u, v, d_dx, d_dy = fft.irfft2(to_velocity_and_gradient * spectrum, shape)
            return fft.irfft2(kept * (fft.rfft2(forcing - u * d_dx - v * d_dy) - damping * spectrum), shape)

        return tendency


PROBLEM = NavierStokes
