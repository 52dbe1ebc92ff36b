"""What each axis of a file's fields stands for: by attributes, by name, or by `--dims`. Never by rank."""

import re
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from enfpde.data.readers.intake.times import decode_times
from enfpde.data.readers.names import ALIASES, find, role_of
from enfpde.data.readers.tables.dates import to_seconds
from enfpde.errors import InputError, unknown

STANDARD_NAMES = {"longitude": "lon", "latitude": "lat", "time": "time", "realization": "trajectory"}
CF_AXES = {"T": "time", "X": "x", "Y": "y"}
UNITS = {"lon": r"degrees?[_ ]?e(ast)?$", "lat": r"degrees?[_ ]?n(orth)?$", "time": r"\w+ since "}
VALUES_SHOWN = 8


def role_in(data: xr.Dataset, name: Hashable) -> str | None:
    variable = data.variables.get(name)
    attrs = {} if variable is None else variable.attrs
    by_unit = next((role for role, unit in UNITS.items() if re.match(unit, str(attrs.get("units")).lower())), None)
    by_type = "time" if variable is not None and variable.dtype.kind == "M" else None
    stated = by_unit or by_type or STANDARD_NAMES.get(str(attrs.get("standard_name")))
    return stated or role_of(name) or CF_AXES.get(str(attrs.get("axis")))


def positions_in(data: xr.Dataset, dims: Sequence[Hashable]) -> dict[str, Hashable]:
    """The variables that say where the points are, by role. They may be a grid's axes, or list each point."""
    found: dict[str | None, Hashable] = {}
    for name in sorted(data.variables, key=lambda name: name not in dims):
        variable = data.variables[name]
        if variable.dims and set(variable.dims) <= set(dims) and variable.dtype.kind in "fiu":
            found.setdefault(role_in(data, name), name)
    for dim in dims:
        found.setdefault(role_in(data, dim), dim)
    radial = "r" in found and "lon" in found and data[found["r"]].dims in ((found["r"],), data[found["lon"]].dims)
    geographic = len({"lon", "lat"} & found.keys()) >= len({"x", "y"} & found.keys())
    roles = ("lon", "lat", *["r"] * radial) if geographic else ("x", "y")
    return {role: found[role] for role in roles if role in found}


def with_roles(data: xr.Dataset, main: Hashable, dims: Sequence[str]) -> xr.Dataset:
    """Rename the axes of the field `main`, in their order, to the roles that `--dims` gives them."""
    own = data[main].dims if len(dims) == data[main].ndim else data[main].squeeze().dims
    if len(dims) != len(own):
        raise InputError(f"--dims names {len(dims)} axes, but {describe(data, main)}. Name each, in that order.")
    if sorted(dims) == sorted(map(str, own)):
        return data
    roles = [role_of(name) or name for name in dims]
    if len(set(roles)) < len(roles):
        raise InputError(f"--dims {','.join(dims)} names the same axis twice.")
    changes = {old: new for old, new in zip(own, roles, strict=True) if old != new}
    data = data.drop_vars([new for new in changes.values() if new in data.variables and new not in own])
    data = data.rename(changes)
    for role in roles:
        if role in data.coords and role != "time":
            data[role].attrs = {}
        for name, values in data.attrs.get("vectors", {}).items():
            if role not in data.coords and role in (name, role_of(name)) and len(values) >= data.sizes[role]:
                data = data.assign_coords({role: values[: data.sizes[role]]})
    return data


def selected(data: xr.Dataset, select: Mapping[str, str]) -> xr.Dataset:
    """By value, or along an axis with no values, by number from 0."""
    for wanted, value in select.items():
        dims = [str(dim) for dim in data.dims]
        dim = find(wanted, dims) or next((dim for dim in dims if role_in(data, dim) == wanted), None)
        if dim is None:
            raise unknown("axis", wanted, dims)
        nodes, number = data[dim].values, pd.to_numeric(value, errors="coerce")
        if role_in(data, dim) == "time" and np.isnan(number):
            times, clock = decode_times(data[dim].variable)
            matches = abs(times - to_seconds([value], clock.calendar or "standard")) < 1
        elif nodes.dtype.kind in "fiu":
            matches = np.isclose(nodes, number, rtol=1e-6, atol=0)
        else:
            matches = np.char.lower(nodes.astype(str)) == value.lower()
        if not matches.any():
            raise InputError(f"The axis {dim} has no {value}. It has {values_of(data, dim)}.")
        data = data.isel({dim: int(np.argmax(matches))})
    return data


def unexplained(data: xr.Dataset, main: Hashable, dims: Sequence[Hashable], label: str) -> InputError:
    return InputError(
        f"{label}: {describe(data, main)}, and nothing says what {' and '.join(map(str, dims))} "
        f"{'is' if len(dims) == 1 else 'are'}. Name every axis in order with --dims (from {', '.join(ALIASES)}), "
        f"or keep one slice with --select {dims[0]}=VALUE (it has {values_of(data, dims[0])})."
    )


def describe(data: xr.Dataset, name: Hashable) -> str:
    return f"{name} has the axes ({', '.join(f'{dim}: {size}' for dim, size in data[name].sizes.items())})"


def values_of(data: xr.Dataset, dim: Hashable) -> str:
    values = [f"{value:g}" if isinstance(value, float) else str(value) for value in data[dim].values.tolist()]
    return ", ".join(values if len(values) <= VALUES_SHOWN else [*values[:3], "…", values[-1]])
