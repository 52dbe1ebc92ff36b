"""The grid of a GRIB message: where its points lie, and which way its axes point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr
from jaxtyping import Float

UNPROJECTED = ("regular_ll", "regular_gg", "reduced_ll", "reduced_gg")  # whose own axes point east and north
EAST = {"units": "degrees_east", "standard_name": "longitude"}
NORTH = {"units": "degrees_north", "standard_name": "latitude"}

_GRIDS: WeakValueDictionary[str, "MessageGrid"] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class MessageGrid:
    coordinates: xr.Dataset
    sizes: dict[str, int]  # in the order in which a message stores its values
    is_projected: bool
    x_axis: tuple[int, int] | None  # which axis of the values is the grid's x, and the sign of a step along it

    @cached_property
    def angle_of_x(self) -> Float[np.ndarray, "*space"]:
        """The angle from east to the grid's x axis at each point, anticlockwise and in radians."""
        assert self.x_axis is not None
        axis, sign = self.x_axis
        lon = np.radians(self.coordinates["longitude"].values)
        lat = np.radians(self.coordinates["latitude"].values)
        # Differences of positions in space have no seam at the date line, and no singularity at a pole.
        position = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        dx, dy, dz = sign * np.gradient(position, axis=axis + 1, edge_order=min(lon.shape[axis] - 1, 2))
        eastward = dy * np.cos(lon) - dx * np.sin(lon)
        northward = dz * np.cos(lat) - (dx * np.cos(lon) + dy * np.sin(lon)) * np.sin(lat)
        return np.arctan2(northward, eastward).astype(np.float32)


def grid_of(header: Any) -> MessageGrid | None:
    """Return a message's grid, or None if it holds spectral coefficients.

    All messages on one grid get the same object, so its coordinates are worked out and held only once.
    """
    digest = header["md5GridSection"]
    grid = _GRIDS.get(digest) or _read_grid(header)
    if grid is not None:
        _GRIDS[digest] = grid
    return grid


def _read_grid(header: Any) -> MessageGrid | None:
    if header["gridType"] == "sh":
        return None
    if header["gridType"] == "unstructured_grid" or header.get("longitudes") is None:  # a grid file must give them
        return MessageGrid(xr.Dataset(), {"values": header["numberOfDataPoints"]}, False, None)
    lon = np.atleast_1d(header["longitudes"])
    lat = np.atleast_1d(header["latitudes"])
    is_projected = header["gridType"] not in UNPROJECTED
    x_axis = None
    coordinates: dict[str, Any]
    if header.get("Nx:int", 0) * header.get("Ny:int", 0) != lon.size:  # rows of unequal lengths
        sizes = {"values": lon.size}
        coordinates = {"longitude": ("values", lon, EAST), "latitude": ("values", lat, NORTH)}
    else:
        x, y = ("x", "y") if is_projected else ("longitude", "latitude")
        lengths = {x: header["Nx:int"], y: header["Ny:int"]}
        dims = (x, y) if header.get("jPointsAreConsecutive") else (y, x)
        sizes = {dim: lengths[dim] for dim in dims}
        longitude = xr.Variable(dims, lon.reshape(*sizes.values()), EAST)
        latitude = xr.Variable(dims, lat.reshape(*sizes.values()), NORTH)
        if not is_projected:
            longitude = longitude.isel({y: 0}).copy()
            latitude = latitude.isel({x: 0}).copy()
        coordinates = {"longitude": longitude, "latitude": latitude}
        x_axis = dims.index(x), -1 if header.get("iScansNegatively") else 1
    return MessageGrid(xr.Dataset(coords=coordinates), sizes, is_projected, x_axis)
