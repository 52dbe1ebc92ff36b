"""What a reader finds in a file: variables with named axes, whose values stay in the file until they are needed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from jaxtyping import Int
from xarray.backends import BackendArray
from xarray.core import indexing

from enfpde.errors import InputError

MAX_AXIS = 2**26  # a file of a few bytes can claim any length
SPHERICAL = {"phi": "lon", "theta": "lat"}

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
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the file's variables that `data` lacks, with the reasons


class _Unread(BackendArray):
    def __init__(self, shape: tuple[int, ...], read: Callable[[Key], Any]) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype("float32"), read

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._values)

    def _values(self, key: Key) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.array(self.read(key), self.dtype)


def require_short_axes(lengths: Iterable[int]) -> None:
    if (longest := max(lengths, default=0)) > MAX_AXIS:
        raise InputError(f"An axis may have {MAX_AXIS:,} values, and one has {longest:,}. Cut the file into parts.")


def unread(dims: Iterable[str], shape: tuple[int, ...], read: Callable[[Key], Any], **attrs: Any) -> xr.Variable:
    require_short_axes(shape)
    return xr.Variable(tuple(dims), indexing.LazilyIndexedArray(_Unread(shape, read)), attrs)


def hdf5_variable(array: h5py.Dataset, dims: Iterable[str], **attrs: Any) -> xr.Variable:
    """The file is opened anew for each read, so that thousands of them can be imported at once."""
    path = Path(array.file.filename)
    for piece in array.virtual_sources() if array.is_virtual else ():  # HDF5 would read zeros in its place
        if piece.file_name != "." and not (path.parent / piece.file_name).exists():
            raise InputError(f"{path} takes its values from {piece.file_name}, which is missing. Put it back.")
    stated = {key: array.attrs[key] for key in ("units", "unit") if key in array.attrs}
    return unread(dims, array.shape, partial(_read_hdf5, path, array.name), **stated, **attrs)


def unnamed_axes(rank: int) -> list[str]:
    return [f"axis{index}" for index in range(rank)]


def components(name: str, variable: xr.Variable, labels: Mapping[str, Iterable[str]]) -> dict[str, xr.Variable]:
    """A field for each entry of a vector or tensor. `labels` name the entries along each of its own axes."""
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
    """With the same values all along those of the axes that it lacks."""
    if sizes.keys() <= set(variable.dims):
        return variable

    def read(key: Key) -> np.ndarray:
        chosen = dict(zip(sizes, key, strict=True))
        left = {dim: len(range(sizes[dim])[part]) for dim, part in chosen.items() if isinstance(part, slice)}
        return variable.isel(chosen, missing_dims="ignore").load().set_dims(left).values

    return unread(sizes, tuple(sizes.values()), read, **variable.attrs)


def _read_hdf5(path: Path, name: str, key: Key) -> np.ndarray:
    with h5py.File(path) as file:
        return file[name][key]
