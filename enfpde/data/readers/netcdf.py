"""NetCDF files and Zarr stores, with the CF conventions where they follow them."""

import warnings
from pathlib import Path

import xarray as xr

from enfpde.data.readers.source import Source

# Times are decoded later, by a rule that lets undecodable ones stand as plain numbers.
OPTIONS = {"decode_times": False, "decode_timedelta": False, "cache": False, "chunks": None}


def read_netcdf(path: Path, engine: str = "netcdf4") -> list[Source]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about several fill values, and metadata that is not consolidated
        return [Source(str(path), xr.open_dataset(path, engine=engine, **OPTIONS))]  # type: ignore[arg-type]
