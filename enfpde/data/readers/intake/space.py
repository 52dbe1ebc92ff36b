"""A file's coordinates as a grid of ascending axes, and the geometry that they show."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry import longitudes
from enfpde.geometry.grid import Grid
from enfpde.geometry.outlines import GEOMETRIES, geometry_with
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

WIDEST_MESH_GAP = 45  # degrees of longitude with no point, in a mesh that still goes round the globe


@dataclass(frozen=True, eq=False)
class Space:
    grid: Grid
    order: tuple[Int[np.ndarray, "_"], ...]  # for each of the grid's dimensions, the file's indices of its nodes
    signed_longitudes: bool
    units: Mapping[str, str]  # of the axes that are lengths

    def arrange(self, values: Float[np.ndarray, "frames *space"]) -> Float[np.ndarray, "frames *space"]:
        values = values.reshape(len(values), -1) if self.grid.mesh else values
        for axis, indices in enumerate(self.order, 1):
            values = values.take(indices, axis)
        return values


def space_of(
    axes: dict[str, Float[np.ndarray, "_"]],
    units: Mapping[str, str],
    mesh: bool,
    geometry: str | None,
    cells: Int[np.ndarray, "cells nodes"] | None,
) -> Space:
    """Return the grid of some axes, with the order of its nodes in the file.

    Which lengths are periodic is left to `seams`. A mesh is not checked, as it may be a part of a larger one.
    """
    known = {axis: abs(nodes) < 1e30 for axis, nodes in axes.items()}
    usable = np.flatnonzero(np.logical_and.reduce(list(known.values()))) if mesh else None
    if usable is not None and len(usable):
        axes = {axis: nodes[usable] for axis, nodes in axes.items()}
        cells = cells if np.all([*known.values()]) else None
    elif faulty := [axis for axis in axes if not known[axis].all()]:
        raise InputError(f"Some values of {faulty[0]} are missing. Every node of a grid needs its coordinate.")
    signed = longitudes.are_signed(axes)
    goes_round = False
    if "lon" in axes:
        if np.any(abs(axes["lat"]) > 90.001):
            raise InputError(
                f"Some latitudes are beyond ±90°. If the axes are not degrees, name them x,y with {Option.DIMS}."
            )
        stated = GEOMETRIES[geometry].periodic if geometry else ("lon",) if "r" in axes else None
        goes_round = _goes_round(axes["lon"], mesh) if stated is None else "lon" in stated
        lon = _within_a_turn(axes["lon"]) if goes_round else _unbroken(axes["lon"])
        axes = axes | {"lon": lon, "lat": np.clip(axes["lat"], -90, 90)}
    periodic = ("lon",) * goes_round
    geometry = geometry or geometry_with(axes, periodic)
    if usable is not None:
        return Space(Grid(geometry, axes, True, periodic, cells), (usable,), signed, units)
    ascending = {axis: np.unique(nodes, return_index=True) for axis, nodes in axes.items()}
    grid = Grid(geometry, {axis: nodes for axis, (nodes, _) in ascending.items()}, periodic=periodic)
    return Space(grid.checked(), tuple(indices for _, indices in ascending.values()), signed, units)


def without_flat_axes(mesh: Grid, stated: str | None) -> Grid:
    """Drop the axes that have one value, such as the z of a plane mesh, if the others make a box."""
    axes = {axis: nodes for axis, nodes in mesh.axes.items() if np.ptp(nodes) > 0}
    geometry = stated or geometry_with(axes, mesh.periodic)
    if len(axes) < len(mesh.axes) and tuple(axes) in GEOMETRIES[geometry].axes:
        return replace(mesh, geometry=geometry, axes=axes)
    return mesh


def default_nodes(axis: str, size: int) -> Float[np.ndarray, " size"]:
    """Return nodes for an axis that has no values: indices, or even steps over the globe."""
    centres = (np.arange(size) + 0.5) / size
    return {"lon": np.arange(size) * 360 / size, "lat": 180 * centres - 90, "r": centres}.get(
        axis, np.arange(size) * 1.0
    )


def same_grid(one: Grid, other: Grid) -> bool:
    """Up to the rounding that differs from file to file."""
    if (one.mesh, list(one.axes), one.shape) != (other.mesh, list(other.axes), other.shape):
        return False
    return all(np.allclose(nodes, other.axes[axis], 0, 1e-2 * _spacing(nodes)) for axis, nodes in one.axes.items())


def _spacing(nodes: Float[np.ndarray, " nodes"]) -> float:
    return float(np.ptp(nodes) / len(nodes))


def _within_a_turn(lon: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """Rounded, so that a seam which is stored twice comes out the same."""
    return np.round(lon % 360, 9) % 360


def _gaps(lon: Float[np.ndarray, " nodes"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct longitudes, each with the gap to its west."""
    distinct = np.unique(_within_a_turn(lon))
    return distinct, np.diff(distinct, prepend=distinct[-1] - 360)


def _goes_round(lon: Float[np.ndarray, " nodes"], mesh: bool) -> bool:
    gaps = _gaps(lon)[1]
    return bool(gaps.max() <= (WIDEST_MESH_GAP if mesh else 1.5 * np.median(gaps)))


def _unbroken(lon: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
    """Return a region's longitudes so that they ascend from its western edge, also across the file's seam."""
    distinct, gaps = _gaps(lon)
    west = lon[np.argmax(_within_a_turn(lon) == distinct[np.argmax(gaps)])]
    unbroken = lon - 360 * np.floor((lon - west) / 360 + 1e-9)
    return unbroken - 360 * (unbroken.max() > 360)
