"""The cells between a grid's points, as VTK has them."""

import numpy as np
from jaxtyping import Int

from enfpde.geometry.grid import Grid
from enfpde.geometry.shapes import Shape

KINDS = {  # by the number of axes and of nodes
    1: {2: "line", 3: "line3"},
    2: {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"},
    3: {4: "tetra", 5: "pyramid", 6: "wedge", 8: "hexahedron", 10: "tetra10", 20: "hexahedron20", 27: "hexahedron27"},
}
CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])


def cells_of(grid: Grid) -> list[tuple[str, Int[np.ndarray, "_cells _nodes"]]]:
    """Return the cells of each kind, by their nodes. Points that are no solver's mesh stay points."""
    dim = len(grid.axes)
    numbers = np.arange(len(grid.coordinates)).reshape(grid.shape)
    kinds = KINDS[dim]
    if not grid.mesh:
        corners = []
        for corner in CORNERS[: 2**dim]:
            block = tuple(slice(1, None) if far else slice(-1) for far in corner[:dim])
            corners.append(numbers[block].ravel())
        return [(kinds[2**dim], np.column_stack(corners))]
    if grid.cells is not None:
        sizes = 1 + np.count_nonzero(np.diff(grid.cells), axis=1)  # since a shorter row repeats its last node
        if set(sizes) <= kinds.keys():
            return [(kinds[size], grid.cells[sizes == size, :size]) for size in np.unique(sizes)]
    shape = Shape.of(grid, grid)
    if shape.is_evident:
        return [(kinds[dim + 1], shape.simplices())]
    return [("vertex", numbers[:, None])]
