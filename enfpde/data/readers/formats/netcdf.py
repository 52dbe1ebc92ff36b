"""NetCDF, Zarr and GRIB, with the CF conventions where they follow them."""

import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import numpy as np
import xarray as xr
import zarr
from numcodecs.registry import codec_registry

from enfpde.data.extras import import_from_extra
from enfpde.data.readers.formats.source import Source, require_short_axes

# Times are decoded later, by a rule that lets undecodable ones stand as plain numbers.
OPTIONS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False, "chunks": None}


def read_netcdf(path: Path, engine: str = "netcdf4") -> list[Source]:
    with warnings.catch_warnings(), patch.dict(codec_registry):
        warnings.simplefilter("ignore")  # about several fill values, and metadata that is not consolidated
        codec_registry.pop("pickle", None)  # with which a store could run code
        data = xr.open_dataset(path, engine=engine, create_default_indexes=False, **OPTIONS)
        groups = dict.fromkeys(_groups(path, engine), "a group, which is not read. Save it as a file of its own")
    if engine == "zarr":  # which lists a store's members as the disk answers
        data = data[sorted(map(str, data.variables))]
    require_short_axes(data.sizes.values())
    if engine == "netcdf4" and not h5py.is_hdf5(path):  # the classic format reads zeros past its end
        needed = sum(each.size * np.dtype(each.encoding["dtype"]).itemsize for each in data.variables.values())
        if (size := path.stat().st_size) < needed:
            raise EOFError(f"it has {size:,} bytes, and its variables need {needed:,}")
    indexed = {dim: data.variables[dim] for dim in data.dims if dim in data.variables and data.variables[dim].ndim == 1}
    return [Source(str(path), _unragged(data.assign_coords(indexed)), left_out=groups)]


def read_grib(path: Path) -> list[Source]:
    """A source for each kind of level that the file has."""
    cfgrib = import_from_extra("cfgrib", "grib", f"The GRIB file {path}")
    with warnings.catch_warnings(action="ignore"):
        try:
            parts = cfgrib.open_datasets(path, backend_kwargs={"indexpath": "", "errors": "raise"}, **OPTIONS)
        except Exception as error:  # ecCodes has exceptions of its own
            raise OSError(f"as GRIB: {error}") from None
    return [Source(str(path), part, part=len(parts) > 1) for part in parts]


def _unragged(data: xr.Dataset) -> xr.Dataset:
    """CF's ragged series as a list of reports, each with what is known of its station."""
    for name, variable in data.variables.items():
        if (reports := variable.attrs.get("sample_dimension")) in data.dims and variable.ndim == 1:
            owners = xr.Variable(reports, np.repeat(np.arange(variable.size), variable.values.astype(int)))
            return data.drop_vars([name]).isel({variable.dims[0]: owners})
        if (stations := variable.attrs.get("instance_dimension")) in data.dims:
            return data.drop_vars([name]).isel({stations: variable.astype(int)})
    return data


def _groups(path: Path, engine: str) -> list[str]:
    if engine == "zarr":
        return sorted(zarr.open_group(path, mode="r").group_keys())
    if not h5py.is_hdf5(path):
        return []
    with h5py.File(path) as file:
        return [name for name in file if file.get(name, getclass=True) is h5py.Group]
