"""Longitudes as their users count them: from −180° or from 0°. Stored grids of the whole globe count from 0°."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from jaxtyping import Float

from enfpde.geometry.grid import Grid


def are_signed(axes: Mapping[str, Float[np.ndarray, "_"]]) -> bool:
    return "lon" in axes and bool(np.any(axes["lon"] < 0))


def as_given(
    data: xr.Dataset, grid: Grid, signed: bool, trained_signed: bool, readings: Float[np.ndarray, "readings axes"]
) -> xr.Dataset:
    """Count the longitudes of `data` as the `readings` do, or as the training files did if those could be either."""
    if "lon" not in grid.axes:
        return data
    if signed or trained_signed:
        lon = data.lon.values
        west = -180 if signed or readings[:, 0].max(initial=0) <= 180 else 0
        shifted = np.where((lon < west) | (lon >= west + 360), (lon - west) % 360 + west, lon)
        data = data.assign_coords(lon=(data.lon.dims, shifted, data.lon.attrs))
    return data if grid.mesh or grid.regional else data.sortby("lon")
