"""The linear propagator, against maps whose answer is known exactly."""

import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.models.anchored.linear.propagator import Driving, Propagator, Responses, Weights, as_lags
from enfpde.models.anchored.linear.ridge import cross_validated

POINTS = 16
ANGLES = 2 * np.pi * np.arange(POINTS) / POINTS
WAVES = np.sqrt(2 / POINTS) * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=-1)  # two orthonormal modes
RING = np.array([(np.arange(POINTS) + offset) % POINTS for offset in (0, -1, 1)])
FRAMES = np.random.default_rng(0).normal(size=(2, POINTS))  # the latest first


def step(frames, numbers=(), turns=0.0, response=None, **weights):
    """Advance one field on a ring. Any weights that are not given are zero."""
    zero = Weights(np.zeros((3, 2, 1, 1)), np.zeros((2, 2, 2)), np.zeros((POINTS, 2, 1, 1)), np.ones(()))
    output = np.zeros((POINTS, 1, 0)) if response is None else response[:, None, None]
    responses = Responses(np.zeros((POINTS, 2, 1, len(numbers))), output)
    propagator = Propagator(RING, np.ones(POINTS), WAVES[:, None], zero._replace(**weights), responses)
    driving = Driving(np.reshape(numbers, (-1, 1)), np.zeros((POINTS, 0, 1)))
    return propagator(as_lags(jnp.asarray(frames)[..., None, None]), jnp.array([turns]), driving)[:, 0, 0]


def kernel(on_latest, on_change=(0, 0, 0)):
    return np.array([on_latest, on_change], float).T[..., None, None]


def test_the_kernel_of_the_heat_equation_damps_a_wave_by_its_exact_factor():
    wave = np.sin(3 * ANGLES)
    factor = 1 - 4 * 0.2 * np.sin(3 * ANGLES[1] / 2) ** 2
    np.testing.assert_allclose(step([wave, wave], kernel=kernel([0.6, 0.2, 0.2])), factor * wave, atol=1e-6)


def test_a_kernel_on_one_neighbour_shifts_and_one_on_the_change_extrapolates():
    np.testing.assert_allclose(step(FRAMES, kernel=kernel([0, 1, 0])), np.roll(FRAMES[0], 1), atol=1e-6)
    np.testing.assert_allclose(step(FRAMES, kernel=kernel([1, 0, 0], [1, 0, 0])), 2 * FRAMES[0] - FRAMES[1], atol=1e-6)


def test_a_rotation_of_two_modes_moves_their_wave_by_any_part_of_a_cell():
    angle = 0.1
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    found = step([np.cos(ANGLES), 0 * ANGLES], coupling=np.array([rotation, np.zeros((2, 2))]))
    np.testing.assert_allclose(found, np.cos(ANGLES - angle), atol=1e-6)


def test_what_the_kernel_gives_beyond_the_modes_counts_by_its_share():
    frame = np.cos(ANGLES) + np.cos(5 * ANGLES)
    found = step([frame, frame], kernel=kernel([1, 0, 0]), beyond=np.array(0.25))
    np.testing.assert_allclose(found, np.cos(ANGLES) + 0.25 * np.cos(5 * ANGLES), atol=1e-6)


def test_each_point_has_its_own_memory_and_its_own_response_to_a_forcing():
    memory = np.linspace(0, 1, POINTS)
    own = np.stack([memory, 0 * memory], axis=1)[..., None, None]
    found = step(FRAMES, numbers=[3.0], response=np.sin(ANGLES), own=own)
    np.testing.assert_allclose(found, memory * FRAMES[0] + 3 * np.sin(ANGLES), atol=1e-6)


@pytest.mark.parametrize("slope", [0.7, 0.0])
def test_the_folds_choose_a_weak_penalty_for_a_signal_and_a_strong_one_for_noise(slope):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(5, 40, 20))
    outputs = slope * inputs.sum(axis=2, keepdims=True) + rng.normal(0, 0.1, (5, 40, 1))
    transposed = inputs.swapaxes(1, 2)
    fit = cross_validated(transposed @ inputs, transposed @ outputs, [np.full(20, ridge) for ridge in (1e-3, 1e9)])
    np.testing.assert_allclose(fit.weights[-1], slope, atol=0.03 if slope else 1e-6)
