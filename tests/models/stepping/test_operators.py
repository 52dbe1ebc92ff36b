"""The operators of the stepping models, with random weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import correlate

from enfpde.models.cnode.model import Cnode, CnodeArchitecture
from enfpde.models.fno.model import SpectralConvolution
from enfpde.models.gfno.model import Gfno, GfnoArchitecture
from enfpde.models.stepping.base import NodeChannels, Nodes
from enfpde.models.stepping.convolution import Convolution
from enfpde.models.transolver.model import Transolver, TransolverArchitecture

KEY, PORTS = jax.random.key(0), NodeChannels(channels=2, known=1, chart=2)


def change(operator, inputs, gap=1.0):
    frame, known, chart = jnp.split(jnp.asarray(inputs), [2, 3], axis=-1)
    return np.asarray(eqx.filter_jit(operator.change)(frame, eqx.Partial(lambda known, _: known, known), chart, gap))


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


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


@pytest.mark.parametrize(("size", "periodic"), [(8, True), (8, False), (7, False)])
def test_gfno_commutes_with_quarter_turns_but_not_with_mirrors(randomised, size, periodic):
    nodes, inputs = Nodes((size, size), (periodic, periodic)), noise(size, size, 5)
    operator = randomised(Gfno(GfnoArchitecture(modes=3, width=2, layers=2), nodes, PORTS, key=KEY))

    def miss(move):
        def moved(field):  # a torus turns about its first node
            return np.roll(move(field), int(periodic), axis=0)

        there = change(operator, moved(inputs))
        return np.abs(there - moved(change(operator, inputs))).max() / there.std()

    assert miss(np.rot90) < 1e-4 and miss(np.flipud) > 1e-2


def test_a_convolution_wraps_round_its_periodic_axes_alone():
    convolution, field = Convolution(1, 1, (True, False), dilation=2, key=KEY), noise(6, 7)
    kernel = np.zeros((5, 5))
    kernel[::2, ::2] = np.reshape(convolution.mix.weight, (3, 3))
    expected = correlate(np.pad(field, [(0, 0), (2, 2)]), kernel, mode="wrap")[:, 2:-2]
    np.testing.assert_allclose(convolution(jnp.asarray(field[..., None]))[..., 0], expected, atol=1e-5)


def test_cnode_converges_at_second_order_in_its_steps(randomised):
    def solved(steps):
        settings = CnodeArchitecture(width=4, layers=1, steps_per_frame=steps)
        return change(randomised(Cnode(settings, Nodes((5,), (True,)), PORTS, key=KEY), 0.3), noise(5, 5), 0.5)

    coarse, fine = (np.abs(solved(steps) - solved(2 * steps)).max() for steps in (2, 4))
    assert 3 < coarse / fine < 5


def test_transolver_takes_scattered_points_in_any_order_and_lets_far_ones_meet(randomised):
    settings, inputs = TransolverArchitecture(width=8, layers=1, slices=3), noise(20, 5)
    operator = randomised(Transolver(settings, Nodes((20,), (False,), mesh=True), PORTS, key=KEY))
    order, usual = np.random.default_rng(0).permutation(20), change(operator, inputs)
    np.testing.assert_allclose(change(operator, inputs[order]), usual[order], atol=1e-5)
    assert np.abs(change(operator, inputs + 3 * (np.arange(20)[:, None] == 0)) - usual)[1:].mean() > 1e-3
