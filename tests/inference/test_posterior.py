"""The Gaussian process's filter, smoother and members, against dense conditioning that is written out pair by pair."""

from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import truncnorm

from enfpde.geometry.kriging import Kriging, Matern
from enfpde.geometry.symmetries import make_geometry
from enfpde.inference import threads
from enfpde.inference.buffer import Buffer
from enfpde.inference.calibration import Calibration
from enfpde.inference.covariance import Covariance, Terms
from enfpde.inference.covariates import CovariateEffects, Encoding
from enfpde.inference.distribution import Transform
from enfpde.inference.gaussian_process import GaussianProcess, Queries, SiteFinder
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.members import draw_standard_errors
from enfpde.inference.posterior import Posterior, Readings, SuspectReadings
from enfpde.inference.quality_control import NoiseModel

BOUNDS = {"plane": ((0.0, 3.0), (0.0, 1.0)), "torus": ((0.0, 3.0), (0.0, 1.0)), "sphere": ((0.0, 360.0), (-90.0, 90.0))}
FIELDS, NOISE, OFFSET = 2, 0.02, 0.01

seeds, geometries = st.integers(0, 2**16), st.sampled_from(list(BOUNDS))
layouts = st.sampled_from(["stations", "grid", "moving", "clusters"])


def one_covariate(places, fields):
    """It is an axis of the covariance, and has no effect on the mean."""
    return CovariateEffects.none(fields)._replace(
        encoding=Encoding(np.zeros(1, int), np.full(1, np.nan), np.zeros(1), np.ones(1)),
        slopes=np.zeros((2, 1, fields)),
        slope_squares=np.zeros((1, fields)),
        axes=np.ones((1, 1)),
        ends=np.array([[-1.0], [1.0]]),
        swing=np.zeros(1),
        places=places,
        usual=np.sin(5 * places[:, :1]),
        kriging=Kriging(Matern.of(0.5), np.ones(1)),
    )


