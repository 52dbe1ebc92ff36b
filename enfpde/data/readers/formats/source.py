"""What a reader finds in a file: variables with named axes, whose values stay in the file until they are needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np
import xarray as xr
from jaxtyping import Int
from xarray.backends import BackendArray
from xarray.core import indexing

from enfpde.data.readers.times import exact_floats
from enfpde.messages.errors import InputError

MAX_AXIS = 2**26  # a file of a few bytes can claim any length
SPHERICAL = {"phi": "lon", "theta": "lat"}
ORIGIN = "enfpde_origin"  # in a variable's encoding: the file's own name for the array that it comes from
ON_REQUEST = "enfpde_on_request"  # among a variable's attributes: why it is left out unless it is asked for

Key = tuple[int | slice, ...]


@dataclass(frozen=True, eq=False)
class Source:
    """One file, or one part of it. A reader fills in as much as its format states."""

    label: str
    data: xr.Dataset
    periodic: tuple[str, ...] | None = None  # the axes that are, or None if the format does not say
    split: str | None = None
    separate: bool = False  # never the continuation of another source
    forcing: tuple[str, ...] = ()  # the variables that the format gives as inputs
    cells: Int[np.ndarray, "cells nodes"] | None = None  # of a mesh
    window: int | None = None  # where the format comes with a task of its own
    leading: xr.Dataset | None = None  # a first frame that is stored apart from the others
    part: bool = False  # one of several that a file holds, each with axes of its own
    screened: bool = False  # whether its gaps have been found and counted already
    is_snapshot: bool = False  # whether it is a solver's output with no time, for which its name may stand
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the file's variables that `data` lacks, with the reasons

    def origins(self) -> set[str]:
        """Return the file's own names for the arrays that the variables come from."""
        datasets = [self.data] if self.leading is None else [self.data, self.leading]
        return {each.encoding.get(ORIGIN, name) for data in datasets for name, each in data.variables.items()}


class _Unread(BackendArray):
    """An array whose values a function reads when they are indexed."""

    def __init__(self, shape: tuple[int, ...], read: Callable[[Key], Any]) -> None:
        self.shape = shape
        self.dtype = np.dtype("float32")
        self.read = read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._values)

    def _values(self, key: tuple[int | slice | np.ndarray, ...]) -> np.ndarray:
        # Frames that lie far apart are read one by one, or all those between them would be read too.
        for at, indices in enumerate(key):
            if isinstance(indices, np.ndarray):
                parts = [self._values((*key[:at], index, *key[at + 1 :])) for index in indices.tolist()]
                return np.stack(parts, axis=sum(isinstance(earlier, slice) for earlier in key[:at]))
        with np.errstate(over="ignore"):
            return np.array(self.read(cast(Key, key)), self.dtype)


def require_short_axes(lengths: Iterable[int]) -> None:
    if (longest := max(lengths, default=0)) > MAX_AXIS:
        raise InputError(f"An axis may have {MAX_AXIS:,} values, and one has {longest:,}. Cut the file into parts.")


def unread(dims: Iterable[str], shape: tuple[int, ...], read: Callable[[Key], Any], **attrs: Any) -> xr.Variable:
    require_short_axes(shape)
    return xr.Variable(tuple(dims), indexing.LazilyIndexedArray(_Unread(shape, read)), attrs)


def hdf5_variable(array: h5py.Dataset, dims: Iterable[str], **attrs: Any) -> xr.Variable:
    """Return an array as a variable. Each read opens the file anew, so that thousands can be imported at once."""
    path = Path(array.file.filename)
    for piece in array.virtual_sources() if array.is_virtual else ():  # HDF5 would read zeros in its place
        if piece.file_name != "." and not (path.parent / piece.file_name).exists():
            raise InputError(f"{path} takes its values from {piece.file_name}, which is missing. Put it back.")
    stated = {key: array.attrs[key] for key in ("units", "unit") if key in array.attrs}
    variable = unread(dims, array.shape, partial(_read_hdf5, path, array.name), **stated, **attrs)
    variable.encoding[ORIGIN] = hdf5_name(array)
    return variable


def hdf5_values(array: h5py.Dataset, dims: str | Sequence[str], values: np.ndarray | None = None) -> xr.Variable:
    """Return a small array, such as an axis, in its own precision. `values` are what the reader has made of it."""
    return xr.Variable(dims, array[()] if values is None else values, encoding={ORIGIN: hdf5_name(array)})


def hdf5_name(array: h5py.Dataset) -> str:
    return array.name.removeprefix("/")


def numeric_attributes(file: h5py.File) -> dict[str, float]:
    """Return the attributes of a file that are one number each."""
    arrays = {name: np.asarray(value) for name, value in file.attrs.items()}
    return {
        name: exact_floats(each).item() for name, each in arrays.items() if each.size == 1 and each.dtype.kind in "fiu"
    }


def on_the_sphere(axes: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Return the axes with the azimuth phi and the colatitude theta, in radians, as lon and lat in degrees."""
    others = {name: axis for name, axis in axes.items() if name not in SPHERICAL}
    phi = axes["phi"]
    theta = axes["theta"]
    lon = xr.Variable("lon", np.degrees(phi.values), encoding=phi.encoding)
    lat = xr.Variable("lat", 90 - np.degrees(theta.values), encoding=theta.encoding)
    return others | {"lon": lon, "lat": lat}


def unnamed_axes(rank: int) -> list[str]:
    return [f"axis{index}" for index in range(rank)]


def components(name: str, variable: xr.Variable, labels: Mapping[str, Iterable[str]]) -> dict[str, xr.Variable]:
    """Return a field for each entry of a vector or tensor. `labels` name the entries along each of its own axes."""
    fields = {name: variable}
    for dim, names in labels.items():
        fields = {
            f"{stem}_{label}": each.isel({dim: index})
            for index, label in enumerate(names)
            for stem, each in fields.items()
        }
    if len(labels) == 1:
        for part, each in fields.items():
            each.attrs = each.attrs | {"component": (name, part.removeprefix(f"{name}_"))}
    return dict(sorted(fields.items())) if len(labels) > 1 else fields


def spread(variable: xr.Variable, sizes: Mapping[Any, int]) -> xr.Variable:
    """Return the variable with the same values all along those of the axes that it lacks."""
    if sizes.keys() <= set(variable.dims):
        return variable

    def read(key: Key) -> np.ndarray:
        chosen = dict(zip(sizes, key, strict=True))
        left = {dim: len(range(sizes[dim])[part]) for dim, part in chosen.items() if isinstance(part, slice)}
        return variable.isel(chosen, missing_dims="ignore").load().set_dims(left).values

    widened = unread(sizes, tuple(sizes.values()), read, **variable.attrs)
    widened.encoding = {ORIGIN: variable.encoding[ORIGIN]} if ORIGIN in variable.encoding else {}
    return widened


def _read_hdf5(path: Path, name: str, key: Key) -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][key]
