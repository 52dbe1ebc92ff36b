"""Which axes are periodic: as the user or the file says, or else as the training frames show."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np
from jaxtyping import Bool, Float

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.options import ImportOptions
from enfpde.data.windows import evenly
from enfpde.geometry.grid import Grid
from enfpde.geometry.outlines import GEOMETRIES, geometry_with
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

FRAMES = 64  # that are looked at for a seam, at most
VALUES = 2**22  # in those frames, which bounds the memory
FEWEST_NODES = 8  # along an axis. Fewer cannot show whether its ends join.
ROUGHER = 2.5  # the squared differences over a seam, against those beside it, from which it is a wall
CORRELATED = 0.6  # neighbours must be, to show anything
LIVELY = 0.1  # the variance at the ends, against the whole, below which walls may be holding them still

Lines = Float[np.ndarray, "nodes lines"]


def joined_at_seams(
    training: list[Series], options: ImportOptions, account: Account
) -> tuple[Grid, Bool[np.ndarray, " points"]]:
    """Return the grid with its periodic axes, and which of the old points it has.

    An end that repeats the start is cut.
    """
    grid = training[0].grid
    source = training[0].source
    kept = np.ones(len(grid.coordinates), bool)
    stated = _stated(grid, source.periodic, options)
    if "lon" in grid.axes:
        return replace(grid, periodic=tuple(dict.fromkeys([*grid.periodic, *(stated or ())]))), kept
    fields = _on_lattice(training) if stated != () else []
    periodic = []
    axes = dict(grid.axes)
    for index, axis in enumerate(grid.axes):
        nodes = np.unique(grid.axes[axis])
        lines = [np.moveaxis(field, index + 1, 0).reshape(len(nodes), -1) for field in fields]
        lines = [each for each in (each[:, np.isfinite(each).all(axis=0)] for each in lines) if each.size]
        repeats = bool(lines) and len(nodes) > FEWEST_NODES and all(map(_repeats_its_start, lines))
        if stated is None and _is_even(nodes) and _joins([each[:-1] if repeats else each for each in lines]):
            account.note(f"The data run on smoothly from one end of {axis} to the other, so it is periodic.")
        elif axis not in (stated or ()):
            continue
        periodic.append(axis)
        if repeats:
            kept &= grid.coordinates[:, index] < nodes[-1]
            axes[axis] = nodes[:-1]
    account.lose("points", "the end of a periodic axis, which repeats its start", np.sum(~kept))
    axes = {axis: nodes[kept] for axis, nodes in grid.axes.items()} if grid.mesh else axes
    geometry = options.geometry or geometry_with(axes, periodic)
    return Grid(geometry, axes, grid.mesh, tuple(periodic), grid.cells if kept.all() else None), kept


def _stated(grid: Grid, by_file: Collection[str] | None, options: ImportOptions) -> tuple[str, ...] | None:
    named = {axis.lower() for axis in options.periodic}
    for axis in named - {*grid.axes, "none"}:
        raise unknown(f"axis for {Option.PERIODIC}", axis, [*grid.axes, "none"])
    own = GEOMETRIES[options.geometry].periodic if options.geometry else None
    if own is not None and named and named - {"none"} != set(own):
        raise InputError(
            f"{Option.PERIODIC.given(min(named))} does not suit the {options.geometry}. Leave out {Option.GEOMETRY}."
        )
    stated = own if own is not None else named or by_file
    return None if stated is None else tuple(axis for axis in grid.axes if axis in stated)


def _on_lattice(training: list[Series]) -> list[Float[np.ndarray, "frames *space"]]:
    """Return some frames of each field, less their mean. Nothing, if the points do not lie in rows."""
    grid = training[0].grid
    names = [name for name, field in training[0].fields.items() if not field.is_forcing]
    places = [np.unique(nodes, return_inverse=True)[1] for nodes in grid.coordinates.T]
    shape = [each.max() + 1 for each in places]
    if not names or prod(shape) > 2 * len(grid.coordinates) or any(each.grid is not grid for each in training):
        return []
    count = int(np.clip(VALUES // (len(names) * prod(shape)), 2, FRAMES))
    series = evenly(training, count)
    frames = [each[np.array(evenly(range(len(each)), count // len(series)))].read(names) for each in series]
    values = np.concatenate(frames, axis=1).reshape(len(names), -1, len(grid.coordinates))
    lattice = np.full((*values.shape[:2], *shape), np.nan, np.float32)
    anomalies = values - values.mean(axis=1, keepdims=True)
    lattice.reshape(*values.shape[:2], -1)[..., np.ravel_multi_index(places, shape)] = anomalies
    return list(lattice)


def _is_even(nodes: Float[np.ndarray, " nodes"]) -> bool:
    return len(nodes) >= FEWEST_NODES and np.ptp(np.diff(nodes)) < 0.02 * np.diff(nodes).mean()


def _repeats_its_start(lines: Lines) -> bool:
    return bool(np.mean((lines[-1] - lines[0]) ** 2) < 1e-4 * np.mean((lines[1] - lines[0]) ** 2) and _is_lively(lines))


def _is_lively(lines: Lines) -> bool:
    return bool(np.mean(lines[[0, -1]] ** 2) > LIVELY * np.mean(lines**2))


def _joins(fields: list[Lines]) -> bool:
    """Return whether some field would show a seam, and none does: neither in its steps nor in its bends."""
    telling = False
    for lines in fields:
        around = np.concatenate([lines[-4:], lines[:4]])
        steps, bends = (np.mean(np.diff(around, order, axis=0) ** 2, axis=1) for order in (1, 2))
        if steps[3] > ROUGHER * steps[[1, 2, 4, 5]].mean() or bends[2:4].mean() > ROUGHER * bends[[0, 1, 4, 5]].mean():
            return False
        varies = np.mean(lines.var(axis=0)) > 0.01 * np.mean(lines**2)
        # What a whole line shares, such as a daily cycle, would join any two of its nodes.
        ends = around[3:5] - lines.mean(axis=0)
        telling |= bool(varies and _is_lively(lines) and steps[3] < 2 * (1 - CORRELATED) * np.mean(ends**2))
    return telling
