"""A field whose square root is a known Gaussian process."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.distribution import Transform as Warp

WARP = Warp(np.array([4.0, 1.0]), np.array([0.5, 1.0]))


def test_the_inverse_and_the_slope_are_those_of_the_warp_and_other_fields_stay():
    values = np.array([[0.0, -3.0], [0.5, 0.0], [90.0, 7.0]])
    assert WARP.inverse(WARP(values)) == pytest.approx(values) and (WARP(values)[:, 1] == values[:, 1]).all()
    assert WARP.slope(values) == pytest.approx((WARP(values + 1e-7) - WARP(values)) / 1e-7, 1e-4)


def test_moments_are_those_of_samples():
    mean, std = np.array([3.0, 3.0]), np.array([2.0, 2.0])
    samples = WARP.inverse(np.random.default_rng(0).normal(mean, std, (200_000, 2)))
    np.testing.assert_allclose(WARP.moments(mean, std), [samples.mean(axis=0), samples.std(axis=0)], rtol=0.02)


def test_a_fit_finds_the_root_and_its_error_bars_grow_with_the_value(cli):
    rng, roots = np.random.default_rng(0), np.zeros((600, 6, 6))
    for frame in range(1, len(roots)):
        roots[frame] = 0.7 * roots[frame - 1] + 0.7 * rng.normal(size=roots.shape[1:])
    axes = {"time": np.arange(600.0), "x": np.arange(6.0), "y": np.arange(6.0)}
    enfpde.import_data(xr.DataArray((2.5 + roots) ** 2, axes, name="dust").to_dataset(), "own", workdir=cli.folder)
    assert "on the square root" in cli("fit", "--name", "run").stderr

    core, values = enfpde.load("run", workdir=cli.folder).core, np.array([[1.0], [20.0], [np.nan]])
    sites = core.sites(pd.DataFrame({"x": [1.0, 4.0, 0.0], "y": [1.0, 4.0, 5.0]}))

    def ahead(values):
        return core.decode(core.advance(core.update(core.prior(), sites, values), 1), sites)

    (mean, std), expected = ahead(values), 2.5 + 0.7 * (np.sqrt(values[:2]) - 2.5)
    np.testing.assert_allclose(mean[:2], expected**2 + 0.49, rtol=0.15)
    np.testing.assert_allclose(std[:2], np.sqrt(4 * 0.49 * expected**2 + 2 * 0.49**2), rtol=0.2)
    slopes = jax.grad(lambda values: ahead(values)[0].sum())(values)
    assert (slopes[:2] > 0).all() and slopes[2] == 0
