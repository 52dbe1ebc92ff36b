"""Writing gridded data again in the layout of its files, a few frames at a time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from enfpde.data.observations import Frames
from enfpde.data.readers.intake.conventions import named_by
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import STD
from enfpde.data.readers.options import ImportOptions
from enfpde.messages.errors import InputError
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.fill.columns import FILLED, FilledColumn, columns_for, require_free_names
from enfpde.stages.fill.empty_arrays import Create, adding_arrays
from enfpde.stages.fill.input_file import UNTIMED, InputFile, Span
from enfpde.stages.forecast.output.files import MARK, require_names, write_gridded

PACKING = ("valid_range", "valid_min", "valid_max", "_FillValue", "missing_value")  # which may be of packed numbers
FLAG_ATTRIBUTES = {"flag_values": [0, 1], "flag_meanings": "given filled", "dtype": "bool"}  # the last is xarray's

Write = Callable[[int, range, Frames, Frames], int]


class GridWriter:
    """Several files, which must then continue each other in time, are joined into one."""

    def __init__(
        self, fitted: FittedRun, pieces: Sequence[Series], trajectories: Sequence[Series], options: ImportOptions
    ) -> None:
        self._fitted = fitted
        self._series = trajectories[0]
        sources = list(dict.fromkeys(piece.source for piece in pieces))
        files = [InputFile(source, self._series, fitted, options) for source in sources]
        self._files = sorted(files, key=lambda file: file.frames(0).min())  # since the one that starts later counts
        self._first = self._files[0]
        self._joins = len(files) > 1
        if self._joins and (len(trajectories) > 1 or len({self._kind(file) for file in files}) > 1):
            raise InputError(
                "`fill` joins files that continue each other in time, with the same variables, units and points. "
                "Fill these apart."
            )
        if sources[0].leading is not None or not self._has_plain_fields():
            raise InputError(
                f"{sources[0].label} does not hold each field as a variable on one grid, so it cannot be written again "
                "as it is. Map it with `enfpde interpolate`."
            )
        require_free_names(self._fields, list(map(str, self._first.data.variables)))

    @contextmanager
    def opened(self, path: Path) -> Iterator[Write]:
        """Create the file, and yield a function that writes the answers for some frames of a trajectory."""
        require_names(path, self._first.data.variables)
        write_gridded(self._skeleton(), path)
        with adding_arrays(path, self._first.axes.space) as create:
            arrays = dict(pair for name in self._streamed for pair in self._arrays_for(name, create))
            yield partial(self._write, arrays)

    def _write(self, arrays: dict[str, Any], trajectory: int, frames: range, mean: Frames, std: Frames) -> int:
        columns = columns_for(self._fitted, self._first.units, self._fields, mean, std)
        for file in self._files:
            for span in file.spans(trajectory, frames, self._joins):
                target = dict(span.selection)
                if self._joins:
                    target[self._time] = slice(span.frames[0], span.frames[-1] + 1)
                for name in self._streamed:
                    dims = list(self._sizes(name))
                    index = tuple(target.get(dim, slice(None)) for dim in dims)
                    for each, block in _blocks(name, file, span, columns.get(name), frames.start).items():
                        arrays[each][index] = block.set_dims(dims).values
        return sum(int(np.isfinite(column.mean).sum()) for column in columns.values())

    def _arrays_for(self, name: str, create: Create) -> Iterator[tuple[str, Any]]:
        variable = self._first.data[name]
        sizes = self._sizes(name)
        attributes = {key: value for key, value in variable.attrs.items() if key not in PACKING}
        if coordinates := [str(each) for each in variable.coords if each not in sizes]:
            attributes["coordinates"] = " ".join(coordinates)
        if name not in self._fields:
            yield name, create(name, sizes, variable.dtype, attributes)
            return
        placing = {key: attributes[key] for key in attributes.keys() & {"coordinates", "grid_mapping"}}
        unit = {key: attributes[key] for key in attributes.keys() & {"units"}}
        yield name, create(name, sizes, np.result_type(variable.dtype, np.float32), attributes)
        yield name + STD, create(name + STD, sizes, np.float32, placing | unit)
        yield name + FILLED, create(name + FILLED, sizes, np.int8, placing | FLAG_ATTRIBUTES)

    def _sizes(self, name: str) -> dict[Hashable, int]:
        sizes = dict(self._first.data[name].sizes)
        if not self._joins:
            return sizes
        time = {self._time: len(self._series)}
        return sizes | time if self._time in sizes else time | sizes

    def _skeleton(self) -> xr.Dataset:
        """Return all that is small enough to be written at once."""
        data = self._first.data.drop_vars(self._streamed).drop_encoding()
        data = data.assign_attrs({MARK: self._fitted.run.name})
        if not self._joins:
            return data
        clock = self._series.clock
        counting = {"units": clock.cf_units, "calendar": clock.calendar} if clock.epoch else {"units": clock.time_unit}
        timed = [name for name, each in data.variables.items() if self._time in each.dims]
        data = data.drop_vars([self._first.axes.time, *timed])
        return data.assign_coords({self._time: (self._time, self._series.times, counting)})

    def _has_plain_fields(self) -> bool:
        """Return whether each of the run's fields is a variable with no axes but time, space and the trajectories."""
        axes = self._first.axes
        allowed = {axes.frames, axes.members, *axes.space}
        extra = [dim for name in self._fields for dim, size in self._first.data[name].sizes.items() if size > 1]
        covered = {index for column in self._fields.values() for index in column.fields}
        return set(extra) <= allowed and len(covered) == len(self._fitted.run.dataset["fields"])

    def _kind(self, file: InputFile) -> tuple:
        """Return what files must share to be joined."""
        places = (file.data[name].values.tobytes() for name in file.axes.positions.values())
        return frozenset(file.units.items()) - {(name, file.units[name]) for name in _time_bounds(file)}, *places

    @cached_property
    def _fields(self) -> dict[str, FilledColumn]:
        none = np.zeros((0, len(self._fitted.run.dataset["fields"])))
        return columns_for(self._fitted, self._first.units, self._first.units, none, none)

    @cached_property
    def _streamed(self) -> list[str]:
        """The fields, and the other numbers that change in time and may be large, or differ between joined files."""
        first = self._first
        names = list(self._fields)
        for name, variable in first.data.items():
            is_spatial = not set(variable.dims).isdisjoint(first.axes.space)
            if first.axes.frames is None:  # each file is one frame
                changes = self._joins and is_spatial
            else:
                changes = first.axes.frames in variable.dims and (is_spatial or self._joins)
            if changes and variable.dtype.kind in "fiu" and name not in (first.axes.time, *_time_bounds(first)):
                names.append(str(name))
        return list(dict.fromkeys(names))

    @property
    def _time(self) -> Hashable:
        return self._first.axes.frames or self._first.axes.time


def _time_bounds(file: InputFile) -> list[str]:
    """Return the variables that bound the times. They count from each file's own epoch, so joined files lose them."""
    time = file.data.variables.get(file.axes.time)
    return [] if time is None else [name for name in named_by(time, "bounds") if name in file.units]


def _blocks(name: str, file: InputFile, span: Span, column: FilledColumn | None, first: int) -> dict[str, xr.Variable]:
    """Return what is written of one variable in one span. The `column` has the answers from the frame `first` on."""
    given = file.data.variables[name].isel(span.selection, missing_dims="ignore").load()
    if column is None:
        return {name: given}
    is_timed = span.frames[:, None] != UNTIMED
    rows = (span.frames - first).clip(0)
    mean, std = (file.arrange(np.where(is_timed, part[rows], np.nan), given) for part in (column.mean, column.std))
    gaps = np.isfinite(mean)
    blocks = {name: np.where(gaps, mean, given.values), name + STD: std, name + FILLED: gaps.astype(np.int8)}
    return {each: xr.Variable(given.dims, values) for each, values in blocks.items()}
