"""A run of designs, each with a speed and a bed of its own, over one floor. What drives a forecast is never made up."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde


def design(index):
    data = xr.Dataset(coords={"time": np.arange(4.0), "x": ("x", np.arange(5.0), {"units": "km"}), "y": np.arange(4.0)})
    wave = np.sin(data.x - 0.1 * index * data.time + index) + 0.1 * data.y
    maps = {"bed": index * data.x + data.y, "floor": data.x * data.y}
    speed = xr.DataArray(0.1 * index, attrs={"units": "m/s"})
    variables = {"%wet": wave, "heading": (20 * wave % 360).assign_attrs(units="degrees"), **maps}
    plain = {name: each if name == "heading" else each.drop_attrs(deep=False) for name, each in variables.items()}
    return data.assign(plain | {"speed": speed, "gravity": 9.8})


@pytest.fixture(scope="module")
def model(shared_cli):
    enfpde.import_data(list(map(design, range(10))), "designs", parameters="gravity", workdir=shared_cli.folder)
    return enfpde.fit(preset="smoke", name="run", settings={"fit.anchored.network": False}, workdir=shared_cli.folder)


@pytest.fixture
def table():
    return design(4).isel(time=[0]).to_dataframe().reset_index()


@pytest.mark.parametrize("name", ["speed", "bed"])
def test_a_driver_that_differed_in_training_must_be_given(model, table, name):
    for lacking in (table.drop(columns=name), table.assign(**{name: np.nan}), design(4).drop_vars(name)):
        with pytest.raises(enfpde.InputError, match=f"depends on {name},"):
            model.forecast(lacking, [1])
    with pytest.raises(enfpde.InputError, match="depends on"):
        model.core.prior(0.0)


def test_one_that_did_not_is_known_and_may_not_differ(model, table):
    xr.testing.assert_allclose(
        model.forecast(table.drop(columns=["floor", "gravity"]), [1]), model.forecast(table, [1]), atol=1e-4
    )
    with pytest.raises(enfpde.InputError, match=r"has only seen 9\.8"):
        model.forecast(table.assign(gravity=1.6), [1])


def test_two_designs_are_no_readings_of_one(model, table):
    both = pd.concat([table, table.assign(speed=0.7)])
    xr.testing.assert_allclose(
        model.forecast(both, [1]).isel(trajectory=0, drop=True), model.forecast(table, [1]), atol=1e-3
    )
    xr.testing.assert_allclose(model.forecast(both, [1], select={"speed": 0.4}), model.forecast(table, [1]))


def test_error_bars_widen_with_a_parameters_distance_from_the_training_range(model, table):
    inside, near, far = (
        model.forecast(table.assign(speed=speed), [0, 2])["%wet_std"].mean(["x", "y"]) for speed in (0.4, 1.2, 3)
    )
    assert inside[0] == near[0] == far[0] and 1.2 * inside[1] < near[1] < far[1] / 1.5


def test_the_gradient_reaches_a_parameter_of_the_core(model):
    core = model.core
    sites = core.sites({"x": [1.0], "y": [2.0]})
    bed = design(4).bed.values

    def forecast(speed):
        belief = core.advance(core.prior(0.0, {"speed": speed, "bed": bed}), 2.0)
        return core.decode(belief, sites)[0][0, 0]

    difference = float(forecast(0.45) - forecast(0.35)) / 0.1
    assert abs(difference) > 1e-2 and float(jax.grad(forecast)(0.4)) == pytest.approx(difference, rel=1e-2)


def test_a_state_keeps_its_parameters(model, table, tmp_path):
    first = model.forecast(table, [1], save_state=(state := tmp_path / "state.npz"))
    xr.testing.assert_allclose(model.forecast(times=[1], state=state), first)
    with pytest.raises(enfpde.InputError, match=r"the state was saved with 0\.4"):
        model.forecast(table.assign(speed=0.5, time=1), [1], state=state)


def test_positions_and_parameters_are_converted_and_a_direction_comes_back_as_one(model, table):
    other = table.assign(x=1000 * table.x, speed=3.6 * table.speed).rename(
        columns={"x": "x (m)", "speed": "speed [km/h]"}
    )
    forecast = model.forecast(other, [0])
    xr.testing.assert_allclose(forecast, model.forecast(table, [0]), rtol=1e-4)
    assert forecast.x.units == "km" and abs((forecast.heading - design(4).heading + 180) % 360 - 180).max() < 10


def test_a_name_that_netcdf_forbids_is_the_cause_that_is_given(model, table, shared_cli):
    table.to_csv(shared_cli.folder / "now.csv", index=False)
    said = shared_cli("forecast", "run", "--from", "{}/now.csv", "--times", 1, "--out", "{}/out.nc", expect=2).stderr
    assert "NetCDF does not allow a variable called '%wet'" in said


def test_no_figure_is_cut_short_in_a_narrow_terminal(model, shared_cli, monkeypatch, undrawn):
    wide = shared_cli("evaluate").stdout
    monkeypatch.setenv("COLUMNS", "40"), monkeypatch.setenv("FORCE_COLOR", "1")
    narrow = shared_cli("evaluate").stdout
    figures = [set(re.findall(r"\d\.\d\de[+-]\d\d", each)) for each in (wide, narrow)]
    assert figures[0] == figures[1] and len(figures[0]) > 20 and narrow.count("run on designs") == 3
