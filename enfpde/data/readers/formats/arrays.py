"""Bare arrays: NumPy and MATLAB files, and HDF5 of no known layout. Only the FNO's files imply their axes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import h5py
import numpy as np
import scipy.io
import xarray as xr

from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import ORIGIN, Key, Source, hdf5_name, hdf5_variable, unnamed_axes, unread
from enfpde.messages.errors import InputError

BLOCK_VALUES = 2**25  # that are read at once, which bounds the memory
MAX_WHOLE_BYTES = 2**34


def read_npy(path: Path, inventory: Inventory) -> list[Source]:
    inventory.list_arrays(["u"])
    return [_bare(path, {"u": npy_variable(path)})]


def read_npz(path: Path, inventory: Inventory) -> list[Source]:
    with ZipFile(path) as archive:
        _require_room(path, sum(each.file_size for each in archive.infolist()))
    with np.load(path) as file:
        inventory.list_arrays(file.files)
        return _read_named(path, dict(file))


def read_mat(path: Path, inventory: Inventory) -> list[Source]:
    shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
    inventory.list_arrays(shapes)
    _require_room(path, sum(8 * prod(shape) for shape in shapes.values()))
    return _read_named(path, {name: array for name, array in scipy.io.loadmat(path).items() if name in shapes})


def is_bare(file: h5py.File) -> bool:
    """Return whether it is other HDF5 than NetCDF 4, whose arrays name their axes."""
    return not any("DIMENSION_LIST" in item.attrs for item in file.values())


def hdf5_arrays(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every array of a file, in whichever group, by its path."""
    arrays: dict[str, h5py.Dataset] = {}
    file.visititems(lambda name, item: arrays.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    return arrays


def read_hdf5(file: h5py.File) -> list[Source]:
    variables = {}
    others = set()
    for name, array in hdf5_arrays(file).items():
        if array.dtype.kind not in "fiub":
            others.add(name)
        elif "MATLAB_class" in array.attrs:
            variables[name.replace("/", "_")] = _matlab_variable(array)
        else:
            variables[name.replace("/", "_")] = hdf5_variable(array, unnamed_axes(array.ndim))
    return [_leaving_out(_named(Path(file.filename), variables), others)]


def npy_variable(path: Path, dims: list[str] | None = None) -> xr.Variable:
    try:
        shape = np.load(path, mmap_mode="r").shape
    except ValueError as error:  # which is how NumPy finds a file cut short
        raise EOFError(error) from None
    return unread(dims or unnamed_axes(len(shape)), shape, lambda key: np.load(path, mmap_mode="r")[key])


def _require_room(path: Path, size: int) -> None:
    if size > MAX_WHOLE_BYTES:
        raise InputError(
            f"{path} is read whole, and unpacks to more than {MAX_WHOLE_BYTES >> 30} GB. Save it as .npy or HDF5."
        )


def _read_named(path: Path, arrays: Mapping[str, Any]) -> list[Source]:
    numeric = {
        name: array for name, array in arrays.items() if isinstance(array, np.ndarray) and array.dtype.kind in "fiub"
    }
    source = _named(path, {name: xr.Variable(unnamed_axes(array.ndim), array) for name, array in numeric.items()})
    return [_leaving_out(source, arrays.keys() - numeric.keys())]


def _leaving_out(source: Source, others: Iterable[str]) -> Source:
    return replace(source, left_out=source.left_out | dict.fromkeys(sorted(others), "no array of real numbers"))


def _named(path: Path, variables: dict[str, xr.Variable]) -> Source:
    if {"a", "u"} <= variables.keys() and variables["u"].ndim == 4 and variables["u"].shape[:3] == variables["a"].shape:
        return _fno(path, variables)
    return _bare(path, variables)


def _bare(path: Path, variables: dict[str, xr.Variable]) -> Source:
    """Return arrays on the axes of the largest. A smaller one shares those, if its shape fits in one way only."""
    largest = max((variable.shape for variable in variables.values()), key=prod, default=())
    fitted = {}
    vectors = {}
    left_out = {}
    for name, variable in variables.items():
        if variable.shape != largest and variable.size == max(variable.shape, default=1):  # MATLAB's are matrices
            vectors[name] = variable.values.ravel()  # which --dims may name as coordinates
            dims = unnamed_axes(variable.size > 1)
            variable = xr.Variable(dims, vectors[name].squeeze(), variable.attrs, variable.encoding)
        fits = [
            axes
            for axes in combinations(range(len(largest)), variable.ndim)
            if tuple(largest[axis] for axis in axes) == variable.shape
        ]
        if len(fits) == 1:
            variable.dims = tuple(unnamed_axes(len(largest))[dim] for dim in fits[0])
            fitted[name] = variable
        else:
            reason = f"its shape, {variable.shape}, does not show which axes of {largest} it has"
            left_out[variable.encoding.get(ORIGIN, name)] = reason
    return Source(str(path), xr.Dataset(fitted, attrs={"vectors": vectors}), left_out=left_out)


def _fno(path: Path, variables: dict[str, xr.Variable]) -> Source:
    """Read FNO's layout, in which `u` leaves out the state at time 0, which is `a`. The domain is the unit torus."""
    later = variables["u"]
    first = variables["a"]
    later.dims = ("trajectory", "x", "y", "time")
    first.dims = ("trajectory", "x", "y")
    space = {axis: np.arange(later.sizes[axis]) / later.sizes[axis] for axis in "xy"}
    times = variables["t"].values.ravel() if "t" in variables else 1.0 + np.arange(later.sizes["time"])
    origins = [variable.encoding.get(ORIGIN, name) for name, variable in variables.items()]
    left_out = {name: "it is no part of the FNO's layout" for name in origins if name not in ("a", "u", "t")}
    data = xr.Dataset({"u": later}, space | {"time": xr.Variable("time", times, encoding={ORIGIN: "t"})})
    source = Source(str(path), data, ("x", "y"), separate=True, left_out=left_out)
    if times[0] <= 0:
        return replace(source, left_out=left_out | {"a": "u has the state at time 0 too"})
    first.encoding[ORIGIN] = "a"
    return replace(source, leading=xr.Dataset({"u": first}, space))


def _matlab_variable(array: h5py.Dataset) -> xr.Variable:
    """MATLAB reverses the axes, which scatters each trajectory all over the file. So neighbours are read with it."""
    shape = array.shape[::-1]
    path = Path(array.file.filename)
    name = array.name
    together = max(BLOCK_VALUES // prod(shape[1:]), 1)

    def read(key: Key) -> np.ndarray:
        if isinstance(key[0], slice) or together == 1:
            return _reversed(path, name, key)
        first = key[0] // together * together
        return _block(path, path.stat().st_mtime_ns, name, first, together)[(key[0] - first, *key[1:])]

    variable = unread(unnamed_axes(len(shape)), shape, read)
    variable.encoding[ORIGIN] = hdf5_name(array)
    return variable


def _reversed(path: Path, name: str, key: Key) -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][(..., *key[::-1])].T


@lru_cache(maxsize=2)
def _block(path: Path, _version: int, name: str, first: int, count: int) -> np.ndarray:
    return _reversed(path, name, (slice(first, first + count),))
