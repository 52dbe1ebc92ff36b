"""The anchored model with random weights."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.geometry.symmetries import make_geometry
from enfpde.inference.model import Drivers, Sample, Scalars, Snapshot
from enfpde.inference.uncertainty import Calibration
from enfpde.models.anchored.analogues import Analogues
from enfpde.models.anchored.anchors import Anchors
from enfpde.models.anchored.basis import Basis
from enfpde.models.anchored.design import Design
from enfpde.models.anchored.dynamics import Dynamics, Network, OdeSettings
from enfpde.models.anchored.gaussian import Gaussian
from enfpde.models.anchored.graph import Graph
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.anchored.priors import DensePrior
from enfpde.models.anchored.space import Encoder, Evidence
from enfpde.models.anchored.training.priors import LocalPriorFit, moments

pytestmark = pytest.mark.shapes

CONTEXT, CHANNELS = 3, 2
TORUS = make_geometry("torus", "translation", ((0.0, 1.0), (0.0, 1.0)))
both_kinds = pytest.mark.parametrize("local", [False, True], ids=["dense", "local"])


@pytest.fixture
def make_basis(random_points):
    def make(geometry, count=24):
        anchors = Anchors.covering(geometry, geometry.constellation(count), 2.0, random_points(geometry, 2000))
        return Basis(anchors, CONTEXT, CHANNELS, key=jax.random.key(0))

    return make


@pytest.fixture
def make_model(make_basis, randomised, random_points):
    def make(geometry, static=0, local=False):
        basis, rng = make_basis(geometry), np.random.default_rng(0)
        space = Encoder(basis, random_points(geometry, 500), np.ones((500, CHANNELS)), 1e-3, local, not static).space
        graph = Graph.of(basis.anchors, 9 if local else len(basis.anchors), walls=True)
        settings = OdeSettings(width=6, layers=2, kernels=3, corrections=True)
        network = randomised(Network(settings, graph, CONTEXT, static, key=jax.random.key(1)))
        shapes = rng.normal(size=(len(basis.anchors), static)).astype(np.float32)
        examples = rng.normal(0.3, 1, (200, basis.size))
        if local:
            (prior,) = LocalPriorFit(space, [examples], shapes, data=None).shrunk(0.01, [1e-2])
        else:
            orders = np.array([basis.columns(order) for order in basis.anchors.symmetries()[: 1 if static else None]])
            mean, covariance = moments([examples], orders)
            gaussian = Gaussian(mean, np.linalg.inv(covariance), noise=1e-2)
            prior = DensePrior(gaussian, Analogues(examples, orders), np.zeros_like(covariance))
        return AnchoredModel(space, prior, shapes, 1.0, Dynamics(graph, network, steps_per_frame=2))

    return make


def predict(model, observed, times, points):
    drivers = Drivers(model.mean_shapes, Scalars(*np.zeros((3, 0), np.float32)))
    (state,) = model.assimilate([Snapshot(0.0, observed)], drivers)
    return model.predict(state, drivers, times, points)


def forecast_asymmetry(model, points, carry=True):
    motion = jax.tree.map(lambda part: part[-1], model.motions)
    moved, values = np.asarray(jax.vmap(motion.move_point)(jnp.asarray(points))), np.sin(3 * points[:, :2])
    times = np.array([0, 1.3, 2])
    here = predict(model, Sample.of(points[:60], values[:60]), times, points).mean
    there = predict(model.carried_by(motion) if carry else model, Sample.of(moved[:60], values[:60]), times, moved).mean
    assert np.abs(here[-1] - here[0]).max() > 0.1 * np.abs(here[0]).max()
    return np.abs(there - here).max() / np.abs(here).max()


@both_kinds
def test_the_whole_forecast_commutes_with_the_anchors_symmetries(symmetric, make_model, random_points, local):
    if len(symmetric.constellation(24).motions.shift) > 1:
        assert forecast_asymmetry(make_model(symmetric, local=local), random_points(symmetric, 100)) < 1e-4
    else:  # no translation maps a bounded lattice to itself
        assert (symmetric.symmetry, symmetric.domain.largest_reach) == ("translation", np.inf)


def test_without_a_symmetry_it_does_not(make_model, random_points):
    geometry = make_geometry("sphere", "none", ())
    assert forecast_asymmetry(make_model(geometry), random_points(geometry, 100)) > 1e-2


@both_kinds
def test_static_fields_must_move_too(make_model, random_points, local):
    model, points = make_model(TORUS, static=CONTEXT, local=local), random_points(TORUS, 100)
    assert forecast_asymmetry(model, points) < 1e-4
    assert forecast_asymmetry(model, points, carry=False) > 1e-2


def test_decoder_and_kernels_ignore_any_motion_of_anchors_and_points(symmetric, make_basis, random_points):
    basis, motion = make_basis(symmetric), symmetric.random_motion(jax.random.key(2))
    moved = basis.on(basis.anchors.moved(motion))
    points = jnp.asarray(random_points(symmetric, 1024))
    np.testing.assert_allclose(moved.matrix(jax.vmap(motion.move_point)(points)), basis.matrix(points), atol=1e-4)

    # Described pair by pair, the moved anchors must agree with the orbits of those at home.
    identity = jax.tree.map(lambda part: part[:1], basis.anchors.constellation.motions)
    unshared = Graph.of(eqx.tree_at(lambda anchors: anchors.constellation.motions, moved.anchors, identity), 99, False)
    shared = Graph.of(basis.anchors, 99, walls=False)
    assert len(unshared.features) == len(shared.features) * len(basis.anchors.symmetries())
    np.testing.assert_allclose(unshared.features[unshared.orbits], shared.features[shared.orbits], atol=1e-4)


def test_tiles_give_the_products_of_the_whole_matrix(symmetric, make_basis, random_points):
    basis, points, rng = make_basis(symmetric, 100), random_points(symmetric, 700), np.random.default_rng(0)
    design, matrix = Design(basis, points), np.asarray(basis.matrix(points), float)
    weights, contexts = rng.random((700, CHANNELS)), rng.normal(size=(basis.size, 1))
    assert len(list(design)) > 4
    np.testing.assert_allclose(design.decode(contexts).ravel(), matrix @ contexts[:, 0], atol=1e-4)
    np.testing.assert_allclose(design.project(weights[..., None]).ravel(), weights.ravel() @ matrix, atol=1e-3)
    np.testing.assert_allclose(design.gram(weights).sparse().toarray(), matrix.T * weights.ravel() @ matrix, atol=1e-3)


def test_lists_of_neighbours_sum_as_the_complete_graph_does(make_basis):
    anchors, rng = make_basis(TORUS).anchors, np.random.default_rng(0)
    x, results = rng.normal(size=(4, 2, len(anchors))), []
    for graph in (Graph.of(anchors, count, walls=False) for count in (9, len(anchors))):
        weights = np.where(graph.squared_distances[:, None] < 2, np.tile(graph.features[:, :4], 2), 0)
        kernels, blocks = jnp.asarray(weights[:, :2]), jnp.asarray(weights.reshape(-1, 4, 2))
        results.append(np.vstack([graph.convolution(kernels)(x), graph.linear_map(blocks)(x)]))
    assert results[0].std() > 1
    np.testing.assert_allclose(*results, atol=1e-4)


@both_kinds
def test_the_encoder_recovers_a_field_in_the_span_and_states_measure_its_error(make_basis, random_points, local):
    basis, points = make_basis(TORUS, 100), random_points(TORUS, 3000)
    encoder = Encoder(basis, points, np.ones((3000, CHANNELS)), 1e-6, local)
    states = np.random.default_rng(0).normal(size=(2, basis.size))
    fields = encoder.space.decode(states, points)
    np.testing.assert_allclose(encoder(fields), states, atol=1e-2)
    field_error, state_error = (np.mean(np.diff(pair, axis=0) ** 2) for pair in (fields, states))
    assert state_error == pytest.approx(field_error, rel=0.05 if local else 1e-3)


@both_kinds
def test_the_posterior_is_gaussian_conditioning_and_skips_missing_values(make_model, random_points, local):
    model, points = make_model(TORUS, local=local), random_points(TORUS, 12)
    space, values = replace(model.space, penalty=0.0), np.sin(3 * points)
    values[::3, 0] = np.nan
    known, evidence = np.isfinite(values.ravel()), space.evidence(Sample.of(points, values))
    prior = model.prior if local else model.prior.gaussian
    covariance = np.linalg.inv(prior.precision.sparse().toarray() if local else prior.precision)
    matrix = space.decode(np.eye(len(covariance)), points).reshape(len(covariance), -1).T[known].astype(float)
    gain = covariance @ matrix.T @ np.linalg.inv(matrix @ covariance @ matrix.T + prior.noise * np.eye(known.sum()))
    expected = prior.mean + gain @ (values.ravel()[known] - matrix @ prior.mean)

    if local:
        ((mean, *samples),) = prior.assimilate([(0.0, evidence)], None, spread=True)
        np.testing.assert_allclose(samples - mean, prior.examples - prior.examples @ (gain @ matrix).T, atol=1e-2)
    else:
        mean = (posterior := prior.given(evidence)).mean
        departures = posterior.departures(np.random.default_rng(0).normal(size=(40_000, len(mean))))
        np.testing.assert_allclose(np.cov(departures.T), covariance - gain @ matrix @ covariance, atol=0.04)
    np.testing.assert_allclose(mean, expected, atol=1e-3)


def test_a_local_prior_gathers_readings_over_time(make_model, random_points):
    model, points = make_model(TORUS, local=True), random_points(TORUS, 100)
    truth = model.prior.mean + np.random.default_rng(1).normal(size=len(model.prior.mean))
    (values,) = model.space.decode(truth[None], points)
    parts = zip(np.split(points, 4), np.split(values, 4), strict=True)
    readings = list(enumerate(model.space.evidence(Sample.of(*part)) for part in parts))
    *_, (together,) = model.prior.assimilate(readings, lambda states, start, end: states, spread=False)
    assert np.std(together - truth) < 0.5 * np.std(model.prior.best(readings[-1][1]) - truth)


def test_analogues_follow_a_curve_that_one_gaussian_cannot():
    along = np.random.default_rng(0).uniform(-1, 1, 4000)
    examples, orders = np.column_stack([along, 0.1 * along**2]), np.array([[0, 1]])
    mean, covariance = moments([examples], orders)
    prior = Gaussian(mean, np.linalg.inv(covariance), noise=1e-6)
    analogues, first_seen = Analogues(examples, orders), Evidence(np.diag([1.0, 0]), np.array([0.9, 0]), 0.5)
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
