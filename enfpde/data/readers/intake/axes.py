"""What each axis of a file's fields stands for: by attributes, by name, or by `--dims`. Never by rank."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.clock import SECONDS
from enfpde.data.readers.dates import to_seconds
from enfpde.data.readers.intake.conventions import named_by, role_in, unit_of, validity
from enfpde.data.readers.names import ALIASES, find, role_of
from enfpde.data.readers.positions import is_an_axis
from enfpde.data.readers.times import decode_times, time_unit
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

VALUES_SHOWN = 8  # in a message
VALID = "the time at which a forecast holds"  # the name of a variable that is worked out


class Axes(NamedTuple):
    """The roles of the axes of a source's main field."""

    data: xr.Dataset
    main: Hashable
    positions: dict[str, Hashable]  # the variables that say where the points are, by role
    space: list[Hashable]
    time: Hashable | None  # the variable, or an axis with no values
    frames: Hashable | None
    members: Hashable | None
    channels: Hashable | None

    @property
    def is_list(self) -> bool:
        """Whether it holds reports, each with its own place and time, or the series of one station or of no place."""
        placed = bool(self.positions) or (self.frames is not None and not self.unexplained)
        return placed and (not self.space or self.frames in self.space)

    @property
    def unexplained(self) -> list[Hashable]:
        known = [*self.space, self.frames, self.members, self.channels]
        return [dim for dim in self.data[self.main].dims if dim not in known]


def main_field(data: xr.Dataset, names: Sequence[Hashable]) -> Hashable:
    """Return the largest field.

    On staggered grids it is one at the cells' centres, whose axes the others share most.
    """
    fields = {name: data.variables[name] for name in names}
    largest = max(fields.values(), key=lambda field: (field.size, field.ndim))
    alike = {
        name: field
        for name, field in fields.items()
        if field.ndim == largest.ndim and np.all(abs(np.subtract(field.shape, largest.shape)) <= 1)
    }
    uses = Counter(dim for dims in {field.dims for field in alike.values()} for dim in dims)
    return max(alike, key=lambda name: (sum(uses[dim] for dim in alike[name].dims), alike[name].size))


def axes_of(data: xr.Dataset, main: Hashable, time: str | None, parameters: Sequence[str], volume: bool | None) -> Axes:
    """Find the role of each axis.

    `time` is the name that `--time` gives, and an axis among the `parameters` runs over trajectories.
    """
    stated = None
    if time is None:
        data = _with_valid_time(data, main)
    else:
        stated = _variable_called(time, data)
    time_axes = [dim for dim in data.dims if role_in(data, dim) == "time"]
    if stated:
        time_axes += data[stated].dims
    data = data.squeeze([dim for dim, size in data.sizes.items() if size == 1 and dim not in time_axes])
    data = _with_fixed_positions(data, main)

    positions = positions_in(data, main, volume)
    space = list(dict.fromkeys(dim for name in positions.values() for dim in data[name].dims))
    others = {dim: role_in(data, dim) for dim in data[main].dims if dim not in space}
    members = next((dim for dim, role in others.items() if role == "trajectory" or find(str(dim), parameters)), None)
    channels = next((dim for dim, role in others.items() if role == "channel"), None)
    when = stated or _time_variable(data, main, space, members)
    frames = _axis_of_frames(data, when, members) if when else None
    data = data.squeeze([dim for dim in others if data.sizes[dim] == 1 and dim != frames])
    return Axes(data, main, positions, space, when, frames, members, channels)


def _axis_of_frames(data: xr.Dataset, when: Hashable, members: Hashable | None) -> Hashable | None:
    """Return the axis along which the time runs. One with several values wins, and then one that is called time."""
    candidates = [dim for dim in data[when].dims if dim != members]
    return min(candidates, key=lambda dim: (data.sizes[dim] == 1, role_in(data, dim) != "time"), default=None)


