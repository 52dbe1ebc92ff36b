"""The pieces of a mesh at one time, joined into one mesh with all values on its nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from enfpde.data.readers.formats.inventory import Inventory

POINTS = "mesh points"
CELLS = "mesh cells"
FLAT = 1e-9  # an axis along which a mesh extends less than this share of its size is none of its axes
ROUNDING = 1e-14  # of a mesh's coordinates, which each process of a solver may work out for itself
BROUGHT_TO_NODES = "Values on cells are brought to the nodes, as the mean of the cells around each."


class Piece(NamedTuple):
    """A part of a mesh, as its file holds it. Cell i has the points connectivity[offsets[i] : offsets[i + 1]]."""

    points: Float[np.ndarray, "points 3"]
    connectivity: Int[np.ndarray, " corners"]
    offsets: Int[np.ndarray, " cells+1"]
    dimensions: Int[np.ndarray, " cells"]
    ghost_points: Bool[np.ndarray, " points"]  # which are copies of another piece's, and may be out of date
    ghost_cells: Bool[np.ndarray, " cells"]
    point_data: dict[str, Float[np.ndarray, "points entries"]]
    cell_data: dict[str, Float[np.ndarray, "cells entries"]]


@dataclass(frozen=True, eq=False)
class Places:
    """Where the values of a snapshot lie: on the nodes of a mesh, or along the axes of a regular grid."""

    coordinates: dict[str, xr.Variable]
    sizes: dict[str, int]
    cells: Int[np.ndarray, "cells nodes"] | None = None  # of a mesh. A cell with fewer nodes repeats its last.

    def is_same(self, other: "Places") -> bool:
        """Return whether both have the same points, but for rounding."""
        if self.sizes != other.sizes or self.coordinates.keys() != other.coordinates.keys():
            return False
        pairs = ((nodes.values, other.coordinates[axis].values) for axis, nodes in self.coordinates.items())
        return self is other or all(np.allclose(own, theirs, 0, 1e-6 * np.ptp(own)) for own, theirs in pairs)


@dataclass
class Snapshot:
    places: Places
    arrays: dict[str, Float[np.ndarray, "*space entries"]]
    numbers: dict[str, float] = field(default_factory=dict)  # which describe the whole of it
    time: float | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class _Joined(NamedTuple):
    """A joined mesh, with what tells which points and cells of its pieces give each node its value."""

    places: Places
    from_points: csr_array
    from_cells: csr_array
    losses: dict[tuple[str, str], int]


# The frames of a series share their mesh, so it is joined once and held once.
_LAST_JOINED: dict[bytes, _Joined] = {}
_PLACES: WeakValueDictionary[bytes, Places] = WeakValueDictionary()


def join_pieces(pieces: Sequence[Piece], inventory: Inventory) -> Snapshot:
    """Return the snapshot that the pieces make. Points at one place become one node."""
    digest = geometry_digest(pieces)
    if digest not in _LAST_JOINED:
        _LAST_JOINED.clear()
        _LAST_JOINED[digest] = _join(pieces)
    joined = _LAST_JOINED[digest]
    inventory.keep(POINTS, joined.from_points.shape[0])
    inventory.keep(CELLS, int(np.count_nonzero(joined.from_cells.sum(axis=0))))
    for (what, reason), count in joined.losses.items():
        inventory.lose(what, reason, count)

    snapshot = Snapshot(_PLACES.setdefault(digest, joined.places), {})
    for name in dict.fromkeys(name for piece in pieces for name in piece.point_data):
        values = _stack([piece.point_data.get(name) for piece in pieces], [len(piece.points) for piece in pieces])
        snapshot.arrays[name] = _mean(joined.from_points, values)
    for name in dict.fromkeys(name for piece in pieces for name in piece.cell_data):
        values = _stack([piece.cell_data.get(name) for piece in pieces], [len(piece.dimensions) for piece in pieces])
        add_cell_values(snapshot, name, _mean(joined.from_cells, values))
    return snapshot


def add_cell_values(snapshot: Snapshot, name: str, at_nodes: Float[np.ndarray, "*space entries"]) -> None:
    """Add an array of the cells that has been brought to the nodes, unless the nodes have their own of that name."""
    if name in snapshot.arrays:
        snapshot.left_out[f"{name} on cells"] = "the nodes have values of the same name"
    else:
        snapshot.arrays[name] = at_nodes
        snapshot.notes = [BROUGHT_TO_NODES]


def geometry_digest(pieces: Sequence[Piece]) -> bytes:
    digest = sha256()
    for piece in pieces:
        for array in (piece.points, piece.connectivity, piece.offsets, piece.ghost_points, piece.ghost_cells):
            digest.update(array.tobytes())
    return digest.digest()


def _join(pieces: Sequence[Piece]) -> _Joined:
    points = np.concatenate([piece.points for piece in pieces])
    first_points = np.cumsum([0, *(len(piece.points) for piece in pieces)])
    corners = np.concatenate([piece.connectivity + first for piece, first in zip(pieces, first_points, strict=False)])
    lengths = np.concatenate([np.diff(piece.offsets) for piece in pieces])
    dimensions = np.concatenate([piece.dimensions for piece in pieces])
    is_ghost_cell = np.concatenate([piece.ghost_cells for piece in pieces])
    if len(corners) and not 0 <= corners.min() <= corners.max() < len(points):
        raise ValueError("a cell names a point that the mesh does not have")
    cell_of_corner = np.repeat(np.arange(len(lengths)), lengths)

    def points_of(cells: Bool[np.ndarray, " cells"]) -> Bool[np.ndarray, " points"]:
        return np.bincount(corners[cells[cell_of_corner]], minlength=len(points)) > 0

    is_real_cell = ~is_ghost_cell & (lengths > 0)
    is_solid = is_real_cell & (dimensions == dimensions[is_real_cell].max(initial=0))
    is_real_point = points_of(is_real_cell) | ~points_of(is_ghost_cell)
    real = np.flatnonzero(is_real_point)
    node_of_point = np.full(len(points), -1)
    node_of_point[real] = _place_numbers(points[real])
    count = node_of_point.max() + 1
    nodes = np.zeros((count, 3), points.dtype)
    nodes[node_of_point[real]] = points[real]

    # A copy from another piece or from a boundary gives its value only to a node that has no better.
    is_original = points_of(is_solid) & ~np.concatenate([piece.ghost_points for piece in pieces])
    has_original = np.bincount(node_of_point[is_original], minlength=count) > 0
    giving = real[is_original[real] | ~has_original[node_of_point[real]]]
    in_solid = is_solid[cell_of_corner]
    solid_nodes = node_of_point[corners[in_solid]]

    axes = {axis: along for axis, along in zip("xyz", nodes.T, strict=True) if _extends(along, nodes)}
    coordinates = {axis: xr.Variable("point", along) for axis, along in axes.items()}
    losses = {
        (POINTS, "only ghost cells have them"): len(points) - len(real),
        (POINTS, "joined with another at the same place"): len(real) - count,
        (CELLS, "ghosts, or empty"): int(np.count_nonzero(~is_real_cell)),
        (CELLS, "of a lower dimension, as on a boundary"): int(np.count_nonzero(is_real_cell & ~is_solid)),
    }
    return _Joined(
        Places(coordinates, {"point": count}, _cell_table(solid_nodes, lengths[is_solid], count)),
        _incidence(node_of_point[giving], giving, (count, len(points))),
        _incidence(solid_nodes, cell_of_corner[in_solid], (count, len(lengths))),
        losses,
    )


def _place_numbers(points: Float[np.ndarray, "points 3"]) -> Int[np.ndarray, " points"]:
    """Return the number of each point's place, in the order in which the places first appear."""
    tolerance = ROUNDING * np.nanmax(abs(points), initial=0)
    ranks = {}
    for axis, along in enumerate(points.T):
        distinct, inverse = np.unique(along, return_inverse=True)
        is_same_as_last = np.diff(distinct, prepend=-np.inf) <= tolerance
        ranks[axis] = np.cumsum(~is_same_as_last)[inverse]
    return pd.DataFrame(ranks).groupby(list(ranks), sort=False).ngroup().to_numpy()


