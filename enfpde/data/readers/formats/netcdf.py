"""NetCDF and Zarr, with the CF conventions where they follow them."""

import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import netCDF4
import numpy as np
import xarray as xr
from numcodecs.registry import codec_registry

from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import Source, require_short_axes

# Times are decoded later, by a rule that lets undecodable ones stand as plain numbers.
OPTIONS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False, "chunks": None}


def read_netcdf(path: Path, inventory: Inventory, engine: str = "netcdf4") -> list[Source]:
    # A store's consolidated metadata may be older than some of its arrays.
    options = OPTIONS | {"consolidated": False} if engine == "zarr" else OPTIONS
    with warnings.catch_warnings(), patch.dict(codec_registry):
        warnings.simplefilter("ignore")  # about several fill values
        codec_registry.pop("pickle", None)  # with which a store could run code
        variables, groups = _members(path, engine)
        data = xr.open_dataset(path, engine=engine, create_default_indexes=False, **options)
    inventory.list_arrays([*variables, *groups])
    left_out = dict.fromkeys(groups, "a group, which is not read. Save it as a file of its own")
    if engine == "zarr":  # which lists a store's members as the disk answers
        data = data[sorted(map(str, data.variables))]
    require_short_axes(data.sizes.values())
    if engine == "netcdf4" and not h5py.is_hdf5(path):  # the classic format reads zeros past its end
        needed = sum(each.size * np.dtype(each.encoding["dtype"]).itemsize for each in data.variables.values())
        if (size := path.stat().st_size) < needed:
            raise EOFError(f"it has {size:,} bytes, and its variables need {needed:,}")
    indexed = {dim: data.variables[dim] for dim in data.dims if dim in data.variables and data.variables[dim].ndim == 1}
    return [Source(str(path), _expand_ragged(data.assign_coords(indexed), inventory), left_out=left_out)]


def _expand_ragged(data: xr.Dataset, inventory: Inventory) -> xr.Dataset:
    """Return CF's ragged series as a list of reports, each with what is known of its station."""
    for name, variable in data.variables.items():
        if (reports := variable.attrs.get("sample_dimension")) in data.dims and variable.ndim == 1:
            owners = xr.Variable(reports, np.repeat(np.arange(variable.size), variable.values.astype(int)))
            inventory.use(str(name), "identifier")
            return data.drop_vars([name]).isel({variable.dims[0]: owners})
        if (stations := variable.attrs.get("instance_dimension")) in data.dims:
            inventory.use(str(name), "identifier")
            return data.drop_vars([name]).isel({stations: variable.astype(int)})
    return data


def _members(path: Path, engine: str) -> tuple[list[str], list[str]]:
    """Return the names of a file's variables and of its groups, as the format's own library lists them."""
    if engine == "zarr":
        import zarr  # which a forecast from other files should not wait for

        store = zarr.open_group(path, mode="r", use_consolidated=False)
        return sorted(store.array_keys()), sorted(store.group_keys())
    with netCDF4.Dataset(path) as file:
        return list(file.variables), list(file.groups)
