"""The geometries, as far as storing and drawing data needs them. `symmetries` has their mathematics."""

from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

from enfpde.messages.errors import unknown

CARTESIAN = ("x", "y")
GEOGRAPHIC = ("lon", "lat")
BOX_AXES = [*(axes for count in (3, 2, 1) for axes in combinations("xyz", count)), (*GEOGRAPHIC, "z")]


class Outline(NamedTuple):
    axes: list[tuple[str, ...]]  # that a grid may have
    periodic: tuple[str, ...] | None  # or None where each grid says so
    symmetry: str  # that imported data is taken to have
    curved: bool = False  # whether east and north turn from place to place


GEOMETRIES = {
    "plane": Outline([CARTESIAN, GEOGRAPHIC], (), "translation"),  # the second makes a regional map
    "torus": Outline([CARTESIAN], CARTESIAN, "translation"),
    "box": Outline(BOX_AXES, None, "translation"),
    "sphere": Outline([GEOGRAPHIC], ("lon",), "axial", curved=True),
    "ball": Outline([("lon", "lat", "r")], ("lon",), "so3", curved=True),
}
CHOICES = ", ".join(list(GEOMETRIES)[:-1]) + f" or {list(GEOMETRIES)[-1]}"


def require_geometry(name: str) -> None:
    if name not in GEOMETRIES:
        raise unknown("geometry", name, GEOMETRIES)


def geometry_with(axes: Collection[str], periodic: Collection[str]) -> str:
    """Return the geometry that has these axes, of which these are periodic. If no other has, it is the box."""
    fitting = (name for name, each in GEOMETRIES.items() if tuple(axes) in each.axes and each.periodic is not None)
    return next((name for name in fitting if set(GEOMETRIES[name].periodic or ()) == set(periodic)), "box")
