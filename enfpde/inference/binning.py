"""Readings, grouped into the times and cells in which a model takes them in."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.spatial import KDTree

from enfpde.forecaster import Observations
from enfpde.geometry.places import place_numbers
from enfpde.inference.world import World

PER_FRAME = 4


class Group(NamedTuple):
    """Readings that count as simultaneous, with one for each place."""

    readings: Observations
    rows: Int[np.ndarray, " rows"]  # of the observations that it was made from
    owners: Int[np.ndarray, " rows"]  # the reading that each of those went into

    @property
    def lead(self) -> float:
        return float(self.readings.leads.mean())


def bin_in_time(observations: Observations, frame_interval: float, most: float = np.inf) -> list[Group]:
    """Readings a small part of a frame apart count as simultaneous, and those at one point are averaged."""
    frames = observations.leads / frame_interval
    bins = np.round(frames / max(1 / PER_FRAME, frames.max(initial=0) / most))
    order = np.argsort(bins, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(bins[order])) + 1) if len(order) else []
    return [_merged(observations.only(rows), rows) for rows in parts]


def bin_in_cells(group: Group, world: World) -> Group:
    """Readings that share a cell of the training grid become their mean, at its point.

    To a model that has learned cell means, the sharper values at points would look like another flow.
    """
    readings, nodes = group.readings, world.grid.coordinates
    cells = KDTree(world.charted(nodes)).query(world.charted(readings.coordinates))[1]
    coordinates = np.where(np.bincount(cells)[cells, None] > 1, nodes[cells], readings.coordinates)
    merged = _merged(readings._replace(coordinates=coordinates), group.rows)
    return merged._replace(owners=merged.owners[group.owners])


def _merged(readings: Observations, rows: np.ndarray) -> Group:
    """The noisier of two counts for less, and a reading that is given twice for no more."""
    owners = place_numbers(readings.coordinates)
    if owners.max() + 1 == len(owners):
        return Group(readings, rows, owners)

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums, totals = (pd.DataFrame(each).groupby(owners).sum() for each in (weights * values, weights))
        return (sums / totals).to_numpy()

    variance = np.zeros(1) if readings.std is None else np.nan_to_num(readings.std) ** 2
    trust = np.isfinite(readings.values) / (variance + 1e-30)
    weights, leads = mean(others := np.column_stack([readings.weights, readings.leads]), np.ones_like(others)).T
    merged = readings.only(np.unique(owners, return_index=True)[1])._replace(weights=weights, leads=leads)
    std = None if readings.std is None else np.sqrt(mean(variance, trust))
    return Group(merged._replace(values=mean(readings.values, trust), std=std), rows, owners)
