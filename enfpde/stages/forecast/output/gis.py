"""A forecast in the formats of a GIS, GeoTIFF and GeoParquet, placed by its coordinate reference system."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.data.crs import Crs
from enfpde.data.extras import import_from_extra
from enfpde.data.readers.intake.conventions import coordinates_in
from enfpde.geometry.outlines import CARTESIAN, GEOGRAPHIC
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

GRID_MAPPING = "spatial_ref"  # the name under which GDAL and rioxarray write it
MAX_BANDS = 2**16 - 1  # that a TIFF can hold
UNEVEN = 0.01  # of a pixel, by which a node may lie off its pixel's centre
WKB_POINT = np.dtype([("is_little_endian", "u1"), ("kind", "<u4"), ("across", "<f8"), ("up", "<f8")])
NEEDS_A_GRID = "A GeoTIFF holds a regular grid with two axes"


def with_grid_mapping(forecast: xr.Dataset, crs: Crs | None) -> xr.Dataset:
    """Return the forecast with its reference system, as the CF conventions state one."""
    if crs is None or not crs.grid_mapping:
        return forecast
    forecast = forecast.assign_coords({GRID_MAPPING: ((), 0, crs.grid_mapping)})
    for variable in forecast.data_vars.values():
        variable.attrs["grid_mapping"] = GRID_MAPPING
    if crs.axes == CARTESIAN:
        is_rotated = crs.grid_mapping.get("grid_mapping_name") == "rotated_latitude_longitude"
        standard_names = (
            ("grid_longitude", "grid_latitude")
            if is_rotated
            else ("projection_x_coordinate", "projection_y_coordinate")
        )
        for name, standard_name in zip(_horizontal(forecast, crs), standard_names, strict=True):
            forecast[name].attrs.setdefault("standard_name", standard_name)
    return forecast


def with_rows_first(forecast: xr.Dataset, crs: Crs | None) -> xr.Dataset:
    """Return a map with its last axes in the order of CF, as (lat, lon). GDAL would place any other turned over."""
    if crs is None:
        return forecast
    across, up = _horizontal(forecast, crs)
    return forecast.transpose(..., up, across) if {across, up} <= set(forecast.dims) else forecast


def write_geotiff(forecast: xr.Dataset, path: Path, crs: Crs | None) -> None:
    """Write a band for each variable and frame, with north at the top and NaN for no value."""
    rasterio = import_from_extra("rasterio", "geo", "A GeoTIFF")
    across, up = _horizontal(forecast, crs)
    if (forecast[across].ndim, forecast[up].ndim) != (1, 1) or forecast[across].dims == forecast[up].dims:
        raise InputError(f"{NEEDS_A_GRID}, and this forecast is at points. Give {Option.GRID}, or write a .parquet.")
    forecast = forecast.swap_dims({forecast[name].dims[0]: name for name in (across, up)})
    if crs and crs.axes == GEOGRAPHIC:
        forecast = forecast.assign_coords({across: _signed_longitudes(forecast[across].values)})
    forecast = forecast.sortby(across).sortby(up, ascending=False).transpose(..., up, across)

    scale = crs.to_own_unit.scale if crs else 1
    west, width = _edge_and_step(forecast[across].values * scale, across)
    north, height = _edge_and_step(forecast[up].values * scale, up)
    count = sum(each.size for each in forecast.data_vars.values()) // (forecast.sizes[across] * forecast.sizes[up])
    if count > MAX_BANDS:
        raise InputError(f"A GeoTIFF holds {MAX_BANDS:,} bands, and this forecast has {count:,}. Write a .nc.")
    profile = {"driver": "GTiff", "width": forecast.sizes[across], "height": forecast.sizes[up], "count": count}
    profile |= {"dtype": "float32", "nodata": np.nan, "compress": "deflate", "interleave": "band"}
    profile |= {"transform": rasterio.Affine(width, 0, west, 0, height, north), "crs": crs and crs.definition.to_wkt()}
    with rasterio.open(path.resolve(), "w", **profile) as file:
        for band, (description, unit, values) in enumerate(_bands(forecast), 1):
            file.write(values, band)
            file.set_band_description(band, description)
            file.set_band_unit(band, unit)


def write_geoparquet(table: pd.DataFrame, forecast: xr.Dataset, path: Path, crs: Crs | None) -> None:
    """Write the forecast's table. If it is known where on Earth its rows lie, each also gets its point."""
    arrow = import_from_extra("pyarrow", "parquet", "A Parquet file")
    parquet = import_from_extra("pyarrow.parquet", "parquet", "A Parquet file")
    calendar_dates = [name for name, index in forecast.indexes.items() if isinstance(index, xr.CFTimeIndex)]
    columns = arrow.Table.from_pandas(table.astype(dict.fromkeys(calendar_dates, str)), preserve_index=False)
    if crs:
        across, up = (table[name].to_numpy(float) for name in _horizontal(forecast, crs))
        name = "geometry_" if "geometry" in table else "geometry"
        about: dict[str, Any] = {"encoding": "WKB", "geometry_types": ["Point"]}
        if crs.axes == GEOGRAPHIC:  # which is GeoParquet's default
            across = (across + 180) % 360 - 180
        else:
            across = crs.to_own_unit(across)
            up = crs.to_own_unit(up)
            about["crs"] = crs.definition.to_json_dict()
        columns = columns.append_column(name, _points(across, up, arrow))
        geo = {"version": "1.1.0", "primary_column": name, "columns": {name: about}}
        columns = columns.replace_schema_metadata({"geo": json.dumps(geo)})
    parquet.write_table(columns, path)


