import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from enfpde.geometry.base import Pose
from enfpde.geometry.symmetries import make_geometry
from enfpde.models.integrator import integrate
from enfpde.models.midpoint import integrate_flat

pytestmark = pytest.mark.shapes

SPHERE = make_geometry("sphere", "so3", ())
START = Pose(jnp.array([0.0, 0, 1]), jnp.eye(3))


def spin(frame, xp=jnp):
    """An angular velocity that does not commute with itself along the way."""
    return xp.array([1.0, 0.3, 0]) + 0.8 * frame[2] * frame[0, 1]


def frames_at(times, frames, steps_per_frame):
    return integrate(
        lambda _, pose: spin(pose.frame), SPHERE.exp, START, jnp.array(times), frames, steps_per_frame
    ).frame


def test_it_is_of_second_order_on_a_group_at_steps_and_between_them():
    def slope(_, flat):
        frame = flat.reshape(3, 3)
        return (frame @ np.cross(np.eye(3), spin(frame, np))).ravel()

    times = [1.37, 2.0]
    exact = solve_ivp(slope, (0, 2), np.eye(3).ravel(), t_eval=times, rtol=1e-10, atol=1e-12).y.T.reshape(2, 3, 3)
    coarse, fine = (np.abs(frames_at(times, 2, steps) - exact).max(axis=(1, 2)) for steps in (4, 16))
    assert np.log(coarse / fine) / np.log(4) == pytest.approx([2, 2], abs=0.2)


def test_poses_stay_on_the_group_and_no_time_depends_on_the_others():
    (alone,), (start, among_others, last) = frames_at([0.6], 1, 3), frames_at([0.0, 0.6, 30.5], 31, 3)
    np.testing.assert_allclose(alone, among_others, atol=1e-6)
    np.testing.assert_allclose(start, np.eye(3), atol=1e-7)
    np.testing.assert_allclose(last @ last.T, np.eye(3), atol=1e-5)


def test_the_velocity_sees_time_in_frames():
    ends = integrate(lambda time, _: 2 * time, jnp.add, jnp.zeros(()), jnp.array([0.5, 3.0]), 3, 4)
    np.testing.assert_allclose(ends, [0.25, 9], rtol=1e-5)


def test_the_flat_integrator_takes_the_same_steps():
    def velocity(time, state):
        return jnp.sin(time) - state**2

    start, times = jnp.array([0.3, 1.0]), jnp.array([0, 0.1, 0.2, 1, 1.7, 4])
    np.testing.assert_allclose(
        integrate_flat(velocity, start, times, 2), integrate(velocity, jnp.add, start, times, 4, 2), atol=1e-6
    )
