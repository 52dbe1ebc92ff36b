"""Axes, times, joining, splitting and resuming, on NetCDF files and tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from enfpde.data.dataset import Dataset
from enfpde.data.sparsity import observe


def formula(hours, lon, lat):
    return hours + np.sin(np.radians(lon)) + lat / 100


def weather(hours=range(20), lon=range(0, 360, 45), lat=(60, 20, -20, -60), calendar="standard"):
    time = ("time", np.array(hours), {"units": "hours since 2001-02-28", "calendar": calendar})
    data = xr.Dataset(coords={"time": time, "lat": np.array(lat), "lon": np.array(lon)})
    return data.assign(heat=(("time", "lon", "lat"), formula(data.time, data.lon, data.lat).values, {"units": "K"}))


def save(cli, *datasets):
    paths = [cli.folder / f"part{index}.nc" for index in range(len(datasets))]
    for path, data in zip(paths, datasets, strict=True):
        data.to_netcdf(path)
    return paths


def in_time(tree):
    return xr.concat([tree[split].to_dataset() for split in ("train", "val", "test")], "time")


def assert_right(tree, hours):
    data = in_time(tree)
    assert list(data.time) == list(hours)
    assert abs(data.heat - formula(data.time, data.lon, data.lat)).max() < 1e-4


@pytest.mark.parametrize(
    ("lon", "geometry", "stored"),
    [
        (range(-180, 181, 90), "sphere", [0, 90, 180, 270]),
        (range(20, 380, 90), "sphere", [20, 110, 200, 290]),
        ([0, 10, 340, 350], "plane", [-20, -10, 0, 10]),
        ([-170, 160, 170, -180], "plane", [160, 170, 180, 190]),
    ],
)
def test_longitudes_show_the_geometry_in_any_convention(cli, lon, geometry, stored):
    tree = cli.imported(*save(cli, weather(lon=lon)))
    assert (tree.attrs["geometry"], list(tree["train"].lon)) == (geometry, stored)
    assert_right(tree, range(20))
    assert [tree[split].sizes["time"] for split in ("train", "val", "test")] == [14, 2, 4]


def test_axes_are_known_by_their_attributes_and_a_level_may_be_chosen(cli):
    data = weather().rename(lon="FNOCX", lat="FNOCY", time="when")
    data.FNOCX.attrs["units"], data.FNOCY.attrs["units"] = "degrees_east", "degrees_N"
    data["heat"] = xr.concat([0 * data.heat, data.heat], pd.Index([850, 500], name="level")).expand_dims(expver=[1])
    (path,) = save(cli, data.assign(gw=data.FNOCY * 0.1))
    assert "lon periodic, lat walled, z walled" in cli("import", path, "--dry-run").stdout
    assert "no 700" in cli("import", path, "--name", "own", "--select", "level=700", expect=2).stderr
    assert_right(cli.imported(path, "--select", "level=500"), range(20))


def test_fill_values_are_missing_whether_declared_or_not(cli):
    data = weather()
    data.heat[3, 0, 0], data.heat[4, 0, 0] = 9.97e36, np.nan
    assert np.isnan(in_time(cli.imported(*save(cli, data))).heat).sum() == 2


def test_files_join_by_their_times_and_a_restart_replaces_what_it_repeats(cli):
    first, restart = weather(range(12)), weather(range(10, 20), lon=np.arange(0, 360, 45) + 1e-5)
    first["heat"] = first.heat.where(first.time < 10, -1)
    restart["time"] = ("time", (restart.time.values - 24) / 24, {"units": "days since 2001-03-01"})
    assert_right(cli.imported(*save(cli, restart, weather(range(22, 30)), first)), [*range(20), *range(22, 30)])


def test_files_with_the_same_times_are_trajectories_or_other_fields(cli):
    tree = cli.imported(*save(cli, *(weather() + shift for shift in range(4))), "--take", 3)
    assert_allclose(tree["test"].heat - tree["train"].heat, 2, atol=1e-5)
    both = cli.imported(*save(cli, weather(), weather().rename(heat="damp")), name="both")
    assert both["train"].attrs["fields"] == ["heat", "damp"]


@pytest.mark.parametrize(
    ("datasets", "flags", "says"),
    [
        ([weather(), weather(lat=(1, 2))], [], "different grids"),
        ([weather(), weather(range(20, 30)).rename(heat="damp")], [], "--var"),
        ([weather()], ["--var", "heet"], "Did you mean 'heat'"),
        ([weather()], ["--cycle", 12], "two whole cycles"),
        ([weather()], ["--skip", 19], "two frames"),
        ([weather()], ["--dims", "time,x"], "names 2 axes"),
        ([weather()], ["--geometry", "ball"], "has the axes lon, lat, r"),
        ([weather(lat=[0])], [], "only one lat"),
        ([weather().isel(time=0, drop=True)], ["--cycle", 4], "it is a survey, for which --cycle has no meaning"),
    ],
)
def test_a_doubt_stops_the_import_and_names_its_cause(cli, datasets, flags, says):
    assert says in cli("import", *save(cli, *datasets), "--name", "own", *flags, expect=2).stderr
    assert not cli.contents("data")


def test_a_missing_frame_keeps_its_place_in_a_window(cli):
    cli.imported(*save(cli, weather([0, 1, 3, *range(4, 30)], calendar="360_day")))
    dataset = Dataset(cli.folder / "data/own.zarr")
    window, train = dataset.windows("train", 4)[0], dataset.splits["train"]
    assert list(window.times) == [0, 1, 2, 3] and dataset.layout.clock.calendar == "360_day"
    assert list(np.isnan(train.read_window(window)).all(axis=(1, 2))) == [False, False, True, False]


def test_sparse_points_are_seeded_and_differ_between_windows(cli):
    cli.imported(*save(cli, weather()))
    dataset = Dataset(cli.folder / "data/own.zarr")
    frame, windows = np.arange(32.0)[:, None], dataset.windows("train", 2)
    first, again, other = (observe(dataset.splits["train"], windows[index], frame, 0.25) for index in (0, 0, 1))
    assert len(set(first.values.ravel())) == 8
    assert np.array_equal(first.values, again.values) and not np.array_equal(first.values, other.values)
    assert np.array_equal(first.coordinates, dataset.layout.grid.coordinates[first.values.ravel().astype(int)])


def test_tables_whose_sites_differ_share_one_mesh(cli):
    rng, paths = np.random.default_rng(0), [cli.folder / "early.csv", cli.folder / "late.csv"]
    for path, hours in zip(paths, (np.repeat(range(6), 5), np.repeat(range(6, 12), 5)), strict=True):
        lon, lat = 2 * rng.integers(0, 5, (2, 30))
        dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")
        table = {"Station": "a", "Date": dates, "Longitude": lon, "Latitude": lat, "heat (K)": formula(hours, lon, lat)}
        pd.DataFrame(table).to_csv(path, sep=";", decimal=",", index=False)
    tree = cli.imported(*paths)
    assert_right(tree, range(12))
    assert tree["train"].heat.attrs["units"] == "K" and in_time(tree).heat.count("point").max() == 5


def test_an_import_resumes_to_the_same_bytes_and_keeps_other_data_safe(cli):
    (path,) = save(cli, weather(range(6000)))
    cli.kill_when(
        lambda: (cli.folder / "data/cut.zarr/checksums/train/c/0/1").exists(), "import", path, "--name", "cut"
    )
    assert Dataset(cli.folder / "data/cut.zarr").fingerprint is None
    for name in ("cut", "whole"):
        cli("import", path, "--name", name)
    cut, whole = (cli.contents(f"data/{name}.zarr/train") for name in ("cut", "whole"))
    assert cut == whole and "done already" in cli("import", path, "--name", "cut").stderr
    assert "skip" in cli("import", path, "--name", "cut", "--skip", 1, expect=2).stderr
    save(cli, weather())
    assert "--overwrite" in cli("import", path, "--name", "cut", expect=2).stderr
    assert cli.contents("data/cut.zarr/train") == whole
