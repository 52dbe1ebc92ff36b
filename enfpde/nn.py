"""The parts of the paper's model, as Equinox modules to build on. docs/modules.md shows them at work."""

from collections.abc import Sequence
from math import inf

from enfpde.errors import InputError
from enfpde.geometry.base import AbstractGeometry as Geometry
from enfpde.geometry.base import Constellation, Motion, Pose
from enfpde.geometry.outlines import GEOMETRIES, require_geometry
from enfpde.geometry.symmetries import make_geometry
from enfpde.inference.model import Sample
from enfpde.models.paper.decoder import EquivariantField
from enfpde.models.paper.dynamics import LatentOde
from enfpde.models.paper.encoder import MetaEncoder
from enfpde.models.paper.latents import LatentChange, Latents

__all__ = [
    "Constellation",
    "EquivariantField",
    "Geometry",
    "LatentChange",
    "LatentOde",
    "Latents",
    "MetaEncoder",
    "Motion",
    "Pose",
    "Sample",
    "geometry",
]

ANGLES = {"lon": (0, 360), "lat": (-90, 90)}


def geometry(domain: str, symmetry: str, **bounds: Sequence[float]) -> Geometry:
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
