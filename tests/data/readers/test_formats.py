"""Each format, written with values that are a formula, so that a flipped or swapped axis shows."""

import gzip
import json
import random
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose

X, Y, T = np.arange(4) / 4, np.arange(6) / 6, np.arange(8.0)
# As (trajectory, time, x, y).
FIELD = 1000 * np.arange(3)[:, None, None, None] + 100 * T[:, None, None] + 10 * X[:, None] + Y


def whole(tree, name):
    return np.concatenate([tree[split][name] for split in ("train", "val", "test")])


def test_npy_needs_its_axes_named(cli):
    np.save(path := cli.folder / "u.npy", FIELD.transpose(0, 3, 2, 1))
    assert "--dims" in cli("import", path, "--name", "own", expect=2).stderr
    assert_allclose(whole(cli.imported(path, "--dims", "trajectory,y,x,time"), "u"), FIELD, rtol=1e-6)


def test_npz_brings_its_coordinates(cli):
    np.savez(path := cli.folder / "u.npz", heat=FIELD[..., ::-1], t=2 * T, x=X, y=Y[::-1])
    tree = cli.imported(path, "--dims", "trajectory,t,x,y", "--geometry", "torus")
    assert_allclose(whole(tree, "heat"), FIELD, rtol=1e-6)
    assert_allclose(tree["train"].time, 2 * T)
    assert tree.attrs["geometry"] == "torus"


@pytest.mark.parametrize("version", [5, 7.3])
def test_fno_files_get_their_first_frame_back(cli, version):
    path, arrays = cli.folder / "ns.mat", {"a": FIELD[:, 0], "u": np.moveaxis(FIELD[:, 1:], 1, -1), "t": T[None, 1:]}
    if version == 5:
        scipy.io.savemat(path, arrays)
    else:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = "double"
    tree = cli.imported(path)
    assert_allclose(whole(tree, "u"), FIELD, rtol=1e-6)
    assert_allclose(tree["train"].y, Y)
    assert tree.attrs["geometry"] == "torus" and list(tree["train"].time) == list(T)


def test_pdebench_arrays_have_one_time_too_many(cli):
    with h5py.File(path := cli.folder / "cfd.hdf5", "w") as file:
        file.update({"density": FIELD, "Vx": -FIELD, "x-coordinate": X, "y-coordinate": Y})
        file["t-coordinate"] = np.arange(9.0)
    assert_allclose(whole(cli.imported(path, "--var", "vx"), "Vx"), -FIELD, rtol=1e-6)
    with h5py.File(path, "a") as file:
        del file["t-coordinate"]
    assert "no time axis" in cli("import", path, "--name", "darcy", expect=2).stderr


def test_pdebench_incompressible_flow_keeps_its_particles_force_and_times(cli):
    with h5py.File(path := cli.folder / "flow.h5", "w") as file:
        file.update({"velocity": np.stack([FIELD, -FIELD], -1), "particles": 2 * FIELD[..., None]})
        file.update({"force": np.stack([FIELD[:, 0], FIELD[:, 1]], -1), "t": np.tile(T / 200, (3, 1))})
    tree = cli.imported(path)
    assert_allclose([whole(tree, "velocity_y"), whole(tree, "particles")], [-FIELD, 2 * FIELD], rtol=1e-6)
    assert_allclose(tree["static"]["test"][0, 1], FIELD[2, 1], rtol=1e-6)
    assert tree["train"].attrs["frame_interval"] == 0.005


def test_smaller_arrays_beside_the_fields_are_read_or_named(cli):
    np.savez(path := cli.folder / "u.npz", heat=FIELD, depth=FIELD[0, 0], viscosity=[1.0, 2, 3], odd=np.ones((5, 5)))
    tree = cli.imported(path, "--dims", "trajectory,time,x,y")
    assert (tree["train"].attrs["static"], tree["parameters"]["test"].item()) == (["depth"], 3)
    assert "its shape" in tree.attrs["account"]["variables"]["odd"]


