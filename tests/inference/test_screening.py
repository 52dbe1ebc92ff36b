import numpy as np

from enfpde.inference.screening import Screen

PLACES = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0)), -1).reshape(-1, 2)


class Independent:
    """Readings that say nothing of each other, and were expected to be 0 ± 1."""

    def __init__(self, values):
        self.values = values

    def misses(self, kept):
        return self.values, np.ones_like(self.values)

    def departures(self):
        return np.zeros_like(self.values)


def test_a_miss_that_is_a_fault_where_the_field_is_calm_is_none_where_it_is_rough():
    rough = PLACES[:, :1] < 5
    values = np.random.default_rng(0).choice([-1, 1], rough.shape) * np.where(rough, 2.5, 0.3)
    in_rain, wild_in_rain, in_the_dry = 2 + 20 * 4, 2 + 20 * 14, 15 + 20 * 10
    values[[in_rain, wild_in_rain, in_the_dry], 0] = 7, 30, 7
    usable, screen = np.ones(values.shape, bool), Screen(np.array([[-np.inf], [np.inf]]), ())
    kept = screen.kept(Independent(values), values, usable, ~usable, PLACES)[0]
    assert set(np.flatnonzero(~kept)) == {wild_in_rain, in_the_dry}
