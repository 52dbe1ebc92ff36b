"""The parts of the paper's model, as Equinox modules to build on. docs/modules.md shows them at work.

Their examples build on each other, starting from that of `geometry`, with `key = jax.random.key(0)`.
"""

from enfpde.geometry.base import AbstractGeometry as Geometry
from enfpde.geometry.base import Constellation, Motion, Pose
from enfpde.geometry.symmetries import geometry_named as geometry
from enfpde.inference.model import Sample
from enfpde.models.own.model import StepShape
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
    "StepShape",
    "geometry",
]
