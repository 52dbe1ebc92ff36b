"""VTK's files, through VTK's own readers: the legacy format, and the serial, parallel and composite ones in XML."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from enfpde.data.extras import import_from_extra
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.meshes.series import Frame, source_of
from enfpde.data.readers.formats.meshes.snapshot import (
    CELLS,
    POINTS,
    Piece,
    Places,
    Snapshot,
    add_cell_values,
    join_pieces,
)
from enfpde.data.readers.formats.source import Source, require_short_axes
from enfpde.data.readers.times import exact_floats
from enfpde.messages.errors import InputError

SERIAL_SUFFIXES = {".vtk", ".vtu", ".vtp", ".vti", ".vtr", ".vts"}
INDEX_SUFFIXES = {".pvd", ".vtm", ".vtmb", ".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts"}  # of files that name others
TIME_NAMES = ("timevalue", "time")  # what field data calls a file's own time
GHOSTS = "vtkGhostType"
# This and the next two are bits of VTK's array of ghosts.
DUPLICATE = 1
HIDDEN_POINT = 2
HIDDEN_CELL = 32
CELL_COUNTS = ("NumberOfCells", "NumberOfVerts", "NumberOfLines", "NumberOfStrips", "NumberOfPolys")
# A pixel and a voxel, by their type, list their corners in another order than a quadrilateral and a hexahedron do.
CORNER_ORDERS = {8: [0, 1, 3, 2], 11: [0, 1, 3, 2, 4, 5, 7, 6]}


class DeclaredParts(NamedTuple):
    """What a serial file declares that it holds."""

    pieces: list[dict[str, int]]  # the numbers of points and cells in each
    arrays: list[str]


def read_vtk(path: Path, inventory: Inventory) -> list[Source]:
    return [source_of(path, [Frame(None, partial(_load, [path]))], inventory)]


def read_collection(path: Path, inventory: Inventory) -> list[Source]:
    """Return the series that a .pvd lists. Its files with one time are the pieces of one snapshot."""
    files = defaultdict(list)
    for entry in ElementTree.parse(path).iter("DataSet"):
        time = float(entry.attrib["timestep"]) if entry.get("timestep") else None
        files[time].append(path.parent / entry.attrib["file"])
    if None in files and len(files) > 1:
        raise InputError(f"{path} gives only some of its files a timestep. Give each one.")
    # A restart lists a file again, which must not count as a further piece.
    frames = [Frame(time, partial(_load, list(dict.fromkeys(paths)))) for time, paths in files.items()]
    return [source_of(path, frames, inventory)]


def members_of(path: Path) -> list[Path]:
    """Return the files that a collection, a composite file or a parallel file names."""
    if path.suffix.lower() not in INDEX_SUFFIXES:
        return []
    with path.open("rb") as file:
        # The raw bytes of any appended data are no XML.
        text, appended, _ = file.read().partition(b"<AppendedData")
    root = ElementTree.fromstring(text + b"</VTKFile>" if appended else text)
    names = (element.get("file") or element.get("Source") for element in root.iter())
    return [path.parent / name for name in names if name]


def _load(paths: Sequence[Path], inventory: Inventory) -> Snapshot:
    """Return the snapshot that some files make together, and enter what they hold in the inventory."""
    with _errors_raised(paths[0]):
        stock = [_stock_of(file) for path in paths for file in _serial_files(path)]
        declared = [name for each in stock for name in each.arrays]
        outputs = [_open(path, declared) for path in paths]
        datasets = [dataset for output in outputs for dataset in _datasets_in(output) if dataset.GetNumberOfPoints()]
        if not datasets:
            raise InputError(f"{paths[0]} holds no points.")
        if len(datasets) == 1 and (axes := _regular_axes(datasets[0])):
            snapshot = _on_grid(datasets[0], axes, inventory)
        else:
            snapshot = join_pieces([_piece(dataset) for dataset in datasets], inventory)

    # The headers of unstructured pieces state their sizes, which is a count that does not depend on their reading.
    pieces = [piece for each in stock for piece in each.pieces]
    if all(each.pieces for each in stock) and all("NumberOfPoints" in piece for piece in pieces):
        inventory.count(POINTS, sum(piece["NumberOfPoints"] for piece in pieces))
        inventory.count(CELLS, sum(piece.get(key, 0) for piece in pieces for key in CELL_COUNTS))
    else:
        inventory.count(POINTS, sum(dataset.GetNumberOfPoints() for dataset in datasets))
        inventory.count(CELLS, sum(dataset.GetNumberOfCells() for dataset in datasets))

    read = [name for each in datasets for data in (each.GetPointData(), each.GetCellData()) for name in _names_in(data)]
    inventory.list_arrays([*read, *declared])
    for name in read:
        if name == GHOSTS:
            inventory.use(name, "mask")
        elif name not in snapshot.arrays:
            snapshot.left_out[name] = "no numbers"
    if any(members_of(path) for path in paths):
        snapshot.left_out |= {name: "the parallel file does not list it" for name in declared if name not in read}
    for each in (*outputs, *datasets):
        _add_field_data(each.GetFieldData(), snapshot, inventory)
    return snapshot


def _vtk(module: str, needed_by: object = "A VTK file") -> Any:
    return import_from_extra(f"vtkmodules.{module}", "vtk", needed_by)


@contextmanager
def _errors_raised(path: Path) -> Iterator[None]:
    """Turn what VTK logs into an exception. Its readers otherwise go on, and return a part of a mesh or none."""
    core = _vtk("vtkCommonCore", f"The VTK file {path}")
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    usual_window = core.vtkOutputWindow.GetInstance()
    log = core.vtkStringOutputWindow()
    core.vtkOutputWindow.SetInstance(log)
    try:
        yield
    finally:
        core.vtkOutputWindow.SetInstance(usual_window)
        if logged := log.GetOutput().strip():
            cause = shorten(re.sub(r"(?m)^.*, line \d+$|vtk\w+ \(\w+\): ", "", logged), 200)
            raise InputError(f"{path} cannot be read by VTK ({cause}). Is it damaged, or cut short?")


def _serial_files(path: Path, within: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files that hold the values of a file, which may be that file itself."""
    if path.resolve() in within:
        raise InputError(f"{path} names itself as one of its pieces. Write it again.")
    if not (members := members_of(path)):
        yield path
    for member in members:
        yield from _serial_files(member, (*within, path.resolve()))


