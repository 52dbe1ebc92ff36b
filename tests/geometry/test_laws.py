"""One suite of laws, run on every geometry."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from enfpde.geometry.base import Motion, all_pairs
from enfpde.geometry.rotations import space_rotation, turn_between
from enfpde.geometry.symmetries import make_geometry

pytestmark = pytest.mark.shapes


def close(first, second, atol=1e-5):
    jax.tree.map(partial(assert_allclose, atol=atol), first, second)


def motions(geometry, count):
    return [geometry.random_motion(jax.random.key(seed)) for seed in range(count)]


def pick(tree, index):
    return jax.tree.map(lambda part: part[index], tree)


def some_pose(geometry, index=1):
    pose = pick(geometry.constellation(16).poses, index)
    return geometry.exp(pose, 0.1 * jnp.arange(1.0, geometry.tangent_size + 1))


def test_motions_form_a_group_that_acts_on_poses(symmetric):
    (f, g, h), pose, dim = motions(symmetric, 3), some_pose(symmetric), symmetric.domain.dim
    close(f.after(g).after(h), f.after(g.after(h)))
    close(f.after(f.inverse()), Motion(jnp.eye(dim), jnp.zeros(dim)))
    close(f.after(g).move_pose(pose), f.move_pose(g.move_pose(pose)))
    close(jnp.linalg.det(f.rotation), 1)
    assert not np.allclose(f.move_point(pose.position), pose.position, atol=1e-2)


def test_bi_invariants_ignore_a_motion_of_both_but_not_of_one(symmetric):
    (motion,), pose, other = motions(symmetric, 1), some_pose(symmetric), some_pose(symmetric, 6)
    moved, other_moved = motion.move_pose(pose), motion.move_pose(other)
    for function in (symmetric.invariant, symmetric.offset, symmetric.log, symmetric.log_window):
        close(function(moved, other_moved.position), function(pose, other.position))
    close(symmetric.pair_invariant(moved, other_moved), symmetric.pair_invariant(pose, other))
    close(symmetric.place(moved), symmetric.place(pose))
    distance = symmetric.domain.squared_distance
    close(distance(moved.position, other_moved.position), distance(pose.position, other.position))
    assert not np.allclose(
        symmetric.invariant(moved, other.position), symmetric.invariant(pose, other.position), atol=1e-2
    )


def test_the_axial_invariant_notices_a_tilt():
    axial, tilt = make_geometry("sphere", "axial", ()), Motion(space_rotation(jnp.array([0.5, 0, 0])), jnp.zeros(3))
    pose, point = some_pose(axial), jnp.array([0.6, 0, 0.8])
    tilted = axial.invariant(tilt.move_pose(pose), tilt.move_point(point))
    assert abs(tilted - axial.invariant(pose, point)).max() > 0.1


def test_the_torus_is_periodic():
    torus = make_geometry("torus", "translation", ((0.0, 3.0), (0.0, 2.0)))
    pose, (point, image) = some_pose(torus), jnp.asarray(torus.domain.embed(np.array([[0.3, 0.4], [3.3, -1.6]])))
    for function in (torus.invariant, torus.offset, torus.log):
        close(function(pose, point), function(pose, image))
    close(torus.domain.squared_distance(point, image), 0)


def test_exp_commutes_with_motions_and_is_a_flow(symmetric):
    (motion,), pose = motions(symmetric, 1), some_pose(symmetric)
    tangent = jnp.linspace(-0.3, 0.5, symmetric.tangent_size)
    close(symmetric.exp(motion.move_pose(pose), tangent), motion.move_pose(symmetric.exp(pose, tangent)))
    close(symmetric.exp(symmetric.exp(pose, 0.3 * tangent), 0.7 * tangent), symmetric.exp(pose, tangent))


def test_exp_undoes_log_near_and_far(geometry, random_points):
    pose = some_pose(geometry)
    nearby = [geometry.exp(pose, jnp.full(geometry.tangent_size, size)).position for size in (0.0, 1e-4, 0.05)]
    points = jnp.vstack([*nearby, random_points(geometry, 20)])

    def miss(point):
        return geometry.domain.squared_distance(geometry.exp(pose, geometry.log(pose, point)).position, point)

    close(jax.jit(jax.vmap(miss))(points), 0, atol=1e-9)


def test_second_derivatives_are_finite_between_all_initial_poses(geometry):
    """These include each pose with itself, and with its antipode."""
    poses = geometry.constellation(4).poses

    def features(tangent, pose, other):
        pose = geometry.exp(pose, tangent)
        pull = geometry.log_window(pose, other.position) * geometry.log(pose, other.position)
        distance = geometry.domain.squared_distance(pose.position, other.position)
        return jnp.concatenate([geometry.pair_invariant(pose, other), pull, distance[None]])

    hessian = partial(jax.hessian(features), jnp.zeros(geometry.tangent_size))
    assert np.abs(jax.jit(partial(all_pairs, hessian))(poses, poses)).max() < 100


@pytest.mark.parametrize("count", [4, 30, 100])
def test_a_constellation_is_permuted_by_its_motions(symmetric, count):
    poses, spacing, group = symmetric.constellation(count)
    assert 0.5 * count <= len(spacing) <= 1.5 * count
    moved = jax.vmap(pick(group, -1).move_pose)(poses)
    distances = all_pairs(symmetric.domain.squared_distance, moved.position, poses.position)
    close(distances.min(axis=1), 0, atol=1e-10)
    close(moved.frame, poses.frame[distances.argmin(axis=1)])


def test_poses_crowd_where_the_variance_is():
    poses = make_geometry("sphere", "axial", ()).constellation(80, lambda lat: np.exp(-(((lat - 45) / 15) ** 2))).poses
    assert np.mean(poses.position[:, 2] > 0) > 0.7


def test_coordinates_undo_the_embedding(geometry, random_points):
    points = random_points(geometry, 20)
    close(geometry.domain.embed(geometry.domain.coordinates(points)), points)


@given(st.tuples(*[st.floats(-1, 1)] * 3), st.sampled_from([1e-6, 1e-2, 0.1, 0.2, 1.5]))
def test_rotations_agree_with_scipy_at_every_scale(direction, scale):
    vector = scale * np.array(direction)
    close(jax.jit(space_rotation)(jnp.asarray(vector)), Rotation.from_rotvec(vector).as_matrix(), atol=1e-6)
    tilt = vector * [1, 1, 0]
    turned = jnp.asarray(Rotation.from_rotvec(tilt).apply([0, 0, 1]))
    close(jax.jit(turn_between)(jnp.array([0.0, 0, 1]), turned), tilt, atol=1e-6)


@pytest.mark.parametrize(("name", "symmetry"), [("plane", "se2"), ("torus", "translation"), ("ball", "so3")])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**31 - 1), index=st.integers(0, 11), shares=st.tuples(*[st.floats(0, 1)] * 3))
def test_any_point_keeps_its_invariants_and_its_coordinates(name, symmetry, seed, index, shares):
    bounds = ((0.0, 360.0), (-90.0, 90.0), (0.0, 1.0)) if name == "ball" else ((0.0, 3.0), (-1.0, 1.0))
    geometry, (lower, upper) = make_geometry(name, symmetry, bounds), np.transpose(bounds)
    embedded = geometry.domain.embed((lower + shares[: len(bounds)] * (upper - lower))[None])
    close(geometry.domain.embed(geometry.domain.coordinates(embedded)), embedded)
    motion, pose, point = geometry.random_motion(jax.random.key(seed)), some_pose(geometry, index), jnp.array(*embedded)
    close(geometry.invariant(motion.move_pose(pose), motion.move_point(point)), geometry.invariant(pose, point), 1e-4)
