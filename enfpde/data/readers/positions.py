"""True positions: angles in degrees east and north, and lengths in one unit."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.crs import Crs, differ, transform
from enfpde.data.readers.angles import RADIANS
from enfpde.data.readers.names import plain
from enfpde.data.readers.options import Expected
from enfpde.data.units import required_conversion
from enfpde.messages.errors import InputError

ANGLES = {"lon": "ew", "lat": "ns"}  # the hemispheres that count forward and backward
HEMISPHERE = re.compile(r"(?!deg(?:ree)?s$)(?:deg(?:rees?)?|[°º])?[ _]?(e|w|n|s)(?:ast|est|orth|outh)?", re.IGNORECASE)
STACKED = 1.5  # heights at a typical place of a volume, at least
GLOBE_IN_RADIANS = {"lon": 2 * np.pi, "lat": np.pi}

Axes = dict[str, Float[np.ndarray, "_"]]


def hemisphere(unit: str) -> str:
    """Return the letter in a unit such as degrees_west or °N, or none."""
    return match[1].lower() if (match := HEMISPHERE.fullmatch(unit)) else ""


def true_positions(axes: Axes, units: Mapping[str, str], wanted: Mapping[str, str]) -> tuple[Axes, dict[str, str]]:
    """Return positions in degrees east and north or in one unit of length, with the units of the lengths.

    That unit is the `wanted` one, or else the first that is stated. The vertical keeps its own, which may be a
    pressure.
    """
    lengths = [axis for axis in axes if axis not in ANGLES]
    common = next(filter(None, (units.get(axis) for axis in lengths if axis != "z")), "")
    targets = {axis: wanted.get(axis) or (units.get(axis, "") if axis == "z" else common) for axis in lengths}
    if not any(units.get(axis) for axis in ANGLES) and _span_a_globe_in_radians(axes):
        raise InputError(
            "The longitudes span 2π and the latitudes π, and they have no unit. "
            "State whether it is radians or degrees, in the attribute units or as in a column lon (rad)."
        )
    true = {
        axis: _degrees(axis, nodes, units.get(axis, ""))
        if axis in ANGLES
        else required_conversion(axis, units.get(axis, ""), targets[axis])(nodes)
        for axis, nodes in axes.items()
    }
    return true, {axis: unit for axis, unit in targets.items() if unit}


def true_points(axes: Axes, units: Mapping[str, str], expected: Expected | None) -> tuple[Axes, dict[str, str]]:
    """Return the `true_positions` of some points. For a run on a projection, those in degrees are projected."""
    axes, lengths = true_positions(axes, units, expected.units if expected else {})
    own = Crs.of(axes, lengths, {})
    if not (own and expected and expected.crs and differ(own, expected.crs)):
        return axes, lengths
    projected = dict.fromkeys(expected.crs.axes, expected.crs.unit) if expected.crs.unit else {}
    return transform(axes, own, expected.crs), lengths | projected


def is_an_axis(
    name: str, heights: np.ndarray, places: Sequence[np.ndarray], axes: Collection[str], dated: bool
) -> bool:
    """Return whether points with these heights, at those places along the other `axes`, fill a volume.

    Stations also have heights, but one each. So either places have several, or these are a solver's x, y and z.
    """
    if plain(name) == "z" and "x" in axes and not dated:
        return len(pd.unique(heights)) > 1
    across = pd.DataFrame(dict(enumerate(places)), pd.RangeIndex(len(heights))).assign(same=0)
    return len(across.assign(z=heights).drop_duplicates()) >= STACKED * len(across.drop_duplicates())


def _degrees(axis: str, nodes: Float[np.ndarray, " nodes"], unit: str) -> Float[np.ndarray, " nodes"]:
    if RADIANS.fullmatch(unit):
        return np.degrees(nodes).round(9)
    return -nodes if hemisphere(unit) == ANGLES[axis][1] else nodes


def _span_a_globe_in_radians(axes: Axes) -> bool:
    if not ANGLES.keys() <= axes.keys() or not all(np.isfinite(axes[axis]).any() for axis in ANGLES):
        return False
    spans = [(np.nanmax(axes[axis]) - np.nanmin(axes[axis])) / whole for axis, whole in GLOBE_IN_RADIANS.items()]
    return all(0.8 < span < 1.001 for span in spans) and np.nanmax(abs(axes["lat"])) < 1.001 * np.pi / 2
