"""The anchored model with random weights."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.geometry import make_geometry
from enfpde.model.anchored.analogues import Analogues
from enfpde.model.anchored.anchors import Anchors
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.dynamics import Dynamics, Network, OdeSettings
from enfpde.model.anchored.encoder import Evidence, Prior, Ridge
from enfpde.model.anchored.graph import Graph
from enfpde.model.anchored.model import AnchoredModel, Whitening
from enfpde.model.base import Drivers, Moment, Sample, Scalars
from enfpde.model.uncertainty import Calibration
from enfpde.training.anchored.prior import moments

CONTEXT, CHANNELS = 3, 2
TORUS = make_geometry("torus", "translation", ((0.0, 1.0), (0.0, 1.0)))


@pytest.fixture
def make_basis(random_points):
    def make(geometry):
        anchors = Anchors.covering(geometry, geometry.constellation(24), 2.0, random_points(geometry, 2000))
        return Basis(anchors, CONTEXT, CHANNELS, key=jax.random.key(0))

    return make


@pytest.fixture
def make_model(make_basis, randomised):
    def make(geometry, static=0):
        basis, rng = make_basis(geometry), np.random.default_rng(0)
        graph = Graph(basis.anchors, walls=True)
        network = Network(
            OdeSettings(width=6, layers=2), graph.features.shape[1], CONTEXT, static, key=jax.random.key(1)
        )
        orders = np.array([basis.columns(order) for order in basis.anchors.symmetries()[: 1 if static else None]])
        examples = rng.normal(0.3, 1, (200, basis.size))
        mean, covariance = moments([examples], orders)
        return AnchoredModel(
            basis,
            Prior(mean, np.linalg.inv(covariance), noise=1e-2, penalty=1e-5, full_weight=1e3),
            Analogues(examples, orders, np.eye(basis.size)),
            Whitening(np.eye(CONTEXT) + 0.3 * rng.normal(size=(CONTEXT, CONTEXT))),
            rng.normal(size=(len(basis.anchors), static)).astype(np.float32),
            1.0,
            Dynamics(graph, randomised(network), steps_per_frame=2),
            np.zeros((basis.size, basis.size)),
        )

    return make


def predict(model, observed, times, points):
    drivers = Drivers(model.mean_shapes, Scalars(*np.zeros((3, 0), np.float32)))
    (state,) = model.assimilate([Moment(0.0, observed)], drivers)
    return model.predict(state, drivers, times, points)


def forecast_asymmetry(model, points, carry=True):
    motion = jax.tree.map(lambda part: part[-1], model.motions)
    moved, values = np.asarray(jax.vmap(motion.move_point)(jnp.asarray(points))), np.sin(3 * points[:, :2])
    times = np.array([0, 1.3, 2])
    here = predict(model, Sample.of(points[:60], values[:60]), times, points).mean
    there = predict(model.carried_by(motion) if carry else model, Sample.of(moved[:60], values[:60]), times, moved).mean
    assert np.abs(here[-1] - here[0]).max() > 0.1 * np.abs(here[0]).max()
    return np.abs(there - here).max() / np.abs(here).max()


def test_the_whole_forecast_commutes_with_the_anchors_symmetries(symmetric, make_model, random_points):
    if len(symmetric.constellation(24).motions.shift) > 1:
        assert forecast_asymmetry(make_model(symmetric), random_points(symmetric, 100)) < 1e-4
    else:  # no translation maps a bounded lattice to itself
        assert (symmetric.symmetry, symmetric.domain.largest_reach) == ("translation", np.inf)


def test_without_a_symmetry_it_does_not(make_model, random_points):
    geometry = make_geometry("sphere", "none", ())
    assert forecast_asymmetry(make_model(geometry), random_points(geometry, 100)) > 1e-2


def test_static_fields_must_move_too(make_model, random_points):
    model, points = make_model(TORUS, static=CONTEXT), random_points(TORUS, 100)
    assert forecast_asymmetry(model, points) < 1e-4
    assert forecast_asymmetry(model, points, carry=False) > 1e-2


def test_decoder_and_kernels_ignore_any_motion_of_anchors_and_points(symmetric, make_basis, random_points):
    basis, motion = make_basis(symmetric), symmetric.random_motion(jax.random.key(2))
    moved = eqx.tree_at(lambda basis: basis.anchors, basis, basis.anchors.moved(motion))
    points = jnp.asarray(random_points(symmetric, 1024))
    np.testing.assert_allclose(moved.matrix(jax.vmap(motion.move_point)(points)), basis.matrix(points), atol=1e-4)

    # Described pair by pair, the moved anchors must agree with the orbits of those at home.
    identity = jax.tree.map(lambda part: part[:1], basis.anchors.constellation.motions)
    unshared = Graph(eqx.tree_at(lambda anchors: anchors.constellation.motions, moved.anchors, identity), walls=False)
    shared = Graph(basis.anchors, walls=False)
    assert len(unshared.features) == len(shared.features) * len(basis.anchors.symmetries())
    np.testing.assert_allclose(unshared.features[unshared.orbits], shared.features[shared.orbits], atol=1e-4)


def test_ridge_recovers_a_field_in_the_span_and_its_gram_matrix_measures_error(make_basis, random_points):
    basis, points = make_basis(TORUS), random_points(TORUS, 1500)
    contexts = np.random.default_rng(0).normal(size=(2, basis.size))
    fields, ridge = basis.decode(contexts, points), Ridge(basis, points, np.ones((1500, CHANNELS)), 1e-6)
    np.testing.assert_allclose(ridge(fields), contexts, atol=1e-2)
    difference = contexts[0] - contexts[1]
    assert difference @ ridge.gram @ difference == pytest.approx(np.mean((fields[0] - fields[1]) ** 2), rel=1e-4)


def test_the_posterior_is_gaussian_conditioning_and_skips_missing_values(make_model, random_points):
    model, points = make_model(TORUS), random_points(TORUS, 12)
    prior, values = model.prior._replace(penalty=0.0), np.sin(3 * points)
    values[::3, 0] = np.nan
    known = np.isfinite(values.ravel())
    matrix, covariance = (
        np.asarray(model.basis.matrix(jnp.asarray(points)), float)[known],
        np.linalg.inv(prior.precision),
    )
    gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + prior.noise * np.eye(known.sum()))

    posterior = prior.given(Evidence.of(model.basis, Sample.of(points, values)))
    np.testing.assert_allclose(
        posterior.mean, prior.mean + gain @ (values.ravel()[known] - matrix @ prior.mean), atol=1e-4
    )
    departures = posterior.departures(np.random.default_rng(0).normal(size=(40_000, len(prior.mean))))
    np.testing.assert_allclose(np.cov(departures.T), covariance - gain @ matrix @ covariance, atol=0.04)


def test_analogues_follow_a_curve_that_one_gaussian_cannot():
    along = np.random.default_rng(0).uniform(-1, 1, 4000)
    examples, orders = np.column_stack([along, 0.1 * along**2]), np.array([[0, 1]])
    mean, covariance = moments([examples], orders)
    prior = Prior(mean, np.linalg.inv(covariance), noise=1e-6, penalty=0.0, full_weight=2.0)
    analogues, first_seen = Analogues(examples, orders, np.eye(2)), Evidence(np.diag([1.0, 0]), np.array([0.9, 0]), 1.0)
    assert prior.given(first_seen).mean[1] == pytest.approx(0.1 / 3, abs=0.005)
    assert analogues.sharpen(prior, first_seen).given(first_seen).mean[1] == pytest.approx(0.081, abs=0.005)
    assert analogues.sharpen(prior, Evidence(np.zeros((2, 2)), np.zeros(2), 0.0)) is prior


def test_error_bars_are_small_at_the_sensors_and_grow_past_the_calibrated_leads(make_model, random_points):
    model, points = make_model(TORUS), random_points(TORUS, 100)
    observed, times = Sample.of(points[:10], np.sin(3 * points[:10])), np.array([0, 1.3, 2])
    std = predict(model, observed, times, points).std
    assert std[0, :10].mean() < 0.3 * std[0, 10:].mean()
    calibration = Calibration(np.array([0, 1.0]), np.array([[0, 0], [0.1, 0.5]]), 0.0)
    np.testing.assert_allclose(calibration.std(times, std, np.ones_like(std[:1]))[-1, 0], [0.4, 1.0])
