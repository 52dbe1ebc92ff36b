"""The nodes on which a dataset's fields are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from jaxtyping import Float

AXES = {"plane": ("x", "y"), "torus": ("x", "y"), "sphere": ("lon", "lat"), "ball": ("lon", "lat", "r")}


@dataclass(frozen=True, eq=False)
class Grid:
    """A product of ascending axes. Its points are numbered in C order."""

    geometry: str
    axes: dict[str, Float[np.ndarray, "_"]]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(nodes) for nodes in self.axes.values())

    @cached_property
    def coordinates(self) -> Float[np.ndarray, "points axes"]:
        mesh = np.meshgrid(*self.axes.values(), indexing="ij")
        return np.stack(mesh, axis=-1).reshape(-1, len(self.axes))

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple((float(edges[0]), float(edges[-1])) for edges in map(self.edges, self.axes))

    @cached_property
    def weights(self) -> Float[np.ndarray, " points"]:
        """Cell areas or volumes, scaled to a mean of one."""
        return self._cell_sizes({"lat": _sine, "r": lambda r: r**3})

    @cached_property
    def fitting_weights(self) -> Float[np.ndarray, " points"]:
        """Undo the crowding towards the poles, which would break a rotation symmetry, but count all radii alike."""
        return self._cell_sizes({"lat": _sine, "r": lambda r: np.arange(len(r))})

    def edges(self, axis: str) -> Float[np.ndarray, " edges"]:
        """Cell edges, halfway between the nodes."""
        nodes = self.axes[axis]
        inner = (nodes[1:] + nodes[:-1]) / 2
        outer = (2 * nodes[0] - inner[0], 2 * nodes[-1] - inner[-1])
        first, last = {"lat": (-90.0, 90.0), "r": (0.0, 1.0)}.get(axis, outer)
        return np.concatenate([[first], inner, [last]])

    def profile(self, values: Float[np.ndarray, "points channels"], axis: str) -> Float[np.ndarray, "nodes channels"]:
        """The mean over all other axes, leaving out NaN."""
        others = tuple(index for index, name in enumerate(self.axes) if name != axis)
        weights = self.fitting_weights[:, None] * ~np.isnan(values)
        terms = (weights * np.nan_to_num(values), weights)
        total, weight = (term.reshape(*self.shape, -1).sum(others) for term in terms)
        return total / np.where(weight > 0, weight, np.nan)

    def _cell_sizes(self, measures: dict[str, Callable]) -> Float[np.ndarray, " points"]:
        sizes = [np.diff(measures.get(axis, np.asarray)(self.edges(axis))) for axis in self.axes]
        cells = reduce(np.multiply.outer, sizes).ravel()
        return cells / cells.mean()


def _sine(degrees: Float[np.ndarray, " angles"]) -> Float[np.ndarray, " angles"]:
    return np.sin(np.radians(degrees))


def block_means(values: Float[np.ndarray, "..."], size: int, axis: int) -> Float[np.ndarray, "..."]:
    shape = (*values.shape[:axis], -1, size, *values.shape[axis + 1 :])
    return values.reshape(shape).mean(axis + 1)
