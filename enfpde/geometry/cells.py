"""The cells between a grid's points, as VTK has them."""

import numpy as np
from jaxtyping import Int

from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import Shape

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])


def cells_of(grid: Grid) -> tuple[str, Int[np.ndarray, "cells nodes"]]:
    """Their kind, and their nodes. Points that are no solver's mesh stay points."""
    dim, numbers = len(grid.axes), np.arange(len(grid.coordinates)).reshape(grid.shape)
    if not grid.mesh:
        blocks = (tuple(slice(1, None) if far else slice(-1) for far in corner[:dim]) for corner in CORNERS[: 2**dim])
        return ("line", "quad", "hexahedron")[dim - 1], np.column_stack([numbers[block].ravel() for block in blocks])
    if (shape := Shape.of(grid, grid)).is_evident:
        return ("triangle", "tetra")[dim - 2], shape.simplices()
    return "vertex", numbers[:, None]
