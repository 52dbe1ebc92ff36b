"""The paper's model with random weights, on its real initial poses."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from enfpde.data.climate import Climate
from enfpde.geometry.grid import Grid
from enfpde.geometry.symmetries import geometry_named, geometry_of, make_geometry
from enfpde.inference.model import Sample, Sizes
from enfpde.inference.study_area import StudyArea
from enfpde.models.data import TrainingPoints
from enfpde.models.layers import normalise
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.latents import LatentChange, Latents, advance, flatten_latents
from enfpde.models.paper.model import PaperArchitecture, PaperModel
from enfpde.models.paper.quadrature import shares_of_domain
from enfpde.models.paper.training.metric import Metric

pytestmark = pytest.mark.shapes

SMALL = PaperArchitecture(
    latents=6, context=4, decoder={"width": 8}, ode={"width": 8, "edge_width": 4, "layers": 2, "speed": 0.3}
)


@pytest.fixture
def make_model(randomised):
    def make(geometry):
        model = PaperModel(geometry, SMALL, Sizes(channels=2), key=jax.random.key(0))
        return eqx.tree_at(lambda model: model.dynamics.network, model, randomised(model.dynamics.network))

    return make


def some_latents(model):
    contexts = np.random.default_rng(0).normal(size=(len(model.constellation.spacing), SMALL.context))
    return Latents(model.constellation.poses, jnp.asarray(contexts))


def equivariance_errors(model, motion, points):
    """Of the decoder, and of the ODE. Tangents are in the poses' own frames, so neither output may change."""
    outputs = jax.jit(
        lambda latents, points: (
            model.decoder(latents, points),
            jnp.hstack(model.dynamics(latents, jnp.zeros((len(latents.contexts), 0)))),
        )
    )
    latents = some_latents(model)
    moved = latents._replace(poses=jax.vmap(motion.move_pose)(latents.poses))
    here, there = outputs(latents, points), outputs(moved, jax.vmap(motion.move_point)(points))
    return [float(jnp.abs(a - b).max() / jnp.abs(a).max()) for a, b in zip(here, there, strict=True)]


def test_decoder_and_ode_are_equivariant(symmetric, make_model, random_points):
    motion, points = symmetric.random_motion(jax.random.key(1)), jnp.asarray(random_points(symmetric, 30))
    assert max(equivariance_errors(make_model(symmetric), motion, points)) < 1e-4


@pytest.mark.parametrize(("name", "symmetry"), [("plane", "se2"), ("sphere", "so3")])
def test_a_decoded_vector_turns_with_the_latents(random_points, name, symmetry):
    geometry = geometry_named(name, symmetry)
    dim, motion = geometry.domain.dim, geometry.random_motion(jax.random.key(1))
    model = PaperModel(geometry, SMALL, Sizes(dim, vectors=(tuple(range(dim)),)), key=jax.random.key(0))
    latents, points = some_latents(model), jnp.asarray(random_points(geometry, 30))
    moved = latents._replace(poses=jax.vmap(motion.move_pose)(latents.poses))
    here, there = model.decoder(latents, points), model.decoder(moved, jax.vmap(motion.move_point)(points))
    assert jnp.abs(there - here @ motion.rotation.T).max() < 1e-4 * jnp.abs(here).max()


def test_without_a_symmetry_they_are_not(unsymmetric, make_model, random_points):
    motion, points = unsymmetric.layout.random_motion(jax.random.key(1)), jnp.asarray(random_points(unsymmetric, 30))
    assert min(equivariance_errors(make_model(unsymmetric), motion, points)) > 1e-2


def test_folding_latents_into_the_weights_gives_plain_cross_attention(make_model, randomised, random_points):
    geometry = make_geometry("sphere", "so3", ())
    model, (point,) = make_model(geometry), jnp.asarray(random_points(geometry, 1))
    decoder, latents = randomised(model.decoder), some_latents(model)
    invariants = jax.vmap(geometry.invariant, (0, None))(latents.poses, point)
    hidden, features = normalise(decoder.stem(latents.contexts)), decoder.value_features(invariants)
    products = (decoder.query(decoder.query_features(invariants)) * decoder.key(hidden)).reshape(-1, 2, 4)
    window = jnp.sum((latents.poses.position - point) ** 2, axis=1, keepdims=True) / decoder.window**2
    weights = jax.nn.softmax(products.sum(-1) / 2 - window, axis=0)
    values = decoder.value(hidden) * decoder.scale(features) + decoder.shift(features)
    first, second, last = decoder.readout
    expected = last(jax.nn.gelu(second(jax.nn.gelu(first(jnp.sum(jnp.repeat(weights, 4, axis=1) * values, axis=0))))))
    np.testing.assert_allclose(decoder(latents, point[None])[0], expected, atol=1e-5)


