"""Meshes in VTK and XDMF files, through meshio. A value on the cells is brought to the nodes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from functools import lru_cache, partial
from io import StringIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Key, Source, components, unread
from enfpde.errors import InputError

SUFFIXES = {".vtu", ".vtk", ".pvd", ".xdmf", ".xmf"}
TIMES = ("timevalue", "time")  # what field data calls a file's own
BOOKKEEPING = re.compile(r"vtk.*|gmsh:.*|(node|point|cell|element|block|object)_?ids?", re.IGNORECASE)

Arrays = dict[str, Float[np.ndarray, "points *entries"]]


def read_vtk(path: Path) -> list[Source]:
    """One file, a ParaView collection, or an XDMF series."""
    with path.open("rb") as file:
        start = file.read(4096)
    if b"<Xdmf" in start and b"temporal" in path.read_bytes().lower():
        return [_read_xdmf_series(path)]
    if b"<Collection" in start:
        entries = list(ElementTree.parse(path).iter("DataSet"))
        times, files = [float(each.attrib["timestep"]) for each in entries], members_of(path)
        if len({each.get("part", "0") for each in entries}) > 1:
            raise InputError(f"{path} has several parts at each time. Merge them, as ParaView's Merge Blocks does.")
        return [_source(path, _mesh(files[0]), times, lambda frame: _mesh(files[frame]))]
    stated = [float(np.ravel(each)[0]) for name, each in _mesh(path).field_data.items() if name.lower() in TIMES]
    return [_source(path, _mesh(path), stated[:1] or None, lambda _: _mesh(path))]


def members_of(path: Path) -> list[Path]:
    """The files that a collection or an XDMF file takes its values from."""
    if path.suffix.lower() == ".pvd":
        return [path.parent / each.attrib["file"] for each in ElementTree.parse(path).iter("DataSet")]
    items = ElementTree.parse(path).iter("DataItem") if path.suffix.lower() in (".xdmf", ".xmf") else ()
    return [path.parent / str(each.text).strip().split(":")[0] for each in items if each.get("Format") == "HDF"]


def in_series(sources: Sequence[Source], account: Account) -> list[Source]:
    """Numbered files with no time are the frames of one run, unless their meshes or their parameters differ."""
    groups: defaultdict[str, list[Source]] = defaultdict(list)
    for source in (each for each in sources if each.cells is not None and "time" not in each.data.dims):
        groups[re.sub(r"\d+(?=[^\d/\\]*$)", "#", source.label)].append(source)
    timed: dict[Source, Source] = {}
    for first, *others in (group for group in groups.values() if len(group) > 1):
        about = ["x", "y", "z", *(name for name, each in first.data.items() if not each.ndim)]
        about = [name for name in about if name in first.data.variables]
        if all(first.data[name].variable.equals(each.data.variables.get(name)) for each in others for name in about):
            account.note("The files state no time, so the numbers in their names stand for it.")
            numbers = {each: float(re.findall(r"\d+", each.label)[-1]) for each in (first, *others)}
            timed |= {each: replace(each, data=each.data.assign_coords(time=at)) for each, at in numbers.items()}
    return [timed.get(source, source) for source in sources]


def _read_xdmf_series(path: Path) -> Source:
    import meshio

    @lru_cache(1)
    def frame(index: int) -> Any:
        with meshio.xdmf.TimeSeriesReader(path) as reader:
            points, cells = reader.read_points_cells()
            return meshio.Mesh(points, cells, *reader.read_data(index)[1:])

    times = [float(each.attrib["Value"]) for each in ElementTree.parse(path).iter("Time")]
    return _source(path, _guarded(partial(frame, 0)), times, lambda index: _guarded(partial(frame, index)))


def _source(path: Path, first: Any, times: list[float] | None, mesh_at: Callable[[int], Any]) -> Source:
    """A flat axis is left out, and so is a vector's component along it."""
    points, label = first.points, str(path)
    axes = [axis for axis, nodes in zip("xyz", points.T, strict=False) if np.ptp(nodes) > 1e-9 * np.ptp(points)]

    def read(name: str, key: Key) -> np.ndarray:
        frames = np.arange(len(times or [0]))[key[0]]
        meshes = map(mesh_at, np.atleast_1d(frames).tolist())
        values = np.array([_at_nodes(mesh, name, points, label)[key[1:]] for mesh in meshes])
        return values if frames.ndim else values[0]

    variables, left_out = {}, {}
    for name in dict.fromkeys([*first.point_data, *first.cell_data]):
        if BOOKKEEPING.fullmatch(name):
            left_out[name] = "the mesh's own bookkeeping"
            continue
        shape = _at_nodes(first, name, points, label).shape
        variable = unread(["time", "point", "entry"], (len(times or [0]), *shape), partial(read, name), family=name)
        variable = variable if times else variable.isel(time=0)
        if shape[1] == 1:
            variables[name] = variable.isel(entry=0)
            continue
        labels = list("xyz"[: shape[1]]) if shape[1] in (len(axes), 3) else list(map(str, range(shape[1])))
        flat = {f"{name}_{axis}" for axis in "xyz" if axis not in axes and shape[1] > len(axes)}
        labels = axes if shape[1] == len(axes) else labels
        variables |= {
            key: each for key, each in components(name, variable, {"entry": labels}).items() if key not in flat
        }
    numbers = {name: np.ravel(each) for name, each in first.field_data.items() if name.lower() not in TIMES}
    variables |= {name: xr.Variable((), each[0]) for name, each in numbers.items() if each.size == 1}
    places: dict[str, Any] = {axis: ("point", points[:, "xyz".index(axis)]) for axis in axes}
    data = xr.Dataset(variables, places | ({"time": times} if times else {}))
    return Source(label, data, cells=_cells(first), left_out=left_out)


