"""Data at the edges of what makes sense, from import to forecast."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde

pytestmark = pytest.mark.usefixtures("undrawn")

BRIEF = {"anchors": 9, "context": 3, "placements": 1, "ode.layers": 0, "basis.steps": 0, "one_step.steps": 0}
SITES = pd.DataFrame({"x": [0.1, 0.6], "y": [0.3, 0.3]})


def wave(frames=20):
    data = xr.Dataset(coords={"time": np.arange(frames), "x": np.arange(6) / 6, "y": np.arange(6) / 6})
    return (2 + np.sin(2 * np.pi * (data.x - data.time / 9)) * np.cos(2 * np.pi * data.y)).rename("u")


def fitted(cli, data, name="own"):
    data.to_netcdf(cli.folder / "in.nc")
    cli("import", "{}/in.nc", "--name", name)
    cli("fit", name, "--name", name, "--preset=smoke", *(f"--set=fit.anchored.{k}={v}" for k, v in BRIEF.items()))
    return enfpde.load(name, workdir=cli.folder)


@pytest.fixture(scope="module")
def plain(shared_cli):
    """On one trajectory, under a name as people give them."""
    return fitted(shared_cli, wave(), "Météo 2024..25")


def test_a_name_is_found_however_its_accents_are_typed(plain, shared_cli):
    assert enfpde.load("Me\u0301te\u0301o 2024..25", workdir=shared_cli.folder).path == plain.path
    assert "cannot name" in shared_cli("import", "{}/in.nc", "--name", "../up", expect=2).stderr


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100], ids=["1e-30", "1e30"])
def test_the_unit_changes_nothing_but_the_unit(cli, plain, scale):
    found = fitted(cli, scale * wave()).forecast(scale * wave().sel(time=[0]), [0, 2])
    xr.testing.assert_allclose(found / scale, plain.forecast(wave().sel(time=[0]), [0, 2]), rtol=1e-3)
    errors = enfpde.evaluate(workdir=cli.folder).query("split == 'test'").set_index("method").mse_t_in / scale**2
    assert errors.notna().all() and 0 < errors["anchored"] < errors["climatology"] < 1


@pytest.mark.parametrize("value", [0, 273.15])
def test_a_constant_field_is_forecast_as_that_constant(cli, value):
    forecast = fitted(cli, 0 * wave() + value).forecast(SITES.assign(u=value), [0, 3], SITES)
    np.testing.assert_allclose(forecast.u, value, atol=1e-3)
    assert (forecast.u_std < 0.1).all()
    assert value or (enfpde.evaluate(workdir=cli.folder).mse_t_in < 1e-9).all()
    assert value or "beats the model" not in cli("evaluate").stdout


def test_infinities_are_gaps(cli):
    data = wave().transpose("time", "x", "y").copy()
    data[3, 1, 1], data[4, 2, 2] = np.inf, -np.inf
    data.to_netcdf(cli.folder / "in.nc")
    np.testing.assert_allclose(cli.imported("{}/in.nc")["train"].u[0], data.where(np.isfinite(data))[:14], rtol=1e-6)


@pytest.mark.parametrize(("data", "says"), [(np.nan * wave(), "u has no values"), (wave(2), "Import more frames")])
def test_too_little_to_learn_from_is_refused(cli, data, says):
    data.to_netcdf(cli.folder / "in.nc")
    cli("import", "{}/in.nc", "--name", "own")
    assert says in cli("fit", expect=2).stderr and not cli.contents("runs")


def test_one_trajectory_of_two_frames_is_enough_to_fit(cli, tiny):
    cli("run", tiny, *(f"--set=generate.{key}" for key in ("train=1", "val=1", "test=1", "frames=2")))
    rows = enfpde.evaluate(workdir=cli.folder).set_index(["split", "method"])
    assert rows.mse_t_in.notna().all() and rows.mse_t_out.isna().all()
    assert rows.mse_t_in["train", "anchored"] < rows.mse_t_in["train", "persistence"]


def test_one_sensor_is_enough_to_forecast_and_repeated_ones_are_averaged(plain):
    one = plain.forecast(SITES[:1].assign(u=2.3), [0, 1], SITES)
    assert one.u[0, 0] == pytest.approx(2.3, abs=0.05) and one.u_std[0, 0] < one.u_std[0, 1]
    repeated = pd.concat([SITES[:1].assign(u=value) for value in (2.1, 2.3, 2.5, np.inf)])
    xr.testing.assert_allclose(plain.forecast(repeated, [0, 1], SITES), one)


def test_one_sensor_is_too_few_to_import(cli):
    (cli.folder / "in.csv").write_text("time,x,y,u\n" + "".join(f"{time},1,1,{time}\n" for time in range(9)))
    assert "only one x" in cli("import", "{}/in.csv", "--name", "own", expect=2).stderr


def test_a_wild_value_in_training_changes_the_forecast_no_more_than_a_gap(cli):
    def forecast(name, value):
        data = (280 + wave()).transpose("time", "x", "y").copy()
        data[3, 1, 1] = value
        return fitted(cli, data, name).forecast(data.sel(time=[0]), [0, 2])

    xr.testing.assert_allclose(forecast("wild", 999), forecast("gap", np.nan))


def test_rain_is_never_forecast_below_zero_unless_it_is_freed(cli):
    rain = np.maximum(wave() - 2.3, 0)
    readings = rain.sel(time=[0], x=[0, 0.5])
    held = fitted(cli, rain).forecast(readings, [0, 1]).u
    settings = {f"fit.anchored.{key}": value for key, value in BRIEF.items()}
    cli(
        "fit",
        "--name=free",
        "--preset=smoke",
        "--set=fit.bounds.u={ }",
        *(f"--set={k}={v}" for k, v in settings.items()),
    )
    assert 0.01 > held.min() >= 0 > enfpde.load("free", workdir=cli.folder).forecast(readings, [0, 1]).u.min()
