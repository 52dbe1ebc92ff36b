"""Traced programs that one command keeps for the next."""

import equinox as eqx
import jax
import numpy as np
import pytest

from enfpde.inference import programs

traces = []


@programs.compiled
def scaled(layer, factor):
    traces.append(factor)
    return jax.tree.map(lambda weights: factor * weights, layer)


@pytest.fixture
def command(tmp_path):
    """Call `scaled` as a new command would, which has only the cache's folder in common with the one before."""

    def call(*arguments):
        programs._kept_program.cache_clear()
        with programs.traces_kept(tmp_path):
            return scaled(*arguments)

    traces.clear()
    return call


def layer(size, seed):
    return eqx.nn.Linear(size, 2, key=jax.random.key(seed))


def test_other_values_need_no_new_trace_but_other_shapes_and_constants_do(command):
    for size, seed, factor in [(3, 0, 2), (3, 1, 2), (4, 1, 2), (3, 1, 5), (3, 2, 2)]:
        given = layer(size, seed)
        np.testing.assert_allclose(command(given, factor)(np.ones(size)), factor * given(np.ones(size)), rtol=1e-5)
    assert traces == [2, 2, 5]


def test_a_trace_that_was_cut_short_is_made_again(command, tmp_path):
    whole = command(layer(3, 0), 2)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert eqx.tree_equal(command(layer(3, 0), 2), whole) and len(traces) == 2
