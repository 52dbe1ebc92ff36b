"""Frames in order of time, read when they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.data.clock import Clock
from enfpde.data.readers.formats.source import Source
from enfpde.geometry.grid import Grid

Indices = Int[np.ndarray, " frames"]
Values = Float[np.ndarray, "frames *space"]


class Field(NamedTuple):
    unit: str
    read: Callable[[Indices], Values]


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

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, frames: slice | Indices) -> "Series":
        kept = np.arange(len(self))[frames]
        fields = {name: Field(unit, partial(_among, read, kept)) for name, (unit, read) in self.fields.items()}
        return replace(self, times=self.times[kept], fields=fields)

    def read(self, names: Sequence[str]) -> Float[np.ndarray, "channels frames *space"]:
        return np.stack([self.fields[name].read(np.arange(len(self))) for name in names])

    def read_static(self, names: Sequence[str]) -> Float[np.ndarray, "static *space"]:
        return np.concatenate([self.static[name].read(np.zeros(1, int)) for name in names])

    def on_clock(self, clock: Clock) -> "Series":
        return (
            self if clock == self.clock else replace(self, clock=clock, times=clock.converted(self.times, self.clock))
        )

    def without(self, points: Bool[np.ndarray, " points"]) -> "Series":
        """With gaps at those points."""

        def blanked(field: Field, frames: Indices) -> Values:
            return np.where(points.reshape(self.grid.shape), np.nan, field.read(frames))

        fields = {name: Field(field.unit, partial(blanked, field)) for name, field in self.fields.items()}
        return replace(self, fields=fields) if points.any() else self

    def on_mesh(self, mesh: Grid, places: Int[np.ndarray, " points"]) -> "Series":
        """On a larger mesh, in which its own points stand at `places`."""

        def spread(field: Field, frames: Indices) -> Values:
            values = np.full((len(frames), *mesh.shape), np.nan, np.float32)
            values[:, places] = field.read(frames)
            return values

        fields, static = (
            {name: Field(field.unit, partial(spread, field)) for name, field in each.items()}
            for each in (self.fields, self.static)
        )
        return replace(self, grid=mesh, fields=fields, static=static)


def concatenated(parts: Sequence[Series]) -> Series:
    starts = np.cumsum([0, *map(len, parts)])

    def read(name: str, frames: Indices) -> Values:
        owners = np.searchsorted(starts, frames, side="right") - 1
        return np.concatenate(
            [parts[at].fields[name].read(frames[owners == at] - starts[at]) for at in np.unique(owners)]
        )

    fields = {name: Field(field.unit, partial(read, name)) for name, field in parts[0].fields.items()}
    return replace(parts[0], times=np.concatenate([part.times for part in parts]), fields=fields)


def _among(read: Callable[[Indices], Values], kept: Indices, frames: Indices) -> Values:
    return read(kept[frames])
