"""The nodes on which a dataset's fields are stored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.geometry.outlines import GEOMETRIES, require_geometry
from enfpde.messages.errors import InputError

UNITS = {"lon": "degrees_east", "lat": "degrees_north"}
NATURAL_ENDS = {"lat": (-90.0, 90.0), "r": (0.0, 1.0)}

Coordinates = Float[np.ndarray, "points axes"]


@dataclass(frozen=True, eq=False)
class Grid:
    """A product of ascending axes, whose points are numbered in C order. In a mesh, each axis lists all points.

    Args:
        geometry: "plane" or "torus" with the axes x and y, "box" with any of x, y and z, "sphere" with lon and lat in
            degrees, or "ball" with lon, lat and r. A "plane" with lon and lat is a regional map, and a "box" may add z.
        axes: The nodes along each, by name.
        mesh: Whether the points are scattered.
        periodic: The axes of a box whose ends join. The others have walls.
        cells: Those of a mesh, if known, which show where it has holes. Each row has the numbers of one cell's nodes,
            in VTK's order, and a shorter row repeats its last.

    Example:
        >>> channel = enfpde.Grid("box", {"x": np.arange(8) / 8, "y": np.linspace(0, 1, 5)}, periodic=("x",))
        >>> channel.shape, channel.coordinates.shape
        ((8, 5), (40, 2))
    """

    geometry: str
    axes: dict[str, Float[np.ndarray, "_"]]
    mesh: bool = False
    periodic: tuple[str, ...] = ()
    cells: Int[np.ndarray, "cells nodes"] | None = None

    def __post_init__(self) -> None:
        require_geometry(self.geometry)
        own = GEOMETRIES[self.geometry].periodic
        object.__setattr__(self, "periodic", tuple(self.periodic if own is None else own))

    @property
    def dimensions(self) -> tuple[str, ...]:
        return ("point",) if self.mesh else tuple(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(nodes) for nodes in self.axes.values())[: len(self.dimensions)]

    @property
    def regional(self) -> bool:
        return "lon" in self.axes and not self.curved

    @property
    def curved(self) -> bool:
        return GEOMETRIES[self.geometry].curved

    @property
    def title(self) -> str:
        if self.geometry == "box":
            kinds = (f"{axis} {'periodic' if axis in self.periodic else 'walled'}" for axis in self.axes)
            return f"box ({', '.join(kinds)})"
        return self.geometry + " (a regional map)" * self.regional

    @property
    def own_periodic(self) -> list[str]:
        """The periodic axes that the geometry's name does not tell."""
        return list(self.periodic) * (GEOMETRIES[self.geometry].periodic is None)

    def attributes(self, axis: str, lengths: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return an axis' attributes, by the CF conventions. `lengths` has the units of those that are no angles."""
        units = {**(lengths or {}), **UNITS}
        return {"units": units[axis]} if axis in units and axis in self.axes else {}

    def usual_symmetry(self, vectors: bool) -> str:
        """Return the symmetry that measured data is taken to have.

        `vectors` to the east and north single out an axis.
        """
        symmetry = GEOMETRIES[self.geometry].symmetry
        return "axial" if vectors and symmetry == "so3" else symmetry

    @cached_property
    def coordinates(self) -> Float[np.ndarray, "points axes"]:
        columns = list(self.axes.values()) if self.mesh else np.meshgrid(*self.axes.values(), indexing="ij")
        return np.stack(columns, axis=-1).reshape(-1, len(self.axes))

    @cached_property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple((float(edges[0]), float(edges[-1])) for edges in map(self.edges, self.axes))

    @cached_property
    def weights(self) -> Float[np.ndarray, " points"]:
        """Cell areas or volumes, scaled to a mean of one. The points of a mesh all count the same."""
        return self._cell_sizes({"lat": _sine, "r": lambda r: r**3})

    @cached_property
    def fitting_weights(self) -> Float[np.ndarray, " points"]:
        """Undo the crowding towards the poles, which would break a rotation symmetry, but count all levels alike."""
        return self._cell_sizes({"lat": _sine, "r": _numbers, "z": _numbers})

    def checked(self) -> "Grid":
        if tuple(self.axes) not in (allowed := GEOMETRIES[self.geometry].axes):
            choices = " or ".join(", ".join(axes) for axes in allowed)
            raise InputError(f"The {self.geometry} has the axes {choices}, not {', '.join(self.axes)}.")
        for axis in self.periodic:
            if axis not in self.axes or axis == "lat":
                raise InputError(f"{axis} cannot be periodic. The axes are {', '.join(self.axes)}.")
        for axis, nodes in self.axes.items():
            if len(np.unique(nodes)) < 2:
                raise InputError(f"There is only one {axis}. A field needs points that spread along each of its axes.")
            if not (self.mesh or np.all(np.diff(nodes) > 0)):
                raise InputError(f"The values of {axis} must ascend.")
        return self

    def thinned(self, points: int) -> tuple["Grid", Int[np.ndarray, " kept"]]:
        """Return at most so many of its points, and their numbers. A regular grid stays regular, as kernels need."""
        numbers = np.arange(len(self.coordinates))
        if self.mesh:
            kept = np.sort(np.random.default_rng(0).permutation(numbers)[:points])
            return replace(self, axes={axis: nodes[kept] for axis, nodes in self.axes.items()}, cells=None), kept
        strides = np.ones(len(self.shape), int)
        while (counts := -(-np.array(self.shape) // strides)).prod() > points and counts.max() > 3:
            strides[counts.argmax()] += 1
        chosen = [
            np.arange((size - 1) % stride // 2, size, stride) for size, stride in zip(self.shape, strides, strict=True)
        ]
        axes = {axis: nodes[kept] for (axis, nodes), kept in zip(self.axes.items(), chosen, strict=True)}
        return replace(self, axes=axes), numbers.reshape(self.shape)[np.ix_(*chosen)].ravel()

    def regular(self, points: int) -> "Grid":
        """Over the same domain, with so many points along its longest side. They are the middles of their cells."""
        lower, upper = np.transpose(self.bounds)
        sides = dict(zip(self.axes, upper - lower, strict=True))
        if self.regional:
            sides["lon"] *= np.cos(np.radians((lower[1] + upper[1]) / 2))
        if "lon" in sides and (height := next(iter(list(sides)[2:]), None)):  # whose unit is another
            sides[height] = max(sides["lon"], sides["lat"]) / 4
        counts = (max(round(points * side / max(sides.values())), 2) for side in sides.values())
        edges = map(np.linspace, lower, upper, (count + 1 for count in counts))
        axes = {axis: (each[1:] + each[:-1]) / 2 for axis, each in zip(self.axes, edges, strict=True)}
        return Grid(self.geometry, axes, periodic=self.periodic)

    def edges(self, axis: str) -> Float[np.ndarray, " edges"]:
        """Return the cells' edges, halfway between the nodes. A mesh gets those of an even grid with as many points."""
        nodes = self.axes[axis]
        if self.mesh:
            count = max(round(len(nodes) ** (1 / len(self.axes))), 2)
            # The points of a table often lie on a lattice, whose period follows from its own count.
            if self.geometry == "box":
                distinct = {name: len(np.unique(values)) for name, values in self.axes.items()}
                if prod(distinct.values()) < 2 * len(nodes):
                    count = distinct[axis]
            nodes = np.linspace(nodes.min(), nodes.max(), count)
        inner = (nodes[1:] + nodes[:-1]) / 2
        ends = 2 * nodes[[0, -1]] - inner[[0, -1]]
        natural = np.array(NATURAL_ENDS.get(axis, ends))
        ends = np.where(abs(natural - ends) < np.diff(nodes)[[0, -1]], natural, ends)
        return np.concatenate([ends[:1], inner, ends[1:]])

    def contains(self, coordinates: Float[np.ndarray, "points axes"]) -> Bool[np.ndarray, " points"]:
        lower, upper = np.transpose(self.bounds)
        inside = ((own := self.wrapped(coordinates)) >= lower) & (own <= upper)
        return np.all(inside | np.isin(list(self.axes), self.periodic), axis=1)

    def wrapped(self, coordinates: Float[np.ndarray, "points axes"]) -> Float[np.ndarray, "points axes"]:
        """Return coordinates with their longitudes counted as this regional map counts them."""
        turns = np.round((coordinates[:, :1] - np.mean(self.bounds[0])) / 360) * self.regional
        return coordinates - 360 * turns * np.eye(1, len(self.axes))

    def distances(self, first: Float[np.ndarray, "points axes"], second: np.ndarray) -> Float[np.ndarray, " points"]:
        """Straight ones. With longitudes they are in radii, and any depth is left out."""
        if "lon" not in self.axes:
            apart = abs(first - second)
            periods = np.where(np.isin(list(self.axes), self.periodic), np.ptp(self.bounds, 1), np.inf)
            return np.linalg.norm(np.minimum(apart % periods, periods - apart % periods), axis=1)
        lon, lat = np.radians([first[:, :2].T, second[:, :2].T]).swapaxes(0, 1)
        radii = np.array([first, second])[..., 2:]
        points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
        return np.linalg.norm(np.subtract(*points * (radii if "r" in self.axes else 1)), axis=1)

    def profile(self, values: Float[np.ndarray, "points channels"], axis: str) -> Float[np.ndarray, "nodes channels"]:
        """Return the mean over all the other axes, leaving out NaN."""
        others = tuple(index for index, name in enumerate(self.axes) if name != axis)
        weights = self.fitting_weights[:, None] * ~np.isnan(values)
        terms = (weights * np.nan_to_num(values), weights)
        total, weight = (term.reshape(*self.shape, -1).sum(others) for term in terms)
        return total / np.where(weight > 0, weight, np.nan)

    def _cell_sizes(self, measures: dict[str, Callable]) -> Float[np.ndarray, " points"]:
        if self.mesh:
            return np.ones(self.shape)
        sizes = [np.diff(measures.get(axis, np.asarray)(self.edges(axis))) for axis in self.axes]
        cells = reduce(np.multiply.outer, sizes).ravel()
        return cells / cells.mean()


def _numbers(edges: Float[np.ndarray, " edges"]) -> Int[np.ndarray, " edges"]:
    return np.arange(len(edges))


def _sine(degrees: Float[np.ndarray, " angles"]) -> Float[np.ndarray, " angles"]:
    return np.sin(np.radians(degrees))


def block_means(values: Float[np.ndarray, "..."], size: int, axis: int) -> Float[np.ndarray, "..."]:
    shape = (*values.shape[:axis], -1, size, *values.shape[axis + 1 :])
    return values.reshape(shape).mean(axis + 1)
