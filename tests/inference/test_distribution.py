"""The predictive distribution, and a field whose square root is a known Gaussian process."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.inference.distribution import Distribution, Transform

TRANSFORM = Transform(np.array([4.0, 4.0, 1.0]), np.array([0.5, 0.25, 1.0]))
BOUNDS = np.array([[0, 0, -1], [np.inf, 30, 4.0]])


def test_the_inverse_and_the_slope_are_those_of_the_transform_and_other_fields_stay():
    values = np.array([[0.0, 0.0, -3.0], [0.5, 0.5, 0.0], [90.0, 90.0, 7.0]])
    assert TRANSFORM.inverse(TRANSFORM(values)) == pytest.approx(values)
    assert (TRANSFORM(values)[:, 2] == values[:, 2]).all()
    assert TRANSFORM.slope(values) == pytest.approx((TRANSFORM(values + 1e-7) - TRANSFORM(values)) / 1e-7, 1e-4)


@pytest.mark.parametrize("centre", [-2.0, 3.0, 12.0])
def test_moments_chances_and_quantiles_are_those_of_samples(centre):
    distribution = Distribution(np.full(3, centre), np.full(3, 4.0), BOUNDS, TRANSFORM)
    samples = distribution.value_at(np.random.default_rng(0).normal(size=(400_000, 1)))
    close = {"rtol": 0.02, "atol": 0.003}
    np.testing.assert_allclose(distribution.moments(), [samples.mean(axis=0), samples.std(axis=0)], **close)
    np.testing.assert_allclose(distribution.quantile(0.9), np.quantile(samples, 0.9, axis=0), **close)
    for value in (np.zeros(3), np.full(3, 4.0)):
        np.testing.assert_allclose(distribution.chance_above(value), np.mean(samples > value, axis=0), **close)
        np.testing.assert_allclose(distribution.chance_below(value), np.mean(samples < value, axis=0), **close)


def test_a_forecast_of_censored_values_keeps_its_mean_and_is_dry_where_that_is_zero():
    means = np.array([[0.0], [0.05], [0.5], [9.0]])
    distribution = Distribution(means, np.ones_like(means), np.array([[0], [np.inf]])).with_mean_at_centre()
    np.testing.assert_allclose(distribution.moments()[0], means, atol=2e-3)
    assert distribution.chance_above(np.zeros(1))[0] < 1e-3


def test_a_fit_finds_the_root_and_its_error_bars_grow_with_the_value(cli):
    rng, roots = np.random.default_rng(0), np.zeros((600, 6, 6))
    for frame in range(1, len(roots)):
        roots[frame] = 0.7 * roots[frame - 1] + 0.7 * rng.normal(size=roots.shape[1:])
    axes = {"time": np.arange(600.0), "x": np.arange(6.0), "y": np.arange(6.0)}
    enfpde.import_data(xr.DataArray((2.5 + roots) ** 2, axes, name="dust").to_dataset(), "own", workdir=cli.folder)
    assert "takes dust as its square root" in cli("fit", "--name", "run").stderr

    core, values = enfpde.load("run", workdir=cli.folder).core, np.array([[1.0], [20.0], [np.nan]])
    sites = core.sites(pd.DataFrame({"x": [1.0, 4.0, 0.0], "y": [1.0, 4.0, 5.0]}))

    def ahead(values):
        return core.decode(core.advance(core.update(core.prior(), sites, values), 1), sites)

    (mean, std), expected = ahead(values), 2.5 + 0.7 * (np.sqrt(values[:2]) - 2.5)
    np.testing.assert_allclose(mean[:2], expected**2 + 0.49, rtol=0.15)
    np.testing.assert_allclose(std[:2], np.sqrt(4 * 0.49 * expected**2 + 2 * 0.49**2), rtol=0.2)
    slopes = jax.grad(lambda values: ahead(values)[0].sum())(values)
    assert (slopes[:2] > 0).all() and slopes[2] == 0
