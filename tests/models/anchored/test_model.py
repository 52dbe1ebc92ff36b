"""The anchored model with random weights."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.data.climate import Climate, Cycle
from enfpde.data.observations import Conditions, Observations
from enfpde.data.scaling import Scaling, Standard
from enfpde.geometry.grid import Grid
from enfpde.geometry.symmetries import geometry_named, make_geometry
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.study_area import StudyArea
from enfpde.models.anchored.anchors.analogues import Analogues
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.dynamics import AnchorNetwork, AnchorOdeSettings, Dynamics
from enfpde.models.anchored.anchors.graph import Graph
from enfpde.models.anchored.anchors.model import AnchoredModel, blank_model
from enfpde.models.anchored.anchors.poses import Anchors
from enfpde.models.anchored.anchors.prior import Prior
from enfpde.models.anchored.anchors.space import Encoder
from enfpde.models.anchored.training.priors import moments
from enfpde.report.equivariance import equivariance_error

pytestmark = pytest.mark.shapes

CONTEXT, CHANNELS = 3, 2
TORUS = make_geometry("torus", "translation", ((0.0, 1.0), (0.0, 1.0)))
LEADS = np.array([0, 1.3, 2])


@pytest.fixture
def make_basis(random_points):
    def make(geometry, count=24, vectors=()):
        anchors = Anchors.covering(geometry, geometry.constellation(count), 2.0, random_points(geometry, 2000))
        return Basis(replace(anchors, vectors=vectors), CONTEXT, channels_of(vectors), key=jax.random.key(0))

    return make


def channels_of(vectors):
    return max([CHANNELS, *map(len, vectors)])


def normaliser_at(domain, points, vectors=()):
    coordinates, ones, none = (
        domain.coordinates(points),
        np.ones((len(points), channels_of(vectors))),
        Standard(*np.ones((2, 0))),
    )
    name = type(domain).__name__.lower()
    grid = Grid(name, dict(zip("xyz" if name == "box" else ["lon", "lat", "r"], coordinates.T, strict=False)), True)
    study_area = StudyArea(domain, grid, Climate(0 * ones, ones, np.zeros((0, *ones.shape)), Cycle()), 1.0)
    return Normaliser(study_area, Scaling(0, np.zeros(1), 0 * ones[:1], ones[0]), none, none, none, none, vectors)


@pytest.fixture
def make_forecaster(make_basis, randomised, random_points):
    def make(geometry, static=0, neighbours=99, vectors=()):
        basis, points, rng = (
            make_basis(geometry, vectors=vectors),
            random_points(geometry, 500),
            np.random.default_rng(0),
        )
        space = Encoder(basis, points, np.ones((500, basis.channels)), 1e-3, symmetric=not static).space
        graph = Graph.of(basis.anchors, neighbours, walls=True)
        settings = AnchorOdeSettings(width=6, layers=2, kernels=3, corrections=True)
        network = randomised(AnchorNetwork(settings, graph, CONTEXT, static, key=jax.random.key(1)))
        shapes = rng.normal(size=(len(basis.anchors), static)).astype(np.float32)
        orders = [basis.columns(order) for order in basis.anchors.symmetries()[: 1 if static else None]]
        mean, covariance = moments([rng.normal(0.3, 1, (400, basis.size))], orders)
        normaliser = normaliser_at(geometry.domain, points, vectors)
        model = replace(
            blank_model(space, shapes, 1.0, normaliser),
            prior=Prior.of(mean, np.linalg.cholesky(covariance), misfit=1e-2),
            dynamics=Dynamics(graph, network, steps_per_frame=2),
        )
        return model.forecaster(normaliser)

    return make


def readings(forecaster, count):
    at = forecaster.normaliser.study_area.grid.coordinates[:count]
    values, nothing = (
        np.sin(3 * forecaster.normaliser.embed(at)[:, : forecaster.normaliser.sizes.channels]),
        Conditions(np.zeros(0), at, at[:, :0]),
    )
    return Observations(at, values, np.ones(count), np.zeros(count), 0.0, nothing)


def asymmetry(forecaster):
    return equivariance_error(forecaster, readings(forecaster, 60), LEADS, readings(forecaster, 100).coordinates)


@pytest.mark.parametrize("neighbours", [99, 9], ids=["complete graph", "nearest few"])
def test_the_whole_forecast_commutes_with_the_anchors_symmetries(symmetric, make_forecaster, neighbours):
    if len(symmetric.constellation(24).motions.shift) > 1:
        assert asymmetry(make_forecaster(symmetric, neighbours=neighbours)) < 1e-4
    else:  # no translation maps a bounded lattice to itself
        assert (symmetric.symmetry, symmetric.domain.largest_reach) == ("translation", np.inf)


@pytest.mark.parametrize("name", ["plane", "sphere", "ball"])
def test_the_components_of_a_vector_turn_with_the_frame(make_forecaster, name):
    geometry = geometry_named(name, "se2" if name == "plane" else "so3")
    forecaster = make_forecaster(geometry, vectors=(tuple(range(geometry.domain.dim)),))
    assert asymmetry(forecaster) < 1e-4
    assert asymmetry(replace(forecaster, normaliser=replace(forecaster.normaliser, vectors=()))) > 1e-2


def test_without_a_symmetry_it_does_not(make_forecaster):
    assert asymmetry(make_forecaster(make_geometry("sphere", "none", ()))) > 1e-2


def test_static_fields_must_move_too(make_forecaster, monkeypatch):
    forecaster = make_forecaster(TORUS, static=CONTEXT)
    assert asymmetry(forecaster) < 1e-4
    monkeypatch.setattr(AnchoredModel, "carried_by", lambda model, motion: model)
    assert asymmetry(forecaster) > 1e-2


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
    design, matrix = DesignMatrix(basis, points), np.asarray(basis.matrix(points), float)
    weights, contexts = rng.random((700, CHANNELS)), rng.normal(size=(basis.size, 1))
    assert len(list(design)) > 4
    np.testing.assert_allclose(design.decode(contexts).ravel(), matrix @ contexts[:, 0], atol=1e-4)
    np.testing.assert_allclose(np.ravel(design.sparse() @ contexts), matrix @ contexts[:, 0], atol=1e-4)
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


@pytest.mark.parametrize("local", [False, True], ids=["dense", "local"])
def test_the_encoder_recovers_a_field_in_the_span_and_states_measure_its_error(make_basis, random_points, local):
    basis, points = make_basis(TORUS, 100), random_points(TORUS, 3000)
    encoder = Encoder(basis, points, np.ones((3000, CHANNELS)), 1e-6, local)
    states = np.random.default_rng(0).normal(size=(2, basis.size))
    fields = encoder.decode(states)
    np.testing.assert_allclose(encoder(fields), states, atol=1e-2)
    field_error, state_error = (np.mean(np.diff(pair, axis=0) ** 2) for pair in (fields, states))
    assert state_error == pytest.approx(field_error, rel=0.05 if local else 1e-3)


def test_the_posterior_is_gaussian_conditioning_and_skips_missing_values(make_forecaster):
    forecaster = make_forecaster(TORUS)
    model, observations, at = forecaster.model, readings(forecaster, 12), readings(forecaster, 100).coordinates
    observations.values[::3, 0] = np.nan
    basis = model.space.basis.matrix(forecaster.normaliser.embed(at)) @ model.space.mixing
    mean, root = (np.asarray(basis @ part, float) for part in (model.prior.mean, model.prior.root))
    covariance, seen = root @ root.T, np.flatnonzero(np.isfinite(observations.values))
    gain = np.linalg.solve(covariance[seen][:, seen] + model.prior.misfit * np.eye(len(seen)), covariance[seen]).T

    forecast = forecaster.forecast(observations, LEADS, at)
    expected = mean + gain @ (observations.values.ravel()[seen] - mean[seen])
    np.testing.assert_allclose(forecast.mean[0].ravel(), expected, atol=1e-3)
    std = np.sqrt(np.diag(covariance - gain @ covariance[seen]))
    exact = forecaster.core(None).decode(
        forecaster.assimilator.first(observations), forecaster.assimilator.site_builder.sites(at)
    )[1]
    np.testing.assert_allclose(exact.ravel(), std, atol=1e-3)
    assert 0 < np.mean(abs(forecast.std[0].ravel() / std - 1)) < 0.1  # from the few columns that follow the dynamics
    assert np.std(forecast.mean[-1] - forecast.mean[0]) > 0.1 * np.std(forecast.mean[0])


def test_far_from_all_data_the_spread_is_the_climates(make_forecaster):
    forecaster = make_forecaster(geometry_named("plane", "translation", x=(0.0, 3.0), y=(-1.0, 2.0)))
    forecast = forecaster.forecast(readings(forecaster, 500), np.zeros(1), np.array([[1.5, 0.5], [30, 0.5]]))
    assert forecast.std[0, 0].max() < 0.2 and forecast.std[0, 1] == pytest.approx(1, abs=0.01)


def test_analogues_follow_a_curve_that_one_gaussian_cannot():
    along = np.random.default_rng(0).uniform(-1, 1, 4000)
    examples, orders = np.column_stack([along, 0.1 * along**2]), np.array([[0, 1]])
    (mean, covariance), analogues = moments([examples], orders), Analogues(*jax.device_put((examples, orders)))
    prior = Belief(*len(Belief._fields) * [None])._replace(
        state=jnp.asarray(mean), root=jnp.linalg.cholesky(covariance)
    )
    guess = prior._replace(state=jnp.array([0.9, mean[1]]), root=jnp.diag(jnp.array([1e-3, 0.03])))
    state, _, root, *_ = analogues.sharpen(prior, guess)
    assert mean[1] == pytest.approx(0.1 / 3, abs=0.005)
    assert float(state[1]) == pytest.approx(0.1 * float(state[0]) ** 2, abs=0.005)
    assert state[0] > 0.8 and np.sum(root**2) < 0.3 * np.trace(covariance)
    np.testing.assert_array_equal(analogues.sharpen(prior, prior._replace(state=guess.state)).state, prior.state)


def test_static_fields_are_found_again_from_their_summary(make_basis, random_points):
    points = random_points(TORUS, 300)
    design = DesignMatrix(make_basis(TORUS).for_scalars(), points)
    shapes = design.local_shapes(Sample.of(points, np.sin(7 * points)))
    again = design.local_shapes(Sample.of(points, design.fields_with(shapes)))
    np.testing.assert_allclose(again, shapes, atol=1e-3 * abs(shapes).max())
