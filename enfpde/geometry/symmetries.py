"""Domains and their symmetries. Each of the outlines has a module here with a DOMAIN and its SYMMETRIES."""

from importlib import import_module

from enfpde.errors import InputError
from enfpde.geometry.base import AbstractGeometry, Bounds
from enfpde.geometry.grid import Grid
from enfpde.geometry.outlines import require_geometry
from enfpde.geometry.region import Region
from enfpde.geometry.unsymmetric import Unsymmetric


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