def test_the_encoder_moves_poses_and_reads_many_points_in_chunks(make_model, random_points):
    geometry = make_geometry("sphere", "axial", ())
    model, points = make_model(geometry), random_points(geometry, 701)
    once = Sample.of(points, np.sin(3 * points[:, :2]))
    few, many = model.encode(once), model.encode(jax.tree.map(lambda part: np.tile(part, (3, 1)), once))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), few, many)
    assert np.abs(few.poses.frame - model.constellation.poses.frame).max() > 1e-3


def test_the_outer_gradient_passes_through_the_inner_steps(make_model, random_points):
    geometry = make_geometry("ball", "so3", ((0.0, 360.0), (-90.0, 90.0), (0.0, 1.0)))
    model, points = make_model(geometry), random_points(geometry, 40)
    model = eqx.tree_at(lambda model: model.encoder.log_context_rates, model, jnp.zeros(SMALL.context))
    observed = Sample.of(points, np.sin(3 * points[:, :2]))

    @jax.jit
    @jax.value_and_grad
    def loss(scale):
        """The first-order approximation would miss how the decoder's weights change the encoding."""
        decoder = eqx.tree_at(lambda decoder: decoder.value.weight, model.decoder, replace_fn=lambda w: scale * w)
        return jnp.std(model.encoder(decoder, model.constellation.poses, observed).contexts)

    slope = (loss(1.01)[0] - loss(0.99)[0]) / 0.02
    assert abs(slope) > 1e-3
    assert float(loss(1.0)[1]) == pytest.approx(float(slope), rel=0.03)


def test_attending_to_the_nearest_latents_is_full_attention_when_the_window_hides_the_rest(
    make_model, randomised, random_points
):
    geometry = make_geometry("sphere", "so3", ())
    model, points = make_model(geometry), jnp.asarray(random_points(geometry, 30))
    latents, weights, window = some_latents(model), jax.tree.leaves(randomised(model.decoder)), jnp.float32(0.35)

    def decoded(nearest):
        like = EquivariantField(geometry, SMALL.context, 2, 1.0, key=jax.random.key(0), width=8, nearest=nearest)
        narrow = eqx.tree_at(lambda field: field.window, jax.tree.unflatten(jax.tree.structure(like), weights), window)
        return eqx.filter_jit(narrow)(latents, points)

    np.testing.assert_allclose(decoded(len(latents.contexts) - 1), decoded(None), atol=1e-5)
    assert np.abs(decoded(1) - decoded(None)).max() > 1e-3


def test_the_metric_gives_the_error_of_the_field_for_a_small_change_of_the_latents(make_model, random_points):
    geometry = make_geometry("sphere", "so3", ())
    model, points = make_model(geometry), random_points(geometry, 500)
    latents, rng = some_latents(model), np.random.default_rng(1)
    states = jax.tree.map(lambda part: part[None], latents)
    metric = Metric.of(model.decoder, states, TrainingPoints(points, np.ones(500, np.float32), np.arange(500)))
    for size_of_turns in (0.0, 0.01):
        tangents = size_of_turns * rng.normal(size=(len(latents.contexts), 3))
        change = LatentChange(jnp.asarray(tangents), 0.01 * jnp.asarray(rng.normal(size=latents.contexts.shape)))
        moved = advance(geometry, latents, change)
        error = jnp.mean((model.decoder(moved, jnp.asarray(points)) - model.decoder(latents, jnp.asarray(points))) ** 2)
        assert metric._replace(floor=0.0)(flatten_latents(moved) - flatten_latents(latents)) == pytest.approx(
            float(error), rel=0.1
        )


def test_readings_stand_for_their_cells_but_a_lone_one_not_for_the_whole_domain():
    grid = Grid("torus", {"x": np.arange(20) / 20, "y": np.arange(20) / 20})
    climate = Climate(np.zeros((400, 2)), None, None, None)
    study_area = StudyArea(geometry_of(grid, "translation").domain, grid, climate, 1.0)
    readings = np.array([[0.0, 0.5], [0.001, 0.5], [0.15, 0.5], [0.5, 0.5]])  # the first two share a node
    known = np.array([[True, True], [True, False], [True, False], [True, False]])
    shares = 2 * shares_of_domain(study_area, readings, known, most=0.6)
    np.testing.assert_allclose(shares[:, 0], [0.1625, 0.1625, 0.25, 0.425])
    assert shares[:, 0].sum() == pytest.approx(1) and shares[:, 1] == pytest.approx([0.6, 0, 0, 0])
