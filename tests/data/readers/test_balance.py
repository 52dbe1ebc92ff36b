"""Whatever a random file of any format holds is in the dataset, or is named in the account."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkIOLegacy import vtkDataSetWriter
from written_files import GRIB_POINTS, grib_message, square, with_arrays, write_pieces, write_vtk, write_xdmf

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.gathering import gather, trajectories_in
from enfpde.data.readers.options import ImportOptions

SIZES = {"trajectory": 2, "time": 3, "x": 4, "y": 5}
FIELD = tuple(SIZES.values())
AXES = ("trajectory", "time", "x", "y")
NAMES = st.lists(st.sampled_from(["heat", "salt", "dye", "ice", "wax"]), unique=True, max_size=4)
SHAPES = st.sampled_from([FIELD, FIELD[1:], FIELD[2:], FIELD[:1], (7,), (7, 7), (*FIELD, 6)])


class Ledger:
    """Hands out numbers that occur nowhere else, and remembers which array each went to."""

    def __init__(self):
        self.arrays = {}
        self.count = 0

    def values(self, name, *shape):
        size = int(np.prod(shape))
        values = 1000.5 + self.count + np.arange(size)
        self.count += size
        self.arrays.setdefault(name, set()).update(values.tolist())
        return values.reshape(shape)

    def constant(self, name, count):
        """Values on cells are averaged to the nodes, which only a constant survives."""
        return np.full(count, self.values(name))


def imported(path, options):
    """Return all the numbers that an import would store, and its account."""
    account = Account()
    stored = set()
    for series in trajectories_in(gather([path], options, None, account), options, account):
        stored.update(series.read(list(series.fields), account).ravel().tolist(), series.parameters.values())
        if series.static:
            stored.update(series.read_static(list(series.static), account).ravel().tolist())
    return stored, account


def cf_dataset(ledger, draw):
    arrays = {"main": (AXES, ledger.values("main", *FIELD))}
    for name in draw(NAMES):
        dims = draw(st.lists(st.sampled_from([*AXES, "band"]), unique=True, max_size=3))
        arrays[name] = dims, ledger.values(name, *(SIZES.get(dim, 2) for dim in dims))
    return xr.Dataset(arrays, {dim: np.arange(SIZES[dim], dtype=float) for dim in AXES[1:]})


def netcdf(folder, ledger, draw):
    version = draw(st.sampled_from(["NETCDF4", "NETCDF3_CLASSIC"]))
    cf_dataset(ledger, draw).to_netcdf(folder / "file.nc", format=version)
    if version == "NETCDF4" and draw(st.booleans()):
        xr.Dataset({"inner": ("n", ledger.values("more", 3))}).to_netcdf(folder / "file.nc", "a", group="more")


def zarr(folder, ledger, draw):
    cf_dataset(ledger, draw).to_zarr(folder, zarr_format=draw(st.sampled_from([2, 3])), consolidated=False)


def named_arrays(ledger, draw, groups=("",)):
    names = [draw(st.sampled_from(groups)) + name for name in draw(NAMES)]
    shapes = {name: draw(SHAPES.filter(lambda shape: len(shape) < 5)) for name in names}
    return {name: ledger.values(name, *shape) for name, shape in ({"main": FIELD} | shapes).items()}


def npz(folder, ledger, draw):
    np.savez(folder / "file.npz", **named_arrays(ledger, draw))
    return ImportOptions(dims=AXES)


def matlab(folder, ledger, draw):
    scipy.io.savemat(folder / "file.mat", named_arrays(ledger, draw))
    return ImportOptions(dims=AXES)


def bare_hdf5(folder, ledger, draw):
    with h5py.File(folder / "file.h5", "w") as file:
        file.update(named_arrays(ledger, draw, ("", "group/")))
    return ImportOptions(dims=AXES)


def add_strays(file, ledger, draw, groups):
    for name in draw(NAMES):
        path = draw(st.sampled_from(groups)) + name
        file[path] = ledger.values(path, *draw(SHAPES.filter(lambda shape: shape != FIELD[1:])))


def pdebench(folder, ledger, draw):
    with h5py.File(folder / "file.h5", "w") as file:
        file["density"] = ledger.values("density", *FIELD)
        file.update({f"{axis[0]}-coordinate": np.arange(SIZES[axis], dtype=float) for axis in AXES[1:]})
        file.attrs["Nu"] = ledger.values("Nu")
        add_strays(file, ledger, draw, ("", "group/"))


def well(folder, ledger, draw):
    with h5py.File(folder / "file.h5", "w") as file:
        file.create_group("dimensions").attrs["spatial_dims"] = ["x", "y"]
        file["dimensions"].update({axis: np.arange(SIZES[axis], dtype=float) for axis in AXES[1:]})
        for name in ["main", *draw(NAMES)]:
            rank = draw(st.integers(0, 2))
            is_timed = name == "main" or draw(st.booleans())
            shape = *(FIELD if is_timed else (FIELD[0], *FIELD[2:])), *[2] * rank
            array = file.create_dataset(f"t{rank}_fields/{name}", data=ledger.values(name, *shape))
            array.attrs.update(sample_varying=True, time_varying=is_timed)
        file.require_group("t0_fields")
        add_strays(file, ledger, draw, ("", "group/"))


def dedalus(folder, ledger, draw):
    with h5py.File(folder / "file.h5", "w") as file:
        file["scales/sim_time"] = np.arange(3.0)
        for axis in "xy":
            file.create_dataset(f"scales/{axis}_hash", data=np.arange(SIZES[axis], dtype=float)).make_scale()
        file.create_dataset("scales/constant", data=[0.0]).make_scale()
        for name in ["main", *draw(NAMES)]:
            kind = "field" if name == "main" else draw(st.sampled_from(["field", "mean", "coefficients"]))
            scales = {"x": "x_hash", "y": "constant" if kind == "mean" else "y_hash"}
            shape = [len(file["scales"][scale]) for scale in scales.values()]
            task = file.create_dataset(f"tasks/{name}", data=ledger.values(name, 3, *shape))
            task.attrs["grid_space"] = [kind != "coefficients"] * 2
            for dim, (label, scale) in zip(list(task.dims)[1:], scales.items(), strict=True):
                dim.label = label
                dim.attach_scale(file["scales"][scale])


def pypde(folder, ledger, draw):
    import pde

    grid = pde.UnitGrid([4, 5])
    ranks = {name: draw(st.integers(0, 2)) for name in ["main", *draw(NAMES)]}
    kinds = pde.ScalarField, pde.VectorField, pde.Tensor2Field
    storage = pde.FileStorage(folder / "file.h5")
    for time in range(3):
        values = {name: ledger.values(name, *[2] * rank, 4, 5) for name, rank in ranks.items()}
        fields = pde.FieldCollection([kinds[ranks[name]](grid, values[name], label=name) for name in ranks])
        if time == 0:
            storage.start_writing(fields)
        storage.append(fields, time)
    storage.end_writing()
    storage.close()


def cfdbench(folder, ledger, draw):
    (folder / "case.json").write_text(json.dumps({"vel_top": float(ledger.values("vel_top"))}))
    for name in ["u", "v", *draw(NAMES)]:
        np.save(folder / f"{name}.npy", ledger.values(name, *FIELD[1:]))


def vtk_pieces(folder, ledger, draw):
    suffix = draw(st.sampled_from([".pvtu", ".vtm", ".vtu", ".vtk"]))
    count = draw(st.integers(1, 3)) if suffix in (".pvtu", ".vtm") else 1
    names = draw(NAMES)
    on_points = ["main", *names[: draw(st.integers(0, len(names)))]]
    on_cells = [name for name in names if name not in on_points]
    unlisted = draw(st.sampled_from(["", *names]))
    for frame in range(3):
        pieces = [
            square(
                2 * rank,
                {name: ledger.values(name, 9) for name in on_points},
                {name: ledger.constant(name, 4) for name in on_cells},
                {"history": ledger.values("history", 2)},
            )
            for rank in range(count)
        ]
        path = folder / f"step{frame}{suffix}"
        if suffix == ".vtk":
            write_vtk(path, pieces[0], vtkDataSetWriter)
        elif suffix == ".vtu":
            write_vtk(path, pieces[0])
        else:
            write_pieces(path, pieces, sorted(set(on_points) - {unlisted}), sorted(set(on_cells) - {unlisted}))


def vtk_image(folder, ledger, draw):
    entries = {name: draw(st.sampled_from([1, 2, 3, 6])) for name in ["main", *draw(NAMES)]}
    for frame in range(3):
        image = vtkImageData()
        image.SetDimensions(4, 3, 2)
        on_points = {name: ledger.values(name, 24, count) for name, count in entries.items()}
        write_vtk(folder / f"step{frame}.vti", with_arrays(image, on_points, {"age": ledger.constant("age", 6)}))


def xdmf(folder, ledger, draw):
    functions = {"main": ("Node", {time: ledger.values("main", 9) for time in range(4)})}
    for name in draw(NAMES):
        centre = draw(st.sampled_from(["Node", "Cell", "Edge"]))
        times = draw(st.sets(st.integers(0, 5), min_size=1))
        frames = {time: ledger.values(name, 9) if centre == "Node" else ledger.constant(name, 4) for time in times}
        functions[name] = centre, frames
    write_xdmf(folder / "file.xdmf", functions, repeats_mesh=draw(st.booleans()))


WRITERS = [netcdf, zarr, npz, matlab, bare_hdf5, pdebench, well, dedalus, pypde, cfdbench, vtk_pieces, vtk_image, xdmf]


@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=12)
@given(st.data())
def test_every_array_is_kept_whole_or_named(write, data):
    ledger = Ledger()
    with TemporaryDirectory() as name:
        options = write(Path(name), ledger, data.draw) or ImportOptions()
        stored, account = imported(Path(name), options)
    incomplete = {name for name, values in ledger.arrays.items() if not values <= stored}
    assert (
        incomplete <= {name.removeprefix("/") for name in account.left_out()}
        and next(iter(ledger.arrays)) not in incomplete
    )


GRIB_KEYS = st.fixed_dictionaries(
    {
        "paramId": st.sampled_from([130, 133]),
        "typeOfLevel": st.sampled_from(["surface", "tropopause"]),
        "dataTime": st.sampled_from([0, 600]),
        "step": st.sampled_from([0, 3, 6, 9]),
    }
)


@settings(max_examples=25)
@given(st.lists(GRIB_KEYS, max_size=14))
def test_every_grib_message_is_kept_whole_or_counted(drawn):
    ledger = Ledger()
    # One field stays whole, whatever becomes of the drawn messages.
    messages = [{"paramId": 167, "step": step} for step in range(3)] + drawn
    with TemporaryDirectory() as name:
        path = Path(name) / "file"
        path.write_bytes(
            b"".join(grib_message(ledger.values(at, GRIB_POINTS), **keys) for at, keys in enumerate(messages))
        )
        stored, account = imported(path, ImportOptions())
    record = account.record()
    kept = sum(values <= stored for values in ledger.arrays.values())
    lost = sum(loss["count"] for loss in record["lost"] if loss["what"] == "GRIB messages")
    assert record["read"]["GRIB messages"] == len(messages) == kept + lost


def test_a_file_is_refused_if_its_reader_loses_a_part_of_it(cli, monkeypatch):
    xr.Dataset({name: (AXES, np.ones(FIELD)) for name in ("heat", "salt")}).to_netcdf(cli.folder / "file.nc")
    open_dataset = xr.open_dataset
    monkeypatch.setattr(xr, "open_dataset", lambda *args, **keys: open_dataset(*args, **keys).drop_vars("salt"))
    assert "does not balance: it holds salt" in cli("import", "{}/file.nc", "--name", "own", expect=2).stderr
    assert not cli.contents("data")
