"""Cosine and sine transforms on a regular grid, and filters that are smooth functions of the wave vector.

A wall that holds a field at zero suits sines, and one that lets nothing through suits cosines. A derivative turns one
kind into the other. So fields come in groups, one for each choice of kind along each axis, and all share one set of
wave numbers. Along a periodic axis the second kind is the first, shifted by a quarter of its wavelength.
"""

from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.geometry.grid import Grid

WAVES = (32, 128)  # the fewest and the most along an axis. Between those, the shortest has six points.
SCALES = 5  # of the filters' cut-offs, from the longest wave to the shortest

Matrices = tuple[Float[Any, "groups rows columns"], ...]  # one for each axis


class Waves(NamedTuple):
    analysis: Matrices
    synthesis: Matrices
    filters: Float[Any, "functions waves"]  # a filter is a weighted sum of these, and the first changes nothing

    @classmethod
    def of(cls, grid: Grid) -> Self:
        kinds = np.array(list(product((0, 1), repeat=len(grid.axes))))
        analysis, synthesis, numbers = [], [], []
        for axis, kind in zip(grid.axes, kinds.T, strict=True):
            basis, cell_shares, wave_numbers = _along(grid, axis)
            analysis.append((basis * cell_shares)[kind].astype(np.float32))
            synthesis.append(basis.swapaxes(1, 2)[kind].astype(np.float32))
            numbers.append(wave_numbers)
        return cls(tuple(analysis), tuple(synthesis), _filters(numbers))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(matrix.shape[-1] for matrix in self.analysis)

    def to_spectrum(self, fields: Float[Array, "fields points"]) -> Float[Array, "fields waves"]:
        return _transform(fields, self.analysis)

    def from_spectrum(self, spectra: Float[Array, "fields waves"]) -> Float[Array, "fields points"]:
        return _transform(spectra, self.synthesis)


def filter_count(axes: int) -> int:
    """Return the number of functions that a filter is made of."""
    return (1 + SCALES) * (axes + 1) * (axes + 2) // 2


def _along(grid: Grid, axis: str) -> tuple[Float[np.ndarray, "2 waves nodes"], np.ndarray, np.ndarray]:
    """Return an axis's orthonormal cosines and sines, the share of its length in each cell, and the wave numbers."""
    edges = grid.edges(axis)
    length = edges[-1] - edges[0]
    position = (grid.axes[axis] - edges[0]) / length
    index = np.arange(min(len(position), np.clip(len(position) // 3, *WAVES)))
    half_waves = index
    shift = np.zeros(len(index))
    if axis in grid.periodic:
        half_waves = index + index % 2
        shift = np.pi / 2 * (index % 2)
    phase = np.pi * half_waves[:, None] * position - shift[:, None]
    amplitude = np.where(half_waves > 0, 2**0.5, 1)[:, None]
    # Axes may have unlike units, so lengths are counted in cells.
    return amplitude * np.stack([np.cos(phase), np.sin(phase)]), np.diff(edges) / length, half_waves / len(position)


def _filters(numbers: list[np.ndarray]) -> Float[np.ndarray, "functions waves"]:
    """Return each product of a low-pass filter and a polynomial in the direction of the wave, up to the second degree.

    Those of the directions alone are the Riesz transforms, which take a flux to the gradient that it causes.
    """
    vectors = np.reshape(np.meshgrid(*numbers, indexing="ij"), (len(numbers), -1))
    size = np.linalg.norm(vectors, axis=0)
    longest = size[size > 0].min()
    directions = [np.ones_like(size), *(vectors / np.maximum(size, longest))]
    angular = [first * second for first, second in combinations_with_replacement(directions, 2)]
    low_passes = [(1 + (size / scale) ** 2) ** -0.5 for scale in np.geomspace(longest / 2, size.max(), SCALES)]
    return np.array([radial * each for radial in (directions[0], *low_passes) for each in angular], np.float32)


def _transform(fields: Float[Array, "fields values"], matrices: Matrices) -> Float[Array, "fields new_values"]:
    groups = len(matrices[0])
    *leading, last = matrices
    values = jnp.einsum("gfn,gkn->gfk", fields.reshape(groups, -1, last.shape[-1]), last)
    for matrix in reversed(leading):
        values = values.reshape(groups, -1, matrix.shape[-1], values.shape[-1])
        values = jnp.einsum("gkn,gfnr->gfkr", matrix, values)
        values = values.reshape(*values.shape[:2], -1)
    return values.reshape(len(fields), -1)
