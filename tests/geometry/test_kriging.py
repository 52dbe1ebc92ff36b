import numpy as np
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Kriging, Matern

KRIGING = Kriging(Matern.of(0.3, 1, 0.02), np.ones(1))
STATIONS = np.random.default_rng(0).random((100, 2))
FIELDS = np.linalg.cholesky(KRIGING.correlation.between(STATIONS, STATIONS)) @ np.random.default_rng(1).normal(
    size=(100, 4000)
)


def test_a_map_has_no_seams_where_one_neighbour_gives_way_to_another():
    def largest_step(points):
        stencil, _ = KRIGING.stencil(KDTree(STATIONS), np.linspace([0, 0.47], [1, 0.47], points))
        return abs(np.diff(stencil(FIELDS[:, :8]), axis=0)).max()

    assert largest_step(8000) < 0.35 * largest_step(2000)


def test_the_variance_is_that_of_the_errors():
    stencil, variance = KRIGING.stencil(KDTree(STATIONS[20:]), STATIONS[:20])
    errors = stencil(FIELDS[20:]) - FIELDS[:20]
    np.testing.assert_allclose(np.mean(errors**2, axis=1), variance[:, 0], rtol=0.1)
