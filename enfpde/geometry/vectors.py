"""Vector fields. On a sphere or in a ball, models see Cartesian components, which are smooth over the poles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from enfpde.geometry.grid import Coordinates

Vector = tuple[str, ...]  # the fields along each axis, or east, north and up. A leading − turns one round.
Values = Float[Any, "*frames points channels"]


def components_of(vector: Vector) -> list[str]:
    return [name.removeprefix("-") for name in vector]


class VectorBasis(NamedTuple):
    """The change of basis between the fields at some points and a model's channels. It works on host or device."""

    matrices: Float[Any, "points channels fields"]
    ties: Bool[Any, "channels fields"]  # which fields each channel is made of

    def lifted(self, values: Values) -> Values:
        """Return the channels for values of the fields. A vector that lacks one component is a gap."""
        xp = values.__array_namespace__()
        lifted = xp.einsum("pcf,...pf->...pc", self.matrices, xp.where(xp.isnan(values), 0, values))
        return xp.where((xp.isnan(values)[..., None, :] & self.ties).any(axis=-1), xp.nan, lifted)

    def projected(self, values: Values) -> Values:
        xp = values.__array_namespace__()
        projected = xp.einsum("pcf,...pc->...pf", self.matrices, xp.where(xp.isnan(values), 0, values))
        return xp.where((xp.isnan(values)[..., None] & self.ties).any(axis=-2), xp.nan, projected)

    def lifted_std(self, std: Values) -> Values:
        return (std**2 @ (self.ties / self.ties.sum(axis=0)).T) ** 0.5

    def projected_std(self, std: Values) -> Values:
        """Return the fields' standard deviations. A vector's components share its variance equally."""
        return (std**2 @ (self.ties / self.ties.sum(axis=1, keepdims=True))) ** 0.5


@dataclass(frozen=True)
class Lift:
    """The channels of a model. On a flat domain they are the fields; else the scalars, then three per vector."""

    fields: tuple[str, ...]
    vectors: Sequence[Vector]
    curved: bool

    @property
    def is_identity(self) -> bool:
        return not (self.curved and self.vectors)

    @cached_property
    def channels(self) -> dict[str, str]:
        """Each with a field whose unit it has."""
        if self.is_identity:
            return {name: name for name in self.fields}
        taken = {name for vector in self.vectors for name in components_of(vector)}
        firsts = (components_of(vector)[0] for vector in self.vectors)
        scalars = {name: name for name in self.fields if name not in taken}
        return scalars | {f"{first} along {axis}": first for first in firsts for axis in "XYZ"}

    @property
    def vector_channels(self) -> tuple[tuple[int, ...], ...]:
        if self.is_identity:
            return tuple(tuple(map(self.fields.index, components_of(vector))) for vector in self.vectors)
        starts = range(len(self.channels) - 3 * len(self.vectors), len(self.channels), 3)
        return tuple((start, start + 1, start + 2) for start in starts)

    def at(self, coordinates: Coordinates) -> VectorBasis | None:
        """Return the change of basis at some points, or None if the channels are the fields."""
        if self.is_identity:
            return None
        ties = np.equal.outer(list(self.channels), self.fields)
        matrices = np.tile(ties.astype(np.float32), (len(coordinates), 1, 1))
        axes = _east_north_up(coordinates)
        for vector, channels in zip(self.vectors, map(list, self.vector_channels), strict=True):
            for name, field, axis in zip(vector, map(self.fields.index, components_of(vector)), axes, strict=False):
                matrices[:, channels, field] = -axis if name.startswith("-") else axis
                ties[channels, field] = True
        return VectorBasis(matrices, ties)


def _east_north_up(coordinates: Coordinates) -> Float[np.ndarray, "3 points 3"]:
    lon, lat = np.radians(coordinates[:, :2]).T
    east = np.stack([-np.sin(lon), np.cos(lon), 0 * lon], axis=1)
    up = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)
    return np.stack([east, np.cross(up, east), up])
