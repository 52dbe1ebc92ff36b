"""GeoTIFF, through rasterio. A band is a variable, or one frame of it if the band or the file is named by a date."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from enfpde.data.crs import unit_of_projection
from enfpde.data.extras import import_from_extra
from enfpde.data.readers.formats.dated_names import split_date
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import Key, Source, require_short_axes, unread
from enfpde.messages.errors import InputError

SUFFIXES = {".tif", ".tiff"}
GRID_MAPPING = "spatial_ref"
MAX_PIXELS = 2**28  # of a band, which is read whole


def read_geotiff(path: Path, inventory: Inventory) -> list[Source]:
    """Return a source for each variable, since each may have dates of its own."""
    with _open(path) as file:
        require_short_axes(file.shape)
        if file.width * file.height > MAX_PIXELS:
            raise InputError(f"{path} has too many pixels. Coarsen or crop it, for an import to 4,096 × 4,096 at most.")
        inventory.count("bands", file.count)
        dimensions, coordinates = _coordinates(file, path)
        sources = []
        for name, dated in _bands_by_variable(file, path, inventory).items():
            bands = list(dated.values())
            read = partial(_read, path, bands)
            variable = unread(("time", *dimensions), (len(bands), *file.shape), read, **_attributes(file, bands[0]))
            data = xr.Dataset({name: variable}, coordinates)
            data = data.isel(time=0) if None in dated else data.assign_coords(time=list(dated))
            sources.append(Source(str(path), data))
            inventory.keep("bands", len(bands))
        return sources


def members_of(path: Path) -> list[Path]:
    """Return the files that GDAL keeps beside a GeoTIFF, such as its overviews."""
    if path.suffix.lower() not in SUFFIXES:
        return []
    with _open(path) as file:
        return [Path(name) for name in file.files[1:]]


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    rasterio = import_from_extra("rasterio", "geo", path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)  # its positions are then pixels
        with rasterio.open(path.resolve(), driver="GTiff") as file:
            yield file


def _bands_by_variable(file: Any, path: Path, inventory: Inventory) -> dict[str, dict[datetime | None, int]]:
    """Return the number of each band, by the name of its variable and its date."""
    variables: dict[str, dict[datetime | None, int]] = defaultdict(dict)
    stem, file_date = split_date(path.stem)
    colours = dict(zip(file.indexes, file.colorinterp, strict=True))
    bands = [band for band, colour in colours.items() if colour.name != "alpha"]
    inventory.lose("bands", "the alpha band, which marks the gaps", file.count - len(bands))
    for band in bands:
        name, band_date = split_date(file.descriptions[band - 1] or "")
        if not name:
            name = stem or "value"
            if len(bands) > 1 and band_date is None:
                name += f"_{band}"
        date = band_date or file_date
        if variables[name] and (date is None or variables[name].keys() & {date, None}):
            raise InputError(f"{path} has several bands called {name}. Give each a name or a date of its own.")
        variables[name][date] = band
    return variables


def _coordinates(file: Any, path: Path) -> tuple[tuple[str, str], dict[str, Any]]:
    """Return the dimensions of a band, and the positions of its pixels' centres with their reference system."""
    names = ("x", "y")
    unit = ""
    coordinates: dict[str, Any] = {}
    if file.crs:
        definition = import_from_extra("pyproj", "geo", path).CRS.from_user_input(file.crs)
        coordinates[GRID_MAPPING] = (), 0, definition.to_cf()
        if definition.is_geographic and not definition.is_derived:
            names = ("lon", "lat")
            unit = "degrees"
        elif definition.is_projected:
            unit = unit_of_projection(definition)
    columns = np.arange(file.width) + 0.5
    rows = np.arange(file.height) + 0.5
    affine = file.transform
    positions: list[tuple[Any, np.ndarray]]
    if affine.b == affine.d == 0:
        dimensions = names[1], names[0]
        positions = [(names[0], affine.c + affine.a * columns), (names[1], affine.f + affine.e * rows)]
    else:  # the raster is turned, so each pixel has a position of its own
        dimensions = "row", "column"
        positions = [(dimensions, each) for each in affine * np.meshgrid(columns, rows)]
    for name, (along, values) in zip(names, positions, strict=True):
        coordinates[name] = along, values, {"units": unit}
    return dimensions, coordinates


def _attributes(file: Any, band: int) -> dict[str, Any]:
    attributes = {"units": file.units[band - 1] or file.tags(band).get("units", "")}
    if file.crs:
        attributes["grid_mapping"] = GRID_MAPPING
    if file.colorinterp[band - 1].name == "palette":  # as a map of land classes has
        classes = np.unique(file.read(band, masked=True).compressed())
        attributes |= {"flag_values": classes, "flag_meanings": " ".join(map(str, classes))}
    return attributes


def _read(path: Path, bands: Sequence[int], key: Key) -> np.ndarray:
    chosen = np.array(bands)[key[0]]
    frames = np.atleast_1d(chosen)
    with _open(path) as file:
        stored = file.read(frames.tolist(), masked=True, out_dtype="float32").filled(np.nan)
        scales, offsets = np.array([file.scales, file.offsets])[:, frames - 1, None, None]
    values = (stored * scales + offsets)[:, key[1], key[2]]
    return values if chosen.ndim else values[0]