def test_pdebench_diffusion_reaction_has_y_first(cli):
    with h5py.File(path := cli.folder / "reaction.h5", "w") as file:
        for seed, field in enumerate(FIELD.transpose(0, 1, 3, 2)):
            arrays = {"data": np.stack([field, -field], -1), "grid/x": X, "grid/y": Y, "grid/t": T}
            file.create_group(f"{seed:04}").update(arrays)
    assert_allclose(whole(cli.imported(path, "--skip", 2), "v"), -FIELD[:, 2:], rtol=1e-6)


def test_the_well_keeps_its_folders_static_fields_and_parameters(cli):
    for index, folder in enumerate(("test", "train", "valid")):
        (cli.folder / "well" / folder).mkdir(parents=True)
        with h5py.File(cli.folder / "well" / folder / "part.hdf5", "w") as file:
            file.create_group("dimensions").attrs["spatial_dims"] = ["x", "y"]
            file["dimensions"].update({"x": X, "y": Y, "time": T})
            for name, values, by_sample, by_time in [
                ("t0_fields/depth", FIELD[0, 0], False, False),
                ("t1_fields/flow", np.stack([FIELD, -FIELD], -1)[[index]], True, True),
                ("t0_fields/slope", FIELD[0, 0, :, :1], False, False),
                ("scalars/reynolds", 10.0 + index, False, False),
            ]:
                file.create_dataset(name, data=values).attrs.update(sample_varying=by_sample, time_varying=by_time)
            file["t0_fields/slope"].attrs["dim_varying"] = [True, False]
            file.create_group("boundary_conditions/all").attrs.update(bc_type="PERIODIC", associated_dims=["x", "y"])
    tree = cli.imported(cli.folder / "well")
    assert_allclose(whole(tree, "flow_y"), -FIELD[[1, 2, 0]], rtol=1e-6)
    assert_allclose(tree["static"]["val"][0, 0], FIELD[0, 0], rtol=1e-6)
    assert_allclose(tree["static"]["val"][0, 1], np.repeat(FIELD[0, 0, :, :1], 6, 1), rtol=1e-6)
    assert tree["parameters"]["test"].item() == 10 and tree.attrs["geometry"] == "torus"


def test_pypde_collections_are_split_into_components(cli):
    import pde

    grid = pde.CartesianGrid([[0, 2], [-1, 0]], [6, 4], periodic=True)
    scalar = pde.ScalarField.from_expression(grid, "x + y", label="u")
    fields = pde.FieldCollection([scalar, pde.VectorField.from_expression(grid, ["x", "10 * y"], label="flow")])
    storage = pde.FileStorage(path := cli.folder / "run.hdf5")
    storage.start_writing(fields)
    for time in range(3):
        storage.append(fields, time / 2)
    storage.end_writing()
    storage.close()
    tree = cli.imported(path)
    train = tree["train"].to_dataset()
    assert abs(train.u - train.x - train.y).max() < 1e-6 and abs(train.flow_y - 10 * train.y).max() < 1e-6
    assert tree.attrs["geometry"] == "torus" and list(train.time) == [0, 0.5, 1]


SNAPSHOTS = """
import dedalus.public as d3, numpy as np
coords = d3.S2Coordinates("phi", "theta")
dist = d3.Distributor(coords, dtype=np.float64)
basis = d3.SphereBasis(coords, (16, 8), dtype=np.float64)
h, (phi, theta) = dist.Field(name="h", bases=basis), dist.local_grids(basis)
h["g"] = np.cos(theta) + np.sin(theta) * (np.cos(phi) + 2 * np.sin(phi))
problem = d3.IVP([h], namespace=locals())
problem.add_equation("dt(h) + h = 0")
solver = problem.build_solver(d3.RK443)
snapshots = solver.evaluator.add_file_handler("snapshots", iter=1, max_writes=1)
snapshots.add_task(h, name="h")
snapshots.add_task(h, name="spectrum", layout="c")
snapshots.add_task(d3.grad(h), name="slope")
for _ in range(12):
    solver.step(0.05)
"""