def _cells(mesh: Any) -> Int[np.ndarray, "cells nodes"]:
    """Those of the highest dimension. A mesh of bare points has each for a cell."""
    blocks = [mesh.cells[index].data for index in _solid(mesh)] or [np.arange(len(mesh.points))[:, None]]
    width = max(block.shape[1] for block in blocks)
    return np.vstack([np.pad(block, ((0, 0), (0, width - block.shape[1])), "edge") for block in blocks], dtype=np.int32)


def _solid(mesh: Any) -> list[int]:
    highest = max((block.dim for block in mesh.cells), default=0)
    return [at for at, block in enumerate(mesh.cells) if block.dim == highest and isinstance(block.data, np.ndarray)]


def _at_nodes(mesh: Any, name: str, points: np.ndarray, label: str) -> Float[np.ndarray, "points entries"]:
    if mesh.points.shape != points.shape or not np.allclose(mesh.points, points, 0, 1e-6 * np.ptp(points)):
        raise InputError(f"The mesh of {label} changes in time. Resample it on one mesh.")
    if name in mesh.point_data:
        return mesh.point_data[name].reshape(len(points), -1)
    if name not in mesh.cell_data:
        raise InputError(f"Some frames of {label} lack {name}. Choose what they share with --var.")
    total, count = np.zeros((len(points), mesh.cell_data[name][0][:1].size)), np.zeros((len(points), 1))
    for at in _solid(mesh):
        np.add.at(total, nodes := mesh.cells[at].data, mesh.cell_data[name][at].reshape(len(nodes), 1, -1))
        np.add.at(count, nodes, 1)
    return total / np.where(count, count, np.nan)


def _mesh(path: Path) -> Any:
    return _opened(path, path.stat().st_mtime_ns)


@lru_cache(1)  # as each field of a frame is read in turn
def _opened(path: Path, _version: int) -> Any:
    import meshio

    with path.open("rb") as file:
        start = file.read(4096)
    if (kind := re.search(rb'<VTKFile[^>]*type="(\w+)"', start)) and kind[1] != b"UnstructuredGrid":
        raise InputError(f"{path} is VTK's {kind[1].decode()}. Save it as an unstructured grid, in a .vtu file.")
    return _guarded(partial((meshio.vtu if kind else meshio.xdmf if b"<Xdmf" in start else meshio.vtk).read, path))


def _guarded(read: Callable[[], Any]) -> Any:
    """meshio warns by itself, and fails in ways of its own."""
    try:
        with redirect_stderr(StringIO()):
            return read()
    except FileNotFoundError:
        raise
    except Exception as error:
        raise OSError(f"as VTK or XDMF: {type(error).__name__} {error}") from None
