"""Which of a source's variables are fields, static fields and parameters, and where and when their values lie."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.clock import Clock
from enfpde.data.readers.fills import is_fill
from enfpde.data.readers.formats import reading
from enfpde.data.readers.formats.source import Source, components
from enfpde.data.readers.formats.table import read_readings
from enfpde.data.readers.intake import axes
from enfpde.data.readers.intake.options import ImportOptions
from enfpde.data.readers.intake.series import Field, Indices, Series, Values, concatenated
from enfpde.data.readers.intake.space import Space, default_nodes, space_of
from enfpde.data.readers.intake.times import decode_times, exact_floats
from enfpde.data.readers.names import find
from enfpde.errors import InputError, unknown

MAX_FRAME_VALUES = 2**24
RESERVED = {"time", "trajectory", "point", "x", "y", "lon", "lat", "r"}


def interpret(source: Source, options: ImportOptions, snapshot: bool = False) -> list[Series]:
    """A series for each trajectory, or none if the source has none of the variables. A `snapshot` needs no time."""
    if not (names := _wanted(source.data, options.variables)):
        return []
    main = max(names, key=lambda name: (source.data[name].size, source.data[name].ndim))
    data = axes.with_roles(source.data, main, options.dims) if options.dims else source.data
    data = axes.selected(data, options.select)
    data = data.squeeze([dim for dim, size in data.sizes.items() if size == 1 and axes.role_in(data, dim) != "time"])
    if 0 in data[main].shape:
        raise InputError(f"{source.label} holds no values: {axes.describe(data, main)}.")
    reading_ = _Reading(replace(source, data=data), main, names, options)
    if reading_.is_list:
        readings = read_readings(reading_.as_table())
        return [series for each in readings for series in interpret(each, ImportOptions(geometry=options.geometry))]
    reading_.require_understood(snapshot)
    return list(reading_.series())


def require_variables(sources: list[Source], wanted: tuple[str, ...]) -> None:
    choices = dict.fromkeys(str(name) for source in sources for name in _wanted(source.data, ()))
    for name in wanted:
        if reason := sources[0].data.attrs.get("refused", {}).get(name):
            raise InputError(f"{name} cannot be imported: {reason}.")
        if not any(_wanted(source.data, (name,)) for source in sources):
            raise unknown("variable", name, choices)
    if not choices:
        raise InputError(f"{sources[0].label} has no arrays of numbers that could be fields.")


def stored_name(name: Hashable) -> str:
    """One that can stand in a Zarr group beside the axes."""
    plain = re.sub(r"[/\\:]|^[._]+", "_", str(name)) or "field"
    return f"{plain}_" if plain in RESERVED else plain


def _wanted(data: xr.Dataset, variables: tuple[str, ...]) -> list[Hashable]:
    """Naming a vector takes all its components."""
    helpers = {each.attrs.get(key) for each in data.variables.values() for key in ("bounds", "climatology")}
    numeric = {str(name): each for name, each in data.data_vars.items() if each.dtype.kind in "fiub" and each.ndim}
    if not variables:
        return [name for name in numeric if name not in helpers]
    families = {name: each.attrs.get("family") for name, each in numeric.items()}
    found = ([find(name, numeric), *(each for each in numeric if families[each] == name)] for name in variables)
    return list(dict.fromkeys(name for names in found for name in names if name))


class _Reading:
    def __init__(self, source: Source, main: Hashable, names: list[Hashable], options: ImportOptions) -> None:
        self.source, self.data, self.main, self.options = source, source.data, main, options
        dims = self.data[main].dims
        self.positions = axes.positions_in(self.data, dims)
        self.space_dims = list(dict.fromkeys(dim for name in self.positions.values() for dim in self.data[name].dims))
        self.roles: dict[str | None, Hashable] = {}
        for dim in dims:
            if dim not in self.space_dims or axes.role_in(self.data, dim) == "time":
                self.roles.setdefault(axes.role_in(self.data, dim), dim)
        self.time = self._time_variable()
        self.names = [name for name in names if name not in (*self.positions.values(), self.time)]

    @property
    def is_list(self) -> bool:
        """Whether the places change with the times, as in a list of reports or a set of tracks."""
        return self.time is not None and bool(set(self.data[self.time].dims) & set(self.space_dims))

    def as_table(self) -> pd.DataFrame:
        times, clock = decode_times(self.data[self.time].variable)
        column = np.full(times.shape, "", object) if clock.epoch else times
        if clock.epoch:
            column[np.isfinite(times)] = clock.dates(times[np.isfinite(times)]).astype(str)
        variables = {role: self.data[name].variable for role, name in self.positions.items()}
        variables["time"] = xr.Variable(self.data[self.time].dims, column.reshape(self.data[self.time].shape))
        alike = [name for name in self.names if set(self.data[name].dims) == set(self.space_dims)]
        variables |= {stored_name(name): self.data[name].variable for name in alike}
        sizes = {dim: self.data.sizes[dim] for dim in self.space_dims}
        return pd.DataFrame({name: each.set_dims(sizes).values.ravel() for name, each in variables.items()})

    def require_understood(self, snapshot: bool) -> None:
        data, main, label = self.data, self.main, self.source.label
        understood = [*self.space_dims, *(self.roles.get(role) for role in ("time", "trajectory", "channel"))]
        if strange := [dim for dim in data[main].dims if dim not in understood]:
            raise axes.unexplained(data, main, strange, label)
        if len(self.positions) < 2:
            raise InputError(f"{label}: {axes.describe(data, main)}. enfpde needs fields in two dimensions or three.")
        if self.time is None and not snapshot:
            raise InputError(
                f"{label} has no time axis: {axes.describe(data, main)}. If one is time, say so with --dims."
            )
        if np.prod([data.sizes[dim] for dim in self.space_dims]) > MAX_FRAME_VALUES:
            raise InputError(f"{label}: a frame may have {MAX_FRAME_VALUES:,} points. Coarsen or crop the data.")

    def series(self) -> Iterator[Series]:
        space, (times, clock) = self._space(), self._times()
        # Of frames with the same time the last counts, as after a restart.
        order = len(times) - 1 - np.unique(times[::-1], return_index=True)[1]
        order = order[np.isfinite(times[order])]
        if not len(order):
            raise InputError(f"{self.source.label} has no readable times in {self.time}.")
        members = self.roles.get("trajectory")
        for member in range(self.data.sizes.get(members, 1))[: self.options.take]:
            data = self.data.isel({members: member}) if members else self.data
            fields, static = self._fields(data, space)
            scalars = {str(name): each for name, each in data.data_vars.items() if not each.ndim}
            parameters = {name: float(each) for name, each in scalars.items() if each.dtype.kind in "fiu"}
            where_and_when = space.grid, space.signed_longitudes, clock, times
            series = Series(self.source, member, *where_and_when, fields, static, parameters)[order]
            if (leading := self.source.leading) is not None:
                first = self._field(leading[self.main].variable.isel(trajectory=member), space)
                series = concatenated([replace(series, times=np.zeros(1), fields={str(self.main): first}), series])
            yield series

    def _time_variable(self) -> Hashable | None:
        """The time axis's own values, or those of another variable along it, or the one time of a snapshot."""
        data, axis = self.data, self.roles.get("time")
        if axis in data.variables and axis not in self.space_dims:
            return axis
        dims = set(data[self.main].dims)
        timely = [name for name in data.variables if axes.role_in(data, name) == "time" and name != self.main]
        timely = [name for name in timely if set(data[name].dims) <= dims and data[name].ndim < max(len(dims), 2)]
        along = [name for name in timely if (data[name].dims == (axis,) if axis else data[name].ndim <= 1)]
        time = min(along, key=lambda name: (-data[name].ndim, name != "time"), default=axis)
        if time is not None and axis is None and data[time].ndim:
            self.roles["time"] = data[time].dims[0]
        return time

    def _times(self) -> tuple[np.ndarray, Clock]:
        return (np.zeros(1), Clock()) if self.time is None else decode_times(self.data[self.time].variable)

    def _space(self) -> Space:
        nodes = {
            role: self.data[name].variable
            if name in self.data.variables
            else xr.Variable([name], default_nodes(role, self.data.sizes[name]))
            for role, name in self.positions.items()
        }
        mesh = [variable.dims for variable in nodes.values()] != [(dim,) for dim in self.space_dims]
        sizes = {dim: self.data.sizes[dim] for dim in self.space_dims}
        values = {role: (each.set_dims(sizes) if mesh else each).values.ravel() for role, each in nodes.items()}
        geometry = self.options.geometry or self.source.geometry
        return space_of({role: exact_floats(each) for role, each in values.items()}, mesh, geometry)

    def _fields(self, data: xr.Dataset, space: Space) -> tuple[dict[str, Field], dict[str, Field]]:
        fields: dict[str, Field] = {}
        static: dict[str, Field] = {}
        channel, time = self.roles.get("channel"), self.roles.get("time")
        for name in self.names:
            variable = data[name].variable
            if set(variable.dims) - {time, channel} != set(self.space_dims):
                if self.options.variables and variable.ndim:
                    raise InputError(f"{axes.describe(data, name)}, unlike {self.main}. Import them apart.")
                continue
            labels = {str(channel): data[channel].values.astype(str)} if channel in variable.dims else {}
            parts = components(stored_name(name), variable, labels)
            kind = fields if time is None or time in variable.dims else static
            kind |= {stored_name(part): self._field(each, space) for part, each in parts.items()}
        return fields, static

    def _field(self, variable: xr.Variable, space: Space) -> Field:
        return Field(str(variable.attrs.get("units") or "1"), partial(self._read, variable, space))

    def _read(self, variable: xr.Variable, space: Space, frames: Indices) -> Values:
        time = self.roles.get("time", "time")
        if time in variable.dims:
            variable = variable.isel(
                {time: slice(frames[0], frames[-1] + 1) if np.all(np.diff(frames) == 1) else frames}
            )
        with reading(self.source.label), np.errstate(over="ignore"):
            loaded = xr.Variable(variable.dims, variable.values.astype(np.float32))
        values = space.arrange(loaded.set_dims([time, *self.space_dims]).values)
        values[is_fill(values)] = np.nan
        return values
