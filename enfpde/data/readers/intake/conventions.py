"""What a file says of its variables, by the CF conventions or else by their names."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from enfpde.data.crs import DEFINING_ATTRIBUTES
from enfpde.data.readers.names import LEAD, REFERENCE_TIME, VALID_TIME, VERTICAL, plain, role_of
from enfpde.data.readers.positions import hemisphere
from enfpde.data.units import with_kind_of_temperature

CF_COORDINATES = {"longitude": "lon", "latitude": "lat"}
CF_AXES = {"T": "time", "X": "x", "Y": "y", "Z": "level", "vertical": "level"}
STANDARD_NAMES = {"realization": "trajectory", "forecast_reference_time": "time", "forecast_period": "lead"}
HELPERS = {
    "bounds": "the bounds of cells",
    "cell_measures": "the sizes of cells",
    "grid_mapping": "a map projection",
    "ancillary_variables": "a quality flag or error bar",
}
COMPONENT = re.compile(r"(?P<before>|.*_)(?P<along>eastward|northward|x|y)_(?P<after>.*)")
MASK = re.compile(r".*mask.*|wet(_.*)?|lsm|land|kmt")


def role_in(data: xr.Dataset, name: Hashable) -> str | None:
    """Return the role of an axis or a coordinate: one of `names.ALIASES`, "level" or "lead".

    What the attributes state comes first, then the name, and last CF's attribute `axis`.
    """
    variable = data.variables.get(name)
    if variable is None:  # an axis with no values
        return _role_by_name(name)
    return _stated_role(variable) or _role_by_name(name) or _meeting(variable.attrs, CF_AXES)


def _stated_role(variable: xr.Variable) -> str | None:
    unit = unit_of(variable.attrs)
    if len(unit) > 1 and (letter := hemisphere(unit)):  # a lone N or s is a newton or a second
        return "lon" if letter in "ew" else "lat"
    if variable.dtype.kind == "M" or re.match(r"\w+ since ", unit, re.IGNORECASE):
        return "time"
    return _meeting(variable.attrs, CF_COORDINATES) or STANDARD_NAMES.get(standard_name(variable.attrs))


def _role_by_name(name: Hashable) -> str | None:
    if VERTICAL.fullmatch(plain(name)):
        return "level"
    return "lead" if LEAD.fullmatch(plain(name)) else role_of(name)


def coordinates_in(data: xr.Dataset) -> dict[str, Hashable]:
    """Return the variable that each role has, with a level as the vertical axis."""
    roles = {name: role_in(data, name) for name in data.variables}
    return {"z" if role == "level" else role: name for name, role in roles.items() if role}


def unit_of(attrs: Mapping[str, Any]) -> str:
    """Return a variable's unit, or "" if none is stated."""
    unit = next((attrs[key] for key in ("units", "unit", "Units", "UNITS") if key in attrs), "")
    text = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
    return with_kind_of_temperature(text.strip(), attrs)


def standard_name(attrs: Mapping[str, Any]) -> str:
    return str(attrs.get("standard_name", ""))


def component_of(attrs: Mapping[Hashable, Any]) -> tuple[str, str] | None:
    """Return the vector that a variable is a component of, and its direction."""
    if match := COMPONENT.fullmatch(str(attrs.get("standard_name", ""))):
        return match["before"] + match["after"], match["along"]
    stated = attrs.get("component")
    return stated if isinstance(stated, tuple) else None


def validity(data: xr.Dataset, name: Hashable) -> int:
    """1 for a time that says that the values hold then, −1 for the start of a forecast, and 0 for any other."""
    stated = standard_name(data.variables[name].attrs)
    if stated == "forecast_reference_time" or (not stated and REFERENCE_TIME.fullmatch(plain(name))):
        return -1
    return int(stated == "time" or bool(VALID_TIME.fullmatch(plain(name))))


def named_by(variable: xr.Variable, attribute: str) -> list[str]:
    """Return the variables that one of its attributes names. Opening a file moves some attributes to the encoding."""
    return str(variable.attrs.get(attribute) or variable.encoding.get(attribute) or "").split()


def grid_mapping_of(data: xr.Dataset, name: Hashable | None = None) -> dict[Any, Any]:
    """Return the attributes that define a variable's reference system, or none.

    Arithmetic in xarray drops the attribute that names their variable, so one that nothing names counts too.
    """
    named = [each.rstrip(":") for each in named_by(data.variables[name], "grid_mapping")] if name else []
    for candidate in (*named, *data.variables):
        if candidate in data.variables and data.variables[candidate].attrs.keys() & DEFINING_ATTRIBUTES:
            return data.variables[candidate].attrs
    return {}


def helpers_in(data: xr.Dataset) -> dict[Hashable, str]:
    """Return the variables that only describe others, each with what it is."""
    found: dict[Hashable, str] = {}
    for name, variable in data.variables.items():
        for attribute, what in (HELPERS | {"climatology": HELPERS["bounds"]}).items():
            found |= {other: what for other in named_by(variable, attribute) if other in data.variables}
        if "flag_meanings" in variable.attrs or standard_name(variable.attrs).endswith(("status_flag", "quality_flag")):
            found[name] = "a flag"
    return found


def is_mask(name: Hashable, variable: xr.Variable) -> bool:
    return standard_name(variable.attrs).endswith("binary_mask") or bool(MASK.fullmatch(plain(name)))


def _meeting(attrs: Mapping[str, Any], roles: Mapping[str, str]) -> str | None:
    """Return the role whose criteria in cf-xarray the attributes meet."""
    texts = {key: value for key, value in attrs.items() if isinstance(value, str)}
    for key, role in roles.items():
        if any(texts.get(attribute) in values for attribute, values in coordinate_criteria[key].items()):
            return role
    return None
