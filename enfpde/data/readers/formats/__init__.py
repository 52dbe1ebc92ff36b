"""A reader for each format. Files are told apart by what is in them, not by their names."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from textwrap import shorten
from typing import IO, TypeAlias
from xml.etree.ElementTree import ParseError

import h5py
import pandas as pd
import xarray as xr

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats import arrays, cfdbench, dedalus, geotiff, pdebench, pypde, well
from enfpde.data.readers.formats.grib import read_grib
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.meshes import vtk, xdmf
from enfpde.data.readers.formats.netcdf import read_netcdf
from enfpde.data.readers.formats.source import Source, numeric_attributes
from enfpde.messages.errors import InputError

Input: TypeAlias = Path | xr.Dataset | xr.DataArray | pd.DataFrame
Reader: TypeAlias = Callable[[Path, Inventory], list[Source]]

START_BYTES = 1024  # that show a file's format
READ_THROUGH_SET = "read through the file that names it"
ZARR_MARKS = ("zarr.json", ".zgroup")
TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xlsm", ".zip"}
ARRAY_SUFFIXES = {".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".grib", ".grib2", ".grb", ".grb2"}
DATA_SUFFIXES = (
    TABLE_SUFFIXES | ARRAY_SUFFIXES | vtk.SERIAL_SUFFIXES | vtk.INDEX_SUFFIXES | xdmf.SUFFIXES | geotiff.SUFFIXES
)
COMPRESSED_SUFFIXES = {".gz", ".bz2", ".xz"}
TEXT_SUFFIXES = {".txt", ".dat"}  # which count only in a folder that has nothing else
# A file that begins with one of these patterns is of the format that is named beside its reader.
SIGNATURES: dict[bytes, tuple[str, Reader]] = {
    rb"CDF[\x01\x02\x05]": ("NetCDF", read_netcdf),
    rb"\x93NUMPY": ("NumPy", arrays.read_npy),
    rb"II[*+]\x00|MM\x00[*+]": ("GeoTIFF", geotiff.read_geotiff),
    rb"MATLAB 5": ("MATLAB", arrays.read_mat),
    rb"GRIB|(?s:[\x00-\x7f]*?GRIB...[\x01\x02])": ("GRIB", read_grib),  # which may follow a WMO heading
    rb"(?s)(\xef\xbb\xbf)?\s*(<.*)?<VTKFile[^>]*type=.Collection": ("VTK", vtk.read_collection),
    rb"(?s)# vtk|(\xef\xbb\xbf)?\s*(<.*)?<VTKFile": ("VTK", vtk.read_vtk),
    rb"(?s)(\xef\xbb\xbf)?\s*(<.*)?<Xdmf": ("XDMF", xdmf.read_xdmf),
}
UNREAD = {
    rb"\s*<\?xml": ("XML", "Save its points and values as CSV or NetCDF"),
    rb"\s*(?i:<!doctype|<html)": ("a web page", "Download the data itself"),
    rb'\s*(\{|\[\s*\{)\s*"': ("JSON", "Save it as CSV"),
    rb"\xd0\xcf\x11\xe0": ("a spreadsheet in the old format of Excel", "Save it as .xlsx or CSV"),
    rb"\x89PNG": ("a picture", "Save its values as GeoTIFF or NetCDF"),
    rb"version https://git-lfs": ("a pointer of Git LFS", "Fetch the data with git lfs pull"),
}
DECOMPRESSORS: dict[bytes, Callable[..., IO[bytes] | BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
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


def read_all(inputs: Sequence[Input], account: Account) -> list[Source | Path | pd.DataFrame]:
    """Return what the inputs hold. A file that is a piece of another among them is read only through that one."""
    files = [each for each in inputs if isinstance(each, Path) and each.is_file()]
    members = {member.resolve() for path in files for member in members_of(path)}
    pieces = {path for path in files if path.resolve() in members}
    account.lose("files", READ_THROUGH_SET, len(pieces), (path.name for path in sorted(pieces)))
    wholes = [each for each in inputs if not (isinstance(each, Path) and each in pieces)]
    return [source for each in wholes for source in read(each, account)]


def read(source: Input, account: Account) -> list[Source | Path | pd.DataFrame]:
    """Return what an input holds, if its account balances. A table is handed on as it is."""
    if isinstance(source, pd.DataFrame):
        return [source]
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name=source.name or "u")
    if isinstance(source, xr.Dataset):
        return [Source("The dataset", source)]
    with reading(source):
        reader = _reader_for(source)
        if reader is None:
            return _read_folder(source, account) if source.is_dir() else [source]
        inventory = Inventory(source)
        sources = reader(source, inventory)
        inventory.require_balance(sources)
        inventory.report(account)
        return [*sources]


def members_of(path: Path) -> list[Path]:
    """Return the files that a file takes its values from, as a .pvtu does from its pieces."""
    with reading(path):
        return [*vtk.members_of(path), *xdmf.members_of(path), *dedalus.members_of(path), *geotiff.members_of(path)]


def with_members(path: Path) -> list[Path]:
    """Return a file and all those that it takes its values from, directly or through others."""
    found = {path.resolve(): path}
    unopened = [path]
    while unopened:
        members = {member.resolve(): member for member in members_of(unopened.pop())}
        unopened += [member for resolved, member in members.items() if resolved not in found]
        found |= members
    return list(found.values())


def in_natural_order(paths: Sequence[Path]) -> list[Path]:
    """Return the paths sorted so that s2 comes before s10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Turn the failures of a format's library into errors that name the file."""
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
    everything = in_natural_order([path for path in folder.rglob("[!.]*") if path.is_file()])
    files = [path for path in everything if _suffix(path) in DATA_SUFFIXES or _reader_by_signature(path)]
    if not files:
        files = [path for path in everything if _suffix(path) in TEXT_SUFFIXES and "readme" not in path.name.lower()]
    if not files:
        raise InputError(f"The folder {folder} has no data files ({', '.join(sorted(DATA_SUFFIXES | TEXT_SUFFIXES))}).")
    others = sorted(set(everything) - set(files))
    account.lose("files", "no data, by its name and its first bytes", len(others), (path.name for path in others))
    return read_all(files, account)


