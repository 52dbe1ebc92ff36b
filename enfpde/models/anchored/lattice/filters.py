"""Convolutions on a regular grid, as smooth functions of the wave number. They need no table of pairs."""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Complex, Float

from enfpde.geometry.grid import Grid

MARGIN = 8  # points beyond a wall, which keep it from the opposite one
SCALES = 12  # of wave number, from the longest wave to the shortest
EVEN = 40  # even functions that a filter is made of
ODD = 24  # and odd ones
WHITENING = 0.3  # the power of their mean squares that they are divided by. At one half, rough ones would dominate.

Fields = Float[Array, "fields *space"]
Spectra = Complex[Array, "fields *waves"]


class Filters(NamedTuple):
    """A filter is a weighted sum of these. The odd ones are imaginary, as a derivative is."""

    even: Float[Any, "even waves"]
    odd: Float[Any, "odd waves"]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        shape = padded_shape(grid)
        steps = np.array([np.median(np.diff(nodes)) for nodes in grid.axes.values()])
        steps = steps / steps.min() if steps.max() < 4 * steps.min() else np.ones(len(steps))  # else of unlike units
        along = [*map(np.fft.fftfreq, shape[:-1], steps), np.fft.rfftfreq(shape[-1], steps[-1])]
        waves = np.reshape(np.meshgrid(*along, indexing="ij"), (len(shape), -1))
        lowest = 1 / np.max(shape * steps)
        size = np.linalg.norm(waves, axis=0)
        even = [np.ones_like(size)]
        odd = []
        for scale in np.geomspace(lowest / 2, size.max(), SCALES):
            scaled = waves / scale
            low_pass = 1 / (1 + (size / scale) ** 2)
            even += [low_pass, *(a * b * low_pass**2 for a, b in combinations_with_replacement(scaled, 2))]
            odd += [*(scaled * low_pass), *(scaled * low_pass**2)]
        # The shortest wave along an axis has no sign, so nothing odd can act on it.
        odd = np.array(odd) * np.all(abs(waves) * steps[:, None] < 0.4999, axis=0)
        weights = np.maximum(size, lowest) ** -len(shape)  # each octave alike
        return cls(*(_principal(np.array(each), weights, count) for each, count in ((even, EVEN), (odd, ODD))))

    def identity(self) -> Float[np.ndarray, " functions"]:
        """Return the weights of the filter that changes nothing."""
        even = np.linalg.lstsq(self.even.T, np.ones(self.even.shape[1]), 1e-6)[0]
        return np.pad(even, (0, ODD)).astype(np.float32)

    def __call__(self, weights: Float[Array, "fields functions"], spectra: Spectra) -> Spectra:
        factors = weights[:, :EVEN] @ self.even + 1j * (weights[:, EVEN:] @ self.odd)
        return factors.reshape(spectra.shape) * spectra


def padded_shape(grid: Grid) -> tuple[int, ...]:
    sizes = zip(grid.axes, grid.shape, strict=True)
    return tuple(
        size if axis in grid.periodic else scipy.fft.next_fast_len(size + MARGIN, True) for axis, size in sizes
    )


def to_spectrum(fields: Fields) -> Spectra:
    return jnp.fft.rfftn(fields, axes=range(1, fields.ndim))


def from_spectrum(spectra: Spectra, shape: tuple[int, ...]) -> Fields:
    return jnp.fft.irfftn(spectra, shape, axes=range(1, spectra.ndim))


def _principal(functions: Float[np.ndarray, "functions waves"], weights: np.ndarray, count: int) -> np.ndarray:
    """Return the leading principal components of some functions, partly whitened, and zeros where there are too few."""
    squares, directions = np.linalg.eigh(functions * weights @ functions.T / weights.sum())
    squares = squares[::-1][:count]
    directions = directions[:, ::-1][:, :count]
    is_resolved = squares > 1e-11 * squares[0]
    scales = np.where(is_resolved, abs(squares / squares[0]) ** -WHITENING, 0) / squares[0] ** 0.5
    return np.pad((directions * scales).T @ functions, ((0, count - len(scales)), (0, 0))).astype(np.float32)
