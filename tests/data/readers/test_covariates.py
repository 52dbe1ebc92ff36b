"""Importing covariates, detection limits, surveys and moving sensors, and choosing where test begins."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.data.dataset import Dataset

TIMES = pd.date_range("2024-03-01", periods=20)


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"x": rng.random(6), "y": rng.random(6), "elevation": rng.uniform(0, 900, 6).round()})
    sites = sites.assign(to_coast=np.arange(6) + 0.5, land=["Forest", "grass"] * 3)
    table = sites.merge(pd.DataFrame({"time": TIMES}), how="cross")
    return table.assign(t=rng.normal(size=len(table)), wind=rng.normal(size=len(table)))


def imported(cli, *arguments):
    cli("import", *arguments, "--name", "own", "--overwrite")
    return Dataset(cli.folder / "data/own.zarr")


@pytest.mark.parametrize(
    ("flags", "fields", "covariates"),
    [
        ([], ["t", "wind"], ["elevation", "to_coast"]),
        (["--var", "t"], ["t"], ["elevation", "to_coast"]),
        (["--var", "t", "--var", "to_coast"], ["to_coast", "t"], ["elevation"]),
        (["--covariate", "WIND", "--covariate", "land"], ["t"], ["elevation", "to_coast", "land", "wind"]),
        (["--forcing", "wind"], ["t"], ["elevation", "to_coast", "wind"]),
    ],
)
def test_what_is_constant_at_each_station_needs_no_flag(cli, log, flags, fields, covariates):
    log.to_csv(cli.folder / "log.csv", index=False)
    layout = imported(cli, "{}/log.csv", *flags).layout
    assert (list(layout.fields), list(layout.covariates)) == (fields, covariates)


def test_what_is_constant_in_each_run_is_a_parameter_though_the_runs_share_no_place(cli, log):
    runs = [log[["time", "x", "y", "t"]].assign(run=run, x=log.x + run / 100, speed=run / 2) for run in range(3)]
    pd.concat(runs).to_csv(cli.folder / "runs.csv", index=False)
    layout = imported(cli, "{}/runs.csv").layout
    assert (layout.parameters, layout.covariates) == (("speed",), ())


def test_files_number_a_category_alike_whatever_their_order_and_spelling(cli, log):
    log[log.land == "grass"].to_csv(cli.folder / "a.csv", index=False)
    log[log.land != "grass"].assign(land=["FOREST", "forest.", "\uff46orest"] * 20).to_csv(
        cli.folder / "b.csv", index=False
    )
    dataset = imported(cli, "{}/a.csv", "{}/b.csv", "--covariate", "land")
    labels = np.array(dataset.settings["categories"]["land"])
    stored = labels[dataset.splits["train"].read_variables(0, slice(0, 1), ["land"]).ravel().astype(int)]
    assert list(stored) == list(log.groupby("x").land.first().str.lower())


def test_a_gridded_covariate_is_sampled_at_each_station_and_time(cli, log):
    axes = xr.Dataset(coords={"time": TIMES[[0, -1]], "y": [1000.0, 0], "x": [0, 500, 1000.0]})
    axes.x.attrs["units"] = axes.y.attrs["units"] = "m"
    (axes.x + 2 * axes.y + axes.time.copy(data=[0, 19])).rename("nwp").to_netcdf(cli.folder / "nwp.nc")
    log.rename(columns={"x": "x (km)", "y": "y (km)"}).to_csv(cli.folder / "log.csv", index=False)
    train = cli.imported("{}/log.csv", "--covariate", "{}/nwp.nc")["train"]
    exact = 1000 * (train.x + 2 * train.y) + xr.DataArray(np.arange(14), dims="time")
    np.testing.assert_allclose(train.nwp[0].transpose(*exact.dims), exact, rtol=1e-5)

    log.assign(x=log.x + 5000).to_csv(cli.folder / "far.csv", index=False)
    assert (
        "at none of the places" in cli("import", "{}/far.csv", "--covariate", "{}/nwp.nc", "--dry-run", expect=2).stderr
    )


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_detection_limits_are_read_as_laboratories_write_them(cli, log, separator, mark):
    cells = ["<0.5", "< 0.25", "≤0.5", "<=0.5", ">80", "2.5"]
    table = log[["time", "x", "y"]].assign(lead=np.repeat([cell.replace(".", mark) for cell in cells], 20))
    table.rename(columns={"lead": "zinc"}).to_csv(cli.folder / "lab.csv", index=False, sep=separator, decimal=mark)
    train = imported(cli, "{}/lab.csv").splits["train"]
    order = np.argsort(log.x[::20].to_numpy())
    np.testing.assert_array_equal(train.read(0, slice(0, 1)).ravel(), np.array([0.5, 0.25, 0.5, 0.5, 80, 2.5])[order])
    np.testing.assert_array_equal(train.read_sides(0, slice(0, 1)).ravel(), np.array([-1, -1, -1, -1, 1, 0])[order])


def test_moving_sensors_are_stored_as_rows_in_a_size_that_follows_their_number(cli):
    def stored(frames):
        rng = np.random.default_rng(0)
        table = pd.DataFrame(rng.random((40 * frames, 3)), columns=["x", "y", "u"]).assign(
            time=np.arange(40 * frames) // 40
        )
        enfpde.import_data(table, f"rows-{frames}", workdir=cli.folder)
        path = cli.folder / f"data/rows-{frames}.zarr"
        return table, Dataset(path), sum(each.stat().st_size for each in path.rglob("*"))

    (table, dataset, size), (_, _, larger) = stored(100), stored(1000)
    assert larger < 10 * size
    rows = [
        np.column_stack([each.rows.coordinates, each.rows.values, each.rows.times]) for each in dataset.splits.values()
    ]
    np.testing.assert_array_equal(np.unique(np.concatenate(rows), axis=0), np.unique(table, axis=0))


def test_test_begins_where_it_is_asked_to(cli, log):
    log.to_csv(cli.folder / "log.csv", index=False)
    splits = imported(cli, "{}/log.csv", "--test-from", "2024-03-11").splits
    assert [list(split.times(0)[[0, -1]]) for split in splits.values()] == [[0, 7], [8, 9], [10, 19]]
    for time, cause in (("2024-03-20", "leaves 19 and 1"), ("soon", "takes a date")):
        assert cause in cli("import", "{}/log.csv", "--test-from", time, "--dry-run", expect=2).stderr


def test_all_data_reads_every_frame_once(cli, log):
    log.to_csv(cli.folder / "log.csv", index=False)
    splits = imported(cli, "{}/log.csv", "--var", "t").with_all_data().splits
    frames = np.concatenate([frames for name in ("train", "val") for _, frames in splits[name].stream()])
    np.testing.assert_allclose(frames[..., 0], log.pivot(index="time", columns="x", values="t"), rtol=1e-6)


def test_a_series_whose_time_was_missed_is_no_survey(cli, log):
    log[["x", "y", "t"]].to_csv(cli.folder / "log.csv", index=False)
    assert "say so with --time" in cli("import", "{}/log.csv", "--dry-run", expect=2).stderr