def positions_in(data: xr.Dataset, field: Hashable, volume: bool | None) -> dict[str, Hashable]:
    """Return the variable that gives a field's position along each axis.

    They may be a grid's axes, or list each point. True positions on a curved grid win over its nominal axes. If it is
    known whether they fill a `volume`, that says whether a height is one of them.
    """
    found = _variables_by_role(data, field)

    def completeness(roles: tuple[str, ...]) -> int:
        return sum(2 if data[found[role]].ndim else 1 for role in roles[:2] if role in found)

    is_radial = "r" in found and "lon" in found and data[found["r"]].dims in ((found["r"],), data[found["lon"]].dims)
    angles = ("lon", "lat", "r") if is_radial else ("lon", "lat")
    roles = max(angles, ("x", "y"), key=completeness)
    positions = {role: found[role] for role in roles if role in found}
    if "x" in roles and any(data[name].ndim for name in positions.values()):  # a line that is cut from a plane
        positions = {role: name for role, name in positions.items() if data[name].ndim}
    if "r" not in positions and (name := _vertical(data, field, positions, volume)):
        positions["z"] = name
    return positions


def _variables_by_role(data: xr.Dataset, field: Hashable) -> dict[str, Hashable]:
    """Return the best variable for each role, among those that lie on a field's axes."""
    dims = data.variables[field].dims
    listed = named_by(data.variables[field], "coordinates")
    fitting = [
        name for name, each in data.variables.items() if set(each.dims) <= set(dims) and each.dtype.kind in "fiu"
    ]
    fitting.sort(key=lambda name: (-data.variables[name].ndim, name not in listed, name not in dims))
    found: dict[str, Hashable] = {}
    for name in fitting:
        if name != field and (role := role_in(data, name)):
            found.setdefault(role, name)
    for dim in dims:
        if (role := role_in(data, dim)) is None:
            continue
        if role not in found or not data[found[role]].ndim or role == "r" or _repeats(data, found[role], dim):
            found[role] = dim
    return found


def _vertical(
    data: xr.Dataset, field: Hashable, across: Mapping[str, Hashable], volume: bool | None
) -> Hashable | None:
    """Return an axis of levels, or else what a mesh lists of its points' height, if they fill a volume."""
    spanned = {dim for name in across.values() for dim in data[name].dims}
    for dim in data.variables[field].dims:
        if dim not in spanned and role_in(data, dim) == "level" and data[dim].dtype.kind in "fiu":
            return dim
    heights = [name for name in _along(data, field, "level") if data[name].dtype.kind in "fiu"]
    heights.sort(key=lambda name: name != "z")
    listing = [name for name in heights if len(spanned) == 1 and set(data[name].dims) == spanned]
    if volume is not None:
        return next(iter([*listing, *(name for name in heights if not data[name].ndim)] * volume), None)
    places = [data[name].values.ravel() for name in across.values() if listing and set(data[name].dims) == spanned]
    dated = any(" since " in unit_of(each.attrs) or each.dtype.kind == "M" for each in data.variables.values())
    return next((name for name in listing if is_an_axis(str(name), data[name].values, places, across, dated)), None)


def with_roles(data: xr.Dataset, main: Hashable, dims: Sequence[str]) -> xr.Dataset:
    """Rename the axes of the field `main`, in their order, to the roles that `--dims` gives them."""
    own = data[main].dims if len(dims) == data[main].ndim else data[main].squeeze().dims
    if len(dims) != len(own):
        raise InputError(f"{Option.DIMS} names {len(dims)} axes, but {describe(data, main)}. Name each, in that order.")
    if sorted(dims) == sorted(map(str, own)):
        return data
    roles = [role_of(name) or name for name in dims]
    if len(set(roles)) < len(roles):
        raise InputError(f"{Option.DIMS.given(','.join(dims))} names the same axis twice.")
    changes = {old: new for old, new in zip(own, roles, strict=True) if old != new}
    vectors = data.attrs.get("vectors", {})
    data = data.drop_vars([new for new in changes.values() if new in data.variables and new not in own])
    data = data.rename(changes)
    for role in roles:
        if role in data.coords and role_in(data, role) != role:
            data[role].attrs = {}
        for name, values in vectors.items():
            if role not in data.coords and role in (name, role_of(name)) and len(values) >= data.sizes[role]:
                data = data.drop_vars(name, errors="ignore").assign_coords({role: values[: data.sizes[role]]})
    return data


