"""Domains and their symmetries. Each of the outlines has a module here with a DOMAIN and its SYMMETRIES."""

from collections.abc import Sequence
from importlib import import_module
from math import inf

from enfpde.errors import InputError
from enfpde.geometry.base import AbstractGeometry, Bounds
from enfpde.geometry.grid import Grid
from enfpde.geometry.outlines import GEOMETRIES, require_geometry
from enfpde.geometry.region import Region
from enfpde.geometry.unsymmetric import Unsymmetric

ANGLES = {"lon": (0, 360), "lat": (-90, 90)}


def make_geometry(name: str, symmetry: str, bounds: Bounds, regional: bool = False) -> AbstractGeometry:
    require_geometry(name)
    module = import_module(f"enfpde.geometry.{name}")
    domain = (Region if regional else module.DOMAIN)(bounds)
    symmetric = [geometry_class(domain) for geometry_class in module.SYMMETRIES]
    choices = {geometry.symmetry: geometry for geometry in [*symmetric, Unsymmetric(domain, symmetric[0])]}
    if symmetry not in choices:
        raise InputError(f"The {name} has no symmetry '{symmetry}'. Choose from: {', '.join(choices)}.")
    return choices[symmetry]


def geometry_of(grid: Grid, symmetry: str) -> AbstractGeometry:
    return make_geometry(grid.geometry, symmetry, grid.bounds, grid.regional)


def geometry_named(domain: str, symmetry: str, **bounds: Sequence[float]) -> AbstractGeometry:
    """A `plane`, `torus`, `sphere` or `ball` with one of its symmetries, as `enfpde fit --symmetry` names them.

    `bounds` are the ends of each axis in your own coordinates, which `geometry.domain.embed` scales to a radius of
    about one: `x=(0, 2)` and `y=(0, 1)` for the first two, and `r=(0, 6371)` for a ball. Each is (0, 1) by default.
    """
    require_geometry(domain)
    axes = GEOMETRIES[domain].axes[0]
    for axis, ends in bounds.items():
        if axis not in axes or axis in ANGLES:
            raise InputError(f"The {domain} takes no bounds for {axis}.")
        if len(ends) != 2 or not -inf < ends[0] < ends[1] < inf:
            raise InputError(f"{axis} needs two ascending numbers, not {ends}.")
    ends_of = dict.fromkeys(axes, (0, 1)) | ANGLES | bounds
    return make_geometry(domain, symmetry, tuple((float(ends_of[axis][0]), float(ends_of[axis][1])) for axis in axes))
