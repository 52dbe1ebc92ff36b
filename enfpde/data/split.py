"""Reading one split of a dataset, a few frames at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from enfpde.data.integrity import NOT_DONE, frame_checksums, read_checksums
from enfpde.data.observations import Conditions, Frames, Schedule
from enfpde.data.store import BEYOND_LIMIT, Layout, open_array, variable_folders
from enfpde.data.windows import MISSING, Window, Windows
from enfpde.geometry.grid import Grid
from enfpde.geometry.regridding import regridding
from enfpde.geometry.vectors import VectorBasis
from enfpde.messages.errors import DamageError

VALUES_AT_ONCE = 2**22  # which bounds the memory
KEPT_POINTS = 2**21  # of the common grid, over all the meshes whose weights are kept
REPAIRS = "To repair it, give its `enfpde generate` command again, or its `enfpde import` with --overwrite."


class Presentation(NamedTuple):
    """How stored values are handed on."""

    layout: Layout  # with the stored one's names, in the order and the units that are wanted
    conversions: Mapping[str, Callable[[np.ndarray], np.ndarray]] = {}
    limits: Mapping[str, Mapping[str, float]] = {}  # of fields whose values beyond them are read as gaps
    lifted: bool = False  # whether frames have a model's channels, and not the fields
    all_data: bool = False  # whether train takes in val, and test stands in for val


class StoredRows(NamedTuple):
    """Readings with a row for each, in the order of time, as those of sensors that move are stored."""

    frames: Int[np.ndarray, " rows"]
    times: Float[np.ndarray, " rows"]
    coordinates: Float[np.ndarray, "rows axes"]
    values: Float[np.ndarray, "rows channels"]
    covariates: Float[np.ndarray, "rows covariates"]
    sides: Float[np.ndarray, "rows channels"]  # of detection limits, as in `Observations`

    @staticmethod
    def joined(parts: Sequence["StoredRows"]) -> "StoredRows":
        return StoredRows(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, rows: np.ndarray | slice) -> "StoredRows":
        return StoredRows(*(part[rows] for part in self))


class Split:
    """The trajectories of train, val or test. Those with meshes of their own are brought to the layout's grid."""

    def __init__(self, dataset: Path, name: str, stored: Layout, view: Presentation) -> None:
        self.dataset = dataset
        self.name = name
        self.layout = view.layout
        self._stored = stored
        self._view = view
        self._fields = [open_array(folder) for folder in variable_folders(dataset / name, stored.framed)]
        self._chunks: dict[tuple[int, int], Frames] = {}
        self._marks = open_array(dataset / "checksums" / name)
        self.mesh = lru_cache(1)(self._mesh)
        self._weights = lru_cache(max(KEPT_POINTS // len(stored.grid.coordinates), 1))(self._regridding)

    def __len__(self) -> int:
        return self._marks.shape[0]

    @property
    def done(self) -> int:
        """Frames that are written."""
        return int(np.sum(self._checksums != NOT_DONE))

    @property
    def size(self) -> int:
        return self._marks.size

    def times(self, index: int) -> Float[np.ndarray, " frames"]:
        times = self.padded_times[index]
        return times[np.isfinite(times)]

    def windows(self, length: int, shortest: int, usable: int | None = None) -> Windows:
        """Return the windows within the first `usable` frames of each trajectory."""
        times = [self.times(index)[:usable] for index in range(len(self))]
        return Windows(times, self.layout.frame_interval, length, shortest)

    def read(self, index: int, frames: slice = slice(None)) -> Frames:
        values = self._on_grid(index, self.read_own(index, frames))
        return values if self._turning is None else self._turning.lifted(values)

    def read_own(self, index: int, frames: slice = slice(None)) -> Frames:
        """Return the fields at the points of `mesh`."""
        return self._fields_among(self._checked(index, frames))

    def read_forcing(self, index: int, frames: slice) -> Frames:
        """Return the forcings that are fields."""
        return self.read_variables(index, frames, self.layout.forcing_fields)

    def read_variables(self, index: int, frames: slice, names: Sequence[str], own: bool = False) -> Frames:
        """Return some of `Layout.framed`, on the layout's grid or at the trajectory's `own` points."""
        if not names:
            points = (self.mesh(index) if own else self.layout.grid).coordinates
            return np.zeros((len(self.times(index)[frames]), len(points), 0), np.float32)
        values = np.moveaxis(self._arranged(self._checked(index, frames), self._stored.framed, names), 0, -1)
        return values if own else self._on_grid(index, values)

    def read_sides(self, index: int, frames: slice, own: bool = False) -> Frames:
        """Return −1 or 1 where a value is a detection limit that the field lies below or above, and otherwise 0."""
        sides = self._sides_among(self._checked(index, frames))
        return sides if own else self._on_grid(index, sides).round()

    @cached_property
    def rows(self) -> StoredRows:
        """The readings of a dataset whose sensors move. It has one trajectory."""
        axes = len(self.layout.grid.axes)
        columns = np.asarray(open_array(self.dataset / "rows" / self.name)[:]).T
        coordinates = columns[2 : 2 + axes].T
        variables = columns[2 + axes :]
        values = self._fields_among(variables.copy())
        if self._view.lifted and (turning := self.layout.lift.at(coordinates)):
            values = turning.lifted(values)
        covariates = self._arranged(variables.copy(), self._stored.framed, self.layout.covariates).T
        return StoredRows(
            columns[0].astype(int), columns[1], coordinates, values, covariates, self._sides_among(variables)
        )

    def continues(self, earlier: "Split") -> bool:
        """Return whether each of its trajectories goes on from the one of the same number in an earlier split."""
        ends = np.nanmax(earlier.padded_times, axis=1, initial=-np.inf)
        return len(self) == len(earlier) and bool(np.all(ends < self.padded_times[:, 0]))

    def forcing(self, index: int) -> Float[np.ndarray, "frames numbers"]:
        """Return the forcings that are numbers. A gap is bridged."""
        if not self.layout.forcing:
            return np.zeros((len(self.times(index)), 0))
        stored = np.asarray(open_array(self.dataset / "forcing" / self.name)[index, : len(self.times(index))])
        numbers = self._arranged(stored.T, self._stored.forcing, self.layout.forcing).T
        return pd.DataFrame(numbers, self.times(index)).interpolate("index", limit_direction="both").to_numpy()

    def schedule(self, index: int, start: float, end: float) -> Schedule | None:
        """Return the forcing of the frames between two times, with leads from the first, or None if there is none."""
        if not (self.layout.forcing or self.layout.forcing_fields):
            return None
        times = self.times(index)
        frames = slice(int(np.searchsorted(times, start)), int(np.searchsorted(times, end, "right")))
        fields = self.read_forcing(index, frames)
        return Schedule(times[frames] - start, self.forcing(index)[frames], self.layout.grid.coordinates, fields)

    def checksums(self, index: int) -> Int[np.ndarray, " frames"]:
        """Return the checksum of each frame, with its fields in the order in which they are read."""
        if self._stored.framed == self.layout.framed:
            return self._checksums[index, : len(self.times(index))]
        order = list(map(self._stored.framed.index, self.layout.framed))
        parts = self._parts(slice(0, len(self.times(index))))
        return np.concatenate([frame_checksums(self._checked(index, part)[order]) for part in parts])

    def damaged(self) -> Iterator[int]:
        """Yield the trajectories that cannot be read, but for those that an unfinished dataset has yet to write."""
        for index, checksums in enumerate(self._checksums):
            if checksums[-1] != NOT_DONE or (self.dataset / "checksums" / self.name / "c" / str(index) / "0").exists():
                try:
                    self._check(index)
                except DamageError:
                    yield index

    def require_intact(self) -> None:
        for index in range(len(self)):
            self._check(index)

    def read_window(self, window: Window, own: bool = False) -> Frames:
        """Read a window's frames on the layout's grid, or with `own` at the points of `mesh`."""
        stored = window.frames[window.frames != MISSING]
        if own and self.layout.own_meshes:
            values = self.read_own(window.trajectory, slice(stored[0], stored[-1] + 1))
        else:
            values = self._from_chunks(window.trajectory, stored[0], stored[-1] + 1)
        if len(stored) == len(window.frames):
            return values
        padded = np.full((len(window.frames), *values.shape[1:]), np.nan, np.float32)
        padded[window.frames != MISSING] = values
        return padded

    def stream(self, usable: int | None = None) -> Iterator[tuple[Float[np.ndarray, " frames"], Frames]]:
        """Yield the times and values of the first `usable` frames of each trajectory, in blocks of a bounded size."""
        return chain.from_iterable(self._blocks(index, usable) for index in range(len(self)))

    def conditions(self, index: int) -> Conditions:
        points = self.layout.grid.coordinates
        count = len(self.layout.static)
        static = self._static(index) if count else np.zeros(0)
        return Conditions(self.parameters[index], points, static.reshape(count, len(points)).T)

    def blocks(self, index: int, frames: slice) -> Iterator[Frames]:
        """Yield what `read` gives, in parts of a bounded size."""
        return (self.read(index, part) for part in self._parts(frames))

    def variable_blocks(self, index: int, names: Sequence[str], usable: int | None = None) -> Iterator[Frames]:
        parts = self._parts(slice(0, len(self.times(index)[:usable])))
        return (self.read_variables(index, part, names) for part in parts)

    def _fields_among(self, variables: Float[np.ndarray, "variables *values"]) -> Float[np.ndarray, "*values fields"]:
        values = self._arranged(variables, self._stored.framed, self.layout.fields)
        for name, limits in self._view.limits.items():
            field = values[list(self.layout.fields).index(name)]
            field[(field < limits["min"]) | (field > limits["max"])] = np.nan
        return np.moveaxis(values, 0, -1)

    def _sides_among(self, variables: Float[np.ndarray, "variables *values"]) -> Float[np.ndarray, "*values channels"]:
        channels = list(self.layout.lift.channels if self._view.lifted else self.layout.fields)
        sides = np.zeros((*variables.shape[1:], len(channels)), np.float32)
        for name in set(self.layout.censored) & set(channels):
            sides[..., channels.index(name)] = np.nan_to_num(variables[self._stored.framed.index(name + BEYOND_LIMIT)])
        return sides

    def _parts(self, frames: slice) -> Iterator[slice]:
        size = max(VALUES_AT_ONCE // (len(self.layout.grid.coordinates) * len(self._fields)), 1)
        return (slice(start, min(start + size, frames.stop)) for start in range(frames.start, frames.stop, size))

    def _check(self, index: int) -> None:
        for part in self._parts(slice(0, len(self.times(index)))):
            self._checked(index, part)

    def _checked(self, index: int, frames: slice) -> Float[np.ndarray, "variables frames points"]:
        # Zarr reads a missing chunk as NaN without complaint, and a store may be replaced while it is open.
        with suppress(ValueError):
            own = slice(self.mesh(index).shape[0])
            values = np.stack([np.asarray(field[index, frames, own]) for field in self._fields])
            if np.array_equal(frame_checksums(values), self._checksums[index, frames]):
                return values.reshape(*values.shape[:2], len(self.mesh(index).coordinates))
        raise self._damage(index)

    def _mesh(self, index: int) -> Grid:
        """Return the points at which a trajectory is stored."""
        grid = self.layout.grid
        if not self.layout.own_meshes:
            return grid
        axes = {axis: np.asarray(open_array(self.dataset / self.name / axis)[index]) for axis in grid.axes}
        known = np.isfinite(list(axes.values())).all(axis=0)
        return Grid(grid.geometry, {axis: nodes[known] for axis, nodes in axes.items()}, True, grid.periodic)

    def _regridding(self, index: int) -> csr_array:
        return regridding(self.mesh(index), self.layout.grid)

    def _on_grid(self, index: int, frames: Frames) -> Frames:
        if not self.layout.own_meshes:
            return frames
        moved = self._weights(index) @ frames.swapaxes(0, 1).reshape(frames.shape[1], -1)
        return moved.reshape(len(moved), len(frames), frames.shape[2]).swapaxes(0, 1)

    def _from_chunks(self, index: int, start: int, stop: int) -> Frames:
        """Windows follow each other closely, so the last one's chunks are kept, if they are small."""
        size = self.layout.chunk_frames
        if size * len(self.layout.grid.coordinates) * len(self._fields) > VALUES_AT_ONCE:
            return self.read(index, slice(start, stop))
        firsts = range(start // size * size, stop, size)
        kept = self._chunks
        self._chunks = kept = {
            (index, at): kept[index, at] if (index, at) in kept else self.read(index, slice(at, at + size))
            for at in firsts
        }
        return np.concatenate([kept[index, at][max(start - at, 0) : stop - at] for at in firsts])

    def _blocks(self, index: int, usable: int | None = None) -> Iterator[tuple[Float[np.ndarray, " frames"], Frames]]:
        times = self.times(index)[:usable]
        done = 0
        for block in self.blocks(index, slice(0, len(times))):
            yield times[done : done + len(block)], block
            done += len(block)

    def _static(self, index: int) -> Float[np.ndarray, "static *space"]:
        path = self.dataset / "static" / self.name
        with suppress(ValueError):
            if any(each.is_file() for each in (path / "c" / str(index)).rglob("0")):
                return self._arranged(np.asarray(open_array(path)[index]), self._stored.static, self.layout.static)
        raise self._damage(index)

    def _arranged(self, values: np.ndarray, stored: Iterable[str], wanted: Iterable[str]) -> np.ndarray:
        """Turn a row for each stored name into one for each wanted name, in its wanted unit."""
        stored = list(stored)
        wanted = list(wanted)
        values = values if stored == wanted else values[list(map(stored.index, wanted))]
        for name in self._view.conversions.keys() & wanted:
            values[wanted.index(name)] = self._view.conversions[name](values[wanted.index(name)])
        return values

    def _damage(self, index: int) -> DamageError:
        return DamageError(
            f"Trajectory {index} of the {self.name} split of {self.dataset} is damaged, or was changed while in use. "
            + REPAIRS
        )

    @cached_property
    def _turning(self) -> VectorBasis | None:
        return self.layout.lift.at(self.layout.grid.coordinates) if self._view.lifted else None

    @cached_property
    def _checksums(self) -> Int[np.ndarray, "trajectories frames"]:
        return read_checksums(self._marks)

    @cached_property
    def parameters(self) -> Float[np.ndarray, "trajectories parameters"]:
        if not self.layout.parameters:
            return np.zeros((len(self), 0))
        stored = np.asarray(open_array(self.dataset / "parameters" / self.name)[:])
        return self._arranged(stored.T, self._stored.parameters, self.layout.parameters).T

    @cached_property
    def padded_times(self) -> Float[np.ndarray, "trajectories frames"]:
        """The times of each trajectory, with NaN after its end."""
        own = self.dataset / "times" / self.name
        times = np.asarray(open_array(own if own.exists() else self.dataset / self.name / "time")[:])
        return np.broadcast_to(times, self._marks.shape)