def _suffix(path: Path) -> str:
    """Return the suffix that says what a file holds, which is .csv for readings.csv.gz."""
    if path.suffix.lower() in COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)


def _reader_by_signature(path: Path) -> Reader | None:
    start = _start_of(path)
    if h5py.is_hdf5(path):
        return _read_hdf5
    return next((reader for signature, (_, reader) in SIGNATURES.items() if re.match(signature, start)), None)


def _reader_for(path: Path) -> Reader | None:
    """Return the reader of a file or a folder, or None for a table and for a folder of separate files."""
    if path.is_dir():
        if any((path / mark).exists() for mark in ZARR_MARKS):
            return partial(read_netcdf, engine="zarr")
        return cfdbench.read_cfdbench if cfdbench.find_cases(path) else None
    if reader := _reader_by_signature(path):
        return reader
    start = _start_of(path)
    for signature, (kind, remedy) in UNREAD.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {kind}, which enfpde does not read. {remedy}.")
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return arrays.read_npz
            with archive.open(max(archive.infolist(), key=lambda member: member.file_size)) as largest:
                _require_packed_table(path, largest.read(START_BYTES))
    for signature, decompress in DECOMPRESSORS.items():
        if start.startswith(signature):
            with decompress(path) as unpacked:
                _require_packed_table(path, unpacked.read(START_BYTES))
    return None


def _require_packed_table(path: Path, start: bytes) -> None:
    """Refuse a compressed file whose content, which begins with `start`, needs a file that its library can seek in."""
    kinds = {signature: kind for signature, (kind, _) in SIGNATURES.items()} | {rb"\x89HDF": "NetCDF or HDF5"}
    for signature, kind in kinds.items():
        if re.match(signature, start):
            raise InputError(f"{path} holds a compressed {kind} file. Only tables are read compressed, so unpack it.")


def _read_hdf5(path: Path, inventory: Inventory) -> list[Source]:
    with h5py.File(path) as file:
        read_layout = next((reader for recognises, reader in HDF5_LAYOUTS.items() if recognises(file)), None)
        if read_layout is not None:
            sources = read_layout(file)
            for source in sources:
                source.data.attrs |= numeric_attributes(file)  # which --parameter may name
            names = list(arrays.hdf5_arrays(file))
            if read_layout is not arrays.read_hdf5:
                names = _leave_out_strays(names, sources)
            inventory.list_arrays(names)
            return sources
    return read_netcdf(path, inventory)


def _leave_out_strays(names: Sequence[str], sources: Sequence[Source]) -> list[str]:
    """Name the arrays that a known layout has no place for as left out, and return the others."""
    known = {name for source in sources for name in (*source.origins(), *source.left_out)}
    for name in names:
        if name not in known:
            path = f"/{name}" if name in sources[0].data.variables else name  # a field in a group may have its name
            sources[0].left_out[path] = "it is no field or axis in the file's layout"
    return [name for name in names if name in known]
