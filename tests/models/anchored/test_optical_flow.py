"""Advection and optical flow, against flows whose answers are known."""

import jax
import numpy as np
import pytest

from enfpde.geometry.grid import Grid
from enfpde.models.anchored.linear.motion.optical_flow import OpticalFlow
from enfpde.models.anchored.linear.motion.raster import Raster
from enfpde.models.anchored.linear.motion.transport import Transport
from enfpde.models.anchored.linear.motion.wind import VelocityExample, Wind

PLANE = Raster((32, 32), (False, False))
HOST = np.zeros(())


def texture(positions, shape):
    """A smooth random field at any positions, which repeats across the grid."""
    rng = np.random.default_rng(0)
    waves = rng.integers(-3, 4, (40, len(shape))) / shape
    phases = 2 * np.pi * (positions @ waves.T + rng.random(40))
    return (np.cos(phases).sum(axis=-1, keepdims=True) / 5).astype(np.float32)


def turned(positions, angle):
    cosine, sine = np.cos(angle), np.sin(angle)
    return 15.5 + (positions - 15.5) @ np.array([[cosine, sine], [-sine, cosine]])


def rotation(rate):
    return ((PLANE.positions(HOST) - 15.5) @ np.array([[0, rate], [-rate, 0]])).astype(np.float32)


def flow_between(raster, frames):
    flow = OpticalFlow(raster)
    still = np.zeros((*raster.shape, len(raster.shape)), np.float32)
    steps = len(frames) - 1
    return flow.correction(frames, [still] * steps, [1.0] * steps, flow.broad_spectrum())


def test_interpolation_is_exact_for_a_cubic():
    def cubic(positions):
        x, y = np.moveaxis(positions / 32, -1, 0)
        return (x**3 - 2 * x * y**2 + y**3)[..., None]

    targets = np.random.default_rng(0).uniform(1, 30, (32, 32, 2))
    np.testing.assert_allclose(PLANE.sample(cubic(PLANE.positions(HOST)), targets), cubic(targets), atol=1e-6)


def test_a_shift_by_whole_cells_wraps_around_a_periodic_axis_and_stops_at_an_edge():
    channel = Raster((6, 5), (True, False))
    field = np.random.default_rng(0).random((6, 5, 1))
    departures = channel.departures(np.broadcast_to([2.0, 1.0], (6, 5, 2)))
    np.testing.assert_allclose(channel.sample(field, departures), np.roll(field, 2, axis=0)[:, [0, 0, 1, 2, 3]])
    np.testing.assert_allclose(channel.outside(departures)[..., 0], np.tile([1, 0, 0, 0, 0], (6, 1)), atol=1e-12)


def test_trajectories_are_of_second_order():
    def error(steps):
        path = PLANE.trajectories([rotation(0.8 / steps)] * steps)
        return abs(path[-1] - turned(PLANE.positions(HOST), -0.8))[10:22, 10:22].max()

    assert error(4) / error(8) == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize(
    ("shape", "periodic", "velocity"),
    [
        ((48,), (True,), [-2.6]),
        ((40, 32), (False, False), [2.3, -1.4]),
        ((16, 16, 16), (True, False, True), [0.7, -0.4, 1.1]),
    ],
)
def test_a_translation_is_recovered(shape, periodic, velocity):
    raster = Raster(shape, periodic)
    frames = [texture(raster.positions(HOST) + age * np.array(velocity), shape) for age in range(3)]
    assert np.sqrt(np.mean((flow_between(raster, frames) - velocity) ** 2)) < 0.05


def test_a_rotation_is_recovered_alike_on_the_host_and_on_the_device():
    frames = [texture(turned(PLANE.positions(HOST), 0.08 * age), PLANE.shape) for age in range(2)]
    found = flow_between(PLANE, frames)
    stays_inside = np.linalg.norm(PLANE.positions(HOST) - 15.5, axis=-1) < 15.5  # as the corners' fluid does not
    assert np.sqrt(np.mean((found - rotation(0.08))[stays_inside] ** 2)) < 0.02
    np.testing.assert_allclose(jax.jit(flow_between, static_argnums=0)(PLANE, frames), found, atol=2e-3)


def test_a_flat_field_shows_no_motion():
    assert not flow_between(PLANE, [np.ones((32, 32, 1), np.float32)] * 2).any()


def test_masked_cells_do_not_hold_the_flow_back_and_what_leaves_them_counts_as_inflow():
    positions = PLANE.positions(HOST)
    is_island = np.all((positions >= 12) & (positions < 18), axis=-1)
    cells = np.flatnonzero(~is_island)
    grid = Grid("torus", {"x": np.arange(32.0), "y": np.arange(32.0)})
    transport = Transport.on(grid, cells, np.zeros((len(cells), 1)))
    frames = np.array([texture(positions + np.array([age, 0]), PLANE.shape)[~is_island] for age in range(2)])

    spectrum = OpticalFlow(transport.raster).broad_spectrum()
    velocity = transport.correction(frames, np.ones(2), [0 * positions], spectrum)
    assert np.sqrt(np.mean((velocity - [1, 0])[~is_island] ** 2)) < 0.05
    carried = transport.carry(frames, 0 * frames[0], [np.broadcast_to([1.0, 0.0], positions.shape)])
    np.testing.assert_allclose(carried.inflow[..., 0], np.roll(is_island, 1, axis=0), atol=1e-6)


def test_the_wind_is_regressed_on_forcing_fields_and_on_a_pattern_for_each_number():
    rng = np.random.default_rng(0)

    def example(fold):
        numbers, maps = np.array([1, rng.normal()]), rng.normal(size=(32, 32, 2))
        velocity = maps[..., ::-1] * [2, -1] + numbers[1] * rotation(0.05) + [0.3, 0]
        return VelocityExample(fold, numbers, maps, velocity, np.ones((32, 32, 1)))

    wind = Wind.fit([(example(index % 3), example(index % 3)) for index in range(30)], folds=3)[-1]
    unseen = example(0)
    np.testing.assert_allclose(wind.velocity(unseen.numbers, unseen.maps), unseen.velocity, atol=0.03)