def _is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(5) == b"# vtk"


def _stock_of(path: Path) -> DeclaredParts:
    """Return what the headers of a serial file declare. A legacy file has none that could be read by themselves."""
    stock = DeclaredParts([], [])
    if _is_legacy(path):
        return stock
    parser = _vtk("vtkIOXMLParser").vtkXMLDataParser()
    parser.SetFileName(str(path))
    if not parser.Parse():
        raise OSError("it is no whole XML file")
    for piece in (each for mesh in _nested(parser.GetRootElement()) for each in _nested(mesh, "Piece")):
        sizes = {key: piece.GetAttribute(key) for key in ("NumberOfPoints", *CELL_COUNTS)}
        stock.pieces.append({key: int(size) for key, size in sizes.items() if size})
        arrays = [array for data in _nested(piece, "PointData", "CellData") for array in _nested(data)]
        stock.arrays.extend(filter(None, (array.GetAttribute("Name") for array in arrays)))
    return stock


def _nested(element: Any, *tags: str) -> list[Any]:
    children = map(element.GetNestedElement, range(element.GetNumberOfNestedElements()))
    return [child for child in children if not tags or child.GetName() in tags]


def _open(path: Path, declared: Sequence[str]) -> Any:
    """Return what VTK reads from a file. `declared` are the arrays that its pieces hold."""
    if _is_legacy(path):
        reader = _vtk("vtkIOLegacy").vtkGenericDataObjectReader()
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()  # or it would read only the first array of each kind
    elif path.suffix.lower() == ".pvtu":
        reader = _vtk("vtkIOXML").vtkXMLPUnstructuredGridReader()
        reader.SetFileName(str(path))
        reader.UpdateInformation()
        # FEniCS lists the cells' connectivity among their data, where VTK would look for it in vain.
        for name in {"connectivity", "offsets", "types"} - set(declared):
            reader.SetCellArrayStatus(name, 0)
    else:
        reader = _vtk("vtkIOXML").vtkXMLGenericDataObjectReader()
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutputDataObject(0)


def _datasets_in(output: Any) -> Iterator[Any]:
    if output is None or not output.IsA("vtkCompositeDataSet"):
        yield from [output] if output is not None and output.IsA("vtkDataSet") else []
        return
    blocks = output.NewIterator()
    blocks.InitTraversal()
    while not blocks.IsDoneWithTraversal():
        yield from _datasets_in(blocks.GetCurrentDataObject())
        blocks.GoToNextItem()


def _to_numpy(array: Any) -> np.ndarray:
    """Return a copy, which outlives VTK's own."""
    return np.array(_vtk("util.numpy_support").vtk_to_numpy(array))


def _names_in(data: Any) -> list[str]:
    return [data.GetAbstractArray(index).GetName() or "unnamed" for index in range(data.GetNumberOfArrays())]


def _numbers_in(data: Any) -> dict[str, Float[np.ndarray, "rows entries"]]:
    """Return the arrays that hold numbers. VTK gives None for any other."""
    arrays = {name: data.GetArray(index) for index, name in enumerate(_names_in(data))}
    return {
        name: _to_numpy(array).reshape(-1, array.GetNumberOfComponents())
        for name, array in arrays.items()
        if array is not None
    }


