"""The part in which the stepping models differ."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, PyTree

from enfpde.geometry.grid import Grid

Frame = Float[Array, "*shape channels"]
Known = Callable[[Float[ArrayLike, ""]], Float[Array, "*shape known"]]  # static fields and scalars, at a lead


class Nodes(NamedTuple):
    """The training points, as far as an operator's structure depends on them. A mesh has one axis."""

    shape: tuple[int, ...]
    periodic: tuple[bool, ...]
    mesh: bool = False

    @classmethod
    def of(cls, grid: Grid) -> Self:
        return cls(grid.shape, tuple(axis in grid.periodic for axis in grid.dimensions), grid.mesh)


class NodeChannels(NamedTuple):
    """How many values each node has."""

    channels: int
    known: int
    chart: int


class AbstractOperator(eqx.Module):
    @property
    def learned(self) -> PyTree:
        """The part that training changes."""
        return self

    @abstractmethod
    def change(
        self, frame: Frame, known: Known, chart: Float[Array, "*shape chart"], gap: Float[ArrayLike, ""]
    ) -> Frame:
        """Return the change of a frame over `gap` typical frames.

        `chart` has each node's coordinates, smooth over the domain.
        """
