import numpy as np
from numpy.testing import assert_allclose

from enfpde.data.climate import Cycle, measure_climate
from enfpde.data.scaling import Scaling
from enfpde.geometry.grid import Grid

LON, LAT = np.arange(0, 360, 15.0), np.arange(-87.5, 90, 5)
SPHERE = Grid("sphere", {"lon": LON, "lat": LAT})


def test_weights_integrate_over_the_ball():
    ball = Grid("ball", {"lon": LON, "lat": LAT, "r": np.arange(0.0125, 1, 0.025)})
    _, lat, r = ball.coordinates.T
    assert_allclose(np.mean(ball.weights * (r * np.sin(np.radians(lat))) ** 2), 1 / 5, rtol=5e-3)


def test_scaling_removes_only_a_background_that_the_symmetry_allows():
    lon, lat = np.radians(SPHERE.coordinates.T)
    field = np.stack([1e5 + 300 * np.sin(lat) + 2 * np.cos(lon), np.full_like(lon, 7)], axis=1)
    climate = measure_climate([(np.zeros(1), field[None])], SPHERE, Cycle())
    zonal, constant = (Scaling.of(climate, SPHERE, axis) for axis in ("lat", None))
    assert_allclose(zonal.to_model(field, SPHERE.coordinates)[:, 0], 2**0.5 * np.cos(lon), atol=1e-4)
    assert_allclose(zonal.background(np.array([[3.0, 30.0]])), [[1e5 + 150, 7]], atol=1e-2)
    scaled = constant.to_model(field, SPHERE.coordinates)
    assert_allclose([scaled.mean(0), scaled.std(0)], [[0, 0], [1, 0]], atol=1e-6)
    assert_allclose(scaled * constant.spread + constant.background(SPHERE.coordinates), field)


def test_the_climate_follows_a_cycle_and_skips_gaps():
    times = np.arange(3.0, 51)
    frames = np.broadcast_to(
        (5 + np.cos(2 * np.pi * times / 12))[:, None, None], (48, len(SPHERE.coordinates), 1)
    ).copy()
    frames[:12, ::2], frames[:, 1] = np.nan, np.nan
    climate = measure_climate([(times[:20], frames[:20]), (times[20:], frames[20:])], SPHERE, Cycle(12, 12.0))
    assert_allclose(climate.frames(np.array([120.0, 126, 129]))[:, [0, 3], 0].T, [[6, 4, 5]] * 2, atol=1e-9)
    assert np.isnan(climate.mean[1]) and np.nanmax(climate.variance) < 1e-9
