"""Reading a dataset, a few frames at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from enfpde.data.clock import Clock
from enfpde.data.integrity import NOT_DONE, SEAL, description_digest, frame_checksums, read_checksums
from enfpde.data.store import FORMAT_VERSION, SPLITS, Layout, open_array, open_group
from enfpde.data.units import UNSTATED, Conversion, required_conversion
from enfpde.data.windows import MISSING, Window, Windows
from enfpde.errors import DamageError, InputError
from enfpde.forecaster import Conditions, Frames
from enfpde.geometry.grid import Grid

VALUES_AT_ONCE = 2**22
REPAIRS = "To repair it, give its `enfpde generate` command again, or its `enfpde import` with --overwrite."

Conversions = Mapping[str, Conversion]


class Split:
    def __init__(self, dataset: Path, name: str, stored: Layout, layout: Layout, conversions: Conversions) -> None:
        """It is read in the order of `layout`, which has the same names as the `stored` one, and then converted."""
        self.limits: Mapping[str, Mapping[str, float]] = {}  # of fields whose values beyond them are read as gaps
        self.dataset, self.name, self.layout, self._stored = dataset, name, layout, stored
        self._conversions = conversions
        self._fields = [open_array(dataset / name / field) for field in stored.fields]
        self._chunks: dict[tuple[int, int], Frames] = {}
        self._marks = open_array(dataset / "checksums" / name)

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
        """Within the first `usable` frames of each trajectory."""
        times = [self.times(index)[:usable] for index in range(len(self))]
        return Windows(times, self.layout.frame_interval, length, shortest)

    def read(self, index: int, frames: slice = slice(None)) -> Frames:
        # Zarr reads a missing chunk as NaN without complaint, and a store may be replaced while it is open.
        with suppress(ValueError):
            values = np.stack([np.asarray(field[index, frames]) for field in self._fields])
            if np.array_equal(frame_checksums(values), self._checksums[index, frames]):
                values = self._arranged(values, self._stored.fields, self.layout.fields)
                for name, limits in self.limits.items():
                    field = values[list(self.layout.fields).index(name)]
                    field[(field < limits["min"]) | (field > limits["max"])] = np.nan
                return np.moveaxis(values.reshape(*values.shape[:2], -1), 0, -1)
        raise self._damage(index)

    def checksums(self, index: int) -> Int[np.ndarray, " frames"]:
        """Of each frame, with its fields in the order in which they are read."""
        if list(self._stored.fields) == list(self.layout.fields):
            return self._checksums[index, : len(self.times(index))]
        return np.concatenate([frame_checksums(np.moveaxis(frames, -1, 0)) for _, frames in self._blocks(index)])

    def damaged(self) -> Iterator[int]:
        """The trajectories that cannot be read, but for those that an unfinished dataset has yet to write."""
        for index, checksums in enumerate(self._checksums):
            if checksums[-1] != NOT_DONE or (self.dataset / "checksums" / self.name / "c" / str(index) / "0").exists():
                try:
                    for _ in self._blocks(index):
                        pass
                except DamageError:
                    yield index

    def require_intact(self) -> None:
        for _ in self.stream():
            pass

    def read_window(self, window: Window) -> Frames:
        stored = window.frames[window.frames != MISSING]
        values = self._from_chunks(window.trajectory, stored[0], stored[-1] + 1)
        if len(stored) == len(window.frames):
            return values
        padded = np.full((len(window.frames), *values.shape[1:]), np.nan, np.float32)
        padded[window.frames != MISSING] = values
        return padded

    def stream(self, usable: int | None = None) -> Iterator[tuple[Float[np.ndarray, " frames"], Frames]]:
        """The times and values of the first `usable` frames of each trajectory, in blocks of a bounded size."""
        return chain.from_iterable(self._blocks(index, usable) for index in range(len(self)))

    def conditions(self, index: int) -> Conditions:
        points, count = self.layout.grid.coordinates, len(self.layout.static)
        static = self._static(index) if count else np.zeros(0)
        return Conditions(self.parameters[index], points, static.reshape(count, len(points)).T)

    def blocks(self, index: int, frames: slice) -> Iterator[Frames]:
        """What `read` gives, in parts of a bounded size."""
        size = max(VALUES_AT_ONCE // (len(self.layout.grid.coordinates) * len(self._fields)), 1)
        for start in range(frames.start, frames.stop, size):
            yield self.read(index, slice(start, min(start + size, frames.stop)))

    def _from_chunks(self, index: int, start: int, stop: int) -> Frames:
        """Windows follow each other closely, so the last one's chunks are kept, if they are small."""
        size = self.layout.chunk_frames
        if size * len(self.layout.grid.coordinates) * len(self._fields) > VALUES_AT_ONCE:
            return self.read(index, slice(start, stop))
        firsts, kept = range(start // size * size, stop, size), self._chunks
        self._chunks = kept = {
            (index, at): kept[index, at] if (index, at) in kept else self.read(index, slice(at, at + size))
            for at in firsts
        }
        return np.concatenate([kept[index, at][max(start - at, 0) : stop - at] for at in firsts])

    def _blocks(self, index: int, usable: int | None = None) -> Iterator[tuple[Float[np.ndarray, " frames"], Frames]]:
        times, done = self.times(index)[:usable], 0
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
        """From a row for each stored name to one for each wanted name, in its wanted unit."""
        stored, wanted = list(stored), list(wanted)
        values = values if stored == wanted else values[list(map(stored.index, wanted))]
        for name in self._conversions.keys() & wanted:
            values[wanted.index(name)] = self._conversions[name](values[wanted.index(name)])
        return values

    def _damage(self, index: int) -> DamageError:
        return DamageError(
            f"Trajectory {index} of the {self.name} split of {self.dataset} is damaged, or was changed while in use. "
            + REPAIRS
        )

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
        """NaN after a trajectory's end."""
        own = self.dataset / "times" / self.name
        times = np.asarray(open_array(own if own.exists() else self.dataset / self.name / "time")[:])
        return np.broadcast_to(times, self._marks.shape)


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name.removesuffix(".zarr")
        try:
            attributes: Any = open_group(path).attrs
            if attributes["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer enfpde. Upgrade enfpde to open it.")
            seal: Any = open_group(path / "checksums").attrs
            self.fingerprint: dict[str, str] | None = seal.get("fingerprint")
            self.description: str | None = self.fingerprint and seal["description"]
            if self.fingerprint and self.description != description_digest(path):
                raise ValueError("its metadata or coordinates have changed")
            self._rank: int = seal.get("rank", 0)
            self.symmetry: str = attributes["symmetry"]
            self.settings: dict[str, Any] = attributes["settings"]
            self.solver: dict[str, str] = attributes["solver"]
            self.layout = self._stored = _read_layout(path / "train", attributes["geometry"])
            self.account: dict[str, Any] | None = attributes.get("account")
            self.conversions: Conversions = {}
            self.splits = {name: Split(path, name, self._stored, self.layout, {}) for name in SPLITS}
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise DamageError(f"{path} is not an enfpde dataset, or is damaged ({error}). {REPAIRS}") from None

    @staticmethod
    def lies_at(path: Path) -> bool:
        """Whether enfpde made the folder, be it damaged since."""
        return any((path / "checksums" / split / "zarr.json").is_file() for split in SPLITS)

    def in_order(self, fields: Iterable[str], parameters: Iterable[str], static: Iterable[str]) -> Self:
        """The same data, with its names in these orders."""
        other, units = copy(self), {name: self.layout.fields[name] for name in fields}
        other.layout = replace(self.layout, fields=units, parameters=tuple(parameters), static=tuple(static))
        other.splits = {name: Split(self.path, name, self._stored, other.layout, self.conversions) for name in SPLITS}
        return other

    def in_units(self, units: Mapping[str, str]) -> Self:
        """The same data, with its fields and drivers in these units, where both it and they state one."""
        own, other, layout = self.units, copy(self), self.layout
        names = [name for name in (*layout.fields, *layout.static, *layout.parameters) if name in units]
        stated = {name: units[name] for name in names if UNSTATED not in (units[name], own.get(name, UNSTATED))}
        found = {name: required_conversion(name, own[name], unit) for name, unit in stated.items()}
        other.conversions = {name: each for name, each in found.items() if each != Conversion()}
        other.layout = replace(layout, fields={name: stated.get(name, unit) for name, unit in layout.fields.items()})
        others = {name: stated.get(name, unit) for name, unit in own.items() if name not in layout.fields}
        other.settings = self.settings | ({"units": others} if others else {})
        return other.in_order(layout.fields, layout.parameters, layout.static)

    @property
    def units(self) -> dict[str, str]:
        """Of its fields, and of any drivers, axes and directions that stated one."""
        return self.settings.get("units", {}) | self.layout.fields

    def within(self, limits: Mapping[str, Mapping[str, float]]) -> Self:
        """The same data, with gaps where a field is beyond its "min" or "max"."""
        other = self.in_order(self.layout.fields, self.layout.parameters, self.layout.static)
        for split in other.splits.values():
            split.limits = limits
        return other

    @property
    def finished(self) -> tuple[int, float] | None:
        """Its rank among the datasets that were finished beside it, and the time, which only breaks ties."""
        return (self._rank, (self.path / SEAL).stat().st_mtime) if self.fingerprint else None

    @cached_property
    def withheld(self) -> Bool[np.ndarray, " points"]:
        """The points that only test has values at."""
        if not (path := self.path / "withheld/points").exists():
            return np.zeros(len(self.layout.grid.coordinates), bool)
        return np.ravel(open_array(path)[:])

    @property
    def imported(self) -> bool:
        return "import" in self.settings

    @property
    def window(self) -> int:
        """How many frames a forecast is scored on."""
        return self.settings["window"] if self.imported else self.settings["generate"]["frames"]

    @property
    def horizon(self) -> int:
        """How many frames of a window make up t_in."""
        if self.imported:
            return min(self.window // 2 + 1, 10)
        return min(self.settings["generate"]["horizon"], self.window)

    @property
    def usable(self) -> int | None:
        """How many frames of a trajectory training may see."""
        return None if self.imported else self.horizon

    def windows(self, split: str, length: int) -> Windows:
        """Imported data is too scarce to waste the ends of its trajectories, so there its windows may run over."""
        shortest = min(2, length) if self.imported else length
        return self.splits[split].windows(length, shortest, self.usable and max(self.usable, length))

    @property
    def is_whole(self) -> bool:
        """Finished, and undamaged since. It reads every frame."""
        splits = self.splits.values()
        return self.fingerprint is not None and all(each.done == each.size and not [*each.damaged()] for each in splits)

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(split) for name, split in self.splits.items()}

    @property
    def progress(self) -> str:
        done, size = (sum(getattr(split, part) for split in self.splits.values()) for part in ("done", "size"))
        if self.imported:
            return f"{done} of {size} frames"
        return f"{done // self.window} of {size // self.window} trajectories"


def _read_layout(split: Path, geometry: str) -> Layout:
    about: Any = open_group(split).attrs
    time: Any = open_array(split / "time").attrs
    fields = {name: open_array(split / name) for name in about["fields"]}
    mesh = "coordinates" in next(iter(fields.values())).attrs
    return Layout(
        grid=Grid(geometry, {axis: np.asarray(open_array(split / axis)[:]) for axis in about["axes"]}, mesh),
        clock=Clock(**time),
        frame_interval=about["frame_interval"],
        fields={name: str(array.attrs["units"]) for name, array in fields.items()},
        parameters=tuple(about["parameters"]),
        static=tuple(about["static"]),
    )
