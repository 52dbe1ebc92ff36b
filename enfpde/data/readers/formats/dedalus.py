"""The analysis files of Dedalus."""

from glob import escape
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
)


def is_dedalus(file: h5py.File) -> bool:
    return "tasks" in file and "scales" in file


def members_of(path: Path) -> list[Path]:
    """Return the files that the processes of a parallel run wrote for a set file, in a folder of the set's name."""
    return sorted(path.with_suffix("").glob(f"{escape(path.stem)}_p[0-9]*.h5")) if path.suffix == ".h5" else []


def read_dedalus(file: h5py.File) -> list[Source]:
    tasks = {name: task for name, task in file["tasks"].items() if np.all(task.attrs["grid_space"])}
    fullest = max(tasks.values(), key=lambda task: len(_axes(task)), default=None)
    axes = {} if fullest is None else _axes(fullest)
    spherical = SPHERICAL.keys() <= axes.keys()
    roles = [SPHERICAL.get(axis, axis) if spherical else axis for axis in axes]
    coordinates = (on_the_sphere(axes) if spherical else axes) | {"time": hdf5_values(file["scales/sim_time"], "time")}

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


def _axes(task: h5py.Dataset) -> dict[str, xr.Variable]:
    """Return a task's axes of space. Those of a vector's components have no label."""
    labelled = [dim for dim in list(task.dims)[1:] if dim.label and len(dim)]
    return {dim.label: hdf5_values(dim[0], dim.label) for dim in labelled if len(dim[0]) > 1}
