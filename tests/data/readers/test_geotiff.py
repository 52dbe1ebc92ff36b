"""GeoTIFF is read as a series that is dated by its names, and as a covariate in any reference system."""

import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rasters import UTM_32, lon_lat_of, write_raster

from enfpde.data.readers import formats
from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.dated_names import split_date
from enfpde.messages.errors import InputError


@pytest.mark.parametrize(
    ("name", "rest", "date"),
    [
        ("rain_2020-01-31", "rain", (2020, 1, 31)),
        ("20200131_rain", "rain", (2020, 1, 31)),
        ("chirps-v2.0.2020.01.31", "chirps-v2.0", (2020, 1, 31)),
        ("radar_20200131T0605Z", "radar", (2020, 1, 31, 6, 5)),
        ("radar_202001310605", "radar", (2020, 1, 31, 6, 5)),
        ("t 2020-01-31T06:05:09", "t", (2020, 1, 31, 6, 5, 9)),
        ("ndvi_20200131_10m", "ndvi_10m", (2020, 1, 31)),
        ("sum_20200101_20200131", "sum", (2020, 1, 1)),
        ("MOD11A1.A2020060.h18v04.2021003092415", "MOD11A1_h18v04", (2020, 2, 29)),
        ("tmax_202002", "tmax", (2020, 2, 1)),
        ("tmax_2020_2", "tmax", (2020, 2, 1)),
        ("cover_2018_30m", "cover_30m", (2018, 1, 1)),
        ("n45_e007_1arc", "n45_e007_1arc", None),
        ("dem_2000m", "dem_2000m", None),
    ],
)
def test_a_name_gives_its_date(name, rest, date):
    assert split_date(name) == (rest, date and datetime(*date))


@pytest.mark.parametrize("name", ["rain_01-02-2020", "rain_01022020", "rain_02.2020", "rain_2020-02-30"])
def test_a_doubtful_date_is_refused(name):
    with pytest.raises(InputError, match=r"year first|no such day"):
        split_date(name)


def test_a_folder_of_dated_files_is_a_series_with_its_gaps_scale_and_projection(cli):
    (cli.folder / "rain").mkdir()
    stored = np.arange(12 * 3 * 4, dtype="int16").reshape(12, 3, 4)
    stored[1, 0, 0] = -1
    for day, frame in zip(pd.date_range("2020-01-25", periods=12), stored, strict=True):
        with write_raster(cli.folder / f"rain/rain_{day:%Y%m%d}.tif", frame, nodata=-1) as file:
            file.scales, file.offsets, file.units = [0.5], [1], ["mm"]
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(cli.folder / "rain/rain_20200125.tif", "r+") as file:
        file.build_overviews([2])

    tree = cli.imported("{}/rain")

    train = tree["train"]
    expected = np.where(stored < 0, np.nan, stored / 2 + 1)[: train.sizes["time"], ::-1]
    assert_array_equal(train.rain[0].transpose("time", "y", "x"), expected)
    assert (train.rain.units, train.x.units, train.time.epoch[:10]) == ("mm", "m", "2020-01-25")
    assert_array_equal(train.x, 400_500 + 1000 * np.arange(4))
    assert_array_equal(train.y, 5_197_500 + 1000 * np.arange(3))
    assert rasterio.CRS.from_wkt(tree.attrs["settings"]["grid_mapping"]["crs_wkt"]).to_epsg() == 32632


@given(st.lists(st.tuples(st.sampled_from(["a", "b", ""]), st.integers(1, 9)), min_size=1, max_size=6, unique=True))
def test_every_band_is_kept_under_its_name_and_date(tmp_path_factory, bands):
    path = tmp_path_factory.mktemp("bands") / "stack.tif"
    values = np.random.default_rng(len(bands)).random((len(bands), 2, 3), np.float32)
    with write_raster(path, values) as file:
        file.descriptions = [f"2020-03-0{day} {name}" for name, day in bands]

    sources = formats.read(path, account := Account())

    variables = {name: each for source in sources for name, each in source.data.items()}
    assert account.read["bands"] == sum(each.sizes["time"] for each in variables.values()) == len(bands)
    for (name, day), frame in zip(bands, values, strict=True):
        assert_array_equal(variables[name or "stack"].sel(time=f"2020-03-0{day}"), frame)


