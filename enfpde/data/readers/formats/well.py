"""The HDF5 layout of The Well."""

from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from enfpde.data.readers.formats.source import SPHERICAL, Source, components, hdf5_variable

FOLDERS = {"train": "train", "valid": "val", "test": "test"}


def is_well(file: h5py.File) -> bool:
    return "t0_fields" in file or "t1_fields" in file


def read_well(file: h5py.File) -> list[Source]:
    axes = list(file["dimensions"].attrs["spatial_dims"])
    nodes = {axis: _shared(file["dimensions"][axis]) for axis in ["time", *axes]}
    directions, spherical = axes, set(axes) == SPHERICAL.keys()
    if spherical:
        nodes = {"time": nodes["time"], "lon": np.degrees(nodes["phi"]), "lat": 90 - np.degrees(nodes["theta"])}
        axes, directions = [SPHERICAL[axis] for axis in axes], list(SPHERICAL)

    variables: dict[str, xr.Variable] = {}
    for rank in range(3):
        labels = {f"component{index}": directions for index in range(rank)}
        for name, array in file.get(f"t{rank}_fields", {}).items():
            variable = hdf5_variable(array, [*_leading_axes(array), *axes, *labels], family=name)
            constant = {axis: 0 for axis in axes if variable.sizes[axis] != len(nodes[axis])}
            variable = variable.isel(constant)
            variables |= components(
                name, variable.set_dims(_sizes(variable, axes, nodes)) if constant else variable, labels
            )
    for name, array in file.get("scalars", {}).items():
        if not array.attrs["time_varying"]:
            values = np.ravel(array[()])
            variables[name] = xr.Variable(*((["trajectory"], values) if _leading_axes(array) else ([], values[0])))

    conditions = [group.attrs for group in file.get("boundary_conditions", {}).values()]
    periodic = {dim for each in conditions if each["bc_type"].lower() == "periodic" for dim in each["associated_dims"]}
    geometry = None if spherical else "torus" if periodic >= set(axes) else "plane"
    split = FOLDERS.get(Path(file.filename).resolve().parent.name)
    return [Source(file.filename, xr.Dataset(variables, nodes), geometry, split, separate=True)]


def _leading_axes(array: h5py.Dataset) -> list[str]:
    flags = {"trajectory": "sample_varying", "time": "time_varying"}
    return [axis for axis, flag in flags.items() if array.attrs[flag]]


def _sizes(variable: xr.Variable, axes: list[str], nodes: dict[str, np.ndarray]) -> dict:
    return dict(variable.sizes) | {axis: len(nodes[axis]) for axis in axes}


def _shared(array: h5py.Dataset) -> np.ndarray:
    """Coordinates that are stored for each trajectory are taken from the first."""
    return array[0] if array.ndim > 1 else array[:]
