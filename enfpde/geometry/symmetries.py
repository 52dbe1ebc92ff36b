"""The domain that a grid lies in, with each of its symmetries."""

from collections.abc import Sequence
from math import inf

import numpy as np

from enfpde.geometry.ball import Ball, BallAxial, BallSO3
from enfpde.geometry.base import AbstractGeometry, Bounds
from enfpde.geometry.box import Box, Region, symmetries_of
from enfpde.geometry.grid import Grid
from enfpde.geometry.outlines import GEOMETRIES, require_geometry
from enfpde.geometry.sphere import Sphere, SphereAxial, SphereSO3
from enfpde.geometry.unsymmetric import Unsymmetric
from enfpde.messages.errors import InputError

ANGLES = {"lon": (0, 360), "lat": (-90, 90)}
# The ratio of a cell's sides, from which an axis has a scale of its own. A mesh's cells are only estimated.
UNLIKE = 3  # the ratio of two axes' cells from which they are taken to be of unlike kinds
UNLIKE_IN_A_MESH = 16  # whose cells can only be guessed


def make_geometry(name: str, symmetry: str, bounds: Bounds, box: Box | None = None) -> AbstractGeometry:
    """Return a domain with one of its symmetries. A `box` says more of a flat domain than its name and bounds do."""
    require_geometry(name)
    symmetric: list[AbstractGeometry]
    if name == "sphere":
        symmetric = [SphereSO3(Sphere(bounds)), SphereAxial(Sphere(bounds))]
    elif name == "ball":
        symmetric = [BallSO3(Ball(bounds)), BallAxial(Ball(bounds))]
    else:
        symmetric = symmetries_of(box or Box(bounds, (name == "torus",) * len(bounds), (1.0,) * len(bounds)))
    choices = {each.symmetry: each for each in [*symmetric, Unsymmetric(symmetric[0].domain, symmetric[0])]}
    if symmetry not in choices:
        raise InputError(f"The {name} has no symmetry '{symmetry}'. Choose from: {', '.join(choices)}.")
    return choices[symmetry]


def geometry_of(grid: Grid, symmetry: str) -> AbstractGeometry:
    return make_geometry(grid.geometry, symmetry, grid.bounds, None if grid.curved else _box_of(grid))


def geometry_named(
    domain: str, symmetry: str, *, periodic: Sequence[str] = (), **bounds: Sequence[float]
) -> AbstractGeometry:
    """Return a `plane`, `torus`, `box`, `sphere` or `ball` with one of its symmetries, named as for `fit --symmetry`.

    `bounds` are the ends of each axis in your own coordinates, which `geometry.domain.embed` scales to a radius of
    about one: `x=(0, 2)` and `y=(0, 1)` for the first two, and `r=(0, 6371)` for a ball. Each is (0, 1) by default.
    A box has those of `x`, `y` and `z` that are given, with walls unless they are among `periodic`.

    Example:
        >>> geometry = nn.geometry("torus", "translation", x=(0, 2), y=(0, 2))
        >>> points = geometry.domain.embed(np.array([[0.5, 0.5], [1.5, 0.2]]))
    """
    require_geometry(domain)
    outline = GEOMETRIES[domain]
    axes = [axis for axis in outline.axes[0] if axis in bounds or domain != "box" or not bounds]
    for axis, ends in bounds.items():
        if axis not in axes or axis in ANGLES:
            raise InputError(f"The {domain} takes no bounds for {axis}.")
        if len(ends) != 2 or not -inf < ends[0] < ends[1] < inf:
            raise InputError(f"{axis} needs two ascending numbers, not {ends}.")
    for axis in set(periodic) - set(axes if outline.periodic is None else outline.periodic):
        raise InputError(f"The {domain} cannot be periodic along {axis}.")
    ends_of = dict.fromkeys(axes, (0, 1)) | ANGLES | bounds
    limits = tuple((float(ends_of[axis][0]), float(ends_of[axis][1])) for axis in axes)
    joined = tuple(axis in (outline.periodic or periodic) for axis in axes)
    return make_geometry(domain, symmetry, limits, Box(limits, joined, (1.0,) * len(axes)))


def _box_of(grid: Grid) -> Box:
    """Return a grid's box.

    An axis whose cells are far longer or shorter than the first's, as depth's are, is scaled to make them alike.
    """
    stretch = np.ones(len(grid.axes))
    levels = tuple[float, ...]()
    if grid.regional:
        stretch[0] = np.cos(np.radians(np.mean(grid.bounds[1])))
    if grid.geometry == "box":
        cells = stretch * np.ptp(grid.bounds, axis=1) / [len(grid.edges(axis)) - 1 for axis in grid.axes]
        own = abs(np.log(cells / cells[0])) > np.log(UNLIKE_IN_A_MESH if grid.mesh else UNLIKE)
        own = np.array([False, False, True]) if grid.regional else own
        stretch = np.where(own, cells[int(grid.regional)] / cells, 1) * stretch
        if own[-1] and not grid.mesh and list(grid.axes)[-1] == "z":
            levels = tuple(grid.edges("z").tolist())
    periodic = tuple(axis in grid.periodic for axis in grid.axes)
    return (Region if grid.regional else Box)(grid.bounds, periodic, tuple(stretch.tolist()), levels)