def _horizontal(forecast: xr.Dataset, crs: Crs | None) -> list[str]:
    """Return the names of the two horizontal coordinates, which are the user's own if --at gave a grid."""
    names = coordinates_in(forecast.coords.to_dataset())
    axes = crs.axes if crs else CARTESIAN
    if not names.keys() >= set(axes):
        raise InputError(f"{NEEDS_A_GRID}, and this forecast is along a line. Write a .csv or .nc.")
    return [str(names[axis]) for axis in axes]


def _signed_longitudes(nodes: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """Count from −180°, as a GIS does. A region that lies across that meridian stays in one piece."""
    signed = (nodes + 180) % 360 - 180
    stays_even = np.diff(np.sort(signed)).max(initial=0) < 1.5 * np.diff(np.sort(nodes)).max(initial=0)
    return signed if stays_even else nodes


def _edge_and_step(nodes: Float[np.ndarray, " nodes"], axis: str) -> tuple[float, float]:
    step = (nodes[-1] - nodes[0]) / max(len(nodes) - 1, 1)
    if not step or abs(nodes - nodes[0] - step * np.arange(len(nodes))).max() > UNEVEN * abs(step):
        raise InputError(f"{NEEDS_A_GRID}, and the steps of {axis} are uneven. Give {Option.GRID}, or write a .nc.")
    return nodes[0] - step / 2, step


def _bands(forecast: xr.Dataset) -> Iterator[tuple[str, str, Float[np.ndarray, "rows columns"]]]:
    """Yield each band's description, unit and values. A description is the variable's name, and then its frame."""
    for name, variable in forecast.data_vars.items():
        frame_axes = variable.dims[:-2]
        labels = [_labels(forecast[dim]) for dim in frame_axes]
        for indices in np.ndindex(variable.shape[:-2]):
            frame = [own[index] for own, index in zip(labels, indices, strict=True)]
            yield " ".join([str(name), *frame]), variable.attrs["units"], variable.values[indices]


def _labels(axis: xr.DataArray) -> list[str]:
    index = axis.to_index()
    if isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
        return list(index.strftime("%Y-%m-%dT%H:%M:%S"))
    return [f"{axis.name}={label}" for label in index]


def _points(across: Float[np.ndarray, " rows"], up: Float[np.ndarray, " rows"], arrow: Any) -> Any:
    """Return an Arrow array of points as well-known binary."""
    points = np.ones(len(across), WKB_POINT)  # the code of a point is 1
    points["across"] = across
    points["up"] = up
    buffers = [None, arrow.py_buffer(points.tobytes())]
    return arrow.Array.from_buffers(arrow.binary(WKB_POINT.itemsize), len(points), buffers).cast(arrow.large_binary())
