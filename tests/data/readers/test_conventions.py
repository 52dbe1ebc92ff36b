"""What gridded files say of themselves is heeded: gaps, masks, flags, times, places and pieces."""

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

DIMS = ("time", "lat", "lon")
HOURS, LAT, LON = np.meshgrid(np.arange(4.0), 50.0 + np.arange(4), np.arange(5.0), indexing="ij")
HEAT = 280 + HOURS + LON / 10 + (LAT - 50) / 100


def weather(**others):
    axes = {"time": pd.date_range("2020-01-01", periods=4, freq="h"), "lat": LAT[0, :, 0], "lon": LON[0, 0]}
    return xr.Dataset({"heat": (DIMS, HEAT.copy(), {"units": "K"}), **others}, axes)


def imported(cli, *datasets, flags=()):
    for index, data in enumerate(datasets):
        data.to_netcdf(cli.folder / f"{index}.nc")
    return cli.imported(*(f"{{}}/{index}.nc" for index in range(len(datasets))), *flags, "--overwrite")


def frames(tree, name="heat"):
    return tree["train"][name][0].transpose(*DIMS).values


def first_date(tree):
    time = tree["train"].time
    return str(pd.Timestamp(time.epoch) + pd.to_timedelta(time.values[0], time.time_unit))


@pytest.mark.parametrize(
    ("attrs", "encoding", "stand_in"),
    [
        ({"valid_range": [200.0, 330.0]}, {}, 331),
        ({"valid_min": 279.0}, {}, 278),
        (
            {"valid_max": np.int16(1000)},
            {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -1},
            291,
        ),
        ({}, {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0}, 280 - 327.67),
        ({}, {}, -999),
        ({}, {}, 9999.9),
    ],
)
@pytest.mark.filterwarnings("ignore:saving variable")
def test_a_stand_in_is_a_gap_and_is_counted(cli, attrs, encoding, stand_in):
    data = weather()
    data.heat[1, 0, :2], data.heat.encoding = stand_in, encoding
    data.heat.attrs |= attrs
    tree = imported(cli, data)
    assert_allclose(frames(tree), np.where(data.heat == stand_in, np.nan, HEAT), atol=0.006)
    assert [loss["count"] for loss in tree.attrs["account"]["lost"]] == [2]


@pytest.mark.parametrize("land", [0, 1])
def test_a_mask_voids_the_side_on_which_a_field_is_constant(cli, land):
    sea = LON[0] > 1
    tree = imported(cli, weather(sst=(DIMS, HEAT * sea), mask=(DIMS[1:], np.where(sea, 1 - land, land))))
    assert_allclose(frames(tree, "sst"), np.where(sea, HEAT, np.nan))
    assert_allclose(frames(tree), HEAT)
    assert tree["train"].attrs["static"] == [] and tree.attrs["account"]["variables"]["mask"] == "mask"
    stated = imported(cli, weather(inside=(DIMS[1:], sea)), flags=["--mask", "inside"])
    assert_allclose(frames(stated), np.where(sea, HEAT, np.nan))


def test_flags_and_bounds_are_no_fields_and_a_bad_flag_is_a_gap(cli):
    meanings = {"flag_values": np.int8([1, 3, 4]), "flag_meanings": "good suspect bad_data"}
    data = weather(qc=(DIMS, np.int8([1, 3, 4, 1, 1])[LON.astype(int)], meanings), area=(DIMS[1:], LAT[0]))
    data.heat.attrs |= {"ancillary_variables": "qc", "cell_measures": "area: area"}
    tree = imported(cli, data)
    assert (tree["train"].attrs["fields"], tree["train"].attrs["static"]) == (["heat"], [])
    assert_allclose(frames(tree), np.where(LON == 2, np.nan, HEAT))


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("epoch", ["2024-01-01 06", "2024-01-01T06Z", "2024-1-1 7:00 +01:00", "2024-01-01 0600"])
def test_the_hour_of_an_epoch_counts(cli, epoch, calendar):
    time = "time", np.arange(4.0), {"units": f"hours since {epoch}", "calendar": calendar}
    assert first_date(imported(cli, weather().assign_coords(time=time))) == "2024-01-01 06:00:00"


