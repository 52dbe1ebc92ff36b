import jax
import numpy as np
import pytest

from enfpde.models.fno.model import SpectralConvolution


@pytest.mark.parametrize("shape", [(12, 9), (4, 10), (6, 7, 8)])
def test_the_spectral_convolution_is_that_of_the_fft(shape):
    convolution = SpectralConvolution(shape, modes=3, width=2, key=jax.random.key(0))
    field, weights = np.random.default_rng(0).normal(size=(*shape, 2)), np.asarray(convolution.weights)
    first, *others = weights.shape[1:-2]
    kept = np.ix_(np.arange(first), *(np.arange(count) - count // 2 for count in others))
    axes = [*range(1, len(shape)), 0]  # the last is the one that keeps a single sign
    spectrum = np.fft.rfftn(field, axes=axes)
    mixed = np.zeros_like(spectrum)
    mixed[kept] = np.einsum("...i,...io->...o", spectrum[kept], weights[0] + 1j * weights[1])
    expected = np.fft.irfftn(mixed, [shape[axis] for axis in axes], axes)
    np.testing.assert_allclose(jax.jit(convolution.__call__)(field), expected, atol=1e-5)