def axis_called(name: str, data: xr.Dataset) -> str | None:
    """Return the axis of that name or role. It may have been cut down to one value."""
    scalars = [key for key, coordinate in data.coords.items() if not coordinate.ndim]
    axes = [str(axis) for axis in (*data.dims, *scalars)]
    return find(name, axes) or next((axis for axis in axes if role_in(data, axis) == name), None)


def selected(data: xr.Dataset, select: Mapping[str, str]) -> xr.Dataset:
    """Keep the slices that --select names: by value, or along an axis with no values by number from 0."""
    for wanted, value in select.items():
        if (dim := axis_called(wanted, data)) is None:
            raise unknown("axis", wanted, map(str, data.dims))
        nodes = _nodes(data, dim)
        number = pd.to_numeric(value, errors="coerce")
        if role_in(data, dim) == "time" and np.isnan(number):
            times, clock = decode_times(data[dim].variable)
            matches = abs(times - to_seconds([value], clock.calendar or "standard")) < 1
        elif nodes.dtype.kind in "fiu":
            matches = np.isclose(nodes, number, rtol=1e-5, atol=0) & (abs(nodes - number) == abs(nodes - number).min())
        else:
            matches = np.char.lower(nodes.astype(str)) == value.lower()
        if not matches.any() and data[dim].ndim > 1:
            matches = np.arange(len(nodes)) == number
        if not matches.any():
            raise InputError(f"The axis {dim} has no {value}. It has {values_of(data, dim)}.")
        data = data.isel({dim: int(np.argmax(matches))}, missing_dims="ignore")
    return data


def unexplained(axes: Axes, label: str) -> InputError:
    """Return the error for axes that have no role."""
    dims = list(map(str, axes.unexplained))
    subject = f"{dims[0]} is" if len(dims) == 1 else f"{' and '.join(dims)} are"
    values = values_of(axes.data, axes.unexplained[0])
    grid_file = "" if axes.positions else " If the positions are in a grid file, give that file too."
    return InputError(
        f"{label}: {describe(axes.data, axes.main)}, and nothing says what {subject}. "
        f"Name every axis in order with {Option.DIMS} (from {', '.join(ALIASES)}, z), "
        f"or keep one slice with {Option.SELECT.pair(dims[0], 'VALUE')} (it has {values}).{grid_file}"
    )


def describe(data: xr.Dataset, name: Hashable) -> str:
    return f"{name} has the axes ({', '.join(f'{dim}: {size}' for dim, size in data[name].sizes.items())})"


def values_of(data: xr.Dataset, dim: Hashable) -> str:
    values = [f"{value:g}" if isinstance(value, float) else str(value) for value in _nodes(data, dim).tolist()]
    return ", ".join(values if len(values) <= VALUES_SHOWN else [*values[:3], "…", values[-1]])


def _nodes(data: xr.Dataset, dim: Hashable) -> np.ndarray:
    """Durations are in hours. Where a layer has a value at each point, the first stands for it."""
    axis = data[dim].variable
    nodes = np.atleast_1d(axis.isel({other: 0 for other in axis.dims if other != dim}).values)
    return nodes / np.timedelta64(1, "h") if nodes.dtype.kind == "m" else nodes


