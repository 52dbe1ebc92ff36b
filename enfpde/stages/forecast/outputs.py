"""A forecast in files. Each appears whole or not at all."""

import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import xarray as xr

from enfpde.errors import InputError

FORMULA = r"^(?=[=+\-@\t\r])(?![+-]?[\d.]+$)"  # what a spreadsheet would run


def as_table(forecast: xr.Dataset) -> pd.DataFrame:
    """A row for each time and point, in the order asked for."""
    numbered = forecast.reset_index(list(forecast.indexes)).reset_coords()
    table = numbered.to_dataframe(list(next(iter(forecast.data_vars.values())).dims))
    return table.reset_index([dim for dim in table.index.names if dim not in table], drop=True)[
        [*forecast.coords, *forecast.data_vars]
    ]


def _write_csv(forecast: xr.Dataset, path: Path) -> None:
    texts = {name: each for name, each in forecast.coords.items() if each.dtype.kind in "OU"}
    guarded = {
        name: (each.dims, pd.Series(each.values).map(str).str.replace(FORMULA, "'", regex=True).to_numpy(object))
        for name, each in texts.items()
    }
    table = as_table(forecast.assign_coords(guarded))
    table.columns = table.columns.str.replace(FORMULA, "'", regex=True)
    table.to_csv(path, index=False, date_format="%Y-%m-%d %H:%M:%S")


def _write_netcdf(forecast: xr.Dataset, path: Path) -> None:
    try:
        forecast.to_netcdf(path)
    except RuntimeError as error:  # which is all that HDF5 says of a full disk
        raise OSError(f"{path.name} could not be written ({error})") from None


def _write_zarr(forecast: xr.Dataset, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about text and consolidated metadata, which Zarr 3 has yet to specify
        forecast.to_zarr(path)


WRITERS: dict[str, Callable[[xr.Dataset, Path], object]] = {
    ".csv": _write_csv,
    ".nc": _write_netcdf,
    ".zarr": _write_zarr,
}
PICTURES = (".png", ".pdf", ".svg", ".jpg", ".gif")


def require_writable(path: Path, suffixes: tuple[str, ...], inputs: list[Path]) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if any(each.resolve().is_relative_to(path.resolve()) for each in inputs):
        raise InputError(f"{path} is an input, and would be overwritten. Choose another name.")
    if path.is_dir() and any(path.iterdir()) and not _is_forecast(path):
        raise InputError(f"{path} is a folder that holds something else. Choose another name.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write that becomes `path` once all has gone well."""
    scratch = path.with_name(f".{path.name}.partial")
    shutil.rmtree(scratch, ignore_errors=True)  # of a command that was killed
    scratch.mkdir(parents=True)
    try:
        yield (draft := scratch / path.name)
        if path.is_dir():
            path.rename(scratch / "replaced")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_forecast(folder: Path) -> bool:
    return (folder / "zarr.json").exists() and b'"enfpde_run"' in (folder / "zarr.json").read_bytes()
