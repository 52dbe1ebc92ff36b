"""Frames in order of time, read when they are asked for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.data.clock import Clock
from enfpde.data.crs import Crs, differ, transform
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.codes import blank
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.tables.table import Table
from enfpde.data.units import Level
from enfpde.geometry.grid import Grid
from enfpde.geometry.longitudes import are_signed
from enfpde.geometry.outlines import geometry_with

Indices = Int[np.ndarray, " frames"]
Values = Float[np.ndarray, "frames *space"]


class Field(NamedTuple):
    unit: str  # or "" if none is stated
    read: Callable[[Indices, Gaps], Values]  # which counts the gaps that it makes
    level: Level | None = None
    component: tuple[str, str] | None = None  # of which vector, and along what
    is_forcing: bool = False
    is_covariate: bool = False

    def mapped(self, function: Callable[[Values], Values], unit: str) -> Self:
        return self._replace(unit=unit, read=lambda frames, gaps: function(self.read(frames, gaps)))


@dataclass(frozen=True, eq=False)
class Series:
    source: Source
    member: int  # which of the source's trajectories
    grid: Grid
    signed_longitudes: bool
    clock: Clock
    times: Float[np.ndarray, " frames"]
    fields: dict[str, Field]
    static: dict[str, Field]  # of one frame
    parameters: dict[str, float]
    units: Mapping[str, str]  # of axes and parameters, and of directions that are split
    timed: bool = True  # or else a survey or a steady design, whose one frame stands at zero
    rows: Table | None = None  # the readings of sensors that move, of which the frames are only coarse means
    name: str = ""  # of the trajectory, if its file gives one
    grid_mapping: Mapping[str, Any] | None = None  # the CF attributes of its reference system, if that is known

    @property
    def crs(self) -> Crs | None:
        return Crs.of(self.grid.axes, self.units, self.grid_mapping or {})

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, frames: slice | Indices) -> Self:
        kept = np.arange(len(self))[frames]
        return replace(self._with(lambda field, at, gaps: field.read(kept[at], gaps)), times=self.times[kept])

    def read(self, names: Sequence[str], account: Account | None = None) -> Float[np.ndarray, "channels frames *space"]:
        """Read some fields. Each value is to be read into an `account` once."""
        return _read({name: self.fields[name] for name in names}, np.arange(len(self)), account)

    def read_static(self, names: Sequence[str], account: Account | None = None) -> Float[np.ndarray, "static *space"]:
        return _read({name: self.static[name] for name in names}, np.zeros(1, int), account)[:, 0]

    def on_clock(self, clock: Clock) -> Self:
        return (
            self if clock == self.clock else replace(self, clock=clock, times=clock.converted(self.times, self.clock))
        )

    def in_crs(self, crs: Crs | None) -> Self:
        """Return the series in another reference system, where its points are a mesh. No value is interpolated."""
        if not (self.crs and crs and differ(self.crs, crs)):
            return self
        positions = transform(dict(zip(self.grid.axes, self.grid.coordinates.T, strict=True)), self.crs, crs)
        kept = np.isfinite(positions[crs.axes[0]])
        axes = {axis: nodes[kept] for axis, nodes in positions.items()}
        mesh = Grid(geometry_with(axes, ()), axes, mesh=True)
        moved = self._moved(mesh, lambda own: own.reshape(len(own), -1)[:, kept])
        units = {**self.units, **dict.fromkeys(crs.axes, crs.unit)}
        return replace(moved, units=units, grid_mapping=crs.grid_mapping, signed_longitudes=are_signed(axes))

    def without(self, points: Bool[np.ndarray, " points"], reason: str) -> Self:
        """Return the series with gaps at some points, in all but what is given."""

        def blanked(field: Field, frames: Indices, gaps: Gaps) -> Values:
            values = field.read(frames, gaps)
            blank(
                values, points.reshape(self.grid.shape) & (not (field.is_forcing or field.is_covariate)), reason, gaps
            )
            return values

        return self._with(blanked) if points.any() else self

    def on_mesh(self, mesh: Grid, places: Int[np.ndarray, " points"]) -> Self:
        """Return the series on a larger mesh, in which its own points stand at `places`."""

        def spread(own: Values) -> Values:
            values = np.full((len(own), *mesh.shape), np.nan, np.float32)
            values[:, places] = own
            return values

        return self._moved(mesh, spread)

    def cropped(self, grid: Grid, kept: Bool[np.ndarray, " points"]) -> Self:
        """Return the series at those of its points that make up `grid`."""
        if kept.all():
            return replace(self, grid=grid)
        return self._moved(grid, lambda own: own.reshape(len(own), -1)[:, kept].reshape(len(own), *grid.shape))

    def _moved(self, grid: Grid, move: Callable[[Values], Values]) -> Self:
        fields, static = (
            {name: field.mapped(move, field.unit) for name, field in kind.items()}
            for kind in (self.fields, self.static)
        )
        return replace(self, grid=grid, fields=fields, static=static)

    def _with(self, read: Callable[[Field, Indices, Gaps], Values]) -> Self:
        fields = {name: field._replace(read=partial(read, field)) for name, field in self.fields.items()}
        return replace(self, fields=fields)


def concatenated(parts: Sequence[Series]) -> Series:
    """Join parts that follow each other in time. A number that changes from part to part is no parameter."""
    first = parts[0]
    starts = np.cumsum([0, *map(len, parts)])

    def read(name: str, frames: Indices, gaps: Gaps) -> Values:
        owners = np.searchsorted(starts, frames, side="right") - 1
        return np.concatenate(
            [parts[at].fields[name].read(frames[owners == at] - starts[at], gaps) for at in np.unique(owners)]
        )

    fields = {name: field._replace(read=partial(read, name)) for name, field in first.fields.items()}
    parameters = {
        name: value
        for name, value in first.parameters.items()
        if len({repr(part.parameters.get(name)) for part in parts}) == 1
    }
    return replace(first, times=np.concatenate([part.times for part in parts]), fields=fields, parameters=parameters)


def overlay(parts: Sequence[Series]) -> Series:
    """Join parts that are on one mesh, where each has values at points of its own."""
    first = parts[0]
    times = np.unique(np.concatenate([part.times for part in parts]))

    def read(kind: str, name: str, frames: Indices, gaps: Gaps) -> Values:
        values = np.full((len(frames), *first.grid.shape), np.nan, np.float32)
        for part in parts:
            own = (times, part.times) if kind == "fields" else (np.zeros(1), np.zeros(1))
            _, rows, at = np.intersect1d(own[0][frames], own[1], return_indices=True)
            if len(at):
                values[rows] = np.fmax(values[rows], getattr(part, kind)[name].read(at, gaps))
        return values

    fields, static = (
        {name: field._replace(read=partial(read, kind, name)) for name, field in getattr(first, kind).items()}
        for kind in ("fields", "static")
    )
    return replace(first, times=times, fields=fields, static=static)


def _read(
    fields: Mapping[str, Field], frames: Indices, account: Account | None
) -> Float[np.ndarray, "fields frames *space"]:
    values = np.stack(
        [field.read(frames, account.gaps(name) if account else Counter()) for name, field in fields.items()]
    )
    if account:
        for name, each in zip(fields, values, strict=True):
            account.keep(name, each)
    return values
