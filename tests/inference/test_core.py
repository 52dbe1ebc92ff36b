"""`Model.core` and `forecast`, on a model that has learned a known Gaussian process from a network of stations."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import enfpde
from enfpde.inference.distribution import HALF_WIDTH_90

STATIONS, ELSEWHERE, FRAMES = 60, 40, 500
PERSISTENCE, LENGTH, SPREAD, NOISE, MEAN = 0.9, 0.4, 3.0, 0.2, 280.0
PLACES = pd.DataFrame(np.random.default_rng(0).random((STATIONS + ELSEWHERE, 2)), columns=["x", "y"])
PLACES.loc[:3] = [(0, 0), (0, 1), (1, 0), (1, 1)]
APART = cdist(PLACES, PLACES)


def draws(halves, seed):
    """What sensors read, every half frame, at the stations and elsewhere."""
    rng, field = np.random.default_rng(seed), np.zeros((halves, len(PLACES)))
    news = rng.multivariate_normal(field[0], (1 + APART / LENGTH * 2) * np.exp(-APART / LENGTH * 2), halves)
    for index, new in enumerate(news):
        field[index] = np.sqrt(PERSISTENCE) * field[index - 1] + np.sqrt(1 - PERSISTENCE) * new if index else new
    return MEAN + SPREAD * field + rng.normal(0, NOISE, field.shape)


def table(values, times, places):
    return pd.merge(pd.DataFrame({"time": times}), places, "cross").assign(u=np.ravel(values))


LATER = draws(2400, seed=2)


@pytest.fixture(scope="module")
def model(shared_cli):
    readings = table(draws(2 * FRAMES, seed=1)[::2, :STATIONS], range(FRAMES), PLACES[:STATIONS])
    readings.to_csv(shared_cli.folder / "in.csv", index=False)
    shared_cli("import", "{}/in.csv", "--name", "own")
    said = shared_cli("fit", "--name", "run").stderr
    assert "In the back-test" in said
    return enfpde.load("run", workdir=shared_cli.folder)


@pytest.fixture(scope="module")
def core(model):
    return model.core


@pytest.fixture(scope="module")
def few(core):
    return core.sites(PLACES[4:20])


@pytest.fixture(scope="module")
def elsewhere(core):
    return core.sites(PLACES[STATIONS:])


@pytest.mark.parametrize("sensors", [16, STATIONS])
def test_the_interval_covers_ninety_percent_at_places_and_times_never_seen(core, elsewhere, sensors):
    sites, starts = core.sites(PLACES[:sensors]), np.arange(0, len(LATER) - 8, 8)

    def forecast(values):
        belief = core.update(core.prior(), sites, values[:, None])
        return [core.decode(core.advance(belief, lead), elsewhere) for lead in (0, 0.5, 2.5)]

    distances = APART[STATIONS:, :sensors].min(axis=1)
    for (mean, std), halves in zip(jax.vmap(forecast)(LATER[starts, :sensors]), (0, 1, 5), strict=True):
        covered = abs(mean[..., 0] - LATER[starts + halves, STATIONS:]) < HALF_WIDTH_90 * std[..., 0]
        assert 0.85 < covered.mean() < 0.95
        assert all(0.8 < covered[:, band].mean() < 0.97 for band in np.split(np.argsort(distances), 2))


def test_it_recovers_the_field_nearly_as_well_as_the_true_covariance_does(core, few, elsewhere):
    covariance = SPREAD**2 * (1 + APART / LENGTH * 2) * np.exp(-APART / LENGTH * 2) + NOISE**2 * np.eye(len(APART))
    values, truth = LATER[::8, 4:20], LATER[::8, STATIONS:]
    best = MEAN + (values - MEAN) @ np.linalg.solve(covariance[4:20, 4:20], covariance[4:20, STATIONS:])
    means, _ = jax.vmap(lambda own: core.decode(core.update(core.prior(), few, own), elsewhere))(values[..., None])
    assert np.mean((means[..., 0] - truth) ** 2) < 1.25 * np.mean((best - truth) ** 2)


def test_gradients_agree_with_finite_differences_and_are_zero_for_a_gap(core, few, elsewhere):
    @jax.jit
    def later(values):
        belief = core.advance(core.update(core.prior(), few, values[0]), 1.5)
        return core.decode(core.advance(core.update(belief, few, values[1], std=0.1), 1), elsewhere)[0].mean()

    values = jnp.asarray(LATER[:2, 4:20, None]).at[0, 3].set(np.nan)
    gradient, direction = jax.grad(later)(values), np.random.default_rng(0).normal(size=values.shape)
    assert gradient[0, 3] == 0 and np.all(abs(gradient).sum(axis=1) > 0.01)
    difference = (later(values + direction) - later(values - direction)) / 2
    np.testing.assert_allclose(np.sum(gradient * direction), difference, rtol=0.01)


def test_forecast_gives_what_the_core_does_however_a_duration_is_divided(model, core, few, elsewhere):
    values = LATER[[0, 4], 4:20]
    belief = core.update(core.advance(core.update(core.prior(), few, values[0, :, None]), 2), few, values[1, :, None])
    found = core.decode(core.advance(core.advance(belief, 0.7), 1.8), elsewhere)
    forecast = model.forecast(table(values, [0, 2], PLACES[4:20]), 4.5, PLACES[STATIONS:])
    np.testing.assert_allclose(np.squeeze(found), [forecast.u[0], forecast.u_std[0]], atol=2e-3)


def test_readings_from_before_and_after_help_where_no_sensor_is_now(model):
    west, east = (np.flatnonzero(side[:STATIONS])[:16] for side in (PLACES.x < 0.4, PLACES.x > 0.6))

    def error(*shifts):
        misses = []
        for now in range(100, len(LATER), 100):
            parts = [table(LATER[now + 2 * shift, east], [shift], PLACES.loc[east]) for shift in shifts]
            readings = pd.concat([table(LATER[now, west], [0], PLACES.loc[west]), *parts])
            misses.append(model.forecast(readings, -readings.time.min(), PLACES.loc[east]).u - LATER[now, east])
        return np.mean(np.square(misses))

    alone, before, after, both = error(), error(-1), error(1), error(-1, 1)
    assert max(before, after) < 0.5 * alone and both < 0.8 * min(before, after)


def test_a_noisy_reading_counts_for_less(core, few):
    values = LATER[0, 4:20, None]
    sound, noisy = (core.decode(core.update(core.prior(), few, values, std=std), few) for std in (0, 30))
    assert np.abs(sound[0] - values).mean() < NOISE and np.all(noisy[1] > 3 * sound[1])


def test_members_have_the_decoded_spread_and_stay_coherent_in_space_and_time(core, few, elsewhere):
    belief = core.update(core.prior(), few, LATER[0, 4:20, None])
    members = np.asarray(core.sample(belief, elsewhere, jax.random.key(0), 1000, leads=[3, 0, 4]))[..., 0]
    for own, lead in zip(members.swapaxes(0, 1), (3, 0, 4), strict=True):
        mean, std = np.squeeze(core.decode(core.advance(belief, lead), elsewhere))
        np.testing.assert_allclose((own.mean(axis=0) - mean) / std, 0, atol=0.15)
        np.testing.assert_allclose(own.std(axis=0), std, rtol=0.12)
    near = (APART < 0.1)[STATIONS:, STATIONS:] & ~np.eye(ELSEWHERE, dtype=bool)
    assert np.corrcoef(members[:, 0].T)[near].mean() > 0.7
    assert np.corrcoef(members[:, 0, 0], members[:, 2, 0])[0, 1] > 0.6
    assert core.sample(belief, elsewhere, jax.random.key(0), 2).shape == (2, ELSEWHERE, 1)


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (lambda core, sites: core.update(core.prior(), sites, np.zeros(16)), r"\(16, 1\), not \(16,\)"),
        (lambda core, sites: core.advance(core.prior(), -1), "zero or more"),
        (lambda core, sites: core.prior(given={"speed": 1}), "takes no 'speed'"),
        (lambda core, sites: core.sites({"x": [0.5]}), "column"),
    ],
)
def test_misuse_is_named(core, few, misuse, says):
    with pytest.raises(enfpde.InputError, match=says):
        misuse(core, few)
