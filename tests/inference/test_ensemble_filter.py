"""The networks' filter and smoother, against Gaussian conditioning written out whole."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag, sqrtm

from enfpde.geometry.kriging import Matern, Stencil
from enfpde.inference import stepping
from enfpde.inference.ensemble import update
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.decoding import decode
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.fine import Fine
from enfpde.inference.ensemble.localisation import MEMBERS, Localisation, matrix_root
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.sites import EnsembleSites, Groups
from enfpde.inference.ensemble.smoother import smooth
from enfpde.inference.model import Drivers, Scalars
from enfpde.inference.skill import Skill
from enfpde.models.anchored.lattice.model import LatticeProcess

SIZE, NOISE, DECAY = 4, 0.05, 0.9
NO_DRIVERS = Drivers(np.zeros((0, 0), np.float32), Scalars(*np.zeros((3, 0), np.float32)))


class Rotating(AbstractProcess):
    """A stationary state of variance one, and fine scales that have no dynamics."""

    turn: jax.Array

    def prior(self, drivers):
        return self._belief_from(jnp.eye(SIZE), drivers)

    def observe(self, sites, states):
        return sites.basis @ states

    def propagate(self, states, drivers, frames):
        return DECAY * self.turn @ states

    def by_node(self, state):
        return state.reshape(1, 1, -1)

    def from_nodes(self, values):
        return values

    def error_root(self, belief):
        return jnp.sqrt(1 - DECAY ** (2 * belief.age)) * jnp.eye(SIZE)

    def error_variance(self, belief, sites):
        return jnp.sum((sites.basis @ self.error_root(belief)) ** 2, axis=-1)

    def misfit(self, sites):
        return self.errors.noise + sites.variance if self.fine is None else None


class Shift:
    """It stands in for a lattice's network, and moves the field on by one point in each frame."""

    def __init__(self, points):
        self.mean = np.zeros((points, 1))

    def __call__(self, anomalies, drivers, frames):
        return jnp.roll(anomalies, 1, axis=0)


def sites_at(places, basis=None, has_fine=True):
    ones = np.ones((len(places), 1), np.float32)
    stencil = Stencil(np.arange(len(places))[:, None], ones) if has_fine else None
    return jax.device_put(
        EnsembleSites(places, ones[:, 0], ones, basis, stencil, 0 * ones, Groups.of(places, places, len(ones)))
    )


def errors_with(fine):
    errors = ErrorModel.none(SIZE, 1)._replace(noise=np.full(1, NOISE, np.float32), persistence=np.ones(1, np.float32))
    return errors if fine is None else errors._replace(fine=fine, variability=np.ones_like(fine.variance))


def system(count, correlation=None):
    rng = np.random.default_rng(0)
    places = rng.random((count, 2), np.float32)
    fine = correlation and Fine.of(places, 0.5 + places[:, :1], correlation)
    turn = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    process = jax.device_put(Rotating(errors_with(fine), Constraints.none(), np.zeros(SIZE), turn))
    return process, sites_at(places, np.cos(places @ rng.normal(0, 3, (2, SIZE)))[:, None], fine is not None)


def conditioned(covariance, values, noise):
    seen = np.isfinite(values)
    gain = np.linalg.solve(covariance[seen][:, seen] + np.diag(noise[seen]), covariance[seen]).T
    return gain @ values[seen], np.diag(covariance - gain @ covariance[seen]) + NOISE


def filtered(process, sites, times, values, variance):
    """With no inflation, which the exact filter has not."""
    beliefs, links = [process.prior(NO_DRIVERS)], []
    for (before, time), own in zip(pairwise([0, *times]), values, strict=True):
        belief = stepping.advance(process, beliefs[-1], jnp.asarray(time - before, float), None, False)[0]
        belief, link = update.assimilate(process, belief._replace(inflation=jnp.ones(())), sites, own, variance)
        beliefs.append(belief)
        links.append(link)
    return beliefs[1:], links[1:]


def test_filter_and_smoother_give_the_exact_posterior_through_gaps_and_unlike_noise():
    (process, sites), times, rng = system(5), [0, 1, 4, 5], np.random.default_rng(1)
    values = np.where(rng.random((4, 5, 1)) < 0.5, rng.normal(size=(4, 5, 1)), np.nan).astype(np.float32)
    variance = rng.uniform(0, 0.3, (5, 1)).astype(np.float32)
    turn, basis = np.asarray(process.turn, float), block_diag(*4 * [sites.basis[:, 0]])
    states = np.block([[DECAY ** abs(a - b) * np.linalg.matrix_power(turn, a - b) for b in times] for a in times])
    covariance, noise = basis @ states @ basis.T, np.tile(NOISE + variance[:, 0], 4)

    def assert_posterior(belief, index, readings):
        expected = np.reshape(conditioned(covariance, readings.ravel(), noise), (2, 4, 5, 1))[:, index]
        np.testing.assert_allclose(decode(process, belief, sites), expected, atol=1e-4)

    beliefs, links = filtered(process, sites, times, values, variance)
    for index, belief in enumerate(beliefs):
        assert_posterior(belief, index, np.where(np.arange(4)[:, None, None] <= index, values, np.nan))
    forecast = stepping.advance(process, beliefs[1], jnp.asarray(3.0), None, False)[0]
    assert_posterior(forecast, 2, np.vstack([values[:2], np.nan * values[2:]]))
    for index, belief in enumerate(smooth(process, beliefs, links)):
        assert_posterior(belief, index, values)


