"""GRIB as weather centres write it."""

import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from written_files import GRIB_POINTS, grib_message, grib_rain

PATTERN = np.arange(GRIB_POINTS) / 100
LAMBERT = {
    "gridDefinitionTemplateNumber": 30,
    "shapeOfTheEarth": 6,
    "Nx": 4,
    "Ny": 3,
    "DxInMetres": 3000,
    "DyInMetres": 3000,
    "latitudeOfFirstGridPointInDegrees": 45,
    "longitudeOfFirstGridPointInDegrees": 235,
    "LoVInDegrees": 262.5,
    "LaDInDegrees": 38.5,
    "Latin1InDegrees": 38.5,
    "Latin2InDegrees": 38.5,
    "jScansPositively": 1,
}


def imported(cli, messages, *flags):
    (cli.folder / "model.grib").write_bytes(b"".join(messages))
    return cli.imported("{}/model.grib", *flags)


def least_by_frame(tree, name):
    """Return a field's least value in each frame of a single series, in which `PATTERN` does not show."""
    splits = [tree[split][name] for split in ("train", "val", "test") if tree[split][name].size]
    return np.concatenate([each.values[0].reshape(-1, GRIB_POINTS).min(axis=1) for each in splits])


def lost_messages(tree):
    losses = tree.attrs["account"]["lost"]
    return {loss["reason"]: loss["count"] for loss in losses if loss["what"] == "GRIB messages"}


def test_files_need_no_suffix_and_may_begin_with_a_heading(cli):
    (cli.folder / "gfs").mkdir()
    for step in range(8):
        heading = b"HTXA98 KWBC 010000\r\r\n" if step % 2 else b""
        message = grib_message(280 + step + PATTERN, paramId=167, step=step)
        (cli.folder / f"gfs/gfs.t00z.pgrb2.0p25.f{step:03}").write_bytes(heading + message)
    (cli.folder / "gfs/gfs.t00z.pgrb2.0p25.f000.idx").write_text("1:0:d=2020010100:TMP:2 m above ground:anl:\n")
    assert_allclose(least_by_frame(cli.imported("{}/gfs"), "t2m"), 280 + np.arange(8))


def test_sums_from_the_start_of_each_forecast_become_amounts_across_files(cli):
    (cli.folder / "runs").mkdir()
    amounts = np.arange(1.0, 9).reshape(2, 4)
    for run, step in np.ndindex(2, 4):
        message = grib_rain(amounts[run, : step + 1].sum(), 0, step + 1, dataTime=400 * run)
        (cli.folder / f"runs/run{run}_f{step + 1}.grib2").write_bytes(message)
    tree = cli.imported("{}/runs")
    assert_allclose(least_by_frame(tree, "tp"), amounts.ravel())
    assert "tp is the sum over the 1 h before each frame." in tree.attrs["account"]["notes"]


def test_sums_and_means_that_start_again_every_few_steps_become_those_of_each_step(cli):
    rates = np.arange(1.0, 10)
    messages = []
    for last in range(1, 10):
        first = (last - 1) // 3 * 3
        mean = {"paramId": 3059, "stepType": "avg", "stepRange": f"{first}-{last}"}
        messages.append(grib_rain(rates[first:last].sum(), first, last))
        messages.append(grib_message(rates[first:last].mean(), productDefinitionTemplateNumber=8, **mean))
    tree = imported(cli, messages)
    assert_allclose([least_by_frame(tree, name) for name in tree["train"].data_vars], [rates, rates], rtol=1e-5)


def test_starts_with_steps_that_never_overlap_make_one_series_with_the_analyses(cli):
    first_edition = {"sample": "regular_ll_sfc_grib1"}
    messages = [grib_message(280 + hour, paramId=167, dataTime=100 * hour, **first_edition) for hour in range(1, 9)]
    for start in (0, 4):
        for step in range(1, 5):
            span = {"dataTime": 100 * start, "stepType": "accum", "stepRange": f"{step - 1}-{step}"}
            messages.append(grib_message(start + step, paramId=228, **span, **first_edition))
    tree = imported(cli, messages)
    assert_allclose([least_by_frame(tree, "t2m") - 280, least_by_frame(tree, "tp")], [np.arange(1, 9)] * 2)


def test_overlapping_forecasts_are_trajectories_unless_a_step_is_chosen(cli):
    messages = [
        grib_message(200 + 10 * start + step, paramId=167, dataTime=100 * start, step=step)
        for start, step in np.ndindex(6, 5)
    ]
    tree = imported(cli, messages)
    assert sum(tree[split].sizes["trajectory"] for split in ("train", "val", "test")) == 6
    by_step = cli.imported("{}/model.grib", "--select", "step=2", name="step")
    assert_allclose(least_by_frame(by_step, "t2m"), 202 + 10 * np.arange(6))
    assert lost_messages(by_step) == {"not selected": 24}
    assert "0, 1, 2, 3" in cli("import", "{}/model.grib", "--select", "step=9", "--dry-run", expect=2).stderr


