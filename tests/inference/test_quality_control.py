from functools import partial

import numpy as np
import pytest

from enfpde.inference.quality_control import NoiseModel, Residuals, nearest_of_the_same_field, screen
from enfpde.inference.sensors import SensorHistory

PLACES = np.stack(np.meshgrid(np.arange(20.0), np.arange(20.0)), -1).reshape(-1, 2)
NEAREST = nearest_of_the_same_field(PLACES, np.zeros(len(PLACES), int))


def independent(sizes, std):
    """Readings that say nothing of each other, and were expected to be 0 ± `std`, in the field's spreads."""
    return Residuals(sizes * std, np.full(len(sizes), std**2))


def set_aside(residuals, model=None, suspect=()):
    usable, suspect = np.ones(len(PLACES), bool), np.isin(np.arange(len(PLACES)), suspect)
    accepted, _ = screen(model or NoiseModel.default(), lambda _: residuals, usable, suspect, lambda: NEAREST)
    return set(np.flatnonzero(~accepted))


def test_a_residual_that_is_a_fault_where_the_field_is_calm_is_none_where_it_is_rough():
    sizes = np.random.default_rng(0).choice([-1, 1], len(PLACES)) * np.where(PLACES[:, 0] < 5, 4.0, 0.7)
    in_rain, wild_in_rain, in_the_dry = 2 + 20 * 4, 2 + 20 * 14, 15 + 20 * 10
    sizes[[in_rain, wild_in_rain, in_the_dry]] = 20, 150, 20
    assert set_aside(independent(sizes, 0.2)) == {wild_in_rain, in_the_dry}


def test_suspects_that_crowd_in_one_part_of_a_large_network_do_not_make_each_other_likelier():
    sizes = np.zeros(len(PLACES))
    sizes[::10], sizes[215] = 100, 6.5
    residuals, everyone = independent(sizes, 0.2), np.ones(len(PLACES), bool)
    judge = partial(screen, NoiseModel.default(), lambda _: residuals, everyone, ~everyone, lambda: NEAREST)
    assert not judge()[0][215]
    accepted, _ = judge(elsewhere=10_000)
    assert np.array_equal(accepted, sizes < 100)


def test_a_sensor_that_was_at_fault_needs_less_against_it():
    sizes = np.random.default_rng(0).normal(size=len(PLACES))
    sizes[[50, 300]] = 5
    assert set_aside(independent(sizes, 0.2), suspect=[50, 51]) == {50}


@pytest.mark.parametrize(("freedom", "kept"), [(2, True), (1000, False)])
def test_the_fitted_tail_decides_how_large_a_sound_residual_may_be(freedom, kept):
    sizes = np.random.default_rng(0).standard_t(freedom, len(PLACES))
    model = NoiseModel.fit(independent(sizes, 0.2), NEAREST)
    sizes[210] = 9
    assert (210 not in set_aside(independent(sizes, 0.2), model)) == kept


def test_a_sensor_is_stuck_if_it_repeats_itself_alone_and_not_if_its_neighbours_read_the_same():
    values = np.random.default_rng(0).normal(size=(6, len(PLACES), 1))
    values[:, PLACES[:, 0] < 4], values[:, 210] = 0, 1.5
    places = np.tile(PLACES, (6, 1))
    history = SensorHistory(places, places, 1)
    stuck = [history.add(slice(400 * time, 400 * time + 400), own).stuck for time, own in enumerate(values)]
    assert not stuck[1].any() and list(np.flatnonzero(stuck[-1])) == [210]


def test_a_lone_reading_is_not_judged_by_how_well_dense_ones_were_predicted():
    calm = NoiseModel(np.array([1 - 5e-6, *5 * [1e-6]]), np.array(30.0))
    lone = Residuals(np.array([2.5]), np.ones(1))
    assert calm.fault_chances(lone, np.full(1, 0.005)).item() < 0.05
