"""The HDF5 layouts of PDEBench: an array for each field, a group for each seed, and that of incompressible flow."""

import h5py
import xarray as xr

from enfpde.data.readers.formats.source import Source, components, hdf5_values, hdf5_variable, numeric_attributes
from enfpde.messages.errors import InputError

INCOMPRESSIBLE = {
    "velocity": ("trajectory", "time", "x", "y", "component"),
    "particles": ("trajectory", "time", "x", "y", "component"),
    "force": ("trajectory", "x", "y", "component"),
    "t": ("trajectory", "time"),
}


def has_arrays(file: h5py.File) -> bool:
    return "x-coordinate" in file


def has_groups(file: h5py.File) -> bool:
    first = next(iter(file.values()), None)
    return isinstance(first, h5py.Group) and "grid" in first and "data" in first


def read_arrays(file: h5py.File) -> list[Source]:
    """Read a file with an array for each field.

    The steady Darcy flow has a time axis of one frame in its solution, and none in the coefficient that is given.
    """
    axes = [axis for axis in "xyz" if f"{axis}-coordinate" in file]
    steady = "t-coordinate" not in file
    dims = ["trajectory", "time", *axes]
    arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset) and item.dtype.kind in "fiub"}
    variables = {name: hdf5_variable(array, dims) for name, array in arrays.items() if array.ndim == len(dims)}
    given = {
        name: hdf5_variable(array, ["trajectory", *axes])
        for name, array in arrays.items()
        if array.ndim == len(dims) - 1 > 1
    }
    for axis in axes:
        if f"V{axis}" in variables:
            variables[f"V{axis}"].attrs["component"] = "V", axis
    data = xr.Dataset(variables | given, {axis: hdf5_values(file[f"{axis}-coordinate"], axis) for axis in axes})
    # The coefficients of the equation, such as the viscosity Nu, are attributes of the file.
    data = data.assign({name: number for name, number in numeric_attributes(file).items() if name not in data})
    if not steady:  # there is one more time than there are frames
        times = file["t-coordinate"]
        data = data.assign_coords(time=hdf5_values(times, "time", times[: data.sizes.get("time", 0)]))
    elif data.sizes.get("time", 1) > 1:
        raise InputError(f"{file.filename} has several frames, but no time axis: it lacks t-coordinate. Add that.")
    else:
        data = data.isel(time=0, missing_dims="ignore")
    return [Source(file.filename, data, separate=True, forcing=tuple(given))]


def is_incompressible(file: h5py.File) -> bool:
    ranks = {name: getattr(file.get(name), "ndim", 0) for name in INCOMPRESSIBLE}
    return (
        ranks["velocity"] == 5
        and all(rank in (0, len(INCOMPRESSIBLE[name])) for name, rank in ranks.items())
        and ranks["t"] > 0
    )


def read_incompressible(file: h5py.File) -> list[Source]:
    variables: dict[str, xr.Variable] = {}
    for name in filter(file.__contains__, INCOMPRESSIBLE):
        variable = hdf5_variable(file[name], INCOMPRESSIBLE[name], family=name)
        if variable.sizes.get("component") == 1:
            variable = variable.isel(component=0)
        variables |= components(name, variable, {"component": "xy"} if "component" in variable.dims else {})
    variables["t"] = xr.Variable(INCOMPRESSIBLE["t"], file["t"][:], {"standard_name": "time"})
    return [Source(file.filename, xr.Dataset(variables), (), separate=True)]


def read_groups(file: h5py.File) -> list[Source]:
    return [_read_group(file[seed]) for seed in sorted(file) if f"{seed}/data" in file]


def _read_group(group: h5py.Group) -> Source:
    # Diffusion-reaction, the one set with two fields, has y before x.
    axes = [axis for axis in "xyz" if axis in group["grid"]]
    reaction = group["data"].shape[-1] == 2
    names = ["u", "v"] if reaction else ["h"] if group["data"].shape[-1] == 1 else None
    variable = hdf5_variable(group["data"], ["time", *(axes[::-1] if reaction else axes), "channel"])
    fields = components("data", variable, {"channel": map(str, range(variable.sizes["channel"]))})
    coordinates = {axis: hdf5_values(group["grid"][axis], axis) for axis in axes}
    coordinates["time"] = hdf5_values(group["grid/t"], "time", group["grid/t"][: variable.sizes["time"]])
    data = xr.Dataset(dict(zip(names or fields, fields.values(), strict=True)), coordinates)
    return Source(f"{group.file.filename}:{group.name}", data, separate=True)
