"""The networks' filter and the smoother, against Gaussian conditioning written out whole."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag

from enfpde.geometry.kriging import Matern, Stencil
from enfpde.inference import stepping
from enfpde.inference.ensemble import filter
from enfpde.inference.ensemble.fine import Fine
from enfpde.inference.ensemble.process import AbstractProcess, first_belief
from enfpde.inference.ensemble.sites import Groups, Sites
from enfpde.inference.model import Drivers, Scalars
from enfpde.inference.skill import Skill

SIZE, NOISE, DECAY = 4, 0.05, 0.9
NO_DRIVERS = Drivers(np.zeros((0, 0), np.float32), Scalars(*np.zeros((3, 0), np.float32)))


class Rotating(AbstractProcess):
    """A stationary state of variance one, and a fine part that has no dynamics."""

    turn: jax.Array
    fine: Fine | None
    noise: jax.Array

    def prior(self, drivers):
        return first_belief(jnp.zeros(SIZE), jnp.eye(SIZE), drivers, self.fine)

    def observe(self, sites, states):
        return sites.basis @ states

    def step(self, belief, frames):
        return belief._replace(state=DECAY * self.turn @ belief.state, root=DECAY * self.turn @ belief.root)

    def error_root(self, belief):
        return jnp.sqrt(1 - DECAY ** (2 * belief.age)) * jnp.eye(SIZE)

    def error_variance(self, belief, sites):
        return jnp.sum((sites.basis @ self.error_root(belief)) ** 2, axis=-1)

    def fine_lost(self, belief):
        return jnp.zeros(1)

    def misfit(self, sites):
        return self.noise + sites.variance if self.fine is None else None


def system(count, correlation=None):
    rng = np.random.default_rng(0)
    places, ones = rng.random((count, 2), np.float32), np.ones((count, 1), np.float32)
    fine = correlation and Fine.of(places, 0.5 + places[:, :1], correlation)
    process = Rotating(jnp.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0], fine, jnp.full(1, NOISE))
    basis, stencil = np.cos(places @ rng.normal(0, 3, (2, SIZE)))[:, None], Stencil(np.arange(count)[:, None], ones)
    sites = Sites(places, ones[:, 0], ones, basis, fine and stencil, 0 * ones, Groups.of(places, places, count))
    return process, jax.device_put(sites)


def conditioned(covariance, values, noise):
    seen = np.isfinite(values)
    gain = np.linalg.solve(covariance[seen][:, seen] + np.diag(noise[seen]), covariance[seen]).T
    return gain @ values[seen], np.diag(covariance - gain @ covariance[seen]) + NOISE


def filtered(process, sites, times, values, variance):
    beliefs, links = [process.prior(NO_DRIVERS)], []
    for (before, time), own in zip(pairwise([0, *times]), values, strict=True):
        belief = stepping.advance(process, beliefs[-1], float(time - before), None, False)[0]
        belief, link = filter.assimilated(process, belief, sites, own, variance)
        beliefs, links = [*beliefs, belief], [*links, link]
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
        np.testing.assert_allclose(filter.decoded(process, belief, sites), expected, atol=1e-4)

    (beliefs, links), hindsight = filtered(process, sites, times, values, variance), None
    for index, belief in enumerate(beliefs):
        assert_posterior(belief, index, np.where(np.arange(4)[:, None, None] <= index, values, np.nan))
    assert_posterior(
        stepping.advance(process, beliefs[1], 3.0, None, False)[0], 2, np.vstack([values[:2], np.nan * values[2:]])
    )
    for index in (2, 1, 0):
        hindsight = filter.looked_back(links[index], hindsight, None)
        assert_posterior(filter.revised(process, beliefs[index], hindsight), index, values)


@pytest.mark.parametrize(("count", "tolerance"), [(40, 1e-3), (400, 0.03)], ids=["all at once", "by neighbours"])
@pytest.mark.parametrize("has_state", [True, False])
def test_with_a_fine_part_an_update_is_kriging(count, tolerance, has_state):
    """A belief keeps no covariance between its state and its fine part, so with both only the mean is exact."""
    process, sites = system(count, correlation := Matern.of(0.2, 0.5, 0.05))
    sites = sites._replace(basis=has_state * sites.basis)
    basis, spread = np.asarray(sites.basis[:, 0], float), np.sqrt(process.fine.variance)
    covariance = basis @ basis.T + spread * spread.T * correlation.between(*2 * [process.fine.places])
    values = np.random.default_rng(1).multivariate_normal(np.zeros(count), covariance + NOISE * np.eye(count))
    values[::4] = np.nan
    (belief,), _ = filtered(process, sites, [0], [values[:, None].astype(np.float32)], sites.variance)
    misses = np.squeeze(filter.decoded(process, belief, sites)) - conditioned(covariance, values, np.full(count, NOISE))
    of_mean, of_variance = np.sqrt(np.mean(misses**2, axis=1))
    assert of_mean < tolerance and (has_state or of_variance < tolerance)


def test_draws_of_the_fine_part_have_its_correlation():
    fine = system(6, correlation := Matern.of(0.5, 0.5, 0.2))[0].fine
    draws = jax.vmap(fine.draw, (None, 0))(fine.places, jax.random.split(jax.random.key(0), 8000))
    np.testing.assert_allclose(np.cov(draws[..., 0].T), correlation.between(fine.places, fine.places), atol=0.05)


def test_past_the_measured_leads_all_skill_is_lost_and_the_forecast_fades():
    skill, one = Skill.of(np.array([[[0], [0.1], [0.3]]]), np.ones((1, 3)), np.array([0.3]), 2.0), jnp.ones(1)
    (lost, damping), (far_lost, far_damping) = skill.at(jnp.array(2.0), one), skill.at(jnp.array(20.0), one)
    assert -np.expm1(-lost) == pytest.approx(0.3) and damping == 0
    assert np.exp(-far_lost) < 1e-6 and np.exp(-far_damping) < 1e-6
