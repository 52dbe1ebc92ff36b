"""The two HDF5 layouts of PDEBench: an array for each field, or a group for each seed."""

import h5py
import xarray as xr

from enfpde.data.readers.formats.source import Source, components, hdf5_variable
from enfpde.errors import InputError


def has_arrays(file: h5py.File) -> bool:
    return "x-coordinate" in file


def has_groups(file: h5py.File) -> bool:
    first = next(iter(file.values()), None)
    return isinstance(first, h5py.Group) and "grid" in first and "data" in first


def read_arrays(file: h5py.File) -> list[Source]:
    if "t-coordinate" not in file:
        raise InputError(f"{file.filename} has no time axis. enfpde needs fields that change in time.")
    axes = [axis for axis in "xyz" if f"{axis}-coordinate" in file]
    dims = ["trajectory", "time", *axes]
    variables = {name: hdf5_variable(array, dims) for name, array in file.items() if array.ndim == len(dims)}
    data = xr.Dataset(variables, {axis: file[f"{axis}-coordinate"][:] for axis in axes})
    # There is one more time than there are frames.
    return [Source(file.filename, data.assign_coords(time=file["t-coordinate"][: data.sizes["time"]]), separate=True)]


def read_groups(file: h5py.File) -> list[Source]:
    return [_read_group(file[seed]) for seed in sorted(file) if "data" in file[seed]]


def _read_group(group: h5py.Group) -> Source:
    # Diffusion-reaction, the one set with two fields, has y before x.
    axes = [axis for axis in "xyz" if axis in group["grid"]]
    reaction = group["data"].shape[-1] == 2
    names = ["u", "v"] if reaction else ["h"] if group["data"].shape[-1] == 1 else None
    variable = hdf5_variable(group["data"], ["time", *(axes[::-1] if reaction else axes), "channel"])
    fields = components("data", variable, {"channel": map(str, range(variable.sizes["channel"]))})
    coordinates = {axis: group["grid"][axis][:] for axis in axes} | {"time": group["grid/t"][: variable.sizes["time"]]}
    data = xr.Dataset(dict(zip(names or fields, fields.values(), strict=True)), coordinates)
    return Source(f"{group.file.filename}:{group.name}", data, separate=True)
