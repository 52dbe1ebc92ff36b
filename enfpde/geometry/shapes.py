"""The part of a box that a mesh fills: its holes, and how far each place is from their rims."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array
from scipy.spatial import Delaunay, KDTree

from enfpde.geometry.grid import Grid
from enfpde.geometry.regridding import regridding

WIDE = 2.2  # an empty ball that is a hole, against the mesh's usual ones
EVEN = 1.0  # the usual empty ball of a solver's mesh is smaller, against the spacing of its nodes. Stations' is not.
FEWEST_EVEN = 100  # nodes
RIM_SAMPLES = {2: 9, 3: 5}  # along each edge of a facet

SHAPE_FIELDS = ("distance to a hole", "share of a hole")

Points = Float[np.ndarray, "points axes"]


def shape_fields(mesh: Grid, grid: Grid) -> dict[str, Float[np.ndarray, "*space"]]:
    """Return what a model is told of a mesh's holes, as static fields on the grid that all meshes share."""
    distance = Shape.of(mesh, grid).distance(grid.coordinates).reshape(grid.shape)
    cell = np.max(np.ptp(grid.bounds, axis=1) / grid.shape)
    return dict(zip(SHAPE_FIELDS, (distance, np.clip(0.5 - distance / cell / 2, 0, 1)), strict=True))


def on_common_grid(
    static: Mapping[str, Float[np.ndarray, " nodes"]], mesh: Grid, grid: Grid, wanted: Collection[str]
) -> dict[str, Float[np.ndarray, "*space"]]:
    """Return a mesh's static fields on the grid, with its `SHAPE_FIELDS` if they are `wanted`."""
    moved = {name: (regridding(mesh, grid) @ values).reshape(grid.shape) for name, values in static.items()}
    return moved | (shape_fields(mesh, grid) if SHAPE_FIELDS[0] in wanted else {})


