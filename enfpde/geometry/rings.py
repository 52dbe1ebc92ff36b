"""Layouts for the sphere and the ball: rings of poses about the axis, all facing north.

Neighbours then have nearly the same frame, which lets them share weights better than a polyhedron's orbit does.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from enfpde.geometry.base import Constellation, Motion, Pose, Profile

FOLD = 4  # every ring holds a multiple of this many poses, so quarter turns permute them
QUIET_SHARE = 0.01  # of the peak variance, added everywhere so that no region goes without poses

Spacing = Callable[[np.ndarray], np.ndarray]
Layout = Float[np.ndarray, "poses 4"]  # longitude and latitude in radians, radius, spacing


def relative_spacing(variance: Profile | None, nodes: Float[np.ndarray, " nodes"]) -> Spacing:
    """Smaller where the variance is larger; the fourth root is the optimal quantiser's in two dimensions."""
    values = np.zeros_like(nodes) if variance is None else variance(nodes)
    shares = values / values.max() if values.max() > 0 else np.ones_like(nodes)
    return lambda at: np.interp(at, nodes, (shares + QUIET_SHARE) ** -0.25)


def divide(start: float, end: float, spacing: Spacing) -> Float[np.ndarray, " cells"]:
    """Return the centres of cells that fill an interval, each about as wide as `spacing` asks."""
    edges = np.linspace(start, end, 201)
    cells_before = np.cumsum([0, *(np.diff(edges) / spacing((edges[1:] + edges[:-1]) / 2))])
    count = max(round(cells_before[-1]), 1)
    return np.interp((np.arange(count) + 0.5) / count * cells_before[-1], cells_before, edges)


def shell(radius: float, spacing: Spacing) -> Layout:
    """Rings on a sphere, with `spacing` a function of latitude. Every other ring is staggered."""
    rings = []
    for index, lat in enumerate(divide(-np.pi / 2, np.pi / 2, lambda lat: spacing(lat) / radius)):
        count = FOLD * max(round(2 * np.pi * radius * np.cos(lat) / spacing(lat) / FOLD), 1)
        lon = 2 * np.pi * (np.arange(count) + index % 2 / 2) / count
        rings.append(np.stack(np.broadcast_arrays(lon, lat, radius, spacing(lat)), axis=1))
    return np.concatenate(rings)


def nearest_in_count(count: int, layout_at: Callable[[float], Layout], dim: int) -> Constellation:
    """Return the layout whose size is nearest to `count`, over a range of scales for its spacing."""
    scales = np.geomspace(0.6, 4.5, 120) / count ** (1 / dim)
    lon, lat, radius, spacing = min(map(layout_at, scales), key=lambda layout: abs(len(layout) - count)).T
    frames = Rotation.from_euler("ZY", np.stack([lon, np.pi / 2 - lat], axis=1)).as_matrix()
    turns = Rotation.create_group(f"C{FOLD}").as_matrix().round(12)
    poses = Pose(jnp.asarray(radius[:, None] * frames[:, :, 2]), jnp.asarray(frames))
    return Constellation(poses, jnp.asarray(spacing), Motion(jnp.asarray(turns), jnp.zeros((FOLD, 3))))
