"""Lines, volumes, periodic axes, vectors, forcing and steady studies, as users' files have them."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import enfpde
from enfpde.data.dataset import Dataset

RNG = np.random.default_rng(0)
CENTRES, TIMES = (np.arange(16) + 0.5) / 16, np.arange(8.0)
MODES = {
    "periodic": lambda x, k: np.cos(2 * np.pi * k * x + k**2 * RNG.uniform(0, 7, (6, 8, 1))),
    "insulated": lambda x, k: np.cos(np.pi * k * x),
    "held at zero": lambda x, k: np.sin(np.pi * k * x),
    "noise": lambda x, k: RNG.normal(size=(6, 8, len(x))),
    "a blob in the middle": lambda x, k: np.exp(-200 * (x - 0.4 - 0.05 * k) ** 2),
}


def line(kind, x=CENTRES):
    values = sum(RNG.normal(size=(6, 8, 1)) * MODES[kind](x, k) for k in (1, 2))
    return xr.DataArray(values, {"trajectory": range(6), "time": TIMES, "x": x}, name="u")


@pytest.fixture
def read(tmp_path):
    def dataset(data, **options):
        enfpde.import_data(data, "own", overwrite=True, workdir=tmp_path, **options)
        return Dataset(tmp_path / "data/own.zarr")

    return dataset


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("kind", MODES)
def test_an_axis_is_periodic_only_if_the_data_show_it(read, kind, as_table):
    data = line(kind) * line("insulated").rename(x="y")
    grid = read(data.to_dataframe().reset_index() if as_table else data).layout.grid
    assert (grid.geometry, grid.periodic) == (("box", ("x",)) if kind == "periodic" else ("plane", ()))


def test_the_flag_overrules_the_data_and_the_test_split_has_no_say(read):
    assert read(line("periodic"), periodic="none").layout.grid.periodic == ()
    assert read(line("insulated"), periodic="X").layout.grid.periodic == ("x",)
    assert read(xr.concat([line("periodic")[:5], line("insulated")[5:]], "trajectory")).layout.grid.periodic == ("x",)
    with pytest.raises(enfpde.InputError, match="axis for `periodic`"):
        read(line("periodic"), periodic="y")


def test_an_end_that_repeats_the_start_is_cut(read):
    dataset = read(data := line("periodic", np.linspace(0, 1, 17)))
    assert np.ptp(dataset.layout.grid.bounds) == pytest.approx(1)
    assert_allclose(dataset.splits["test"].read(0)[..., 0], data[-1, :, :-1], atol=1e-6)


@pytest.mark.parametrize("as_table", [False, True])
def test_an_ocean_keeps_its_depths_and_their_unit(read, as_table):
    depth = xr.DataArray([500.0, 50, 5], dims="depth", attrs={"units": "m"})
    data = xr.Dataset(coords={"time": TIMES, "depth": depth, "lat": [40.0, 41], "lon": [-9.0, -8, -7]})
    data["z"] = (data.time + data.depth / 7 + data.lat * data.lon).drop_attrs(deep=False)
    table = data.rename(z="heat", depth="depth (m)").to_dataframe().reset_index()
    dataset = read(table if as_table else data)
    (lon, lat, z), grid = dataset.layout.grid.coordinates.T, dataset.layout.grid
    assert (grid.geometry, list(grid.axes), dataset.units["z"]) == ("box", ["lon", "lat", "z"], "m")
    assert_allclose(dataset.splits["train"].read(0)[1, :, 0], 1 + z / 7 + lat * lon, rtol=1e-6)


def test_a_stations_height_and_a_solvers_flat_z_are_no_axes(read):
    table = (line("noise")[0] * xr.DataArray([1, 2], {"y": [0.0, 1]})).to_dataframe("u").reset_index()
    dated = table.assign(z=100 * table.x, time=pd.Timestamp("2020-01-01") + pd.to_timedelta(table.time, "h"))
    assert [list(read(each).layout.grid.axes) for each in (dated, table.assign(z=0))] == 2 * [["x", "y"]]
    assert list(read(table.assign(z=table.x**2 + table.y)).layout.grid.axes) == ["x", "y", "z"]
    with pytest.raises(enfpde.InputError, match="no column y"):
        read(table.rename(columns={"y": "northing"}))


def test_vectors_come_from_standard_names_or_the_flag(read):
    field = line("noise") * xr.DataArray([1, 2], {"y": [0.0, 1]})
    names = {"v10": "northward_wind", "u10": "eastward_wind", "u100": "eastward_wind", "v100": "northward_wind"}
    data = xr.Dataset({name: field.assign_attrs(standard_name=each, units="m/s") for name, each in names.items()})
    data = data.assign(a=field, B=field)
    assert read(data, vectors=["a, b"]).layout.vectors == (("a", "B"), ("u10", "v10"), ("u100", "v100"))
    for vector, says in {"a": "two or three", "a,c": "field for `vectors`", "a,B,u10": "more components"}.items():
        with pytest.raises(enfpde.InputError, match=says):
            read(data, vectors=vector)


def test_a_forcing_is_the_same_beside_the_fields_in_a_column_or_in_a_file_of_its_own(read):
    data = line("noise").to_dataset().assign(q=("time", 2 * TIMES))
    ends = pd.DataFrame({"Time": [-1, 3.5, 9], "q": [-2, np.nan, 18]})
    for given in (data, data.to_dataframe().reset_index(), [data.u, ends], [data.u, data[["q"]]]):
        dataset = read(given, forcing="q")
        assert (list(dataset.layout.fields), dataset.layout.forcing) == (["u"], ("q",))
        assert_allclose(dataset.splits["val"].forcing(0)[:, 0], 2 * TIMES)
    assert any('pass `forcing="q"`' in note for note in read(data).account["notes"])
    with pytest.raises(enfpde.InputError, match=r"from -1 to -1, but it is needed from 0 to 7"):
        read([data.u, ends[:2]], forcing="q")


def test_a_forcing_in_a_file_of_its_own_is_paired_with_the_trajectories_by_name(read):
    u = line("noise")
    forcings = xr.Dataset({"q": u.trajectory * u.time, "shared": 2 * u.time}).isel(trajectory=slice(None, None, -1))
    for given in (forcings, forcings.to_dataframe().reset_index()):
        dataset = read([u, given], forcing=["q", "shared"])
        assert_allclose(dataset.splits["test"].forcing(0), np.outer(TIMES, [5, 2]))


def test_a_forcing_field_is_brought_from_its_own_grid_and_never_withheld(read):
    wind = xr.Dataset(coords={"time": [0.0, 10], "x": np.linspace(0, 1, 5)})
    dataset = read([line("noise"), wind.assign(wind=wind.time * wind.x)], forcing="wind", withhold=0.3)
    assert_allclose(dataset.splits["train"].read_forcing(0, slice(None))[..., 0], np.outer(TIMES, CENTRES), atol=1e-4)


def test_a_steady_study_needs_something_that_tells_its_designs_apart(read):
    study = line("noise").isel(time=0, drop=True).to_dataset().assign(load=("trajectory", np.arange(6.0)))
    table = study.to_dataframe().reset_index().drop(columns="trajectory")
    for dataset in (read(study), read(table, parameters="load")):
        assert dataset.steady and dataset.splits["test"].parameters.tolist() == [[5]]
        assert_allclose(dataset.splits["test"].read(0).ravel(), study.u[5], rtol=1e-6)
    with pytest.raises(enfpde.InputError, match="has no time"):
        read(study.u)


def test_each_design_keeps_its_own_input_field_wherever_that_is_given(read):
    a, u = (line("noise").isel(time=0, drop=True).rename(name) for name in "au")
    study = xr.merge([a, u])
    a_file_for_each = [field.isel(trajectory=design) for field in (u, a) for design in range(6)]
    for given in (study, study.to_dataframe().reset_index(), [a, u], a_file_for_each):
        with pytest.raises(enfpde.InputError, match="an input field with `covariates`"):
            read(given)
        dataset = read(given, covariates="a")
        assert (list(dataset.layout.fields), dataset.layout.static) == (["u"], ("a",))
        test = dataset.splits["test"]
        assert_allclose([test.conditions(0).static.ravel(), test.read(0).ravel()], [a[5], u[5]], rtol=1e-6)


@pytest.mark.parametrize("axes", ["x", "xyz"])
def test_pdebench_in_one_dimension_and_in_three(read, tmp_path, axes):
    values = RNG.normal(size=(3, 4, *(5, 3, 2)[: len(axes)]))
    with h5py.File(path := tmp_path / "cfd.hdf5", "w") as file:
        file.update({f"V{axis}": values + at for at, axis in enumerate(axes)} | {"t-coordinate": np.arange(5.0)})
        file.update({f"{axis}-coordinate": np.arange(size) for axis, size in zip(axes, values.shape[2:], strict=True)})
    dataset = read(path)
    assert dataset.layout.vectors == (("Vx", "Vy", "Vz"),) * (len(axes) > 1)
    assert_allclose(dataset.splits["test"].read(0)[..., 0], values[2].reshape(4, -1), rtol=1e-6)


def test_pdebenchs_darcy_flow_is_steady_and_given_its_coefficient(read, tmp_path):
    with h5py.File(path := tmp_path / "darcy.hdf5", "w") as file:
        file.update({"nu": RNG.random((6, 4, 3)), "tensor": RNG.random((6, 1, 4, 3))})
        file.update({"x-coordinate": np.arange(4.0), "y-coordinate": np.arange(3.0)})
    dataset = read(path)
    assert dataset.steady and (list(dataset.layout.fields), dataset.layout.static) == (["tensor"], ("nu",))


def test_the_well_in_three_dimensions_with_a_number_that_changes(read, tmp_path):
    with h5py.File(path := tmp_path / "part.hdf5", "w") as file:
        file.create_group("dimensions").attrs["spatial_dims"] = list("xyz")
        file["dimensions"].update({"x": CENTRES[:4], "y": CENTRES[:3], "z": CENTRES[:2], "time": TIMES})
        for name, values in {"t1_fields/flow": RNG.random((3, 8, 4, 3, 2, 3)), "scalars/inflow": 3 * [TIMES]}.items():
            file.create_dataset(name, data=values).attrs.update(sample_varying=True, time_varying=True)
        file.create_group("boundary_conditions/sides").attrs.update(bc_type="PERIODIC", associated_dims=["x", "z"])
    dataset = read(path)
    assert (dataset.layout.grid.periodic, dataset.layout.vectors) == (("x", "z"), (("flow_x", "flow_y", "flow_z"),))
    assert_allclose(dataset.splits["test"].forcing(0)[:, 0], TIMES)


@pytest.mark.parametrize("periodic", [[True], [False, True, False]])
def test_pypde_states_which_axes_are_periodic(read, tmp_path, periodic):
    import pde

    grid = pde.UnitGrid([4, 3, 2][: len(periodic)], periodic=periodic)
    field = pde.VectorField.from_expression(grid, [f"2 * {axis}" for axis in grid.axes], label="flow")
    storage = pde.FileStorage(path := tmp_path / "run.hdf5")
    storage.start_writing(field)
    for time in range(3):
        storage.append(field, time)
    storage.end_writing()
    storage.close()
    dataset = read(path)
    assert [axis in dataset.layout.grid.periodic for axis in grid.axes] == periodic
    assert_allclose(dataset.splits["train"].read(0)[0], 2 * dataset.layout.grid.coordinates)
