"""`fill` writes its input again, with the gaps filled and nothing else changed."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.stages.fill import grids, tables, tiles

pytestmark = pytest.mark.optimised

TIMES = pd.date_range("2024-03-13", periods=24, freq="h")


@pytest.fixture(scope="module")
def truth():
    grid = xr.Dataset(coords={"time": TIMES, "y": np.linspace(1, 0, 12), "x": np.linspace(0, 1, 16)})
    hours = xr.DataArray(np.arange(len(TIMES)), {"time": TIMES})
    field = 280 + np.sin(4 * grid.x - 0.3 * hours) + np.cos(3 * grid.y + 0.2 * hours)
    return field.transpose("time", "y", "x").rename("t").assign_attrs(units="K")


@pytest.fixture(scope="module")
def cloudy(truth):
    """A third is missing, and one point is land."""
    cloudy = truth.where(np.random.default_rng(0).random(truth.shape) > 1 / 3)
    cloudy[:, 0, 0] = np.nan
    return cloudy


@pytest.fixture(scope="module")
def filled(shared_cli, cloudy):
    images = cloudy.expand_dims(level=[2.0], axis=1).to_dataset().assign(quality=cloudy.notnull().astype("i1"))
    images.to_netcdf(shared_cli.folder / "images.nc")
    done = shared_cli("fill", "{}/images.nc", "--var", "t", "--name", "images", "--out", "{}/filled.nc")
    assert f"Filled {int(cloudy.isnull().sum()) - len(TIMES):,} values" in done.stderr
    assert "held out in gaps like the data's own, the RMSE of t was" in done.stderr
    return xr.load_dataset(shared_cli.folder / "filled.nc")


@pytest.fixture
def log(truth):
    """Nine stations, one after another."""
    table = truth[:, 1::4, 2::5].transpose("x", "y", "time").to_dataframe().reset_index()
    return table.assign(station=[f"S{row // len(TIMES)}" for row in table.index], t=table.t.round(3))


def test_gridded_data_keeps_its_layout_and_its_values(filled, cloudy, truth):
    assert filled.t.dims == ("time", "level", "y", "x") and filled.t.units == filled.t_std.units == "K"
    filled = filled.isel(level=0, drop=True)
    xr.testing.assert_equal(filled.t.where(~filled.t_filled), cloudy)
    xr.testing.assert_equal(filled.quality, cloudy.notnull().astype("i1"))
    assert (filled.t_std.notnull() == filled.t_filled).all() and filled.t.isnull().sum() == len(TIMES)
    assert abs(filled.t - truth).max() < 0.1


def test_tiles_resume_and_give_what_the_whole_does(shared_cli, filled, cloudy, tmp_path):
    for frame in cloudy:
        frame.to_netcdf(tmp_path / f"{frame.time.dt.hour.item()}.nc")
    command = "fill", *tmp_path.glob("*.nc"), "--run", "images", "--out", "{}/tiled.zarr", "--workers", 1
    calls, fill_tile = [], tiles.fill_tile

    def failing_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise MemoryError
        return fill_tile(*arguments)

    with patch.multiple(grids, TILE_POINTS=100, TILE_VALUES=1200), patch.object(tiles, "fill_tile", failing_once):
        shared_cli(*command, expect=1)
        assert not (shared_cli.folder / "tiled.zarr").exists()
        assert "fill: 4/4" in shared_cli(*command).stderr
    assert len(calls) <= 6 and not list(shared_cli.folder.glob(".*.tiles"))
    tiled = xr.open_zarr(shared_cli.folder / "tiled.zarr", chunks=None)
    xr.testing.assert_allclose(tiled.t, filled.t.isel(level=0, drop=True), atol=0.02, rtol=0)


def test_tiles_run_on_dask(shared_cli, filled, cloudy):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        found = enfpde.fill(cloudy, run="images", scheduler=cluster.scheduler_address, workdir=shared_cli.folder)
    xr.testing.assert_allclose(found.t, filled.t.isel(level=0, drop=True))


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("order", [["station", "time"], ["time", "station"]])
def test_a_table_keeps_its_cells_as_written_and_gains_its_absent_rows(shared_cli, log, order):
    whole = log.sort_values(order, ignore_index=True)
    whole = whole.assign(time=whole.time.dt.strftime("%d.%m.%Y %H:%M"), t=whole.t - 273.15)
    absent = whole.time.str.endswith("05:00") | ((whole.station == "S2") & whole.time.str.endswith("09:00"))
    gappy = whole.assign(t=whole.t.mask(whole.index == 30).mask(whole.index == 60, -999))[~absent]
    gappy.rename(columns={"t": "T (degC)"}).to_csv(shared_cli.folder / "log.csv", index=False, sep=";", decimal=",")
    with patch.object(tables, "TILE_ROWS", 100):
        shared_cli("fill", "{}/log.csv", "--run", "images", "--out", "{}/whole.csv", "--workers", 1)

    written = (shared_cli.folder / "whole.csv").read_text().splitlines()
    given = (shared_cli.folder / "log.csv").read_text().splitlines()
    assert written[0] == given[0] + ";T_std (degC);T_filled"
    kept = [line.removesuffix(";;0") for line in written if line.endswith(";0")]
    assert kept == [line for line in given[1:] if ";;" not in line and "-999" not in line]
    found = pd.read_csv(shared_cli.folder / "whole.csv", sep=";", decimal=",")
    pd.testing.assert_frame_equal(found[order], whole[order])
    np.testing.assert_allclose(found["T (degC)"], whole.t, atol=0.05)


@pytest.mark.usefixtures("filled")
def test_a_data_frame_keeps_its_index_and_is_not_changed(shared_cli, log):
    gappy = log.assign(t=log.t.mask(log.index % 50 == 7)).set_index(["station", "time"])
    before = gappy.copy()
    found = enfpde.fill(gappy, run="images", workdir=shared_cli.folder)
    pd.testing.assert_frame_equal(gappy, before)
    pd.testing.assert_frame_equal(found[list(gappy)].assign(t=found.t.mask(found.t_filled)), gappy)
    np.testing.assert_allclose(found.t, log.t, atol=0.05)


@pytest.mark.usefixtures("filled")
def test_files_become_one_table_with_the_rows_between_them_and_masked_rows_filled(shared_cli, log, tmp_path):
    log = log.sort_values(["time", "station"], ascending=[False, True], ignore_index=True)
    table = log.assign(ok=log.index != 40, t=log.t.mask(log.index == 40, 0))
    paths = tmp_path / "late.csv", tmp_path / "early.csv"
    table[log.time > TIMES[12]].to_csv(paths[0], index=False)
    table[log.time < TIMES[12]].to_csv(paths[1], index=False)
    found = enfpde.fill(paths, tmp_path / "out.csv", run="images", mask="ok", workdir=shared_cli.folder)
    assert found.t_filled.sum() == 10 and list(found.station) == list(log.station)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").t, log.t, atol=0.05)

    table[log.time < TIMES[12]].to_csv(paths[1], index=False, sep=";", decimal=",")
    with pytest.raises(enfpde.InputError, match="separator or decimal mark"):
        enfpde.fill(paths, run="images", workdir=shared_cli.folder)


@pytest.mark.usefixtures("filled")
def test_a_filled_value_keeps_the_digits_that_its_error_bar_allows(shared_cli, log, tmp_path):
    log.assign(t=log.t.mask(log.index == 30)).to_csv(tmp_path / "log.csv", index=False)
    found = enfpde.fill(tmp_path / "log.csv", tmp_path / "out.csv", run="images", workdir=shared_cli.folder)
    written = pd.read_csv(tmp_path / "out.csv", dtype=str).iloc[30]
    assert float(written.t) == pytest.approx(found.t[30], abs=1e-9)
    assert len(written.t.split(".")[1]) > -np.log10(float(written.t_std))


@pytest.mark.usefixtures("filled")
def test_no_input_and_no_column_is_written_over(shared_cli, log):
    log.assign(t_std=0.1).to_csv(shared_cli.folder / "noisy.csv", index=False)
    command = "fill", "{}/noisy.csv", "--run", "images", "--out"
    assert "is an input" in shared_cli(*command, "{}/noisy.csv", "--overwrite", expect=2).stderr
    assert "has t_std already" in shared_cli(*command, "{}/other.csv", expect=2).stderr
    assert "must end in .csv" in shared_cli(*command, "{}/other.nc", expect=2).stderr


def test_readings_below_a_detection_limit_count_as_low_and_stay_as_written(log, tmp_path):
    amounts = np.exp(log.t - 280)
    table = log.drop(columns="t").assign(zinc=np.where(amounts < 1, "<1", amounts.round(2).astype(str)))
    hidden = table.index % 5 == 2
    found = enfpde.fill(table.assign(zinc=table.zinc.mask(hidden)), workdir=tmp_path)
    assert list(found.zinc[~hidden]) == list(table.zinc[~hidden])
    low = found.zinc[hidden & (amounts < 0.7)].astype(float)
    assert len(low) > 5 and low.between(0, 1).all()


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("is_wide", [False, True])
def test_the_picture_names_each_station(shared_cli, log, tmp_path, is_wide):
    gappy = log.assign(t=log.t.mask((log.station == "S4") & (log.index % 3 == 1)))
    flags = []
    if is_wide:
        gappy[["station", "x", "y"]].drop_duplicates().to_csv(tmp_path / "stations.csv", index=False)
        gappy = gappy.pivot(index="time", columns="station", values="t").reset_index()
        flags = ["--stations", tmp_path / "stations.csv"]
    gappy.to_csv(tmp_path / "log.csv", index=False)
    with patch("matplotlib.figure.Figure.savefig", autospec=True) as savefig:
        savefig.side_effect = lambda _, path: path.touch()
        shared_cli("fill", tmp_path / "log.csv", "--run", "images", "--out", tmp_path / "whole.csv", *flags)
    figure, _ = savefig.call_args.args
    assert figure.axes[0].get_title("left") == "S4, at x 0.466667, y 0.545455"
