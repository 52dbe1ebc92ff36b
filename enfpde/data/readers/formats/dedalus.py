"""The analysis files of Dedalus."""

import re
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

from enfpde.data.readers.formats.source import SPHERICAL, Source, components, hdf5_variable


def is_dedalus(file: h5py.File) -> bool:
    return "tasks" in file and "scales" in file


def is_piece(path: Path) -> bool:
    """Whether one process of a parallel run wrote it, and a set file beside its folder takes its values from it."""
    return bool(re.fullmatch(rf"{re.escape(path.parent.name)}_p\d+", path.stem)) and Path(f"{path.parent}.h5").exists()


def read_dedalus(file: h5py.File) -> list[Source]:
    tasks = {name: task for name, task in file["tasks"].items() if np.all(task.attrs["grid_space"])}
    fullest = max(tasks.values(), key=lambda task: len(_axes(task)), default=None)
    axes = {} if fullest is None else _axes(fullest)
    spherical = SPHERICAL.keys() <= axes.keys()
    roles = [SPHERICAL.get(axis, axis) if spherical else axis for axis in axes]
    coordinates = dict(zip(roles, axes.values(), strict=True)) | {"time": file["scales/sim_time"][:]}
    if spherical:
        coordinates |= {"lon": np.degrees(axes["phi"]), "lat": 90 - np.degrees(axes["theta"])}

    variables: dict[str, xr.Variable] = {}
    refused = {}
    for name, task in file["tasks"].items():
        if name not in tasks:
            refused[name] = "it was saved as coefficients. Save it with layout='g'"
        elif _axes(task).keys() != axes.keys():
            refused[name] = "it is a slice or an average, not a field on the whole grid"
        else:
            labels = {f"component{index}": list(axes) for index in range(task.ndim - 1 - len(axes))}
            variables |= components(name, hdf5_variable(task, ["time", *labels, *roles], family=name), labels)
    return [Source(file.filename, xr.Dataset(variables, coordinates), left_out=refused)]


def _axes(task: h5py.Dataset) -> dict[str, np.ndarray]:
    """Those of space. The axes of a vector's components have no label."""
    return {dim.label: dim[0][:] for dim in list(task.dims)[1:] if dim.label and len(dim) and len(dim[0]) > 1}
