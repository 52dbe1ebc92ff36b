"""Convolution by a few Fourier modes. For so few, products with pieces of the Fourier matrix are quicker than FFTs."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
from pydantic import Field, model_validator

from enfpde.configuration.settings import Settings

MAX_SIZE = 2**27  # a quarter of the weights, on a grid of two axes


class SpectralArchitecture(Settings):
    modes: int = Field(8, ge=1, le=64)  # wave numbers below it are kept along each axis, of either sign
    width: int = Field(16, ge=2, le=256)
    layers: int = Field(4, ge=1, le=16)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.modes * self.width) ** 2 * self.layers > MAX_SIZE:
            raise ValueError(f"(modes × width)² × layers may be {MAX_SIZE:,}. Lower one of them.")
        return self


def convolve(
    field: Float[Array, "*shape width"], weights: Float[Array, "2 *modes width width"]
) -> Float[Array, "*shape width"]:
    """Multiply a field's lowest Fourier modes by `weights`, which have real and imaginary parts.

    Wave numbers start at zero on the first axis, and are centred on the rest.
    """
    size, *sizes = field.shape[:-1]
    count, *counts = weights.shape[1:-2]
    first = _waves(np.arange(count), size)
    others = [_waves(np.arange(count) - count // 2, size) for count, size in zip(counts, sizes, strict=True)]
    parts = np.stack([first.real, first.imag])

    spectrum = jax.lax.complex(*jnp.tensordot(parts, field, 1))
    for axis, waves in enumerate(others, 1):
        spectrum = _along(axis, waves, spectrum)
    spectrum = jnp.sum(spectrum[..., None] * jax.lax.complex(*weights), axis=-2)
    for axis, waves in enumerate(others, 1):
        spectrum = _along(axis, waves.conj().T, spectrum)
    both_signs = np.minimum(np.arange(count) + 1, 2, dtype=np.float32)[:, None] * parts
    return jnp.tensordot(both_signs, jnp.stack([spectrum.real, spectrum.imag]), [(0, 1), (0, 1)])


def _waves(numbers: np.ndarray, size: int) -> Complex[np.ndarray, "numbers size"]:
    return (np.exp(-2j * np.pi * np.outer(numbers, np.arange(size)) / size) / size**0.5).astype(np.complex64)


def _along(axis: int, matrix: np.ndarray, values: Array) -> Array:
    return jnp.moveaxis(jnp.tensordot(matrix, values, (1, axis)), 0, axis)
