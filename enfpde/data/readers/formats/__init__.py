"""A reader for each format. Files are told apart by what is in them, not by their names."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from textwrap import shorten
from typing import IO, TypeAlias
from xml.etree.ElementTree import ParseError

import h5py
import pandas as pd
import xarray as xr

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats import arrays, cfdbench, dedalus, pdebench, pypde, vtk, well
from enfpde.data.readers.formats.netcdf import read_grib, read_netcdf
from enfpde.data.readers.formats.source import Source
from enfpde.errors import InputError

Input: TypeAlias = Path | xr.Dataset | xr.DataArray | pd.DataFrame
ZARR_MARKS = ("zarr.json", ".zgroup")
DATA_SUFFIXES = {".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".csv", ".tsv"}
DATA_SUFFIXES |= {".grib", ".grib2", ".grb", ".grb2", ".parquet", ".pq", ".xlsx", ".xlsm", ".zip"} | vtk.SUFFIXES
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}
TEXT_SUFFIXES = {".txt", ".dat"}  # which count only in a folder that has nothing else
SIGNATURES: dict[bytes, Callable[[Path], list[Source]]] = {
    b"CDF\x01": read_netcdf,
    b"CDF\x02": read_netcdf,
    b"CDF\x05": read_netcdf,
    b"GRIB": read_grib,
    b"\x93NUMPY": arrays.read_npy,
    b"MATLAB 5": arrays.read_mat,
    b"PK\x03\x04": arrays.read_npz,
    b"# vtk": vtk.read_vtk,
}
UNREAD = {
    rb"\s*<\?xml": ("XML", "Save its points and values as CSV or NetCDF"),
    rb"\s*(?i:<!doctype|<html)": ("a web page", "Download the data itself"),
    rb'\s*(\{|\[\s*\{)\s*"': ("JSON", "Save it as CSV"),
    rb"\xd0\xcf\x11\xe0": ("a spreadsheet in the old format of Excel", "Save it as .xlsx or CSV"),
    rb"II\*\x00|MM\x00\*|\x89PNG": ("a picture or a GeoTIFF", "Save it as NetCDF"),
    rb"version https://git-lfs": ("a pointer of Git LFS", "Fetch the data with git lfs pull"),
}
DECOMPRESSORS: dict[bytes, Callable[..., IO[bytes] | BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
ONLY_UNPACKED = {  # formats whose libraries need a file that they can seek in
    rb"CDF[\x01\x02\x05]|\x89HDF": "NetCDF or HDF5",
    rb"GRIB": "GRIB",
    rb"\x93NUMPY|MATLAB \d": "array",
    rb"(?s)# vtk|.*<(VTKFile|Xdmf)": "VTK or XDMF",
}
HDF5_LAYOUTS: dict[Callable[[h5py.File], bool], Callable[[h5py.File], list[Source]]] = {
    dedalus.is_dedalus: dedalus.read_dedalus,
    pypde.is_pypde: pypde.read_pypde,
    well.is_well: well.read_well,
    pdebench.has_arrays: pdebench.read_arrays,
    pdebench.is_incompressible: pdebench.read_incompressible,
    pdebench.has_groups: pdebench.read_groups,
    arrays.is_bare: arrays.read_hdf5,
}


def read(source: Input, account: Account) -> list[Source | Path | pd.DataFrame]:
    """A table is handed on as it is."""
    if isinstance(source, pd.DataFrame):
        return [source]
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "u")
    if isinstance(source, xr.Dataset):
        return [Source("The dataset", source)]
    with reading(source):
        if source.is_dir():
            return _read_folder(source, account)
        reader = _reader_for(source)
        return [*reader(source)] if reader else [source]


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
    except PermissionError:
        raise InputError(f"{what} may not be read. Change its permissions.") from None
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ParseError) as error:
        raise InputError(f"{what} cannot be read ({shorten(str(error), 200)}). Is it damaged, or cut short?") from None
    except (ValueError, LookupError) as error:
        cause = shorten(f"{type(error).__name__}: {error}", 200)
        raise InputError(f"{what} is not laid out as its format usually is ({cause}). Save it as NetCDF.") from None


def _read_folder(folder: Path, account: Account) -> list[Source | Path | pd.DataFrame]:
    if any((folder / mark).exists() for mark in ZARR_MARKS):
        return [*read_netcdf(folder, "zarr")]
    if cfdbench.find_cases(folder):
        return [*cfdbench.read_cfdbench(folder)]
    everything = in_natural_order([path for path in folder.rglob("[!.]*") if path.is_file()])
    files = [path for path in everything if _suffix(path) in DATA_SUFFIXES]
    files = files or [
        path for path in everything if _suffix(path) in TEXT_SUFFIXES and "readme" not in path.name.lower()
    ]
    if not files:
        raise InputError(f"The folder {folder} has no data files ({', '.join(sorted(DATA_SUFFIXES | TEXT_SUFFIXES))}).")
    members = {member.resolve() for path in files for member in vtk.members_of(path)}
    pieces = {path for path in files if dedalus.is_piece(path) or path.resolve() in members}
    for reason, paths in (("no data, by its name", set(everything) - set(files)), ("read through its set", pieces)):
        account.lose("files", reason, len(paths), (path.name for path in sorted(paths)))
    return [source for path in files if path not in pieces for source in read(path, account)]


def _suffix(path: Path) -> str:
    """Return the suffix that says what a file holds, which is .csv for readings.csv.gz."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def _require_packed_table(path: Path, start: bytes) -> None:
    """Refuse a compressed file or an archive whose content, which begins with `start`, is no table."""
    for signature, kind in ONLY_UNPACKED.items():
        if re.match(signature, start):
            raise InputError(f"{path} holds a compressed {kind} file. Only tables are read compressed, so unpack it.")


def _reader_for(path: Path) -> Callable[[Path], list[Source]] | None:
    """None for a table."""
    with path.open("rb") as file:
        start = file.read(1024)
    if h5py.is_hdf5(path):
        return _read_hdf5
    if start.lstrip().startswith(b"<") and re.search(rb"<(VTKFile|Xdmf)", start):
        return vtk.read_vtk
    for signature, (kind, remedy) in UNREAD.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {kind}, which enfpde does not read. {remedy}.")
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                with archive.open(max(archive.infolist(), key=lambda member: member.file_size)) as largest:
                    _require_packed_table(path, largest.read(1024))
                return None
    for signature, decompress in DECOMPRESSORS.items():
        if start.startswith(signature):
            with decompress(path) as unpacked:
                _require_packed_table(path, unpacked.read(1024))
    return next((reader for signature, reader in SIGNATURES.items() if start.startswith(signature)), None)


def _read_hdf5(path: Path) -> list[Source]:
    with h5py.File(path) as file:
        for recognises, reader in HDF5_LAYOUTS.items():
            if recognises(file):
                return reader(file)
    return read_netcdf(path)
