"""A tracer on a ring. A current that differs by trajectory and is never given moves it, and so does a given wind."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.inference.distribution import HALF_WIDTH_90

CELLS, FRAMES = 48, 8
X = np.arange(float(CELLS))


def tracers(count, seed):
    rng = np.random.default_rng(seed)
    current = rng.uniform(-1.5, 1.5, (count, 1))
    wind = rng.normal(0, 0.6, (count, FRAMES))
    steps = current + (wind[:, 1:] + wind[:, :-1]) / 2
    shifts = np.pad(np.cumsum(steps, axis=1), ((0, 0), (1, 0)))
    waves = np.arange(1, 7)
    sizes = rng.normal(size=(count, 1, 1, 6)) / np.sqrt(waves)
    phases = waves * (X - shifts[..., None])[..., None] / CELLS + rng.random(sizes.shape)
    dye = np.sum(sizes * np.cos(2 * np.pi * phases), axis=-1) + rng.normal(0, 0.02, (count, FRAMES, CELLS))
    variables = {"dye": (("trajectory", "time", "x"), dye), "wind": (("trajectory", "time"), wind)}
    return xr.Dataset(variables, {"time": np.arange(float(FRAMES)), "x": X})


UNSEEN = tracers(12, seed=1)
ONE = UNSEEN.isel(trajectory=0)


@pytest.fixture(scope="module")
def model(shared_cli):
    tracers(40, seed=0).to_netcdf(shared_cli.folder / "ring.nc")
    shared_cli("import", "{}/ring.nc", "--name", "ring", "--periodic", "x", "--forcing", "wind")
    briefly = "--set", "fit.anchored.form=linear", "--set", "fit.anchored.covariance_steps=60"
    said = " ".join(shared_cli("fit", "--name", "run", *briefly).stderr.split())
    assert "Going on with motion" in said
    return enfpde.load("run", workdir=shared_cli.folder)


def forecast(model, own, readings, times=(5,), **options):
    return model.forecast(readings, list(times), forcing=own.wind.to_dataframe().reset_index(), **options)


def errors_at_time_five(model, read):
    """Return the errors three frames after the last reading, and their standard deviations."""
    errors, stds = [], []
    for index in range(UNSEEN.sizes["trajectory"]):
        own = UNSEEN.isel(trajectory=index)
        found = forecast(model, own, read(own.dye.isel(time=[0, 1, 2]).to_dataframe().reset_index()))
        errors.append(found.dye.values[0] - own.dye.values[5])
        stds.append(found.dye_std.values[0])
    return np.array(errors), np.array(stds)


def test_whole_frames_show_a_current_that_is_never_given(model):
    assert json.loads((model.path / "run.json").read_text())["form"] == "motion"
    errors, stds = errors_at_time_five(model, lambda table: table)
    assert np.mean(errors**2) < 0.01 * UNSEEN.dye.var()
    assert 0.8 < np.mean(abs(errors) < HALF_WIDTH_90 * stds) < 0.99


def test_sparse_readings_show_it_too(model):
    errors, stds = errors_at_time_five(model, lambda table: table[table.x % 3 == 0])
    assert np.mean(errors**2) < 0.1 * UNSEEN.dye.var()
    assert np.mean(abs(errors) < HALF_WIDTH_90 * stds) > 0.8


def test_a_wind_that_is_yet_to_come_moves_the_field(model):
    gust = ONE.assign(wind=ONE.wind + (ONE.time == 3) + (ONE.time == 4))  # which adds two cells in all
    readings = ONE[["dye"]].isel(time=[0, 1, 2])
    calm, blown = (forecast(model, own, readings).dye.values[0] for own in (ONE, gust))
    assert np.mean((blown - np.roll(calm, 2)) ** 2) < 0.02 * np.mean((blown - calm) ** 2)


def test_from_one_frame_the_error_bars_allow_for_the_unknown_current(model):
    one, three = (forecast(model, ONE, ONE[["dye"]].isel(time=times), [], leads=3) for times in ([2], [0, 1, 2]))
    assert one.dye_std.mean() > 3 * three.dye_std.mean()


def test_a_saved_state_keeps_the_motion_and_members_follow_it(model, tmp_path):
    whole = forecast(model, ONE, ONE[["dye"]].isel(time=[0, 1, 2]), members=50)
    np.testing.assert_allclose(whole.dye_members.mean("member"), whole.dye, atol=float(whole.dye_std.max()))

    forecast(model, ONE, ONE[["dye"]].isel(time=[0, 1]), save_state=tmp_path / "state.npz")
    resumed = forecast(model, ONE, ONE[["dye"]].isel(time=[2]), [], leads=3, state=tmp_path / "state.npz")
    np.testing.assert_allclose(resumed.dye, whole.dye, atol=1e-3)


def test_the_core_gives_what_forecast_does_and_can_be_differentiated_and_exported(model):
    core, wind = model.core, jnp.asarray(ONE.wind.values)
    sites, prior = core.sites(pd.DataFrame({"x": X})), core.prior(0.0)

    def later(frames):
        def cycle(belief, given):
            return core.advance(core.update(belief, sites, given[0]), 1.0, forcing={"wind": given[1]}), None

        belief, _ = jax.lax.scan(cycle, prior, (frames, jnp.stack([wind[:3], wind[1:4]], axis=1)))
        return jnp.stack(core.decode(core.advance(belief, 2.0, forcing={"wind": wind[3:6]}), sites))[..., 0]

    frames = jnp.asarray(ONE.dye.values[:3, :, None])
    exported = jax.export.export(jax.jit(later), platforms=["cpu", "cuda"])(frames).call
    found = forecast(model, ONE, ONE[["dye"]].isel(time=[0, 1, 2]))
    mean, std = exported(frames)
    np.testing.assert_allclose(mean, found.dye[0], atol=2e-3)
    np.testing.assert_allclose(std, found.dye_std[0], rtol=0.05)  # the core's rounding adds to so small a noise

    gradient = jax.jit(jax.grad(lambda frames: later(frames)[0, 10]))(frames)
    direction = 0.002 * gradient / jnp.linalg.norm(gradient)  # well under the noise, at which the flow is nonlinear
    difference = (exported(frames + direction) - exported(frames - direction))[0, 10] / 2
    np.testing.assert_allclose(np.sum(gradient * direction), difference, rtol=0.05)