def has_holes(mesh: Grid, grid: Grid) -> bool:
    return Shape.of(mesh, grid).is_evident and bool((shape_fields(mesh, grid)[SHAPE_FIELDS[0]] < 0).any())


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh's cells say where it is. Without them, a hole is where its nodes leave a much wider gap than elsewhere.

    The walls of the box, whose `bounds` other meshes may share, are no rim. Distances are in the first axis' unit.
    """

    mesh: Grid
    bounds: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, mesh: Grid, within: Grid) -> "Shape":
        return cls(mesh, tuple((float(nodes.min()), float(nodes.max())) for nodes in within.axes.values()))

    @property
    def is_evident(self) -> bool:
        """Whether these are a solver's nodes. A gap between stations is no hole."""
        if not self.mesh.mesh or len(self.mesh.axes) == 1 or self.mesh.curved or len(self._nodes) < 4:
            return False
        return self._cells is not None or (len(self._nodes) >= FEWEST_EVEN and self._usual_ball < EVEN)

    def distance(self, at: Points) -> Float[np.ndarray, " points"]:
        """Return the distance to the nearest rim, which is negative in a hole.

        With no rim, it is the box's diagonal.
        """
        if len(self.mesh.axes) == 1 or not (~self._rim[1]).any():
            return np.full(len(at), np.linalg.norm(np.ptp(self.bounds, axis=1)))
        samples, on_wall = self._rim
        simplices = self._tiling.find_simplex(at)
        beyond_wall = on_wall[KDTree(samples).query(at)[1]]
        in_hole = ((simplices < 0) | self._void[simplices]) & ~beyond_wall
        return np.where(in_hole, -1, 1) * KDTree(samples[~on_wall]).query(at)[0]

    def is_void(self, at: Points) -> Bool[np.ndarray, " points"]:
        """Mark the places in a hole. One on a rim is in none, though the rim be drawn between other nodes."""
        return self.distance(at) < -0.25 * self._spacing[KDTree(self._nodes).query(at)[1]]

    def simplices(self) -> Int[np.ndarray, "simplices corners"]:
        """Triangles or tetrahedra that fill it, by the numbers of their nodes."""
        return self._tiling.simplices[~self._void]

    @property
    def _nodes(self) -> Points:
        return self.mesh.coordinates

    @property
    def _cells(self) -> Int[np.ndarray, "cells nodes"] | None:
        """Bare points, or the faces of a hull, fill nothing."""
        cells = self.mesh.cells
        return cells if cells is not None and cells.shape[1] > len(self.bounds) else None

    @cached_property
    def _tiling(self) -> Delaunay:
        """A triangulation of the nodes, and of corners so far off that they leave the nodes' hull as it is."""
        middle = np.mean(self.bounds, axis=1)
        extent = np.ptp(self.bounds, axis=1).max()
        corners = middle + 50 * extent * np.array(list(product((-1, 1), repeat=len(middle))))
        return Delaunay(np.vstack([self._nodes, corners]))

    @cached_property
    def _spacing(self) -> Float[np.ndarray, " nodes"]:
        ranks = range(2, min(len(self.mesh.axes) + 2, len(self._nodes) + 1))
        return KDTree(self._nodes).query(self._nodes, ranks)[0].mean(axis=1) + 1e-30

    @cached_property
    def _inner(self) -> Bool[np.ndarray, " simplices"]:
        return (self._tiling.simplices < len(self._nodes)).all(axis=1)

    @cached_property
    def _balls(self) -> Float[np.ndarray, " inner"]:
        """The radius of each simplex's empty ball, in spacings. A sliver's lies outside the box, and counts as none."""
        corners = self._nodes[simplices := self._tiling.simplices[self._inner]]
        edges = corners[:, 1:] - corners[:, :1]
        low, high = np.transpose(self.bounds)
        offsets = (np.linalg.pinv(edges, 1e-9) @ np.sum(edges**2, axis=2, keepdims=True) / 2)[..., 0]
        inside = np.all((low <= corners[:, 0] + offsets) & (corners[:, 0] + offsets <= high), axis=1)
        return inside * np.linalg.norm(offsets, axis=1) / self._spacing[simplices].mean(axis=1)

    @property
    def _usual_ball(self) -> float:
        return float(np.quantile(self._balls, 0.9)) if self._inner.any() else np.inf

    @cached_property
    def _void(self) -> Bool[np.ndarray, " simplices"]:
        void = ~self._inner
        cells = self._cells
        if cells is None:
            void[self._inner] = self._balls > WIDE * self._usual_ball
            return void
        # A simplex spans a hole if it joins nodes that are more than two cells apart.
        owners = np.repeat(np.arange(len(cells)), cells.shape[1])
        incidence = csr_array((np.ones(cells.size), (owners, cells.ravel())), (len(cells), len(self._nodes)))
        near = (linked := incidence.T @ incidence).tocsr() @ linked
        pairs = combinations(self._tiling.simplices[self._inner].T, 2)
        void[self._inner] = np.any([near.tocsr()[one, other] == 0 for one, other in pairs], axis=0)
        return void

    @cached_property
    def _rim(self) -> tuple[Points, Bool[np.ndarray, " points"]]:
        """Points on the facets between mesh and void, and which of them only follow a wall."""
        tiling = self._tiling
        dim = len(self.bounds)
        solid, opposite = np.nonzero(~self._void[:, None] & self._void[tiling.neighbors])
        facets = tiling.simplices[solid[:, None], (opposite[:, None] + 1 + np.arange(dim)) % (dim + 1)]
        steps = np.array(
            [each for each in product(range(RIM_SAMPLES[dim]), repeat=dim) if sum(each) == RIM_SAMPLES[dim] - 1]
        )
        samples = steps / (RIM_SAMPLES[dim] - 1) @ self._nodes[facets]
        to_walls = abs(self._nodes[facets].mean(axis=1)[..., None] - np.array(self.bounds)).min(axis=(1, 2))
        on_wall = to_walls < np.maximum(self._spacing[facets].mean(axis=1), np.median(self._spacing)) * max(
            self._usual_ball, 0.5
        )
        return samples.reshape(-1, dim), np.repeat(on_wall, len(steps))
