import numpy as np
from enfpde.inference.screening import Screen

PLACES = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0)), -1).reshape(-1, 2)


class Independent:
    """Readings that say nothing of each other, and were expected to be 0 ± `std`, in the field's spreads."""

    def __init__(self, values, std):
        self.values, self.std = values, std

    def misses(self, kept):
        return self.values, np.full_like(self.values, self.std**2)

    def departures(self):
        return np.zeros_like(self.values)


def set_aside(sizes, std, credible=np.inf):
    usable, screen = np.ones(sizes.shape, bool), Screen(np.array([[-credible], [credible]]), ())
    return set(np.flatnonzero(~screen.kept(Independent(sizes * std, std), sizes * std, usable, ~usable, PLACES)[0]))


def test_a_miss_that_is_a_fault_where_the_field_is_calm_is_none_where_it_is_rough():
    rough = PLACES[:, :1] < 5
    values = np.random.default_rng(0).choice([-1, 1], rough.shape) * np.where(rough, 2.5, 0.3)
    in_rain, wild_in_rain, in_the_dry = 2 + 20 * 4, 2 + 20 * 14, 15 + 20 * 10
    values[[in_rain, wild_in_rain, in_the_dry], 0] = 7, 30, 7
    assert set_aside(values, std=0.2) == {wild_in_rain, in_the_dry}


def test_an_extreme_that_only_the_climate_speaks_against_is_kept_unless_it_is_far_beyond_the_record():
    sizes = np.zeros((len(PLACES), 1))
    sizes[[50, 300], 0] = 5, 7
    assert set_aside(sizes, std=0.2) == {50, 300}
    assert set_aside(sizes, std=1.0) == set()
    assert set_aside(sizes, std=1.0, credible=6) == {300}
