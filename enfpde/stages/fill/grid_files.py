"""Writing gridded data again in the layout of its files, a few frames at a time."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr
from jaxtyping import Int

from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.conventions import unit_of
from enfpde.data.readers.intake.interpret import Interpretation
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import STD
from enfpde.data.readers.options import ImportOptions
from enfpde.errors import InputError
from enfpde.forecaster import Frames
from enfpde.geometry.places import find_places
from enfpde.models.contents import Contents
from enfpde.stages.fill.columns import FILLED, columns_for, require_free_names
from enfpde.stages.forecast.expectations import account_for, expected_by
from enfpde.stages.forecast.outputs import MARK, require_names, write_gridded

PACKING = ("valid_range", "valid_min", "valid_max", "_FillValue", "missing_value")  # which may be of packed numbers
FLAG_ATTRIBUTES = {"flag_values": [0, 1], "flag_meanings": "given filled"}

Write = Callable[[int, range, Frames, Frames], int]


class InputFile:
    """One gridded file, with where each of its values lies in the series that all the files make."""

    def __init__(self, source: Source, series: Series, contents: Contents, options: ImportOptions) -> None:
        self._found = found = Interpretation(source, options, expected_by(contents), account_for(contents))
        self.axes, self._series = found.axes, series
        # Axes of length one are put back, unless flags have cut or renamed the axes.
        main = found.axes.main
        is_whole = source.data[main].size == found.data[main].size and set(found.data[main].dims) <= set(
            source.data.dims
        )
        self.data = source.data if is_whole else found.data

    def frames(self, member: int) -> Int[np.ndarray, " frames"]:
        """Return the series' frame for each of its own, or −1 for one with no time."""
        times, clock = self._found.times({self.axes.members: member} if self.axes.members else {})
        known = np.isfinite(times)
        frames = np.full(len(times), -1)
        converted = self._series.clock.converted(times[known], clock)
        frames[known] = np.interp(converted, self._series.times, np.arange(len(self._series))).round()
        return frames

    def arranged(self, values: np.ndarray, like: xr.Variable) -> np.ndarray:
        """Return frames of the series' points in the layout of some frames of one of the file's variables."""
        space = {dim: self.data.sizes[dim] for dim in self.axes.space}
        flat = np.full((len(values), prod(space.values())), np.nan, np.float32)
        flat[:, self._points[0]] = values[:, self._points[1]]
        variable = xr.Variable([self.axes.frames or "", *space], flat.reshape(len(flat), *space.values()))
        return (variable if self.axes.frames else variable[0]).set_dims(dict(like.sizes)).values

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat positions of its points in the file, and their numbers in the series."""
        space, grid = self._found.space, self._series.grid
        shape = [self.data.sizes[dim] for dim in self.axes.space]
        positions = space.arrange(np.arange(prod(shape)).reshape(1, *shape)).ravel()
        numbers = find_places(space.grid.coordinates, grid.coordinates) if grid.mesh else np.arange(len(positions))
        return positions, numbers if np.all(numbers >= 0) else np.arange(len(positions))


@dataclass(eq=False)
class GridWriter:
    """Several files, which then continue each other, are written as one."""

    contents: Contents
    pieces: Sequence[Series]
    trajectories: Sequence[Series]
    options: ImportOptions

    def __post_init__(self) -> None:
        sources = list(dict.fromkeys(piece.source for piece in self.pieces))
        self._files = [InputFile(source, self.trajectories[0], self.contents, self.options) for source in sources]
        self._first = first = self._files[0]
        self._is_joined = len(sources) > 1
        blank = np.zeros((0, len(self.contents.run.dataset["fields"])))
        self._units = {str(name): unit_of(each.attrs) for name, each in first.data.items()}
        self._fields = columns_for(self.contents, self._units, self._units, blank, blank)
        if self._is_joined and (
            len(self.trajectories) > 1 or any(set(each.data) != set(first.data) for each in self._files)
        ):
            raise InputError(
                "`fill` joins files that continue each other in time, with the same variables. Fill these apart."
            )
        dims = {first.axes.frames, first.axes.members, *first.axes.space}
        covered = {index for column in self._fields.values() for index in column.fields}
        is_plain = all(
            {dim for dim, size in first.data[name].sizes.items() if size > 1} <= dims for name in self._fields
        )
        if not is_plain or len(covered) < blank.shape[1] or sources[0].leading is not None:
            raise InputError(
                f"{sources[0].label} does not hold each field as a variable on one grid, so it cannot be written again "
                "as it is. Map it with `enfpde interpolate`."
            )
        require_free_names(self._fields, list(map(str, first.data.variables)))

    @contextmanager
    def opened(self, path: Path) -> Iterator[Write]:
        """Create the file, and yield a function that writes the answers for some frames of a trajectory."""
        require_names(path, self._first.data.variables)
        write_gridded(self._skeleton(), path)
        with _appending(path) as create:
            arrays = {}
            for name in self._streamed:
                variable = self._first.data.variables[name]
                sizes = (
                    self._time_sizes | dict(variable.sizes) | self._time_sizes
                    if self._is_joined
                    else dict(variable.sizes)
                )
                attributes = {key: value for key, value in variable.attrs.items() if key not in PACKING}
                if others := [str(each) for each in self._first.data[name].coords if each not in sizes]:
                    attributes["coordinates"] = " ".join(others)
                create_like = partial(create, sizes=sizes, whole=self._first.axes.space)
                if name not in self._fields:
                    arrays[name] = create_like(name, variable.dtype, attributes)
                    continue
                arrays[name] = create_like(name, np.result_type(variable.dtype, np.float32), attributes)
                shared = {key: attributes[key] for key in ("coordinates", "grid_mapping") if key in attributes}
                unit = {key: attributes[key] for key in ("units",) if key in attributes}
                arrays[name + STD] = create_like(name + STD, np.float32, shared | unit)
                arrays[name + FILLED] = create_like(
                    name + FILLED, np.int8, shared | FLAG_ATTRIBUTES | {"dtype": "bool"}
                )
            yield partial(self._write, arrays)

    def _write(self, arrays: dict[str, Any], trajectory: int, frames: range, mean: Frames, std: Frames) -> int:
        columns = columns_for(self.contents, self._units, self._fields, mean, std)
        for file in sorted(self._files, key=lambda file: file.frames(trajectory).min()):  # so that a later one counts
            axes, numbers = file.axes, file.frames(trajectory)
            # A frame with no time is copied along with the first.
            own = np.flatnonzero(
                np.isin(numbers, frames) | ((numbers < 0) & (frames.start == 0) & (not self._is_joined))
            )
            for run in (
                np.split(
                    own, np.flatnonzero((np.diff(own) != 1) | (self._is_joined & (np.diff(numbers[own]) != 1))) + 1
                )
                if len(own)
                else ()
            ):
                chosen = {axes.frames: slice(run[0], run[-1] + 1), axes.members: slice(trajectory, trajectory + 1)}
                answered = np.where(numbers[run] < 0, np.nan, 1)[:, None]
                for name in self._streamed:
                    variable = file.data.variables[name].isel(chosen, missing_dims="ignore")
                    blocks = {name: variable.values}
                    if column := columns.get(name):
                        own_mean, own_std = (
                            file.arranged(answered * part[(numbers[run] - frames.start).clip(0)], variable)
                            for part in column[1:]
                        )
                        gaps = np.isfinite(own_mean)
                        blocks = {
                            name: np.where(gaps, own_mean, blocks[name]),
                            name + STD: own_std,
                            name + FILLED: gaps.astype(np.int8),
                        }
                    target = (
                        chosen | {self._time: slice(numbers[run[0]], numbers[run[-1]] + 1)}
                        if self._is_joined
                        else chosen
                    )
                    dims = (
                        list(dict.fromkeys([*self._time_sizes, *variable.dims])) if self._is_joined else variable.dims
                    )
                    for each, values in blocks.items():
                        block = xr.Variable(variable.dims, values).set_dims(dims).values
                        arrays[each][tuple(target.get(dim, slice(None)) for dim in dims)] = block
        return sum(int(np.isfinite(column.mean).sum()) for column in columns.values())

    def _skeleton(self) -> xr.Dataset:
        """Return all that is small enough to be written at once."""
        data, series = self._first.data, self.trajectories[0]
        data = data.drop_vars(self._streamed).drop_encoding().assign_attrs({MARK: self.contents.run.name})
        if not self._is_joined:
            return data
        data = data.drop_vars(
            [self._first.axes.time, *(name for name, each in data.variables.items() if self._time in each.dims)]
        )
        clock = series.clock
        attributes = (
            {"units": clock.cf_units, "calendar": clock.calendar} if clock.epoch else {"units": clock.time_unit}
        )
        return data.assign_coords({self._time: (self._time, series.times, attributes)})

    @cached_property
    def _streamed(self) -> list[str]:
        """The fields, and any other numbers that change in time."""
        frames = self._first.axes.frames
        others = [
            str(name)
            for name, each in self._first.data.items()
            if frames in each.dims
            and each.ndim > 1
            and each.dtype.kind in "fiu"
            and set(each.dims) & set(self._first.axes.space)
        ]
        return list(dict.fromkeys([*self._fields, *others]))

    @property
    def _time(self) -> Hashable:
        return self._first.axes.frames or self._first.axes.time

    @property
    def _time_sizes(self) -> dict[Hashable, int]:
        return {self._time: len(self.trajectories[0])}


@contextmanager
def _appending(path: Path) -> Iterator[Callable[..., Any]]:
    """Yield a function that adds an empty variable to a file. Each of its chunks spans the `whole` dimensions."""

    def in_zarr(name: str, dtype: np.dtype, attributes: dict, sizes: dict, whole: Sequence[Hashable]) -> zarr.Array:
        plain = {key: np.asarray(value).tolist() for key, value in attributes.items()}
        chunks = [size if dim in whole else 1 for dim, size in sizes.items()]
        options: dict[str, Any] = {
            "dimension_names": list(sizes),
            "attributes": plain,
            "chunks": chunks,
            "dtype": dtype,
        }
        return zarr.open_group(path, use_consolidated=False).create_array(name, shape=list(sizes.values()), **options)

    def in_netcdf(name: str, dtype: np.dtype, attributes: dict, sizes: dict, whole: Sequence[Hashable]) -> Any:
        for dim in sizes.keys() - file.dimensions.keys():
            file.createDimension(dim, sizes[dim])
        variable = file.createVariable(
            name, dtype, list(sizes), fill_value=np.nan if np.dtype(dtype).kind == "f" else False
        )
        variable.setncatts(attributes)
        return variable

    if not path.is_dir():
        with netCDF4.Dataset(path, "a") as file:
            yield in_netcdf
        return
    yield in_zarr
    with warnings.catch_warnings(action="ignore"):  # about consolidated metadata, which Zarr 3 has yet to specify
        zarr.consolidate_metadata(path)