def test_a_localised_ensemble_comes_near_the_exact_filter_and_smoother_on_a_ring_too_large_for_it():
    """A field of 200 points moves round past 25 sensors, so each frame's readings are new information."""
    points, times, rng = 200, list(range(8)), np.random.default_rng(0)
    angles = 2 * np.pi * np.arange(points) / points
    places = (np.column_stack([np.cos(angles), np.sin(angles)]) * points / (2 * np.pi)).astype(np.float32)
    correlation = Matern.of(2.0, 1.0)
    errors = errors_with(Fine.of(places, np.ones((points, 1)), correlation))
    covariance = correlation.between(places, places).astype(float)
    errors = errors._replace(localisation=Localisation.of(places, 1, points**2 / np.sum(covariance**2)))
    process, sites = LatticeProcess(errors, Constraints.none(), jnp.zeros(points), Shift(points)), sites_at(places)

    truth = rng.multivariate_normal(np.zeros(points), covariance)
    read_once = np.where(np.arange(points) % 2 == 0, truth + rng.normal(0, NOISE**0.5, points), np.nan)
    values = [np.where(np.arange(points) % 16 == 0, np.roll(read_once, time), np.nan) for time in times]
    seen = np.nanmax([np.full(points, -np.inf), *(np.roll(own, -time) for time, own in enumerate(values))], axis=0)
    mean, variance = conditioned(covariance, np.where(np.isinf(seen), np.nan, seen), np.full(points, NOISE))

    beliefs, links = filtered(process, sites, times, np.array(values, np.float32)[..., None], sites.variance)
    last, first = np.roll(np.squeeze(decode(process, beliefs[-1], sites)), -times[-1], axis=1), beliefs[0]
    smoothed = np.squeeze(decode(process, smooth(process, beliefs, links)[0], sites))
    least, alone = np.mean((mean - truth) ** 2), np.mean((first.state - truth) ** 2)
    assert points > MEMBERS and least < 0.6 * alone
    for found_mean, found_variance in (last, smoothed):
        assert np.mean((found_mean - truth) ** 2) < 1.35 * least
        assert found_variance.mean() == pytest.approx(variance.mean(), rel=0.2)


def test_innovations_larger_than_the_ensemble_expects_inflate_it():
    process, sites = system(40)
    state = np.random.default_rng(0).normal(size=SIZE)
    inflations = [
        filtered(process, sites, [0], [size * (sites.basis @ (state / state.std()))], sites.variance)[0][0].inflation
        for size in (0.5, 10)
    ]
    assert inflations[0] == pytest.approx(1 + 1 / MEMBERS) and inflations[1] > 10


def test_the_members_have_the_beliefs_mean_and_covariance_and_each_is_a_typical_draw():
    root = np.linalg.cholesky(0.9 ** abs(np.subtract.outer(*2 * [np.arange(50)])))
    belief = system(5)[0].prior(NO_DRIVERS)._replace(state=jnp.ones(50), drift=jnp.full(50, 0.5), root=jnp.array(root))
    members = np.asarray(belief.ensemble())[:, 1:]
    np.testing.assert_allclose(members.mean(axis=1), 1.5, atol=1e-5)
    np.testing.assert_allclose(np.cov(members), root @ root.T, atol=1e-4)
    np.testing.assert_allclose(belief.with_ensemble(belief.ensemble()).root, root, atol=1e-5)
    assert abs(members - 1.5).max() < 4.5


@pytest.mark.parametrize("sign", [1, -1])
def test_a_matrix_root_has_its_true_gradient_where_eigenvalues_are_equal(sign):
    matrix, change = np.diag([1.0, 1.0, 4.0]), np.array([[1.0, 2, 3], [2, 0, 1], [3, 1, 2]])
    exact = [np.linalg.matrix_power(sqrtm(matrix + step * change), sign) for step in (-1e-6, 0, 1e-6)]
    root, slope = jax.jvp(lambda each: matrix_root(each, sign), [jnp.array(matrix)], [jnp.array(change)])
    np.testing.assert_allclose(root, exact[1], atol=1e-6)
    np.testing.assert_allclose(slope, (exact[2] - exact[0]) / 2e-6, atol=1e-5)