def _extends(along: Float[np.ndarray, " nodes"], nodes: Float[np.ndarray, "nodes 3"]) -> bool:
    return bool(np.ptp(along) > FLAT * np.ptp(nodes))


def _cell_table(
    nodes: Int[np.ndarray, " corners"], lengths: Int[np.ndarray, " cells"], node_count: int
) -> Int[np.ndarray, "cells nodes"]:
    """Return a row of nodes for each cell. A mesh of bare points has each for a cell."""
    if not len(lengths):
        return np.arange(node_count, dtype=np.int32)[:, None]
    starts = np.cumsum(lengths) - lengths
    columns = [nodes[starts + np.minimum(column, lengths - 1)].astype(np.int32) for column in range(lengths.max())]
    return np.column_stack(columns)


def _incidence(
    rows: Int[np.ndarray, " pairs"], columns: Int[np.ndarray, " pairs"], shape: tuple[int, int]
) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _stack(parts: Sequence[np.ndarray | None], lengths: Sequence[int]) -> Float[np.ndarray, "rows entries"]:
    """Return one array of all pieces, with gaps for those that lack it."""
    entries = max(part.shape[1] for part in parts if part is not None)
    filled = (
        np.full((length, entries), np.nan) if part is None else part
        for part, length in zip(parts, lengths, strict=True)
    )
    return np.concatenate(list(filled), dtype=float)


def _mean(incidence: csr_array, values: Float[np.ndarray, "rows entries"]) -> Float[np.ndarray, "nodes entries"]:
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore", over="ignore"):  # a node with no value becomes a gap
        return ((incidence @ np.where(known, values, 0)) / (incidence @ known.astype(float))).astype(np.float32)
