"""A map opens in a GIS where it belongs, whichever reference systems its readings and its sites came in."""

import json
import struct

import numpy as np
import pandas as pd
import pyarrow.parquet
import pyproj
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasters import ALPS, UTM_32, lon_lat_of, write_raster

from enfpde.data.crs import Crs
from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.stages.forecast.output.gis import write_geotiff

pytestmark = pytest.mark.usefixtures("undrawn")

X, Y = np.meshgrid(400_500 + 1000 * np.arange(20), 5_199_500 - 1000 * np.arange(20))
HEIGHT = np.random.default_rng(0).uniform(0, 2000, X.shape)  # so rough that a pixel's misplacement shows
HEAT = 15 - 0.0065 * HEIGHT


@pytest.fixture(scope="module")
def cli(shared_cli):
    """The runs `degrees` and `kilometres` are of the same survey, with the same raster as its covariate."""
    cli = shared_cli
    write_raster(cli.folder / "height.tif", HEIGHT).close()
    rng = np.random.default_rng(1)
    chosen = np.append(rng.choice(np.arange(1, X.size - 1), 58, replace=False), [0, X.size - 1])
    heat = HEAT.flat[chosen] + rng.normal(0, 0.02, len(chosen))
    lon, lat = lon_lat_of(X.flat[chosen], Y.flat[chosen])
    places = {
        "degrees": {"lon": lon, "lat": lat},
        "kilometres": {"x (km)": X.flat[chosen] / 1e3, "y (km)": Y.flat[chosen] / 1e3},
    }
    for name, columns in places.items():
        pd.DataFrame(columns | {"heat (degC)": heat}).to_csv(cli.folder / f"{name}.csv", index=False)
        cli("import", f"{{}}/{name}.csv", "--covariate", "{}/height.tif", "--name", name)
        cli("fit", name, "--name", name, "--set", "fit.anchored.covariance_steps=60")
    return cli


def forecast(cli, run, out, *flags, readings=None):
    cli("forecast", run, "--from", f"{{}}/{readings or run}.csv", "--out", f"{{}}/{out}", *flags)
    return cli.folder / out


@pytest.mark.parametrize("run", ["degrees", "kilometres"])
def test_a_map_at_a_raster_lies_on_that_raster(cli, run):
    with rasterio.open(forecast(cli, run, "map.tif", "--at", "{}/height.tif")) as file:
        assert (file.crs.to_epsg(), file.descriptions, file.units) == (32632, ("heat", "heat_std"), ("degC", "degC"))
        assert file.transform.almost_equals(ALPS)
        assert_allclose(file.read(1), HEAT, atol=0.15)


def test_a_grid_in_degrees_takes_the_stored_raster_at_the_right_places(cli):
    with rasterio.open(forecast(cli, "degrees", "grid.tif", "--grid", 20)) as file:
        assert file.crs.to_epsg() == 4326
        lon, lat = file.xy(*np.indices(file.shape).reshape(2, -1))
        heat = file.read(1).ravel()
    x, y = (xr.DataArray(each) for each in rasterio.warp.transform("EPSG:4326", UTM_32, lon, lat))
    truth = xr.DataArray(HEAT, {"y": Y[:, 0], "x": X[0]}).interp(x=x, y=y).values
    inside = np.isfinite(truth)
    assert inside.mean() > 0.7
    assert_allclose(heat[inside], truth[inside], atol=0.15)


def test_a_run_on_a_projection_takes_readings_and_sites_in_degrees(cli):
    as_fitted = pd.read_csv(forecast(cli, "kilometres", "own.csv", "--at", "{}/kilometres.csv"))
    in_degrees = pd.read_csv(forecast(cli, "kilometres", "other.csv", "--at", "{}/degrees.csv", readings="degrees"))
    assert_allclose(in_degrees[["x", "y", "heat"]], as_fitted[["x", "y", "heat"]], atol=5e-3)


def test_a_run_in_degrees_takes_a_raster_of_readings(cli):
    write_raster(cli.folder / "heat.tif", HEAT + 1).close()
    cli("forecast", "degrees", "--from", "{}/heat.tif", "--at", "{}/height.tif", "--out", "{}/warmer.tif")
    with rasterio.open(cli.folder / "warmer.tif") as file:
        assert_allclose(file.read(1), HEAT + 1, atol=0.15)


def test_netcdf_states_the_projection_and_keeps_it_when_imported(cli):
    with xr.open_dataset(forecast(cli, "kilometres", "map.nc", "--grid", 8)) as found:
        assert pyproj.CRS.from_cf(found[found.heat.grid_mapping].attrs).to_epsg() == 32632
        assert (found.x.units, found.x.standard_name) == ("km", "projection_x_coordinate")
    again = cli.imported("{}/map.nc").attrs["settings"]["grid_mapping"]
    assert pyproj.CRS.from_cf(again).to_epsg() == 32632


def test_gdal_places_netcdf_as_it_does_geotiff(cli):
    netcdf, geotiff = (forecast(cli, "degrees", name, "--grid", 20) for name in ("same.nc", "same.tif"))
    with rasterio.open(f"netcdf:{netcdf}:heat") as one, rasterio.open(geotiff) as other:
        assert one.transform.almost_equals(other.transform)
        assert_array_equal(one.read(1), other.read(1))


@pytest.mark.parametrize(("run", "axes", "scale"), [("degrees", ["lon", "lat"], 1), ("kilometres", ["x", "y"], 1000)])
def test_parquet_has_the_table_with_a_point_for_each_row(cli, run, axes, scale):
    table = pd.read_csv(forecast(cli, run, "rows.csv", "--at", f"{{}}/{run}.csv"))
    path = forecast(cli, run, "rows.parquet", "--at", f"{{}}/{run}.csv")
    found = pd.read_parquet(path)
    pd.testing.assert_frame_equal(found.drop(columns="geometry"), table, check_dtype=False)
    assert_allclose(
        [struct.unpack("<BIdd", each) for each in found.geometry], np.c_[np.ones((60, 2)), table[axes] * scale]
    )
    about = json.loads(pyarrow.parquet.read_schema(path).metadata[b"geo"])["columns"]["geometry"]
    assert about.get("crs", {}).get("id", {}).get("code") == (None if run == "degrees" else 32632)


def test_points_are_no_geotiff(cli):
    arguments = "forecast", "degrees", "--from", "{}/degrees.csv", "--out", "{}/points.tif"
    assert "Give --grid" in " ".join(cli(*arguments, expect=2).stderr.split())
    assert not (cli.folder / "points.tif").exists()


@pytest.mark.parametrize(("lon", "west"), [(np.arange(0, 360, 30), -195), ([170, 180, 190], 165), ([240, 250], -125)])
def test_longitudes_are_counted_from_the_west_and_frames_come_back_with_their_dates(tmp_path, lon, west):
    grid = xr.Dataset(coords={"time": pd.date_range("2020-01-01", periods=2, freq="6h"), "lon": lon, "lat": [-5, 5]})
    grid["u"] = (grid.time.dt.hour + grid.lon + grid.lat).astype("float32").assign_attrs(units="K")
    write_geotiff(grid, tmp_path / "out.tif", Crs.of(grid.dims, {}, {}))

    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.bounds.left, file.bounds.top) == (west, 10)
    ((source),) = formats.read(tmp_path / "out.tif", Account())
    found = source.data.assign_coords(lon=source.data.lon % 360).u
    assert_array_equal(found.sel(grid.coords).transpose(*grid.u.dims), grid.u)
