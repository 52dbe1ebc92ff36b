"""A forecast in files. Each appears whole or not at all."""

import hashlib
import html
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.crs import Crs
from enfpde.data.extras import import_from_extra
from enfpde.geometry.cells import cells_of
from enfpde.geometry.grid import Grid
from enfpde.geometry.vectors import Vector, components_of
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.stages.forecast.output.gis import GRID_MAPPING, with_rows_first, write_geoparquet, write_geotiff
from enfpde.workspace.staging import read_json, staged, write_json

MARK = "enfpde_run"  # the attribute that every forecast has
FORMATS = (".csv", ".parquet", ".nc", ".zarr", ".tif", ".tiff", ".vtu")
EXTRAS = {".parquet": ("pyarrow", "parquet"), ".tif": ("rasterio", "geo"), ".tiff": ("rasterio", "geo")}
STILL_PICTURES = (".png", ".pdf", ".svg", ".jpg")
PICTURES = (*STILL_PICTURES, ".gif", ".html")
MARKED = (".nc", ".zarr")
NETCDF_NAME = r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )"
FORMULA = r"^(?=[=+\-@\t\r])(?![+-]?[\d.,]+([eE][+-]?\d+)?$)"  # what a spreadsheet would run


def as_table(forecast: xr.Dataset) -> pd.DataFrame:
    """Return a row for each member, time and point, in the order asked for."""
    forecast = forecast.drop_vars(GRID_MAPPING, errors="ignore")
    numbered = forecast.reset_index(list(forecast.indexes)).reset_coords()
    table = numbered.to_dataframe(list(max(forecast.data_vars.values(), key=np.ndim).dims))
    return table.reset_index([dim for dim in table.index.names if dim not in table], drop=True)[
        [*forecast.coords, *forecast.data_vars]
    ]


