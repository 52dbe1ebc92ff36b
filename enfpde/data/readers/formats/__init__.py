"""A reader for each format. Files are told apart by what is in them, not by their names."""

import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import h5py
import pandas as pd
import xarray as xr

from enfpde.data.readers.formats import arrays, cfdbench, dedalus, pdebench, pypde, well
from enfpde.data.readers.formats.netcdf import read_netcdf
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.formats.table import read_readings
from enfpde.errors import InputError

Input: TypeAlias = Path | xr.Dataset | xr.DataArray | pd.DataFrame
ZARR_MARKS = ("zarr.json", ".zgroup")
DATA_SUFFIXES = {".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".csv", ".tsv"}
SIGNATURES: dict[bytes, Callable[[Path], list[Source]]] = {
    b"CDF\x01": read_netcdf,
    b"CDF\x02": read_netcdf,
    b"CDF\x05": read_netcdf,
    b"\x93NUMPY": arrays.read_npy,
    b"MATLAB 5": arrays.read_mat,
    b"PK\x03\x04": arrays.read_npz,
}
HDF5_LAYOUTS: dict[Callable[[h5py.File], bool], Callable[[h5py.File], list[Source]]] = {
    dedalus.is_dedalus: dedalus.read_dedalus,
    pypde.is_pypde: pypde.read_pypde,
    well.is_well: well.read_well,
    pdebench.has_arrays: pdebench.read_arrays,
    pdebench.has_groups: pdebench.read_groups,
    arrays.is_bare: arrays.read_hdf5,
}


def read(source: Input, variables: Sequence[str] = ()) -> list[Source]:
    """`variables` only spare a table the reading of its other columns."""
    if isinstance(source, pd.DataFrame):
        return read_readings(source, variables)
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "u")
    if isinstance(source, xr.Dataset):
        return [Source("The dataset", source)]
    with reading(source):
        if source.is_dir():
            return _read_folder(source, variables)
        reader = _reader_for(source)
        return reader(source) if reader else read_readings(source, variables)


def is_table(source: Input) -> bool:
    if not isinstance(source, Path):
        return isinstance(source, pd.DataFrame)
    with reading(source):
        return not source.is_dir() and _reader_for(source) is None


def in_natural_order(paths: Sequence[Path]) -> list[Path]:
    """So that s2 comes before s10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


@contextmanager
def reading(what: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"There is no file {error.filename or what}.") from None
    except (OSError, ValueError, KeyError, IndexError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{what} cannot be read ({error}). Is it damaged, or cut short?") from None


def _read_folder(folder: Path, variables: Sequence[str]) -> list[Source]:
    if any((folder / mark).exists() for mark in ZARR_MARKS):
        return read_netcdf(folder, "zarr")
    if cfdbench.find_cases(folder):
        return cfdbench.read_cfdbench(folder)
    files = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in DATA_SUFFIXES]
    if not files:
        raise InputError(f"The folder {folder} has no data files ({', '.join(sorted(DATA_SUFFIXES))}).")
    return [source for path in in_natural_order(files) for source in read(path, variables)]


def _reader_for(path: Path) -> Callable[[Path], list[Source]] | None:
    """None for text."""
    with path.open("rb") as file:
        start = file.read(16)
    if h5py.is_hdf5(path):
        return _read_hdf5
    if start.startswith(b"GRIB"):
        raise InputError(f"{path} is GRIB. Convert it to NetCDF, as with `cdo -f nc copy` or xarray and cfgrib.")
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise InputError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
    return next((reader for signature, reader in SIGNATURES.items() if start.startswith(signature)), None)


def _read_hdf5(path: Path) -> list[Source]:
    with h5py.File(path) as file:
        for recognises, reader in HDF5_LAYOUTS.items():
            if recognises(file):
                return reader(file)
    return read_netcdf(path)