@pytest.mark.parametrize("summed", [True, False])
def test_a_forecasts_values_are_dated_by_when_they_hold(cli, summed):
    data = weather().expand_dims(step=pd.to_timedelta([0, 6, 12], "h"))
    data.time.attrs["standard_name"] = "forecast_reference_time"
    data = data.assign_coords(valid_time=data.time + data.step) if summed else data
    assert first_date(imported(cli, data, flags=["--select", "step=6"])) == "2020-01-01 06:00:00"
    by_step = imported(cli, data.isel(time=[1]))
    assert first_date(by_step) == "2020-01-01 01:00:00" and by_step["train"].attrs["frame_interval"] == 6


def test_grib_is_read_with_each_of_its_levels(cli):
    import eccodes

    with (cli.folder / "model.grib2").open("wb") as file:
        for step in range(3):
            for name, sign in (("2t", 1), ("10u", -1)):
                message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
                eccodes.codes_set_key_vals(
                    message, {"shortName": name, "dataDate": 20200101, "dataTime": 600, "step": step}
                )
                eccodes.codes_set_values(message, sign * (step + eccodes.codes_get_array(message, "latitudes")))
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    tree = cli.imported("{}/model.grib2")
    train = tree["train"].to_dataset()
    assert first_date(tree) == "2020-01-01 06:00:00" and train.t2m.units == "K" and not list(cli.folder.glob("*.idx"))
    assert abs(train.t2m - train.lat - (train.time - 6)).max() < 1e-2 and abs(train.u10 + train.t2m).max() < 1e-2


def test_true_positions_win_over_nominal_axes_and_may_be_repeated_in_time(cli):
    east, north = {"units": "degrees_E"}, {"units": "degrees_N"}
    for dims, at in ((DIMS[1:], 0), (DIMS, ...)):
        curved = {"geolon": (dims, (LON + (LAT - 50) / 2)[at], east), "geolat": (dims, LAT[at], north)}
        train = imported(cli, weather().assign_coords(curved))["train"]
        assert_array_equal(train.lon, (LON + (LAT - 50) / 2)[0].ravel())
        assert train.heat.units == "K"


def test_radians_and_mixed_lengths_become_degrees_and_one_length(cli):
    globe = {"lon": np.radians(72.0 * np.arange(5)), "lat": np.radians([-80, -30, 30, 80])}
    data = weather().assign_coords({axis: (axis, nodes, {"units": "radians"}) for axis, nodes in globe.items()})
    tree = imported(cli, data)
    assert tree.attrs["geometry"] == "sphere" and list(tree["train"].lat) == [-80, -30, 30, 80]
    flat = data.rename(lon="x", lat="y").assign_coords(
        x=("x", np.arange(5), {"units": "km"}), y=("y", 500 * np.arange(4), {"units": "m"})
    )
    y = imported(cli, flat)["train"].y
    assert (list(y), y.units) == ([0, 0.5, 1, 1.5], "km")


@pytest.mark.parametrize("faces", [np.arange(4) + 0.5, np.arange(5) + 0.5, np.arange(5) - 0.5, np.arange(6) - 0.5])
def test_staggered_currents_come_to_the_centres(cli, faces):
    u = xr.DataArray(faces, {"lon_u": ("lon_u", faces, {"units": "degrees_east"})}) + 0 * weather().heat.isel(
        lon=0, drop=True
    )
    tree = imported(cli, weather(u=u.transpose("time", "lat", "lon_u"), v=(("time", "lat_v", "lon"), LAT[:, 1:] - 0.5)))
    assert_allclose(frames(tree, "u")[..., 1:-1], LON[..., 1:-1])
    assert_allclose(frames(tree, "v")[:, 1:-1], LAT[:, 1:-1])


def test_parts_that_never_overlap_make_one_field(cli):
    data = weather()
    early = data.time < data.time[2]
    assert_allclose(frames(imported(cli, xr.concat([data.where(early), data.where(~early)], "expver"))), HEAT)


def test_files_in_other_units_are_converted_and_those_of_other_levels_refused(cli):
    early, late = weather().isel(time=[0, 1]), weather().isel(time=[2, 3])
    celsius = late.assign(heat=(late.heat - 273.15).assign_attrs(units="degree_C"))
    assert_allclose(frames(imported(cli, early, celsius)), HEAT)
    (
        early.assign_coords(level=500).to_netcdf(cli.folder / "a.nc"),
        late.assign_coords(level=850).to_netcdf(cli.folder / "b.nc"),
    )
    assert "lies at 500" in cli("import", "{}/a.nc", "{}/b.nc", "--dry-run", expect=2).stderr