def _values_in(data: Any, count: int, hidden: int) -> tuple[dict[str, np.ndarray], Bool[np.ndarray, " rows"]]:
    """Return the arrays of points or of cells, with gaps at those that are `hidden`, and which are ghosts."""
    arrays = _numbers_in(data)
    flags = arrays.pop(GHOSTS, np.zeros((count, 1))).astype(np.uint8)
    if np.any(is_hidden := flags & hidden):
        arrays = {name: np.where(is_hidden, np.nan, values) for name, values in arrays.items()}
    return arrays, (flags[:, 0] & (DUPLICATE | hidden)) > 0


def _add_field_data(data: Any, snapshot: Snapshot, inventory: Inventory) -> None:
    """Add the numbers that describe a whole snapshot, of which one may be its time."""
    numbers = _numbers_in(data)
    inventory.list_arrays(names := _names_in(data))
    for name in names:
        if name not in numbers or numbers[name].size != 1:
            snapshot.left_out[name] = "field data that is no single number"
        elif name.lower() in TIME_NAMES:
            snapshot.time = float(exact_floats(numbers[name]).item())
            inventory.use(name, "time")
        else:
            snapshot.numbers[name] = float(exact_floats(numbers[name]).item())


def _piece(dataset: Any) -> Piece:
    converter = _vtk("vtkFiltersCore").vtkAppendFilter()  # which makes any kind of dataset an unstructured grid
    converter.AddInputData(dataset)
    converter.Update()
    mesh = converter.GetOutput()
    corners: np.ndarray = np.zeros(0, int)
    offsets: np.ndarray = np.zeros(1, int)
    dimensions = np.zeros(mesh.GetNumberOfCells(), int)
    if len(dimensions):
        corners = _to_numpy(mesh.GetCells().GetConnectivityArray())
        offsets = _to_numpy(mesh.GetCells().GetOffsetsArray())
        types = np.fromiter(map(mesh.GetCellType, range(len(dimensions))), int)
        for cell_type, first in zip(*np.unique(types, return_index=True), strict=True):
            dimensions[types == cell_type] = mesh.GetCell(first).GetCellDimension()
            if order := CORNER_ORDERS.get(cell_type):
                starts = offsets[:-1][types == cell_type, None]
                corners[starts + np.arange(len(order))] = corners[starts + order]
    points = _to_numpy(mesh.GetPoints().GetData())
    point_data, ghost_points = _values_in(dataset.GetPointData(), len(points), HIDDEN_POINT)
    cell_data, ghost_cells = _values_in(dataset.GetCellData(), len(dimensions), HIDDEN_CELL)
    return Piece(points, corners, offsets, dimensions, ghost_points, ghost_cells, point_data, cell_data)


def _regular_axes(dataset: Any) -> dict[str, Float[np.ndarray, " nodes"]]:
    """Return the nodes along z, y and x, as the values are stored, of a grid that follows those axes. Else none."""
    if dataset.IsA("vtkRectilinearGrid"):
        nodes = {axis: _to_numpy(getattr(dataset, f"Get{axis.upper()}Coordinates")()) for axis in "zyx"}
    elif dataset.IsA("vtkImageData") and dataset.GetDirectionMatrix().IsIdentity():
        require_short_axes(dataset.GetDimensions())
        extents = np.reshape(dataset.GetExtent(), (3, 2))
        along = zip("xyz", dataset.GetOrigin(), dataset.GetSpacing(), extents, strict=True)
        nodes = {axis: origin + step * np.arange(first, last + 1) for axis, origin, step, (first, last) in along}
    else:
        return {}
    return {axis: nodes[axis] for axis in "zyx" if len(nodes[axis]) > 1}


def _on_grid(dataset: Any, axes: dict[str, Float[np.ndarray, " nodes"]], inventory: Inventory) -> Snapshot:
    """Return a regular grid. If all its values lie on cells, their centres are its points."""
    node_shape = [len(nodes) for nodes in axes.values()]
    cell_shape = [length - 1 for length in node_shape]
    point_data, _ = _values_in(dataset.GetPointData(), prod(node_shape), HIDDEN_POINT)
    cell_data, _ = _values_in(dataset.GetCellData(), prod(cell_shape), HIDDEN_CELL)
    inventory.keep(POINTS, prod(node_shape))
    inventory.keep(CELLS, prod(cell_shape))
    if cell_data and not point_data:
        axes = {axis: (nodes[1:] + nodes[:-1]) / 2 for axis, nodes in axes.items()}
        point_data = cell_data
        cell_data = {}
    sizes = {axis: len(nodes) for axis, nodes in axes.items()}
    places = Places({axis: xr.Variable(axis, axes[axis]) for axis in sorted(axes)}, sizes)
    snapshot = Snapshot(places, {name: values.reshape(*sizes.values(), -1) for name, values in point_data.items()})
    for name, values in cell_data.items():
        values = values.reshape(*cell_shape, -1).astype(np.float32)
        for axis, length in enumerate(node_shape):
            before, after = (values.take(np.arange(length) + side, axis, mode="clip") for side in (-1, 0))
            values = (np.fmin(before, after) + np.fmax(before, after)) / 2  # which passes over a gap
        add_cell_values(snapshot, name, values)
    return snapshot
