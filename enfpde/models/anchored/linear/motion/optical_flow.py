"""The velocity that best carries each of a few frames onto the next: variational optical flow.

The velocity is an expected one plus a smooth correction. The correction is a sum of a few hundred modes, whose
amplitudes have a Gaussian prior. Gauss-Newton steps find the most probable amplitudes, first on smoothed frames, which
show large displacements, and then on ever sharper ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from enfpde.inference.algebra import cholesky, namespace, solve_lower
from enfpde.models.anchored.linear.motion.raster import Fields, Map, Raster, Vectors

MOST_MODES = {1: 48, 2: 12, 3: 5}  # along each axis, by the number of axes, so that a solve has under 400 unknowns
CELLS_PER_MODE = 4  # at least, since one cell shows only one component of its velocity
NEARBY = 3  # the level of smoothing at which the local size of the residuals is judged
INDEPENDENT_SHARE = 0.5  # of the residuals of sharp frames, since growth and decay span neighbouring cells
LEAST_RESIDUAL = 1e-6  # a variance, in scaled units, which keeps the weights finite where frames match exactly

Spectrum = Float[Any, "*modes"]  # the variance of each mode's amplitude, in (cells per frame)²
Amplitudes = Float[Any, "*modes axes"]


@dataclass(frozen=True)
class OpticalFlow:
    raster: Raster

    def correction(
        self,
        frames: Sequence[Fields],
        expected: Sequence[Vectors],
        weights: Sequence[Map],
        spectrum: Spectrum,
    ) -> Vectors:
        """Return what must be added to the expected velocities, for each frame to be carried onto the next.

        Args:
            frames: Two or more, the latest first.
            expected: The velocity of each step between them.
            weights: How much each cell of each step counts: one if it was read, and zero if nothing was.
            spectrum: The prior of the correction.
        """
        xp = namespace(spectrum, *frames)
        axes = len(self.raster.shape)
        spreads = xp.repeat(xp.sqrt(spectrum).ravel(), axes)
        whitened = xp.zeros_like(spreads)
        correction = xp.zeros_like(expected[0])
        cascades = [self.raster.cascade(frame, self._levels) for frame in frames]
        for level in reversed(range(self._levels + 1)):
            curvature, slope = 0, 0
            for step, (velocity, weight) in enumerate(zip(expected, weights, strict=True)):
                later = cascades[step][level]
                earlier = cascades[step + 1][level]
                own_curvature, own_slope = self._linearise(later, earlier, velocity + correction, weight)
                curvature = curvature + own_curvature
                slope = slope + own_slope

            # Each level of smoothing halves the number of independent values along every axis.
            independent = INDEPENDENT_SHARE / 2 ** (level * axes)
            hessian = independent * spreads[:, None] * self._between_modes(curvature) * spreads
            descent = independent * spreads * self._contract(slope, self._bases).ravel() - whitened
            root = cholesky(hessian, xp.ones_like(spreads))
            whitened = whitened + solve_lower(root, solve_lower(root, descent), transposed=True)
            correction = self._velocity((spreads * whitened).reshape(*spectrum.shape, axes))
        return correction

    def broad_spectrum(self) -> Spectrum:
        """Return a prior for a flow of which nothing is known: it may cross the grid in some sixteen frames."""
        speed = max(self.raster.shape) / 16
        return (speed**2 / (1 + self._wave_numbers) ** 4).astype(np.float32)

    def spectrum_of(self, corrections: Sequence[Vectors]) -> Spectrum:
        """Return the mean square of the amplitudes in each octave of wave numbers."""
        cells = np.prod(self.raster.shape)
        amplitudes = np.array([self._contract(each, self._bases) / cells for each in corrections])
        squares = np.mean(amplitudes**2, axis=(0, -1))
        octaves = np.ceil(np.log2(1 + self._wave_numbers)).astype(int)
        means = np.bincount(octaves.ravel(), squares.ravel()) / np.maximum(np.bincount(octaves.ravel()), 1)
        return means[octaves].astype(np.float32)

    def _linearise(
        self, later: Fields, earlier: Fields, velocity: Vectors, weight: Map
    ) -> tuple[Float[Any, "*space axes axes"], Vectors]:
        """Return the terms of the normal equations at each cell, for a small change of its velocity."""
        xp = namespace(later, velocity)
        departures = self.raster.departures(velocity)
        carried = self.raster.sample(earlier, departures)
        residuals = carried - later
        gradients = self.raster.gradient((carried + later) / 2)

        # Where the field grows or decays, the residuals are large at any velocity, so those cells count for less.
        inside = 1 - self.raster.outside(departures)
        squares = inside * residuals**2
        overall = squares.reshape(-1, squares.shape[-1]).mean(axis=0)
        nearby = self.raster.cascade(squares, NEARBY)[-1]
        precision = weight * inside / (nearby + overall + LEAST_RESIDUAL)

        weighted = precision[..., None] * gradients
        curvature = xp.sum(weighted[..., :, None] * gradients[..., None, :], axis=-3)
        return curvature, xp.sum(weighted * residuals[..., None], axis=-2)

    def _between_modes(self, curvature: Float[Any, "*space axes axes"]) -> Float[Any, "unknowns unknowns"]:
        """Return the sum over the cells of the curvature times each pair of modes."""
        axes = len(self.raster.shape)
        pairs = [(basis[:, :, None] * basis[:, None]).reshape(len(basis), -1) for basis in self._bases]
        counts = [basis.shape[1] for basis in self._bases] + [axes]
        sums = self._contract(curvature, pairs).reshape(np.repeat(counts, 2).tolist())
        rows_then_columns = [*range(0, sums.ndim, 2), *range(1, sums.ndim, 2)]
        return sums.transpose(rows_then_columns).reshape(np.prod(counts), -1)

    def _velocity(self, amplitudes: Amplitudes) -> Vectors:
        return self._contract(amplitudes, [basis.T for basis in self._bases])

    @staticmethod
    def _contract(values: Any, matrices: Sequence[np.ndarray]) -> Any:
        """Contract each leading axis of the values with the rows of its matrix."""
        xp = namespace(values)
        for axis, matrix in enumerate(matrices):
            values = xp.moveaxis(xp.tensordot(matrix, values, (0, axis)), 0, axis)
        return values

    @property
    def _levels(self) -> int:
        """The widest smoothing is about a tenth of the grid."""
        return max(int(np.log2(max(self.raster.shape) / 4)), 1)

    @cached_property
    def _bases(self) -> list[Float[np.ndarray, "cells modes"]]:
        most = MOST_MODES[len(self.raster.shape)]
        counts = np.clip(np.array(self.raster.shape) // CELLS_PER_MODE, 2, most)
        return list(map(_modes_along, self.raster.shape, counts, self.raster.periodic))

    @cached_property
    def _wave_numbers(self) -> Float[np.ndarray, "*modes"]:
        """A wave number counts the half waves across the grid."""
        return np.linalg.norm(np.indices([basis.shape[1] for basis in self._bases]), axis=0)


def _modes_along(cells: int, count: int, periodic: bool) -> Float[np.ndarray, "cells modes"]:
    """Return orthogonal functions of one axis, from the smoothest on, each with a mean square of one."""
    position = (np.arange(cells)[:, None] + 0.5) / cells
    if periodic:
        order = np.arange(count - 1 + count % 2)  # an odd number, so that each cosine has its sine
        modes = np.cos(2 * np.pi * ((order + 1) // 2 * position - order % 2 / 4))
    else:
        modes = np.cos(np.pi * np.arange(count) * position)
        modes[:, 1:2] = position  # which makes a rotation or a shear exact up to the edges
    return (np.linalg.qr(modes)[0] * np.sqrt(cells)).astype(np.float32)