def _repeats(data: xr.Dataset, name: Hashable, dim: Hashable) -> bool:
    """Return whether a variable only spreads the values of an axis over the grid."""
    variable = data[name].variable
    has_numbers = dim in data.variables and data[dim].dtype.kind in "fiu"
    return variable.ndim == 1 or (has_numbers and bool((abs(variable - data[dim].variable) < 1e-4).all()))


def _variable_called(name: str, data: xr.Dataset) -> str:
    choices = list(dict.fromkeys(map(str, [*data.variables, *data.dims])))
    if (found := find(name, choices)) is None:
        raise unknown(f"variable for {Option.TIME}", name, choices)
    return found


def _along(data: xr.Dataset, main: Hashable, role: str) -> list[Hashable]:
    """Return the variables with that role and no other axes than the field's."""
    dims = set(data.variables[main].dims)
    fitting = (name for name, each in data.variables.items() if set(each.dims) <= dims and name != main)
    return [name for name in fitting if role_in(data, name) == role]


def _time_variable(
    data: xr.Dataset, main: Hashable, space: list[Hashable], members: Hashable | None
) -> Hashable | None:
    """Return the variable that says when the values hold, or else a time axis that has no values."""
    axis = next((dim for dim in data[main].dims if role_in(data, dim) == "time"), None)
    outside = set(data[main].dims) - set(space)

    def is_time(name: Hashable) -> bool:
        dims = set(data[name].dims)
        is_field = name in ("t", "T") and dims == set(data[main].dims) and name not in dims
        is_map = axis in outside and bool(dims & set(space))  # such as the moment at which a satellite saw each point
        return not (is_field or is_map) and (axis is None or axis in dims or data.sizes[axis] == 1)

    def merit(name: Hashable) -> tuple[int, ...]:
        variable = data.variables[name]
        varies = len(set(variable.dims) - {members})
        return varies > 0 or axis is not None, validity(data, name), name == axis, varies, name == "time"

    return max(filter(is_time, _along(data, main, "time")), key=merit, default=axis)


def _with_valid_time(data: xr.Dataset, main: Hashable) -> xr.Dataset:
    """Add the time at which a forecast's values hold, which is its start plus its lead, if the file lacks it."""
    leads = _along(data, main, "lead")
    starts = _along(data, main, "time")
    if not leads or not starts or any(validity(data, name) > 0 for name in starts):
        return data
    start = data.variables[min(starts, key=lambda name: validity(data, name))]
    lead = data.variables[leads[0]]
    times, clock = decode_times(start)
    spans, lead_clock = decode_times(lead)
    is_start = any(validity(data, name) < 0 for name in starts) or not set(lead.dims) & set(start.dims)
    if not (clock.epoch and is_start):
        return data
    if time_unit(unit_of(lead.attrs)) not in SECONDS and lead.dtype.kind != "m":
        if leads[0] in data.data_vars or not spans.any():  # a solver's count of its steps
            return data
        raise InputError(
            f"{leads[0]} has no unit of time, so the values cannot be dated. Give it one, or pass {Option.TIME}."
        )
    later = xr.Variable(lead.dims, spans.reshape(lead.shape) * SECONDS[lead_clock.time_unit])
    valid = xr.Variable(start.dims, times.reshape(start.shape)) + later
    valid.attrs = {"standard_name": "time", "units": clock.cf_units, "calendar": clock.calendar}
    return data.assign_coords({VALID: valid})


def _with_fixed_positions(data: xr.Dataset, main: Hashable) -> xr.Dataset:
    """WRF repeats its positions for every frame."""
    axis = next((dim for dim in data[main].dims if role_in(data, dim) == "time"), None)
    for name in (name for role in ("lon", "lat", "x", "y") for name in _along(data, main, role)):
        variable = data.variables[name]
        if axis in variable.dims and variable.ndim > 1:
            first, *others = (variable.isel({axis: at}) for at in (0, data.sizes[axis] // 2, -1))
            if all(map(first.equals, others)):
                data = data.drop_vars([name]).assign_coords({name: first})
    return data
