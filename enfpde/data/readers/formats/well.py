"""The HDF5 layout of The Well."""

from collections.abc import Iterable
from itertools import compress
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from enfpde.data.readers.formats.source import (
    SPHERICAL,
    Source,
    components,
    hdf5_values,
    hdf5_variable,
    on_the_sphere,
    spread,
)

FOLDERS = {"train": "train", "valid": "val", "test": "test"}


def is_well(file: h5py.File) -> bool:
    return "t0_fields" in file or "t1_fields" in file


def read_well(file: h5py.File) -> list[Source]:
    axes = list(file["dimensions"].attrs["spatial_dims"])
    nodes = {axis: _shared(file["dimensions"][axis], axis) for axis in ["time", *axes]}
    # Components follow the order of the axes, except on the surface of a sphere, where they are (phi, theta).
    directions = list(SPHERICAL) if set(axes) == SPHERICAL.keys() else axes
    if spherical := SPHERICAL.keys() <= set(axes):
        nodes = on_the_sphere(nodes)
        axes = [SPHERICAL.get(axis, axis) for axis in axes]
    space = {axis: nodes[axis].size for axis in axes}

    variables: dict[str, xr.Variable] = {}
    for rank in range(3):
        labels = {f"component{index}": directions for index in range(rank)}
        for name, array in file.get(f"t{rank}_fields", {}).items():
            variables |= components(name, _field(name, array, space, labels), labels)
    forcing = []
    for name, array in file.get("scalars", {}).items():
        sizes = dict(zip(_leading_axes(array), array.shape, strict=False))
        values = np.reshape(array[()], list(sizes.values())) if sizes else np.ravel(array[()])[0]
        variables[name] = hdf5_values(array, list(sizes), values)
        if "time" in sizes:
            forcing.append(name)

    conditions = [group.attrs for group in file.get("boundary_conditions", {}).values()]
    joined = {dim for each in conditions if each["bc_type"].lower() == "periodic" for dim in each["associated_dims"]}
    periodic = None if spherical else tuple(axis for axis in axes if axis in joined)
    split = FOLDERS.get(Path(file.filename).resolve().parent.name)
    return [Source(file.filename, xr.Dataset(variables, nodes), periodic, split, separate=True, forcing=tuple(forcing))]


def _leading_axes(array: h5py.Dataset) -> list[str]:
    flags = {"trajectory": "sample_varying", "time": "time_varying"}
    return [axis for axis, flag in flags.items() if array.attrs[flag]]


def _field(name: str, array: h5py.Dataset, space: dict[str, int], own: Iterable[str]) -> xr.Variable:
    """Return a field on the whole grid. Along an axis on which it does not vary, the file has one value or none."""
    leading = _leading_axes(array)
    own = list(own)
    varying = np.broadcast_to(array.attrs.get("dim_varying", True), len(space))
    axes = list(space) if array.ndim == len(leading) + len(space) + len(own) else list(compress(space, varying))
    stored = hdf5_variable(array, [*leading, *axes, *own], family=name)
    stored = stored.isel({axis: 0 for axis in axes if stored.sizes[axis] == 1 < space[axis]})
    return spread(stored, {dim: stored.sizes.get(dim) or space[dim] for dim in [*leading, *space, *own]})


def _shared(array: h5py.Dataset, axis: str) -> xr.Variable:
    """Return an axis. One that is stored for each trajectory is taken from the first."""
    return hdf5_values(array, axis, array[0] if array.ndim > 1 else None)