@pytest.mark.parametrize(("count", "tolerance"), [(40, 1e-3), (400, 0.03)], ids=["all at once", "by neighbours"])
@pytest.mark.parametrize("has_state", [True, False])
def test_with_fine_scales_an_update_is_kriging(count, tolerance, has_state):
    """A belief keeps no covariance between its state and its fine scales, so with both only the mean is exact."""
    process, sites = system(count, correlation := Matern.of(0.2, 0.5, 0.05))
    sites = sites._replace(basis=has_state * sites.basis)
    fine = jax.device_get(process.fine)
    basis, spread = np.asarray(sites.basis[:, 0], float), np.sqrt(fine.variance)
    covariance = basis @ basis.T + spread * spread.T * correlation.between(fine.places, fine.places)
    values = np.random.default_rng(1).multivariate_normal(np.zeros(count), covariance + NOISE * np.eye(count))
    values[::4] = np.nan
    (belief,), _ = filtered(process, sites, [0], [values[:, None].astype(np.float32)], sites.variance)
    errors = np.squeeze(decode(process, belief, sites)) - conditioned(covariance, values, np.full(count, NOISE))
    of_mean, of_variance = np.sqrt(np.mean(errors**2, axis=1))
    assert of_mean < tolerance and (has_state or of_variance < tolerance)


def test_draws_of_the_fine_scales_have_their_correlation():
    fine = jax.device_get(system(6, correlation := Matern.of(0.5, 0.5, 0.2))[0].fine)
    draws = jax.vmap(lambda key: fine.draw(fine.places, key, 400), out_axes=-1)(jax.random.split(jax.random.key(0), 20))
    np.testing.assert_allclose(np.cov(draws.reshape(6, -1)), correlation.between(fine.places, fine.places), atol=0.05)


def test_a_projection_restores_the_integrals_and_crosses_no_bound():
    rng = np.random.default_rng(0)
    integrals = np.kron(rng.uniform(0.5, 1.5, (30, 1)), [[1, 0], [2, 0], [0, 1]])
    constraints = Constraints.none()._replace(lower=np.zeros(1), integrals=integrals)
    before = np.maximum(rng.normal(size=(90, 3)), 0)
    after = constraints.project(jnp.array(before + rng.normal(0.05, 0.1, before.shape)), jnp.array(before))
    np.testing.assert_allclose(integrals.T @ after, integrals.T @ before, rtol=1e-5)
    assert after.min() > -1e-6 and np.mean(after < 1e-6) > 0.1


@pytest.mark.parametrize(("growth", "start", "gives_way"), [(1.2, 1.0, True), (1.0, 1.0, False), (1.0, 5.0, False)])
def test_a_forecast_that_leaves_the_training_range_gives_way_to_the_climate(growth, start, gives_way):
    """One that only starts beyond it does not."""
    process = system(5)[0]
    process = Rotating(
        process.errors,
        Constraints.none()._replace(extent=np.full(1, 2.0)),
        process.climate,
        growth / DECAY * process.turn,
    )
    belief = process.restart(process.prior(NO_DRIVERS)._replace(state=jnp.full(SIZE, start)).without_patterns())
    later = stepping.advance(process, belief, jnp.asarray(30.0), None, False)[0]
    size = jnp.linalg.norm(process.blend_with_climate(later).state)
    assert size == pytest.approx(0 if gives_way else 2 * start, abs=1e-3)
    assert (process.lost(later)[0] > 5) == gives_way


def test_past_the_measured_leads_all_skill_is_lost_and_the_forecast_fades():
    skill, one = Skill.of(np.array([[[0], [0.1], [0.3]]]), np.ones((1, 3)), np.array([0.3]), 2.0), jnp.ones(1)
    (lost, damping), (far_lost, far_damping) = skill.at(jnp.array(2.0), one), skill.at(jnp.array(20.0), one)
    assert -np.expm1(-lost) == pytest.approx(0.3) and damping == 0
    assert np.exp(-far_lost) < 1e-6 and np.exp(-far_damping) < 1e-6


@pytest.mark.parametrize("dropped", [[3, 3, 3], [0, 7], [1, 2, 5]])
def test_a_gain_with_readings_taken_out_gives_the_exact_posterior_of_the_others(dropped):
    process, sites = system(9)
    values = np.random.default_rng(1).normal(size=(9, 1)).astype(np.float32)
    prior = process.prior(NO_DRIVERS)
    of_all = update.gain_of(process, prior, sites, jnp.ones((9, 1), bool), sites.variance)

    gain = update.gain_without(process, prior, sites, of_all, jnp.array(dropped))
    analysis, _ = update.correct(process, prior, sites, values, gain)

    values[dropped] = np.nan
    basis = np.asarray(sites.basis[:, 0], float)
    expected = conditioned(basis @ basis.T, values[:, 0], np.full(9, NOISE))
    np.testing.assert_allclose(np.squeeze(decode(process, analysis, sites)), expected, atol=1e-4)
