"""Coordinate reference systems, which say where on Earth a position lies.

A system is kept as the attributes of a CF grid mapping. So it passes from a file to a forecast with no library, and
pyproj is needed only where two systems meet.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from enfpde.data.extras import import_from_extra
from enfpde.data.units import Conversion, required_conversion
from enfpde.geometry.outlines import CARTESIAN, GEOGRAPHIC
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

WGS84 = "EPSG:4326"
METRES_IN_A_DEGREE = 111_195  # of a great circle on the Earth
DEFINING_ATTRIBUTES = {"grid_mapping_name", "crs_wkt", "spatial_ref"}  # of which a grid mapping has one or more
# These attributes of a grid mapping describe one file, and not the system.
INCIDENTAL = {"GeoTransform", "long_name", "comment", "units", "coordinates"}

Positions = dict[str, Float[np.ndarray, " points"]]


@dataclass(frozen=True)
class Crs:
    """A coordinate reference system says what two horizontal axes mean.

    Args:
        axes: `GEOGRAPHIC` or `CARTESIAN`.
        grid_mapping: The CF attributes that define it. Longitudes and latitudes with none are those of WGS 84.
        unit: The unit of x and y, or "" for the projection's own.
    """

    axes: tuple[str, str]
    grid_mapping: dict[str, Any]
    unit: str = ""

    @classmethod
    def of(cls, axes: Collection[str], units: Mapping[str, str], attributes: Mapping[Any, Any]) -> Self | None:
        """Return the system of some axes, or None if they are lengths and the attributes state no projection."""
        mapping = {
            str(key): np.asarray(value).tolist()
            for key, value in attributes.items()
            if key not in INCIDENTAL and not str(key).startswith("_") and not isinstance(value, bytes)
        }
        is_geographic = mapping.get("grid_mapping_name") == "latitude_longitude"
        if set(GEOGRAPHIC) <= set(axes):
            return cls(GEOGRAPHIC, mapping if is_geographic else {})
        is_defined = bool(mapping.keys() & DEFINING_ATTRIBUTES)
        if set(CARTESIAN) <= set(axes) and is_defined and not is_geographic:
            return cls(CARTESIAN, mapping, units.get(CARTESIAN[0], ""))
        return None

    @classmethod
    def restored(cls, record: Mapping[str, Any]) -> Self:
        """Return the system of which `record` gave this description."""
        first, second = record["axes"]
        return cls((first, second), record["grid_mapping"], record["unit"])

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"axes": list(self.axes)}

    @cached_property
    def definition(self) -> Any:
        """The same system as a `pyproj.CRS`."""
        pyproj = _pyproj()
        try:
            return pyproj.CRS.from_cf(self.grid_mapping) if self.grid_mapping else pyproj.CRS(WGS84)
        except (pyproj.exceptions.CRSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"A grid mapping is incomplete or unknown ({error}). Correct its attributes.") from None

    @cached_property
    def to_own_unit(self) -> Conversion:
        """The conversion of positions to the unit in which the projection is defined."""
        if self.definition.is_geographic:  # as a rotated pole is too, whose x and y are degrees
            return Conversion()
        return required_conversion(self.axes[0], self.unit, unit_of_projection(self.definition))

    @property
    def metres_in_a_unit(self) -> float:
        """The length of one step along an axis, roughly."""
        if self.definition.is_geographic:
            return METRES_IN_A_DEGREE
        return self.to_own_unit.scale * self.definition.axis_info[0].unit_conversion_factor


def unit_of_projection(definition: Any) -> str:
    metres = definition.axis_info[0].unit_conversion_factor
    return "m" if metres == 1 else f"{metres:.12g} m"


def grid_mapping_named(name: str) -> dict[str, Any]:
    """Return the CF attributes of the projection that a user names, as in EPSG:28992."""
    pyproj = _pyproj()
    try:
        definition = pyproj.CRS.from_user_input(name)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"{Option.CRS} takes a code such as EPSG:28992, and {name!r} is none that PROJ knows."
        ) from None
    if not definition.is_projected:
        raise InputError(f"{name} is in degrees, so it needs no {Option.CRS}. Call the coordinates lon and lat.")
    return definition.to_cf()


def differ(one: Crs | None, other: Crs | None) -> bool:
    """Return whether positions must be transformed between two systems. An unknown one is taken to be the other."""
    if one is None or other is None:
        return False
    if one.axes != other.axes:
        return True
    if one.axes == GEOGRAPHIC or one.grid_mapping == other.grid_mapping:
        return False
    return not one.definition.equals(other.definition, ignore_axis_order=True)


def transform(positions: Positions, source: Crs, target: Crs) -> Positions:
    """Return positions in another system, with any height as it was. A place that the target lacks becomes NaN."""
    transformer = _pyproj().Transformer.from_crs(source.definition, target.definition, always_xy=True)
    horizontal = np.array(transformer.transform(*(source.to_own_unit(positions[axis]) for axis in source.axes)))
    horizontal = np.where(np.isfinite(horizontal), horizontal / target.to_own_unit.scale, np.nan)
    others = {axis: nodes for axis, nodes in positions.items() if axis not in source.axes}
    return dict(zip(target.axes, horizontal, strict=True)) | others


def _pyproj() -> Any:
    return import_from_extra("pyproj", "geo", "Working with a map projection")
