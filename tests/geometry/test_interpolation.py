import numpy as np
import pytest

from enfpde.geometry.interpolation import interpolate

pytestmark = pytest.mark.shapes


def test_a_smooth_field_is_recovered_across_seams_and_poles(symmetric, random_points):
    domain = symmetric.domain
    known, at = (domain.coordinates(random_points(symmetric, count, seed)) for seed, count in enumerate((1000, 200)))

    def field(coordinates):
        return domain.charted(domain.embed(coordinates)).copy()[:, :2]

    values = field(known)
    values[::4, 0] = np.nan
    assert np.mean((interpolate(domain, domain.embed(known), values, domain.embed(at)) - field(at)) ** 2) < 2e-4