@pytest.mark.dedalus
def test_dedalus_sets_join_in_the_order_of_their_times(cli):
    subprocess.run([sys.executable, "-c", SNAPSHOTS], cwd=cli.folder, check=True, capture_output=True)
    test = cli.imported(*sorted(cli.folder.glob("snapshots/*.h5")))["test"].to_dataset()
    lon, lat, decay = np.radians(test.lon), np.radians(test.lat), np.exp(-test.time)
    assert_allclose(test.time, [0.5, 0.55])
    assert abs(test.h - decay * (np.sin(lat) + np.cos(lat) * (np.cos(lon) + 2 * np.sin(lon)))).max() < 1e-4
    assert abs(test.slope_phi - decay * (2 * np.cos(lon) - np.sin(lon))).max() < 1e-4
    assert (
        "coefficients" in cli("import", cli.folder / "snapshots", "--name", "c", "--var", "spectrum", expect=2).stderr
    )


@pytest.mark.usefixtures("undrawn")
def test_cfdbench_is_scored_one_step_ahead_on_its_own_split(cli):
    y, x = np.mgrid[:12, :12] / 12
    cases = [f"{subset}/case{number:04}" for subset in ("prop", "bc") for number in range(5)]
    for index, name in enumerate(cases):
        (case := cli.folder / "dam" / name).mkdir(parents=True)
        sizes = {"barrier_height": 0.1, "barrier_width": 0.25, "height": 0.4, "width": 1.5}
        (case / "case.json").write_text(json.dumps({"velocity": index, "case_no": index, "dx": 0.1, **sizes}))
        for component, shape in (("u", 1 + x), ("v", y)):
            np.save(case / f"{component}.npy", (1 + index) * 2.0 ** -np.arange(5)[:, None, None] * shape)
    tree = cli.imported(cli.folder / "dam")
    random.Random(0).shuffle(order := list(range(10)))
    assert set(tree["train"].attrs["parameters"]) == {"velocity", *sizes}
    speed = tree["train"].attrs["parameters"].index("velocity")
    assert [value for split in ("train", "val", "test") for value in tree["parameters"][split][:, speed]] == order
    barrier = np.argwhere(np.squeeze(tree["static"]["test"].values))
    assert np.array_equal(barrier, [[i, j] for i in (4, 5) for j in range(3)]) and tree["test"].u.notnull().all()

    cli("fit", "--preset", "smoke")
    rows = json.loads(cli("evaluate", "--json").stdout)["results"]
    (persistence,) = (row for row in rows if (row["method"], row["split"]) == ("persistence", "test"))
    # Each frame is half the one before, so the error of persistence is as large as the truth.
    assert persistence["windows"] == 4 and persistence["sample_nmse_by_lead"] == pytest.approx([0, 1])
    assert persistence["masked_mse_by_lead"][1] == pytest.approx(persistence["sample_mse_by_lead"][1])


def test_cfdbench_masks_the_cylinder(cli):
    sizes = {"radius": 0.3, "x_min": -1, "x_max": 1, "y_min": -1, "y_max": 1}
    for index in range(10):
        (case := cli.folder / f"cylinder/prop/case{index:04}").mkdir(parents=True)
        (case / "case.json").write_text(json.dumps({"vel_in": index, **sizes}))
        for component in "uv":
            np.save(case / f"{component}.npy", np.random.default_rng(index).normal(size=(101, 8, 8)))
    gaps = np.argwhere(np.isnan(cli.imported(cli.folder / "cylinder")["test"].u[0, 0].values))
    assert gaps.tolist() == [[3, 3], [3, 4], [4, 3], [4, 4]]


@pytest.mark.parametrize(("key", "counts"), [("vel_top", [14, 2, 1]), ("vel_in", [13, 1, 3])], ids=["cavity", "tube"])
def test_cfdbench_rounds_the_cavitys_split_and_cuts_the_others_short(cli, key, counts):
    for index in range(17):
        (case := cli.folder / f"flow/prop/case{index:04}").mkdir(parents=True)
        (case / "case.json").write_text(json.dumps({key: index}))
        for component in "uv":
            np.save(case / f"{component}.npy", np.random.default_rng(index).normal(size=(3, 4, 4)))
    tree = cli.imported(cli.folder / "flow")
    assert [tree[split].sizes["trajectory"] for split in ("train", "val", "test")] == counts


