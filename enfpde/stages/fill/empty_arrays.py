"""Adding variables to a NetCDF or Zarr file, to be written in parts, which xarray cannot do without Dask."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import zarr

Sizes = Mapping[Hashable, int]
Create = Callable[[str, Sizes, Any, Mapping[Any, Any]], Any]  # from a name, sizes, a type and attributes to an array

CHUNK_VALUES = 2**18  # a megabyte in single precision


@contextmanager
def adding_arrays(path: Path, space: Sequence[Hashable]) -> Iterator[Create]:
    """Yield a function that adds an empty variable to the file. A chunk spans all of the dimensions of `space`."""
    if not path.is_dir():
        with netCDF4.Dataset(path, "a") as file:
            yield partial(_in_netcdf, file)
        return
    yield partial(_in_zarr, zarr.open_group(path, use_consolidated=False), space)
    with warnings.catch_warnings(action="ignore"):  # about consolidated metadata, which Zarr 3 has yet to specify
        zarr.consolidate_metadata(path)


def _in_netcdf(file: netCDF4.Dataset, name: str, sizes: Sizes, dtype: Any, attributes: Mapping[Any, Any]) -> Any:
    dims = list(map(str, sizes))
    for dim in set(dims) - set(file.dimensions):
        file.createDimension(dim, sizes[dim])
    variable = file.createVariable(name, dtype, dims, fill_value=np.nan if np.dtype(dtype).kind == "f" else False)
    variable.setncatts(attributes)
    return variable


def _in_zarr(
    group: zarr.Group, space: Sequence[Hashable], name: str, sizes: Sizes, dtype: Any, attributes: Mapping[Any, Any]
) -> zarr.Array:
    frames = max(CHUNK_VALUES // int(np.prod([sizes.get(dim, 1) for dim in space])), 1)
    return group.create_array(
        name,
        shape=list(sizes.values()),
        dtype=dtype,
        chunks=tuple(size if dim in space else min(size, frames) for dim, size in sizes.items()),
        dimension_names=list(map(str, sizes)),
        attributes={key: np.asarray(value).tolist() for key, value in attributes.items()},
    )
