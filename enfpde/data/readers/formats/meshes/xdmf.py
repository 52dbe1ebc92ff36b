"""XDMF files of unstructured meshes, as FEniCS, DOLFINx and meshio write them.

VTK's readers of XDMF can crash the process, and meshio's takes only one temporal collection. The file is a short
list of arrays in XML, so it is read here.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import h5py
import numpy as np
from jaxtyping import Int

from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.meshes.series import Frame, source_of
from enfpde.data.readers.formats.meshes.snapshot import CELLS, POINTS, Piece, Snapshot, geometry_digest, join_pieces
from enfpde.data.readers.formats.source import Source
from enfpde.messages.errors import InputError

SUFFIXES = {".xdmf", ".xmf"}

Topology = tuple[Int[np.ndarray, " corners"], Int[np.ndarray, " cells+1"], Int[np.ndarray, " cells"]]


def read_xdmf(path: Path, inventory: Inventory) -> list[Source]:
    """Return a series, in which the grids with one time make a snapshot, whichever collections they are in."""
    document = _Document(path)
    inventory.list_arrays(_name(attribute) for attribute in document.root.iter("Attribute"))
    grids = defaultdict(list)
    for time, grid in document.uniform_grids(document.root.findall("Domain/Grid"), None):
        grids[time].append(grid)
    timeless = grids.pop(None, []) if len(grids) > 1 else []
    source = source_of(path, [Frame(time, partial(document.load, own)) for time, own in grids.items()], inventory)
    for name in (_name(attribute) for grid in timeless for attribute in grid.findall("Attribute")):
        if name not in source.origins():
            source.left_out[name] = "its grid has no time, unlike the others"
    return [source]


def members_of(path: Path) -> list[Path]:
    """Return the HDF5 files that an XDMF file takes its values from."""
    items = ElementTree.parse(path).iter("DataItem") if path.suffix.lower() in SUFFIXES else ()
    names = {_hdf5_address(item)[0] for item in items if item.get("Format") == "HDF"}
    return [path.parent / name for name in sorted(names)]


class _Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = ElementTree.parse(path).getroot()

    def uniform_grids(self, grids: Sequence[Element], time: float | None) -> Iterator[tuple[float | None, Element]]:
        """Yield each grid that is no collection, with its own time or else that of the collection around it."""
        for grid in grids:
            stated = grid.find("Time")
            own_time = float(stated.attrib["Value"]) if stated is not None and "Value" in stated.attrib else time
            if not (members := grid.findall("Grid")):
                yield own_time, grid
            elif stated is not None and stated.get("TimeType") == "List":
                for member, listed_time in zip(members, self._values(stated).ravel().tolist(), strict=True):
                    yield from self.uniform_grids([member], listed_time)
            elif grid.get("CollectionType") == "Temporal" and members[0].find(".//Time[@Value]") is None:
                raise InputError(f"{self.path} has a temporal collection whose grids state no time. Give each a Time.")
            else:
                yield from self.uniform_grids(members, own_time)

    def load(self, grids: Sequence[Element], inventory: Inventory) -> Snapshot:
        pieces: dict[bytes, Piece] = {}
        left_out = {}
        for grid in grids:
            piece = self._mesh(grid)
            if (digest := geometry_digest([piece])) not in pieces:
                stated_cells = self._part(grid, "Topology").get("NumberOfElements", len(piece.dimensions))
                inventory.count(POINTS, len(piece.points))
                inventory.count(CELLS, int(stated_cells))
            piece = pieces.setdefault(digest, piece)
            for attribute in grid.findall("Attribute"):
                centre = attribute.get("Center", "Node")
                if attribute.get("ItemType") == "FiniteElementFunction":
                    left_out[_name(attribute)] = "it is a checkpoint of coefficients. Save the function with write"
                elif centre == "Node":
                    piece.point_data[_name(attribute)] = self._rows(attribute, len(piece.points))
                elif centre == "Cell":
                    piece.cell_data[_name(attribute)] = self._rows(attribute, len(piece.dimensions))
                else:
                    left_out[_name(attribute)] = f"its values lie on neither nodes nor cells ({centre})"
        snapshot = join_pieces(list(pieces.values()), inventory)
        snapshot.left_out |= left_out
        return snapshot

    def _mesh(self, grid: Element) -> Piece:
        corners, offsets, dimensions = self._topology(self._part(grid, "Topology"))
        geometry = self._part(grid, "Geometry")
        kind = geometry.get("GeometryType", geometry.get("Type", "XYZ"))
        if kind not in ("X", "XY", "XYZ"):
            raise InputError(f"{self.path} gives its points as {kind}, which is not read. Save it as a .vtu.")
        points = np.pad(self._values(geometry).reshape(-1, len(kind)), ((0, 0), (0, 3 - len(kind))))
        no_ghosts = np.zeros(len(points), bool), np.zeros(len(dimensions), bool)
        return Piece(points, corners, offsets, dimensions, *no_ghosts, {}, {})

    def _topology(self, topology: Element) -> Topology:
        from meshio import CellBlock, ReadError
        from meshio.xdmf.common import translate_mixed_cells, xdmf_to_meshio_type

        kind = topology.get("TopologyType", topology.get("Type", "")).capitalize()
        if kind not in ("Mixed", *xdmf_to_meshio_type):
            raise InputError(f"{self.path} has a topology of the type {kind}, which is not read. Save it as a .vtu.")
        table = self._values(topology).astype(int)
        if kind == "Mixed":
            try:
                blocks = translate_mixed_cells(table.ravel())
            except ReadError as error:
                raise ValueError(error) from None
        else:
            count = int(topology.get("NumberOfElements", len(table)))
            blocks = [CellBlock(xdmf_to_meshio_type[kind], table.reshape(count, -1))]
        corners = np.concatenate([block.data.ravel() for block in blocks]) - int(topology.get("BaseOffset", 0))
        counts = [len(block) for block in blocks]
        lengths = np.repeat([block.data.shape[1] for block in blocks], counts)
        return corners, np.append(0, np.cumsum(lengths)), np.repeat([block.dim for block in blocks], counts)

    def _part(self, grid: Element, tag: str) -> Element:
        """Return a grid's Topology or Geometry, which may stand in another grid."""
        candidates = list(grid)
        for child in grid:
            pointer = re.fullmatch(r"xpointer\((.*)\)", child.get("xpointer", "")) or [None, child.get("Reference")]
            if pointer[1]:
                candidates += self._follow(pointer[1])
        for candidate in candidates:
            if candidate.tag == tag and "Reference" not in candidate.attrib:
                return candidate
        raise InputError(f"The grid {grid.get('Name', '')} of {self.path} has no {tag}. Write the mesh into the file.")

    def _follow(self, xpath: str) -> list[Element]:
        """Return the elements at a path, first ones first. ElementTree knows too little of XPath for its last tests."""
        xpath = re.sub(r"\[self::[^]]*\]|\[1\]", "", xpath)
        return self.root.findall("." + xpath.removeprefix("/Xdmf"))

    def _rows(self, attribute: Element, count: int) -> np.ndarray:
        values = self._values(attribute)
        if len(values) != count and (values.ndim > 1 or values.size % count):
            raise InputError(
                f"{_name(attribute)} has {len(values):,} values in {self.path}, where the mesh has room for {count:,}. "
                "Interpolate it to the mesh's own nodes before it is written."
            )
        return values.reshape(count, -1)

    def _values(self, parent: Element) -> np.ndarray:
        item = parent.findall("DataItem")[0]
        if item.get("ItemType", "Uniform") != "Uniform" or "Reference" in item.attrib:
            raise InputError(
                f"{self.path} has arrays that are made from others, which are not read. Save it as a .vtu."
            )
        text = (item.text or "").strip()
        if item.get("Format") == "HDF":
            file_name, array_name = _hdf5_address(item)
            with h5py.File(self.path.parent / file_name) as file:
                return file[array_name][()]
        shape = [int(length) for length in item.attrib["Dimensions"].split()]
        if item.get("Format") != "Binary":
            return np.array(text.split(), float).reshape(shape)
        order = {"Big": ">", "Little": "<"}.get(item.get("Endian", ""), "=")
        letter = {"Float": "f", "Int": "i", "UInt": "u"}[item.get("NumberType", item.get("DataType", "Float"))]
        dtype = np.dtype(order + letter + item.get("Precision", "4"))
        return np.fromfile(self.path.parent / text, dtype, np.prod(shape), offset=int(item.get("Seek", 0))).reshape(
            shape
        )


def _hdf5_address(item: Element) -> tuple[str, str]:
    file_name, _, array_name = (item.text or "").strip().rpartition(":")
    return file_name, array_name


def _name(attribute: Element) -> str:
    return attribute.get("Name", "unnamed")
