"""What py-pde's FileStorage writes."""

from contextlib import closing
from itertools import compress, product

import h5py
import numpy as np
import xarray as xr

from enfpde.data.readers.formats.source import Source, components, hdf5_values, hdf5_variable
from enfpde.messages.errors import InputError


def is_pypde(file: h5py.File) -> bool:
    return "field_attributes" in file.attrs


def read_pypde(file: h5py.File) -> list[Source]:
    import pde  # slow to load

    with closing(pde.FileStorage(file.filename, write_mode="readonly")) as storage:
        first = storage[0]
        times = storage.times[: len(storage)]
    grid = first.grid
    collection = isinstance(first, pde.FieldCollection)
    if not isinstance(grid, pde.CartesianGrid):
        raise InputError(f"{file.filename} is on a {type(grid).__name__}. Use a CartesianGrid.")

    fields = list(first) if collection else [first]
    axes = list("xyz"[: grid.dim])
    own_axes = ["entry"] if collection else [f"component{index}" for index in range(fields[0].rank)]
    data = hdf5_variable(file["data"], ["time", *own_axes, *axes]).isel(time=slice(len(times)))
    variables = dict[str, xr.Variable]()
    start = 0
    for index, field in enumerate(fields):
        name = field.label or (f"field{index}" if collection else "field")
        if collection:
            entries = ["_".join(each) for each in product(axes, repeat=field.rank)]
            own = data.isel(entry=slice(start, start + len(entries)) if field.rank else start)
            labels = {"entry": entries} if field.rank else {}
            start = start + len(entries)
        else:
            own = data
            labels = dict.fromkeys(own_axes, axes)
        own.attrs = {"family": name}
        variables |= components(name, own, labels)

    coordinates = {"time": hdf5_values(file["times"], "time", np.array(times))} | dict(
        zip(axes, grid.axes_coords, strict=True)
    )
    return [Source(file.filename, xr.Dataset(variables, coordinates), tuple(compress(axes, grid.periodic)))]
