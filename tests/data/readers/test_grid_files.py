"""Model output whose positions stand in a file of their own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

LON, LAT = 10 * np.random.default_rng(0).random((2, 20))
RADIANS = {"units": "radian"}
ELSEWHERE = np.linspace(0, 0.1, 30)
ICON = {
    "vlon": ("vertex", ELSEWHERE, RADIANS),
    "vlat": ("vertex", ELSEWHERE, RADIANS),
    "clon": ("cell", np.radians(LON), RADIANS),
    "clat": ("cell", np.radians(LAT), RADIANS),
}
MPAS = {"lonCell": ("nCells", np.radians(LON), RADIANS), "latCell": ("nCells", np.radians(LAT), RADIANS)}
FESOM = {"lon": ("nod2", LON), "lat": ("nod2", LAT)}
SCRIP = {"grid_center_lon": ("grid_size", LON), "grid_center_lat": ("grid_size", LAT)}
NEMO = {
    name: (("t", "y", "x"), values.reshape(1, 4, 5))
    for name, values in {"glamt": LON, "glamu": LON + 1, "gphit": LAT, "gphiu": LAT}.items()
}


def output(sizes, first_day=0):
    days = first_day + np.arange(4)
    values = (days[:, None] + LON * LAT).reshape(4, *sizes.values())
    return xr.Dataset({"sst": (("time", *sizes), values)}, {"time": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})


@pytest.mark.parametrize(
    ("grid", "sizes"),
    [
        (ICON, {"ncells": 20}),
        (MPAS, {"nCells": 20}),
        (FESOM, {"nod2": 20}),
        (SCRIP, {"ncol": 20}),
        (NEMO, {"y": 4, "x": 5}),
    ],
    ids=["ICON", "MPAS", "FESOM", "CAM-SE", "NEMO"],
)
def test_each_file_of_output_takes_the_positions_that_fit_it(cli, grid, sizes):
    (cli.folder / "run").mkdir()
    xr.Dataset(grid).to_netcdf(cli.folder / "run/grid.nc")
    for day in (0, 4):
        output(sizes, day).to_netcdf(cli.folder / f"run/sst{day}.nc")
    tree = cli.imported("{}/run")
    test = tree["test"].to_dataset()
    assert list(test.data_vars) == ["sst"] and test.time[-1] == 7
    assert abs(test.sst - test.time - test.lon * test.lat).max() < 1e-4
    assert set(grid) <= set(tree.attrs["account"]["variables"])


def test_other_variables_of_the_grid_file_are_left_out_unless_a_flag_names_them(cli):
    xr.Dataset(ICON | {"bottom": ("cell", -LON), "area": ("cell", LAT)}).to_netcdf(cli.folder / "grid.nc")
    output({"ncells": 20}).to_netcdf(cli.folder / "sst.nc")
    account = cli.imported("{}/sst.nc", "{}/grid.nc", "--covariate", "bottom").attrs["account"]
    assert account["variables"]["area"].startswith("left out: it is in the grid file")
    assert_allclose(account["covariates"]["bottom"]["min"], -LON.max(), rtol=1e-6)


@pytest.mark.parametrize(
    ("grids", "says"),
    [
        ([], "give that file too"),
        ([xr.Dataset(FESOM).isel(nod2=slice(19))], "the 19 positions in"),
        ([xr.Dataset(FESOM), xr.Dataset(FESOM) + 1], "Give one grid file"),
        ([xr.Dataset(FESOM, attrs={"uuidOfHGrid": "other"})], "is not the grid of"),
    ],
)
def test_a_grid_that_is_missing_wrong_or_in_doubt_is_refused(cli, grids, says):
    output({"nod2": 20}).assign_attrs(uuidOfHGrid="own").to_netcdf(cli.folder / "sst.nc")
    for number, grid in enumerate(grids):
        grid.to_netcdf(cli.folder / f"grid{number}.nc")
    assert says in cli("import", *sorted(cli.folder.iterdir()), "--dry-run", expect=2).stderr
