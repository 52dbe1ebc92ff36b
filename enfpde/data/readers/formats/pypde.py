"""What py-pde's FileStorage writes."""

from contextlib import closing

import h5py
import xarray as xr

from enfpde.data.readers.formats.source import Source, components, hdf5_variable
from enfpde.errors import InputError


def is_pypde(file: h5py.File) -> bool:
    return "field_attributes" in file.attrs


def read_pypde(file: h5py.File) -> list[Source]:
    import pde  # slow to load

    with closing(pde.FileStorage(file.filename, write_mode="readonly")) as storage:
        first, times = storage[0], storage.times[: len(storage)]
    grid, collection = first.grid, isinstance(first, pde.FieldCollection)
    if not isinstance(grid, pde.CartesianGrid) or grid.dim != 2:
        raise InputError(f"{file.filename} is on a {grid.num_axes}-D {type(grid).__name__}. Use a 2-D CartesianGrid.")

    fields = list(first) if collection else [first]
    own_axes = ["entry"] if collection else [f"component{index}" for index in range(fields[0].rank)]
    data = hdf5_variable(file["data"], ["time", *own_axes, "x", "y"]).isel(time=slice(len(times)))
    variables, entry = {}, 0
    for index, field in enumerate(fields):
        name = field.label or (f"field{index}" if collection else "field")
        if collection:
            for suffix in ([""], ["_x", "_y"], ["_x_x", "_x_y", "_y_x", "_y_y"])[field.rank]:
                variables[name + suffix] = data.isel(entry=entry)
                variables[name + suffix].attrs = {"family": name}
                entry += 1
        else:
            data.attrs = {"family": name}
            variables |= components(name, data, dict.fromkeys(own_axes, "xy"))

    coordinates = {"time": times, "x": grid.axes_coords[0], "y": grid.axes_coords[1]}
    notes = ["Only one axis is periodic, which counts as a plane."] * (sum(grid.periodic) == 1)
    geometry = "torus" if all(grid.periodic) else "plane"
    return [Source(file.filename, xr.Dataset(variables, coordinates), geometry, notes=notes)]
