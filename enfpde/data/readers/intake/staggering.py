"""Currents and winds on the faces of a grid's cells, brought to their centres."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.readers.intake.axes import Axes, positions_in

TOLERANCE = 0.2  # of a cell


class Stagger(NamedTuple):
    dims: list[Hashable]  # the field's own, in the order of the grid's
    shifts: tuple[float, ...]  # of each centre from the face with the same number, in cells
    shape: tuple[int, ...]  # the grid's

    @classmethod
    def of(cls, name: Hashable, axes: Axes) -> Self | None:
        """Return a field's staggering, or None unless it lies on the main field's grid or within half a cell of it."""
        data = axes.data
        shape = tuple(axes.data.sizes[dim] for dim in axes.space)
        outer = (axes.frames, axes.members, axes.channels, *axes.unexplained)
        own = [dim for dim in data.variables[name].dims if dim not in outer]
        if len(own) != len(shape):
            return None
        theirs = [dim for dim in data.variables[axes.main].dims if dim in axes.space and dim not in own]
        partners = dict(zip(theirs, (dim for dim in own if dim not in axes.space), strict=True))
        dims = [partners.get(dim, dim) for dim in axes.space]
        positions = positions_in(data, name, "z" in axes.positions)
        if not partners and (positions == axes.positions or len(dims) < 2):
            return cls(dims, (0,) * len(dims), shape)
        excess = np.subtract([data.sizes[dim] for dim in dims], shape)
        if len(dims) < 2 or abs(excess).max() > 1 or min(shape) < 3:
            return None
        if positions.keys() == axes.positions.keys() and all(each in data.variables for each in positions.values()):
            shifts = _shifts(axes, dims, positions)
        else:
            shifts = excess / 2 if all(excess[dims.index(dim)] for dim in partners.values()) else np.array([np.inf])
        halves = np.round(2 * shifts) / 2
        is_staggered = np.all((abs(halves) <= 0.5) & (abs(shifts - halves) < TOLERANCE))
        return cls(dims, tuple(halves), shape) if is_staggered else None

    def centred(self, values: Float[np.ndarray, "frames *faces"]) -> Float[np.ndarray, "frames *space"]:
        """Return the mean of the two faces. At an edge or a coast, the one that has a value."""
        for axis, (shift, size) in enumerate(zip(self.shifts, self.shape, strict=True), 1):
            one, other = (
                values.take(np.arange(size) + int(side(shift)), axis, mode="clip") for side in (np.floor, np.ceil)
            )
            values = (np.fmin(one, other) + np.fmax(one, other)) / 2
        return values


def _shifts(axes: Axes, dims: list[Hashable], positions: dict[str, Hashable]) -> Float[np.ndarray, " dims"]:
    """Return the shift between two grids along each axis, in cells, as measured at their middle."""
    middle = np.array([axes.data.sizes[dim] // 2 - 1 for dim in axes.space])

    def place(names: dict[str, Hashable], along: list[Hashable], cell: np.ndarray) -> Float[np.ndarray, " axes"]:
        at = dict(zip(along, cell.tolist(), strict=True))
        return np.array([float(axes.data[name].variable.isel(at, missing_dims="ignore")) for name in names.values()])

    face = place(positions, dims, middle)
    ends = [place(positions, dims, middle + step) for step in np.eye(len(dims), dtype=int)]
    offsets = np.array([*ends, place(axes.positions, axes.space, middle)]) - face
    if "lon" in positions:
        offsets[:, 0] = (offsets[:, 0] + 180) % 360 - 180
    return np.linalg.lstsq(offsets[:-1].T, offsets[-1])[0] if np.isfinite(offsets).all() else np.array([np.inf])