def write_table(table: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """Write a CSV file, in which no text is taken for a formula by a spreadsheet."""
    guarded = table.copy(deep=False)
    for name in table.columns[[each.kind not in "fiubmM" for each in table.dtypes]]:
        codes, texts = pd.factorize(table[name], use_na_sentinel=False)
        guarded[name] = (
            pd.Series(texts, dtype=object).map(str, "ignore").replace(FORMULA, "'", regex=True).to_numpy()[codes]
        )
    guarded.columns = table.columns.str.replace(FORMULA, "'", regex=True)
    guarded.to_csv(path, sep=separator, index=False, date_format="%Y-%m-%d %H:%M:%S")


def _write_netcdf(forecast: xr.Dataset, path: Path) -> None:
    try:
        forecast.to_netcdf(path)
    except RuntimeError as error:  # which is all that HDF5 says of a full disk
        raise OSError(f"The NetCDF file could not be written ({error}), as with too little free space") from None


def _write_zarr(forecast: xr.Dataset, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about text and consolidated metadata, which Zarr 3 has yet to specify
        forecast.to_zarr(path)


def _write_vtu(forecast: xr.Dataset, path: Path, grid: Grid, vectors: Sequence[Vector]) -> None:
    """Write a mesh. With several frames, each has arrays of its own, such as "u at time 6"."""
    import meshio

    if not grid.mesh:  # whose longitudes may have been put in another order
        grid = replace(grid, axes={axis: forecast[axis].values for axis in grid.axes})
    sizes = {dim: forecast.sizes[dim] for dim in ("trajectory", "time") if dim in forecast.sizes}
    labels = {dim: forecast[dim].to_index().astype(str) for dim in sizes}
    arrays = {}
    for indices in np.ndindex(*sizes.values()):
        frame = dict(zip(sizes, indices, strict=True))
        suffix = "".join(f" at {dim} {labels[dim][index]}" for dim, index in frame.items() if sizes[dim] > 1)
        for name, values in _point_arrays(forecast.isel(frame), grid, vectors).items():
            arrays[html.escape(name + suffix)] = values  # which meshio does not escape
    meshio.vtu.write(path, meshio.Mesh(_in_three_dimensions(grid.coordinates), cells_of(grid), arrays))


def _point_arrays(frame: xr.Dataset, grid: Grid, vectors: Sequence[Vector]) -> dict[str, np.ndarray]:
    """Return an array for each variable and member of one frame, and one more for each vector."""
    arrays = {}
    for name, variable in frame.data_vars.items():
        for member, values in enumerate(variable.values.reshape(-1, len(grid.coordinates))):
            arrays[f"{name} {member}" if "member" in variable.dims else str(name)] = values
    for vector in vectors:
        names = components_of(vector)
        signed = [arrays[name] if name == own else -arrays[name] for name, own in zip(names, vector, strict=True)]
        arrays[f"({', '.join(names)})"] = _in_three_dimensions(np.column_stack(signed))
    return arrays


def _in_three_dimensions(columns: np.ndarray) -> np.ndarray:
    return np.pad(columns, ((0, 0), (0, 3 - columns.shape[1])))


def write_gridded(data: xr.Dataset, path: Path) -> None:
    """Write NetCDF or Zarr, as the path's suffix says."""
    (_write_zarr if path.suffix.lower() == ".zarr" else _write_netcdf)(data, path)


def write_forecast(
    forecast: xr.Dataset, path: Path, suffix: str, grid: Grid, crs: Crs | None, vectors: Sequence[Vector]
) -> None:
    """Write a forecast that lies on the `grid`, in one of `FORMATS`."""
    if suffix == ".vtu":
        _write_vtu(forecast, path, grid, vectors)
    elif suffix == ".parquet":
        write_geoparquet(as_table(forecast), forecast, path, crs)
    elif suffix in (".tif", ".tiff"):
        write_geotiff(forecast, path, crs)
    elif suffix == ".csv":
        write_table(as_table(forecast), path)
    else:
        (_write_zarr if suffix == ".zarr" else _write_netcdf)(with_rows_first(forecast, crs), path)


def require_writable(path: Path, suffixes: tuple[str, ...], inputs: list[Path], overwrite: bool) -> None:
    """Refuse an output that would replace an input or a folder, or unasked any file but an earlier forecast."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if path.suffix.lower() in EXTRAS:
        import_from_extra(*EXTRAS[path.suffix.lower()], path)
    if not path.exists():
        return
    if any(_contains(path, each) or _contains(each, path) for each in inputs if each.exists()):
        raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    if path.is_dir() and any(path.iterdir()) and not _is_forecast(path):
        raise InputError(f"{path} is a folder that holds something else. Choose another name.")
    if path.is_file() and not (overwrite or _is_forecast(path)):
        raise InputError(
            f"{path} exists, and is not a forecast as enfpde wrote it. Choose another name, or pass {Option.OVERWRITE}."
        )


def require_names(path: Path, names: Iterable[object]) -> None:
    if path.suffix.lower() == ".nc":
        for name in map(str, names):
            if not re.fullmatch(NETCDF_NAME, name):
                raise InputError(
                    f"NetCDF does not allow a variable called {name!r}. Write a .csv or .zarr, or rename it."
                )


@contextmanager
def forecast_file(path: Path) -> Iterator[Path]:
    """Yield a draft to write to, which then replaces the file.

    A format with no room for `MARK` gets a hidden receipt beside it, with the file's digest.
    """
    if path.suffix.lower() in MARKED:
        with staged(path) as draft:
            yield draft
        return
    with staged(path) as draft:
        yield draft
        earlier = [_digest(path)] if path.is_file() and _is_forecast(path) else []
        write_json(_receipt(path), [digest := _digest(draft), *earlier])  # whichever a kill leaves there
    write_json(_receipt(path), [digest])


def _is_forecast(path: Path) -> bool:
    if path.suffix.lower() not in MARKED:
        return path.is_file() and _digest(path) in read_json(_receipt(path), [])
    if path.is_dir():
        return MARK in read_json(path / "zarr.json", {}).get("attributes", {})
    with suppress(OSError), h5py.File(path) as file:
        return MARK in file.attrs
    return False


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}.enfpde")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contains(outer: Path, inner: Path) -> bool:
    """Return whether one path is or holds the other, whatever links or letter case name them."""
    return any(map(outer.samefile, [inner, *inner.resolve().parents]))