@pytest.mark.parametrize("together", [0, slice(0, 2)], ids=["each", "in pairs"])
def test_files_of_stations_make_one_series(cli, together):
    stations = weather().stack(station=["lat", "lon"]).reset_index("station").isel(station=[0, 6, 12, 18])
    parts = [stations.isel(station=slice(at, None)).isel(station=together) for at in range(0, 4, 2 if together else 1)]
    train = imported(cli, *parts)["train"]
    assert_allclose(train.heat, stations.heat.values[None])


def test_a_layer_with_a_value_at_each_point_is_selected_by_value_or_number(cli):
    with netCDF4.Dataset(cli.folder / "coast.nc", "w") as file:
        for name, size in {"time": 3, "siglay": 2, "node": 300}.items():
            file.createDimension(name, size)
        for name in ("lon", "lat"):
            file.createVariable(name, "f4", "node")[:] = np.linspace(0, 1, 300)
        file.createVariable("siglay", "f4", ("siglay", "node"))[:] = np.tile([[-0.25], [-0.75]], 300)
        file.createVariable("temp", "f4", ("time", "siglay", "node"))[:] = np.ones((3, 1, 300)) * [[10], [11]]
    assert "(it has -0.25, -0.75)" in cli("import", "{}/coast.nc", "--dry-run", expect=2).stderr
    for value in ("1", "-0.75"):
        assert cli.imported("{}/coast.nc", "--select", f"siglay={value}", "--overwrite")["train"].temp.min() == 11


def test_values_that_a_file_has_lost_are_refused(cli):
    layout = h5py.VirtualLayout((4, 4, 5), "f8")
    layout[:] = h5py.VirtualSource("lost.h5", "u", (4, 4, 5))
    with h5py.File(cli.folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("u", layout)
    assert "lost.h5" in cli("import", "{}/virtual.h5", "--dims", "time,x,y", "--dry-run", expect=2).stderr
    weather().to_netcdf(path := cli.folder / "cut.nc", format="NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:700])
    assert "cut short" in cli("import", path, "--dry-run", expect=2).stderr


def test_a_doubt_that_only_the_values_raise_leaves_no_dataset_behind(cli):
    data = weather(wind=(DIMS, np.where(HEAT.max() == HEAT, 99, 14 * LON)))
    data.to_netcdf(cli.folder / "wind.nc")
    assert "--missing wind=99" in cli("import", "{}/wind.nc", "--name", "own", expect=2).stderr
    assert cli.imported("{}/wind.nc", "--missing", "wind=99")["train"].wind.max() == 56


def test_no_rain_over_the_sea_is_a_reading(cli):
    rain = np.where((LON > 2) & (LAT == 50), HEAT - 279, 0)
    tree = imported(cli, weather(rain=(DIMS, rain), landmask=(DIMS[1:], 1.0 * (LON[0] > 2))))
    assert_allclose(frames(tree, "rain"), rain, rtol=1e-6)


@pytest.mark.parametrize(
    "index",
    [("station", [4, 3], {"sample_dimension": "obs"}), ("obs", [0] * 4 + [1] * 3, {"instance_dimension": "station"})],
)
def test_ragged_series_of_stations_are_read(cli, index):
    places = {"lon": ("station", [1.0, 2.0]), "lat": ("station", [50.0, 51.0])}
    times = "obs", [0, 1, 2, 3, 0, 1, 3], {"units": "hours since 2020-01-01"}
    tree = imported(cli, xr.Dataset({"heat": ("obs", 280.0 + np.arange(7)), "rows": index}, places | {"time": times}))
    assert_array_equal(tree["train"].heat[0].T, [[280, 281, 282, 283], [284, 285, np.nan, 286]])


@pytest.mark.parametrize(("unit", "steps"), [("months", np.arange(4.0)), ("years", np.arange(4.0) / 12)])
def test_months_since_each_files_own_epoch_make_one_series(cli, unit, steps):
    files = [
        weather().assign_coords(time=("time", steps, {"units": f"{unit} since {epoch}"}))
        for epoch in ("2000-01-01", "2000-05-01")
    ]
    tree = imported(cli, *files)
    assert first_date(tree) == "2000-01-01 00:00:00"
    assert_array_equal(tree["train"].time, [0, 31, 60, 91])
    assert_array_equal(tree["test"].time, [182, 213])
