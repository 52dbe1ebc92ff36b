"""Sampling a gridded covariate, against functions that linear interpolation gives exactly."""

import numpy as np
import pytest

from enfpde import InputError
from enfpde.data.covariate_maps import CovariateMap
from enfpde.geometry.grid import Grid

GRID = Grid("plane", {"x": np.array([0, 1, 3, 4.0]), "y": np.arange(3.0)})
AXES = ["x", "y"]


def saddle(at):
    return 1 + 2 * at[:, 0] - at[:, 1] + at[:, 0] * at[:, 1]


def test_it_is_linear_in_space_and_time_and_unknown_beyond_both():
    covariate = CovariateMap("c", GRID, lambda frame: saddle(GRID.coordinates) + 10 * frame, np.array([0, 2, 6.0]))
    at = np.random.default_rng(0).random((5, 2)) * [4, 2]
    found = covariate.sample(AXES, at, np.array([0, 1, 2, 5, 6.0]))
    np.testing.assert_allclose(found, saddle(at) + np.array([0, 5, 10, 17.5, 20]), atol=1e-6)
    assert np.isnan(covariate.sample(AXES, np.array([[5, 1], [1, 1.0]]), np.array([1, 6.5]))).all()


def test_a_gap_has_no_say_and_a_category_is_never_blended():
    values = np.where(GRID.coordinates[:, 0] == 0, np.nan, GRID.coordinates[:, 0])
    at, now = np.array([[0.5, 1], [1.9, 1], [2.1, 0.5], [0, 0]]), np.zeros(4)
    np.testing.assert_allclose(CovariateMap.fixed("c", GRID, values).sample(AXES, at, now), [1, 1.9, 2.1, np.nan])
    labels = CovariateMap.fixed("c", GRID, values, is_category=True)
    np.testing.assert_array_equal(labels.sample(AXES, at[1:], now[1:]), [1, 3, np.nan])


def test_longitudes_meet_however_they_are_counted():
    globe = Grid("sphere", {"lon": np.arange(0, 360, 90.0), "lat": np.array([-45, 45.0])})
    covariate = CovariateMap.fixed("c", globe, np.repeat([0, 1, 2, 4.0], 2))
    assert covariate.sample(["lon", "lat"], np.array([[-45, 0], [405, 0.0]]), np.zeros(2)).tolist() == [2, 0.5]
    with pytest.raises(InputError, match="given on lon, lat, but it is needed on x, y"):
        covariate.sample(AXES, np.zeros((1, 2)), np.zeros(1))


def test_stations_say_nothing_of_the_places_between_them():
    stations = Grid("plane", {"x": np.array([0, 1.0]), "y": np.array([0, 1.0])}, mesh=True)
    covariate = CovariateMap.fixed("c", stations, np.array([5, 7.0]), is_dense=False)
    np.testing.assert_array_equal(covariate.sample(AXES, np.array([[1, 1], [0.5, 0.5]]), np.zeros(2)), [7, np.nan])
