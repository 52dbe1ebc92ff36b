"""Domains and their symmetries."""

from enfpde.errors import InputError
from enfpde.geometry.ball import Ball, BallSO3
from enfpde.geometry.base import AbstractDomain, AbstractGeometry, Bounds
from enfpde.geometry.plane import Plane, PlaneSE2, PlaneTranslation
from enfpde.geometry.region import Region
from enfpde.geometry.sphere import Sphere, SphereAxial, SphereSO3
from enfpde.geometry.torus import Torus, TorusTranslation
from enfpde.geometry.unsymmetric import Unsymmetric

GEOMETRIES: dict[str, tuple[type[AbstractDomain], list[type[AbstractGeometry]]]] = {
    "plane": (Plane, [PlaneSE2, PlaneTranslation]),
    "torus": (Torus, [TorusTranslation]),
    "sphere": (Sphere, [SphereSO3, SphereAxial]),
    "ball": (Ball, [BallSO3]),
}


def make_geometry(name: str, symmetry: str, bounds: Bounds, regional: bool = False) -> AbstractGeometry:
    domain_class, classes = GEOMETRIES[name]
    domain = (Region if regional else domain_class)(bounds)
    symmetric = [geometry_class(domain) for geometry_class in classes]
    choices = {geometry.symmetry: geometry for geometry in [*symmetric, Unsymmetric(domain, symmetric[0])]}
    if symmetry not in choices:
        raise InputError(f"The {name} has no symmetry '{symmetry}'. Choose from: {', '.join(choices)}.")
    return choices[symmetry]
