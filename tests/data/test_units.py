"""Units convert as their definitions say, however a file spells them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from enfpde.data.units import Conversion, conversion, required_conversion
from enfpde.messages.errors import InputError


@pytest.mark.parametrize(
    ("source", "target", "scale", "offset"),
    [
        ("degC", "K", 1, 273.15),
        ("°F", "deg C", 5 / 9, -160 / 9),
        ("degF difference", "K", 5 / 9, 0),
        ("degC/day", "K s-1", 1 / 86400, 0),
        ("kg m-2 s-1", "g/m^2/h", 3.6e6, 0),
        ("W/(m2 K)", "W m**-2 K**-1", 1, 0),
        ("µg m⁻³", "mg.m-3", 1e-3, 0),
        ("0.1 mm", "mm", 0.1, 0),
        ("1e-3", "g/kg", 1, 0),
        ("ppbv", "ppm", 1e-3, 0),
        ("%", "1", 0.01, 0),
        ("mb", "Pa", 100, 0),
        ("Meters per second", "kt", 3600 / 1852, 0),
        ("Mm", "mm", 1e9, 0),
    ],
)
def test_a_conversion_follows_the_definitions(source, target, scale, offset):
    found = conversion(source, target)
    assert_allclose([found.scale, found.offset], [scale, offset], rtol=1e-9)


@pytest.mark.parametrize("unit", ["kg", "m s", "furlongs of fun", "9**9**9**9", "m^99999", "((m"])
def test_a_unit_of_something_else_is_refused_by_name(unit):
    with pytest.raises(InputError, match="depth is given in"):
        required_conversion("depth", unit, "m")


def test_one_stands_for_no_unit_beside_a_unit_with_a_dimension():
    assert required_conversion("wind", "1", "m/s") == Conversion()


def joined(cli, name, first, second):
    """Import a file of ones with the `first` attributes, and a later one with the `second`. Return test's field."""
    for index, attributes in enumerate((first, second)):
        days = pd.date_range("2020-01-01", periods=20)[10 * index : 10 * index + 10]
        axes = {"time": days, "y": np.arange(3.0), "x": np.arange(4.0)}
        xr.Dataset({name: (list(axes), np.ones((10, 3, 4)), attributes)}, axes).to_netcdf(cli.folder / f"{index}.nc")
    return cli.imported("{}/0.nc", "{}/1.nc")["test"][name]


@pytest.mark.parametrize(
    ("name", "attributes", "kelvins"),
    [
        ("sst", {}, 274.15),
        ("sst", {"units_metadata": "temperature: difference"}, 1),
        ("sst", {"standard_name": "surface_temperature_anomaly"}, 1),
        ("sst", {"long_name": "Daily sea surface temperature anomalies"}, 1),
        ("dewpoint_depression", {}, 1),
    ],
)
def test_a_difference_of_temperatures_converts_with_no_offset(cli, name, attributes, kelvins):
    field = joined(cli, name, {"units": "K", **attributes}, {"units": "degC", **attributes})
    assert_allclose(field, kelvins)
    assert field.units == "K"
    assert ("units_metadata" in field.attrs) == bool(attributes)


def test_percentages_that_join_fractions_are_converted(cli):
    assert_allclose(joined(cli, "ice", {"units": "1"}, {"units": "%"}), 0.01)


def test_a_field_with_no_unit_is_given_none(cli):
    assert joined(cli, "u", {}, {}).units == ""
