"""NetCDF files and Zarr stores, with the CF conventions where they follow them."""

import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import xarray as xr
from numcodecs.registry import codec_registry

from enfpde.data.readers.formats.source import Source, require_short_axes

# Times are decoded later, by a rule that lets undecodable ones stand as plain numbers.
OPTIONS: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False, "chunks": None}


def read_netcdf(path: Path, engine: str = "netcdf4") -> list[Source]:
    with warnings.catch_warnings(), patch.dict(codec_registry):
        warnings.simplefilter("ignore")  # about several fill values, and metadata that is not consolidated
        codec_registry.pop("pickle", None)  # with which a store could run code
        data = xr.open_dataset(path, engine=engine, create_default_indexes=False, **OPTIONS)
    if engine == "zarr":  # which lists a store's members as the disk answers
        data = data[sorted(map(str, data.variables))]
    require_short_axes(data.sizes.values())
    indexed = {dim: data.variables[dim] for dim in data.dims if dim in data.variables}
    return [Source(str(path), data.assign_coords(indexed))]
