"""Readings, grouped into the times and cells in which a model takes them in."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from enfpde.forecaster import Observations
from enfpde.inference.world import World

PER_FRAME = 4
MOST = 200


def bin_in_time(observations: Observations, frame_interval: float) -> list[Observations]:
    """Readings a small part of a frame apart count as simultaneous, and those at one point are averaged."""
    frames = observations.leads / frame_interval
    bins = np.round(frames / max(1 / PER_FRAME, frames.max() / MOST))
    order = np.argsort(bins, kind="stable")
    return [_merged(observations, rows) for rows in np.split(order, np.flatnonzero(np.diff(bins[order])) + 1)]


def bin_in_cells(readings: Observations, world: World) -> Observations:
    """Simultaneous readings that share a cell of the training grid become their mean, at its point.

    To a model that has learned cell means, the sharper values at points would look like another flow.
    """
    nodes = world.grid.coordinates
    cells = KDTree(world.charted(nodes)).query(world.charted(readings.coordinates))[1]
    coordinates = np.where(np.bincount(cells)[cells, None] > 1, nodes[cells], readings.coordinates)
    return _merged(readings._replace(coordinates=coordinates), np.arange(len(cells)))


def _merged(observations: Observations, rows: np.ndarray) -> Observations:
    coordinates, values, weights, leads = (part[rows] for part in observations[:4])
    if pd.Index(coordinates @ np.pi ** np.arange(coordinates.shape[1])).has_duplicates:  # quicker than by rows
        place = pd.MultiIndex.from_arrays(list(coordinates.T))
        means = pd.DataFrame(np.column_stack([values, weights, leads])).groupby(place.factorize()[0]).mean().to_numpy()
        coordinates, values, (weights, leads) = coordinates[~place.duplicated()], means[:, :-2], means[:, -2:].T
    return observations._replace(coordinates=coordinates, values=values, weights=weights, leads=leads)