def test_messages_that_differ_only_in_span_constituent_or_layer_stay_apart(cli):
    messages = []
    for step in range(3, 6):
        messages += [grib_rain(1, step - 1, step), grib_rain(2, step - 2, step)]
        for kind in (0, 4):
            gas = {"parameterCategory": 20, "parameterNumber": 0, "constituentType": kind, "step": step}
            messages.append(grib_message(10 + kind, productDefinitionTemplateNumber=40, **gas))
        for bottom in (72, 100):
            layer = {"typeOfFirstFixedSurface": 104, "scaleFactorOfFirstFixedSurface": 2}
            layer |= {"typeOfSecondFixedSurface": 104, "scaleFactorOfSecondFixedSurface": 2}
            layer |= {"scaledValueOfFirstFixedSurface": 44, "scaledValueOfSecondFixedSurface": bottom}
            messages.append(grib_message(bottom, paramId=157, step=step, **layer))
    tree = imported(cli, messages)
    assert sorted(float(field.max()) for field in tree["train"].data_vars.values()) == [1, 2, 10, 14, 72, 100]
    assert {"tp", "tp_2h", "r_0.44to1"} < set(tree["train"].data_vars) and not lost_messages(tree)


def test_a_repeated_message_counts_once_and_a_contradicted_field_is_left_out(cli):
    messages = [grib_message(280 + step, paramId=code, step=step) for step in range(3) for code in (167, 168)]
    tree = imported(cli, [*messages, messages[0], grib_message(250, paramId=168, step=0)])
    assert list(tree["train"].data_vars) == ["t2m"] and sorted(lost_messages(tree).values()) == [1, 4]
    assert "different values" in tree.attrs["account"]["variables"]["d2m"]


def test_choosing_a_level_leaves_out_the_parameters_other_kinds_of_level(cli):
    levels = [("isobaricInhPa", 500), ("isobaricInhPa", 850), ("tropopause", 0)]
    messages = [
        grib_message(level + step, paramId=130, typeOfLevel=kind, level=level, step=step)
        for step in range(3)
        for kind, level in levels
    ]
    tree = imported(cli, messages, "--var", "t", "--select", "isobaricInhPa=500")
    assert_allclose(least_by_frame(tree, "t"), [500, 501, 502])


@pytest.mark.parametrize("is_along_grid", [True, False])
def test_winds_along_a_projected_grid_are_turned_to_east_and_north(cli, is_along_grid):
    keys = {"sample": "GRIB2", "grid": LAMBERT | {"resolutionAndComponentFlags": 8 * is_along_grid}}
    speeds = {165: 10, 166: 5}
    messages = [grib_message(speeds[code], paramId=code, step=step, **keys) for step in range(3) for code in speeds]
    train = imported(cli, messages)["train"]
    # On a Lambert grid, the meridians converge by the sine of the standard parallel.
    turn = np.sin(np.radians(38.5)) * np.radians(262.5 - train.lon.values % 360) * is_along_grid
    assert_allclose((train.u10 + 1j * train.v10)[0, 0], (10 + 5j) * np.exp(1j * turn), atol=1e-2)


def test_a_field_that_is_given_once_is_static(cli):
    messages = [grib_message(280 + step + PATTERN, paramId=167, step=step) for step in range(3)]
    tree = imported(cli, [grib_message(100 * PATTERN, paramId=228002, dataDate=20130809), *messages])
    assert tree["train"].attrs["static"] == ["orog"] and tree["train"].sizes["time"] == 3


def test_an_unstructured_grid_takes_its_positions_from_a_grid_file(cli):
    grid = {"gridDefinitionTemplateNumber": 101, "numberOfDataPoints": GRIB_POINTS}
    lon, lat = np.random.default_rng(0).random((2, GRIB_POINTS)) / 10
    radians = {"units": "radian"}
    xr.Dataset({"clon": ("cell", lon, radians), "clat": ("cell", lat, radians)}).to_netcdf(cli.folder / "grid.nc")
    messages = [grib_message(100 * lon + step, "GRIB2", grid, paramId=167, step=step) for step in range(3)]
    train = imported(cli, messages, "{}/grid.nc")["train"]
    assert_allclose(train.t2m[0, 0], 100 * np.radians(train.lon), atol=1e-4)
    assert "grid file" in cli("import", "{}/model.grib", "--dry-run", expect=2).stderr


def test_a_file_that_is_cut_short_is_refused(cli):
    messages = b"".join(grib_message(280 + PATTERN, paramId=167, step=step) for step in range(3))
    (cli.folder / "model.grib").write_bytes(messages[:-20])
    assert "cut short" in cli("import", "{}/model.grib", "--dry-run", expect=2).stderr


def test_a_missing_extra_is_named_with_the_command_that_installs_it(cli, monkeypatch):
    (cli.folder / "model.grib").write_bytes(grib_message(280, paramId=167))
    monkeypatch.setitem(sys.modules, "cfgrib", None)
    assert "enfpde[grib]" in cli("import", "{}/model.grib", "--dry-run", expect=2).stderr
