"""The geometries, as far as storing and drawing data needs them. Each one's mathematics is in NAME.py."""

from typing import NamedTuple

from enfpde.errors import unknown

CARTESIAN, GEOGRAPHIC = ("x", "y"), ("lon", "lat")


class Outline(NamedTuple):
    axes: list[tuple[str, ...]]  # that a grid may have
    periodic: tuple[str, ...]
    symmetry: str  # that imported data is taken to have


GEOMETRIES = {
    "plane": Outline([CARTESIAN, GEOGRAPHIC], (), "translation"),  # the second makes a regional map
    "torus": Outline([CARTESIAN], CARTESIAN, "translation"),
    "sphere": Outline([GEOGRAPHIC], ("lon",), "axial"),
    "ball": Outline([("lon", "lat", "r")], ("lon",), "so3"),
}
CHOICES = ", ".join(list(GEOMETRIES)[:-1]) + f" or {list(GEOMETRIES)[-1]}"


def require_geometry(name: str) -> None:
    if name not in GEOMETRIES:
        raise unknown("geometry", name, GEOMETRIES)