class Problem:
    """A process with random parameters, and some places that it was trained at."""

    def __init__(self, seed, geometry="plane", layout="stations", count=9, patterns=4):
        self.rng = rng = np.random.default_rng(seed)
        self.domain, self.layout = make_geometry(geometry, "none", BOUNDS[geometry]).domain, layout
        unit = rng.random((count, 2))
        if layout == "grid":
            unit = np.indices(2 * [int(count**0.5)]).reshape(2, -1).T / count**0.5 + 0.01
        elif layout == "clusters":
            unit = 0.1 * unit + rng.uniform(0, 0.9, (2, 2))[np.arange(count) % 2]
        places = self.places_at(unit)
        (circles, chart, _), maps = self.domain.rotations.shape, np.zeros((len(places), FIELDS))
        terms = Terms(
            inverse_lengths=np.eye(chart) * rng.uniform(1, 4, (2, 1, 1)),
            drift=rng.normal(0, 0.1, (2, chart)) * (circles == 0),
            spin=rng.normal(0, 0.2, (2, circles)),
            memory=rng.uniform(1, 8, 2),
            frequency=rng.uniform(0, 0.5, 2),
            smoothness=np.cumprod(rng.random((2, 2)), axis=1),
            time_smoothness=rng.random(2),
            loadings=np.tril(rng.normal(0, 0.6, (2, FIELDS, FIELDS))),
            spread_power=np.ones(2),
            covariate_rates=np.array([[0.3], [0.8]]) * (count < 100),
            covariate_slopes=np.array([[0.7], [0.2]]) * (count < 100),
        )
        frequency, memory, noise = rng.normal(size=patterns // 2), rng.uniform(1, 8, 6), np.full(FIELDS, NOISE)
        kriging, nothing = Kriging(Matern.of(0.5), np.zeros(FIELDS)), np.zeros((len(places), 2, FIELDS))
        regressors = Regressors(np.zeros(0), np.zeros(0), np.array(np.inf))
        mean = Mean(regressors, 0.0, nothing, nothing, kriging, maps + OFFSET, np.full(FIELDS, OFFSET), maps[0])
        self.process = GaussianProcess(
            places=places,
            transform=Transform.identity(FIELDS),
            spread=np.ones(FIELDS),
            mean=mean,
            effects=one_covariate(places, FIELDS),
            covariance=Covariance(terms, self.domain.rotations, frequency, memory, np.array(0.5), noise, np.zeros(())),
            log_spreads=rng.normal(0, 0.3 * (count < 100), maps.shape),
            patterns=rng.normal(0, 0.3, (*maps.shape, patterns)),
            interpolation=kriging,
            censors=False,
            calibration=Calibration.none(FIELDS),
            noise_model=NoiseModel.default(),
        )

    def places_at(self, unit):
        low, high = np.transpose(self.domain.bounds)
        return self.domain.places(low + (high - low) * unit)

    def queries(self, places, times):
        return Queries.every_field(
            SiteFinder(self.process)(places, np.sin(5 * places[:, :1])), 0.0, np.array(times, float)
        )

    def readings(self, times=(0, 1, 2.5), gaps=0.3):
        count = len(self.process.places)
        if self.layout == "moving":
            queries = self.queries(self.places_at(self.rng.random((count * len(times), 2))), [0])
            queries = queries._replace(times=np.array(times, float)[queries.site % len(times)])
        else:
            queries = self.queries(self.process.places, times)
        queries = queries.only(self.rng.permutation(len(queries.site))[int(gaps * len(queries.site)) :])
        stated = self.rng.choice([0, 0.3], len(queries.site))
        covariance = self.process.covariance.among(self.process.features(queries)) + np.diag(np.maximum(stated, NOISE))
        anomalies = np.linalg.cholesky(covariance) @ self.rng.standard_normal(len(stated))
        return Readings(queries, anomalies, stated, np.zeros(len(stated), int))

    def targets(self, times=(0.5, 2.5, 4)):
        """Among the readings, at the last of them and after it; at two training points and at two new places."""
        return self.queries(np.vstack([self.process.places[:2], self.places_at(self.rng.random((2, 2)))]), times)

    def covariance(self, first, second):
        rows, columns = (list(zip(*self.process.points(each)[:6], strict=True)) for each in (first, second))
        return np.array([[self._pair(a, b) for b in columns] for a in rows])

    def _pair(self, first, second):
        place, time, field, spread, covariates, patterns = first
        other_place, other_time, other_field, other_spread, other_covariates, others = second
        covariance, lag = self.process.covariance, time - other_time
        total = OFFSET * (field == other_field and np.array_equal(place, other_place))
        for term in (Terms(*parts) for parts in zip(*covariance.terms, strict=True)):
            turn = (
                expm(lag * np.tensordot(term.spin, covariance.rotations, 1)) if term.spin.size else np.eye(len(place))
            )
            apart = np.linalg.norm(term.inverse_lengths @ (place @ turn - lag * term.drift - other_place))
            apart = np.hypot(apart, np.linalg.norm(term.covariate_rates * (covariates - other_covariates)))
            with_slopes = 1 + np.sum(term.covariate_slopes**2 * covariates * other_covariates)
            in_space = (
                with_slopes * (1 + term.smoothness[0] * apart + term.smoothness[1] * apart**2 / 3) * np.exp(-apart)
            )
            age = abs(lag) / term.memory
            in_time = (1 + term.time_smoothness * age) * np.exp(-age) * np.cos(term.frequency * lag)
            total += (
                np.exp(spread + other_spread) * term.loadings[field] @ term.loadings[other_field] * in_space * in_time
            )
        for pair, angle in enumerate(lag * covariance.pattern_frequency):  # each of two pairs is a group
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            own = slice(2 * pair, 2 * pair + 2)
            total += np.exp(-abs(lag) / covariance.pattern_memory[pair]) * patterns[own] @ turn @ others[own]
        return total

    def conditioned(self, readings, targets):
        among = self.covariance(readings.queries, readings.queries) + np.diag(np.maximum(readings.noise, NOISE))
        across = self.covariance(readings.queries, targets)
        gain = np.linalg.solve(among, across).T
        return gain @ readings.anomalies, self.covariance(targets, targets) - gain @ across


@settings(max_examples=16)
@given(seeds, geometries, layouts, st.sampled_from([0, 0.3, 0.9]))
def test_the_past_the_present_and_the_future_are_those_of_dense_conditioning_in_any_order(seed, geometry, layout, gaps):
    problem = Problem(seed, geometry, layout)
    readings, targets = problem.readings(gaps=gaps), problem.targets()
    mean, covariance = problem.conditioned(readings, targets)
    for order in (slice(None), np.argsort(readings.queries.times)):
        found = Posterior(problem.process, readings.only(order)).predict(targets)
        np.testing.assert_allclose([found.mean, found.variance], [mean, np.diag(covariance)], atol=1e-6)


@pytest.mark.parametrize("geometry", BOUNDS)
def test_a_buffer_on_the_device_gives_the_same_and_keeps_the_newest(geometry):
    problem = Problem(0, geometry)
    process, readings, targets = problem.process, problem.readings(), problem.targets()
    filled = np.arange(len(readings.noise)) % 5 > 0
    rows = Buffer(
        process.points(readings.queries), filled * readings.anomalies, np.maximum(readings.noise, NOISE), filled
    )
    buffer = jax.device_put(rows.only(slice(20))).with_newest(rows.only(slice(20, None)))
    mean, explained, *_ = jax.jit(Buffer.predict)(buffer, process.covariance, jnp.ones(()), process.points(targets))
    expected, covariance = problem.conditioned(readings.only(np.flatnonzero(filled)[-20:]), targets)
    prior = np.diag(problem.covariance(targets, targets))
    np.testing.assert_allclose([mean, prior - explained], [expected, np.diag(covariance)], atol=2e-3)


def test_a_frame_as_read_has_each_sound_reading_as_it_is_and_is_kriged_elsewhere():
    problem = Problem(4)
    process, readings = problem.process, problem.readings()
    frame = problem.queries(process.places, [1])
    mean, covariance = problem.conditioned(readings, frame)
    variance, is_read = np.diag(covariance).copy(), np.zeros(len(mean), bool)
    sound = readings.only((readings.queries.times == 1) & (readings.noise <= NOISE))
    rows = FIELDS * sound.queries.site + sound.queries.fields
    mean[rows], variance[rows], is_read[rows] = sound.anomalies, 0, True
    assert 0 < len(rows) < np.sum(readings.queries.times == 1)

    posterior = Posterior(process, readings)
    found, kriged = posterior.predict_as_read(frame, with_variance=True), posterior.predict(frame)
    np.testing.assert_allclose(found, kriged._replace(mean=mean, variance=variance), atol=1e-6)

    noise = np.maximum(readings.noise, NOISE)
    buffer = jax.device_put(Buffer(process.points(readings.queries), readings.anomalies, noise, noise > 0))
    on_device = jax.jit(Buffer.predict)(buffer, process.covariance, jnp.ones(()), process.points(frame))
    np.testing.assert_allclose([on_device.is_read, on_device.reading], [is_read, is_read * mean], atol=1e-6)


@settings(max_examples=8)
@given(seeds, geometries, layouts, st.sampled_from([1024, 6]))
def test_members_have_the_correlation_of_dense_conditioning(seed, geometry, layout, first_round):
    problem = Problem(seed, geometry, layout)
    readings, targets = problem.readings(), problem.targets()
    covariance = problem.conditioned(readings, targets)[1] + NOISE * np.eye(len(targets.site))
    with patch("enfpde.inference.members.FIRST_ROUND", first_round):
        errors = draw_standard_errors(Posterior(problem.process, readings), targets, 20_000, problem.rng)
    stds = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(np.cov(errors), covariance / np.outer(stds, stds), atol=0.05)


@pytest.mark.parametrize(("geometry", "layout"), [("plane", "grid"), ("sphere", "moving"), ("torus", "clusters")])
def test_neighbourhoods_come_near_the_exact_answer_and_leave_no_seams(geometry, layout):
    problem = Problem(1, geometry, layout, count=324, patterns=0)
    readings = problem.readings(gaps=0.1)
    line = problem.queries(problem.places_at(np.linspace([0.05, 0.1], [0.95, 0.8], 1500)), [2.5]).only(
        slice(0, None, 2)
    )
    exact = Posterior(problem.process, readings).predict(line)
    with patch("enfpde.inference.posterior.EXACT", 100):
        posterior = Posterior(problem.process, readings)
        found = posterior.predict(line)
    assert len(posterior.neighbourhoods) > 10
    excess = found.mean - exact.mean
    assert np.mean(excess**2 / (exact.variance + NOISE)) < 0.05
    assert (found.variance > 0.999 * exact.variance).all()  # fewer readings can only leave more unknown
    assert np.mean(found.variance / exact.variance) < 1.1
    assert abs(np.diff(excess)).max() < 0.25 * abs(excess).max()
    np.testing.assert_allclose(posterior.predict(line.only(slice(7, 9))).mean, found.mean[7:9], atol=1e-9)


def test_a_reading_at_a_bound_says_that_the_field_is_at_or_beyond_it():
    problem = Problem(2)
    target = problem.queries(problem.process.places[:1], [0]).only([0])
    prior = problem.covariance(target, target).item()
    std = np.sqrt(prior + NOISE)
    for side, limits in ((-1, (-np.inf, 0.4 / std)), (1, (0.4 / std, np.inf))):
        readings = Readings(target, np.array([0.4]), np.zeros(1), np.array([side]))
        found = Posterior(problem.process, readings).predict(target)
        mean, variance = truncnorm.stats(*limits, scale=std)
        share = prior / std**2
        expected = share * mean, share * NOISE + share**2 * variance
        np.testing.assert_allclose([found.mean[0], found.variance[0]], expected, rtol=0.02)


def test_a_doubted_reading_adds_its_chance_times_the_square_of_what_it_would_change():
    problem = Problem(3)
    readings, targets = problem.readings(), problem.targets()
    accepted, doubted = readings.only(slice(1, None)), readings.only(slice(1))
    found = Posterior(problem.process, accepted, SuspectReadings(doubted, np.array([0.3]))).predict(targets)
    change = problem.conditioned(readings, targets)[0] - problem.conditioned(accepted, targets)[0]
    np.testing.assert_allclose(found.doubt, 0.3 * change**2, atol=1e-8)


@pytest.mark.parametrize("exact", [100, 2048])
def test_several_threads_give_exactly_the_answer_of_one(exact, monkeypatch):
    problem = Problem(1, count=121)
    readings = problem.readings(gaps=0.1)
    targets = problem.queries(problem.places_at(problem.rng.random((1500, 2))), [2.5])
    monkeypatch.setattr("enfpde.inference.posterior.EXACT", exact)
    answers = []
    for count in (1, 3):
        controller, _ = threads._blas()
        monkeypatch.setattr(threads, "_blas", lambda controller=controller, count=count: (controller, count))
        answers.append(Posterior(problem.process, readings).predict(targets))
    np.testing.assert_array_equal(*answers)
