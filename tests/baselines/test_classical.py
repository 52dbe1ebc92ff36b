"""The linear inverse model and kriging, against the exact answers for Gaussian systems."""

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov
from scipy.spatial.distance import cdist

from enfpde.baselines.kriging import ALL_AT_ONCE, Variogram
from enfpde.baselines.lim import Reading, Truncation


def test_the_kalman_filter_gives_the_posterior_mean_of_all_readings_at_once():
    rng = np.random.default_rng(0)
    eofs, step, noise = rng.normal(size=(3, 8)), 0.4 * rng.normal(size=(3, 3)), np.diag([0.5, 0.2, 0.1])
    prior = solve_discrete_lyapunov(step.T, noise)
    readings = [Reading(frame, rng.permutation(8)[:2], rng.normal(size=2)) for frame in (0, 1, 4)]

    def lagged(earlier, later):
        return prior @ np.linalg.matrix_power(step, later - earlier) if later >= earlier else lagged(later, earlier).T

    among = np.block([[eofs[:, a].T @ lagged(s, t) @ eofs[:, b] for t, b, _ in readings] for s, a, _ in readings])
    across = np.hstack([lagged(4, frame) @ eofs[:, columns] for frame, columns, _ in readings])
    expected = across @ np.linalg.solve(among + 0.3 * np.eye(6), np.concatenate([each.values for each in readings]))
    found = Truncation(eofs, prior, step, noise, np.full(8, 0.1), 0.0).filtered(readings, inflation=3)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def draws(places, count, rng):
    covariance = 4 * (np.exp(-cdist(places, places) / 0.3) + 0.1 * np.eye(len(places)))
    return rng.normal(size=(count, len(places))) @ np.linalg.cholesky(covariance).T, covariance


def test_the_variogram_of_a_gaussian_process_is_recovered():
    places = (rng := np.random.default_rng(0)).random((100, 2))
    assert Variogram.fitted(places, draws(places, 400, rng)[0], 0.0) == pytest.approx((4, 0.3, 0.1, 0), rel=0.15)


@pytest.mark.parametrize(("known", "tolerance"), [(50, 1e-9), (ALL_AT_ONCE + 100, 0.15)], ids=["exact", "local"])
def test_kriging_is_gaussian_conditioning_and_returns_a_reading_where_it_stands(known, tolerance):
    places = (rng := np.random.default_rng(0)).random((known + 100, 2))
    (values,), covariance = draws(places, 1, rng)
    expected = covariance[:, :known] @ np.linalg.solve(covariance[:known, :known], values[:known])
    found = Variogram(4, 0.3, 0.1, 0).krige(places[:known], values[:known], places)
    assert np.std(found - expected) < tolerance * values.std()
    np.testing.assert_allclose(found[:known], values[:known], atol=1e-8)
