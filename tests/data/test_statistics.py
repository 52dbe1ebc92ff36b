import numpy as np
from numpy.testing import assert_allclose

from enfpde.data.grid import Grid
from enfpde.data.sparsity import observe
from enfpde.data.statistics import Scaling, measure_climate

LON, LAT = np.arange(0, 360, 15.0), np.arange(-87.5, 90, 5)
SPHERE = Grid("sphere", {"lon": LON, "lat": LAT})


def test_weights_integrate_over_the_ball():
    ball = Grid("ball", {"lon": LON, "lat": LAT, "r": np.arange(0.0125, 1, 0.025)})
    _, lat, r = ball.coordinates.T
    assert_allclose(np.mean(ball.weights * (r * np.sin(np.radians(lat))) ** 2), 1 / 5, rtol=5e-3)


def test_scaling_removes_only_a_background_that_the_symmetry_allows():
    lon, lat = np.radians(SPHERE.coordinates.T)
    field = np.stack([1e5 + 300 * np.sin(lat) + 2 * np.cos(lon), np.full_like(lon, 7)], axis=1)
    climate = measure_climate([field[None]])
    zonal, constant = (Scaling.of(climate, SPHERE, axis) for axis in ("lat", None))
    assert_allclose(zonal.to_model(field, SPHERE.coordinates)[:, 0], 2**0.5 * np.cos(lon), atol=1e-4)
    assert_allclose(zonal.background(np.array([[3.0, 30.0]])), [[1e5 + 150, 7]], atol=1e-2)
    scaled = constant.to_model(field, SPHERE.coordinates)
    assert_allclose([scaled.mean(0), scaled.std(0)], [[0, 0], [1, 0]], atol=1e-6)
    assert_allclose(constant.to_data(scaled, SPHERE.coordinates), field)


def test_sparse_points_are_seeded_and_differ_between_trajectories():
    frame = np.arange(len(SPHERE.coordinates), dtype=float)[:, None]
    first, again, other = (observe(frame, SPHERE, 0.25, "test", index) for index in (0, 0, 1))
    assert len(set(first.values.ravel())) == len(frame) // 4
    assert np.array_equal(first.values, again.values) and not np.array_equal(first.values, other.values)
    assert np.array_equal(first.coordinates, SPHERE.coordinates[first.values.ravel().astype(int)])