def plane(x, y):
    return (x - 400_000) / 100 + (y - 5_180_000) / 50


def stations(count=30):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(402_000, 418_000, count), rng.uniform(5_182_000, 5_198_000, count)
    return pd.DataFrame({"x": x, "y": y, "t": rng.normal(size=count)}).rename(columns={"t": "heat"})


def sampled_at_stations(cli, table, *flags):
    """Import stations with a raster of a plane, and return the plane as it was sampled and as it truly is."""
    x, y = np.meshgrid(400_500 + 1000 * np.arange(20), 5_199_500 - 1000 * np.arange(20))
    write_raster(cli.folder / "height.tif", plane(x, y)).close()
    table.to_csv(cli.folder / "stations.csv", index=False)
    train = cli.imported("{}/stations.csv", "--covariate", "{}/height.tif", *flags)["train"]
    order = np.argsort(train.heat.values.ravel())
    truth = stations().sort_values("heat")
    return train.height.values.ravel()[order], plane(truth.x, truth.y)


def test_stations_in_degrees_meet_a_raster_in_metres(cli):
    own = stations()
    lon, lat = lon_lat_of(own.x, own.y)
    assert_allclose(*sampled_at_stations(cli, pd.DataFrame({"lon": lon, "lat": lat, "heat": own.heat})), atol=0.01)


def test_stations_in_kilometres_of_another_zone_meet_the_raster(cli):
    own = stations()
    x, y = rasterio.warp.transform(UTM_32, "EPSG:32631", own.x, own.y)
    table = pd.DataFrame({"x (km)": np.divide(x, 1000), "y (km)": np.divide(y, 1000), "heat": own.heat})
    assert_allclose(*sampled_at_stations(cli, table, "--crs", "EPSG:32631"), atol=0.01)


def test_stations_that_state_no_projection_take_the_rasters(cli):
    assert_allclose(*sampled_at_stations(cli, stations()), atol=0.01)
    assert (
        "in the projection of" in cli("import", "{}/stations.csv", "--covariate", "{}/height.tif", "--dry-run").stdout
    )


def test_a_raster_with_a_palette_is_a_category(cli):
    classes = np.where(np.arange(20) < 10, 10, 40).astype("uint8") * np.ones((20, 1), "uint8")
    with write_raster(cli.folder / "cover.tif", classes) as file:
        file.write_colormap(1, {10: (0, 90, 0, 255), 40: (200, 200, 0, 255)})
    stations().to_csv(cli.folder / "stations.csv", index=False)
    tree = cli.imported("{}/stations.csv", "--covariate", "{}/cover.tif")
    labels = np.array(tree.attrs["settings"]["categories"]["cover"])[tree["train"].cover.values.ravel().astype(int)]
    assert_array_equal(labels, np.where(tree["train"].x < 410_000, "10", "40"))


def test_files_of_two_zones_are_not_joined(cli):
    for day, crs in ((1, UTM_32), (2, "EPSG:32633")):
        write_raster(cli.folder / f"rain_2020-01-0{day}.tif", np.ones((3, 4)), crs=crs).close()
    refusal = cli("import", "{}/rain_2020-01-01.tif", "{}/rain_2020-01-02.tif", "--dry-run", expect=2)
    assert "different projections" in " ".join(refusal.stderr.split())


def test_without_the_extra_the_command_that_installs_it_is_named(cli, monkeypatch):
    write_raster(cli.folder / "height.tif", np.ones((3, 4))).close()
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert 'pip install "enfpde[geo]"' in " ".join(cli("import", "{}/height.tif", "--dry-run", expect=2).stderr.split())