def test_zarr_and_a_curvilinear_grid(cli):
    lon, lat = 10 * X[:, None] + Y, 50 + 5 * Y + X[:, None]
    coordinates = {"nav_lon": (("i", "j"), lon), "nav_lat": (("i", "j"), lat), "time": T}
    data = xr.Dataset({"sst": (("time", "j", "i"), (T[:, None, None] + lon * lat).transpose(0, 2, 1))}, coordinates)
    data.to_zarr(path := cli.folder / "ocean.zarr", zarr_format=2)
    train = cli.imported(path)["train"].to_dataset()
    assert train.sizes["point"] == 24 and abs(train.sst - train.time - train.lon * train.lat).max() < 1e-4


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"CDF\x01junk", "damaged"),
        (b"\x93NUMPY", "damaged"),
        (b"GRIB0000", "GRIB"),
        (b'<?xml version="1.0"?>\n<VTKFile type="UnstructuredGrid">', "VTK"),
        (None, "no file"),
    ],
)
def test_what_is_no_data_is_refused(cli, content, says):
    if content is not None:
        (cli.folder / "file.nc").write_bytes(content)
    assert says in cli("import", cli.folder / "file.nc", "--name", "own", expect=2).stderr
    assert not cli.contents("data")


@pytest.mark.parametrize(("content", "says"), [(b"CDF\x01....", "compressed NetCDF"), (b"GRIB....", "compressed GRIB")])
@pytest.mark.parametrize("packing", ["gz", "zip"])
def test_only_tables_are_read_compressed(cli, packing, content, says):
    path = cli.folder / f"file.{packing}"
    if packing == "gz":
        path.write_bytes(gzip.compress(content))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("inner", content)
    assert says in cli("import", path, "--dry-run", expect=2).stderr


def test_pdebench_has_its_coefficients_as_attributes(cli):
    for number, viscosity in enumerate((0.01, 0.1, 1.0)):
        with h5py.File(cli.folder / f"burgers{number}.hdf5", "w") as file:
            file.update({"tensor": FIELD[[number], ..., 0], "x-coordinate": X, "t-coordinate": T})
            file.attrs["Nu"] = viscosity
    tree = cli.imported(*sorted(cli.folder.iterdir()), "--parameter", "Nu")
    assert_allclose([tree["parameters"][split].item() for split in ("train", "val", "test")], [0.01, 0.1, 1])


def test_the_well_has_volumes_in_spherical_coordinates(cli):
    axes = {"r": np.linspace(400, 900, 3), "theta": np.linspace(0.8, 2.3, 4), "phi": np.linspace(0, 3.1, 5)}
    r, theta, phi = np.meshgrid(*axes.values(), indexing="ij")
    with h5py.File(path := cli.folder / "envelope.hdf5", "w") as file:
        file.create_group("dimensions").attrs["spatial_dims"] = list(axes)
        file["dimensions"].update(axes | {"time": T})
        density = file.create_dataset("t0_fields/density", data=np.add.outer(T, r * np.cos(theta) + phi))
        density.attrs.update(sample_varying=False, time_varying=True)
    train = cli.imported(path)["train"].to_dataset()
    expected = train.time + train.r * np.sin(np.radians(train.lat)) + np.radians(train.lon)
    assert abs(train.density - expected).max() < 1e-3


def test_stations_may_be_labelled_by_their_names(cli):
    places = {"time": T, "station": list("ABCDEF"), "lat": ("station", 50 + Y), "lon": ("station", Y**2)}
    values = T[:, None] + 50 + Y
    data = xr.Dataset({"temp": (("time", "station"), values), "dew": (("time", "station"), -values)}, places)
    data.to_netcdf(cli.folder / "stations.nc")
    train = cli.imported("{}/stations.nc")["train"].to_dataset()
    assert abs(train.temp - train.time - train.lat).max() < 1e-4 and abs(train.dew + train.temp).max() == 0
