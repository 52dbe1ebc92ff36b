"""Readings, grouped into the times and cells in which a model takes them in."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.spatial import KDTree

from enfpde.data.observations import Observations
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.places import place_numbers
from enfpde.inference.study_area import StudyArea

PER_FRAME = 4  # times in a frame that a network tells apart, since each costs an update
TIMES_AT_ONCE = 32  # which bounds the memory


class Binned(NamedTuple):
    """Readings in the order of their bins of time, with one for each place in each bin."""

    readings: Observations
    bins: list[slice]  # of the readings that count as simultaneous
    owners: Int[np.ndarray, " observations"]  # the reading that each of the original rows went into


def bin_readings(
    observations: Observations, frame_interval: float, most: float = np.inf, cells: StudyArea | None = None
) -> Binned:
    """Group the readings into bins of a quarter of a frame, or wider ones if there would be more than `most`.

    For a model that has learned cell means, `cells` is its training world.
    """
    frames = observations.leads / frame_interval
    bins = np.round(frames / max(1 / PER_FRAME, frames.max(initial=0) / most))
    if cells is not None:
        observations = observations._replace(coordinates=_pooled_in_cells(observations.coordinates, bins, cells))
    order = np.argsort(bins, kind="stable")
    owners = np.empty(len(order), int)
    owners[order] = place_numbers(np.column_stack([bins, observations.coordinates])[order])
    firsts = np.unique(owners, return_index=True)[1]
    readings = observations.only(firsts) if len(firsts) == len(owners) else _average(observations, owners, firsts)
    edges = [*np.unique(bins[firsts], return_index=True)[1], len(firsts)]
    return Binned(readings, [slice(*ends) for ends in pairwise(edges)], owners)


def rows_by_time(places: Int[np.ndarray, " rows"], times: np.ndarray) -> list[Int[np.ndarray, " part"]]:
    """Group rows so that frames can answer them: all of a group's times at all of its places are not too many."""
    distinct, time = np.unique(times, return_inverse=True)
    if len(distinct) * len(np.unique(places)) <= 2 * len(times):
        return [np.arange(len(times))] if len(times) else []
    order = np.argsort(time, kind="stable")
    return np.split(order, np.searchsorted(time[order], range(TIMES_AT_ONCE, len(distinct), TIMES_AT_ONCE)))


def _pooled_in_cells(coordinates: Coordinates, bins: np.ndarray, study_area: StudyArea) -> Coordinates:
    """Move simultaneous readings that share a cell of the training grid to its point, where they are averaged.

    To a model that has learned cell means, the sharper values at points would look like another flow.
    """
    nodes = study_area.grid.coordinates
    cells = KDTree(study_area.charted(nodes)).query(study_area.charted(coordinates))[1]
    groups = place_numbers(np.column_stack([bins, cells]))
    return np.where(np.bincount(groups)[groups, None] > 1, nodes[cells], coordinates)


def _average(readings: Observations, owners: np.ndarray, firsts: np.ndarray) -> Observations:
    """Return the mean of each bin's readings. A noisier one counts for less, and one given twice for no more."""

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums, totals = (pd.DataFrame(each).groupby(owners).sum() for each in (weights * values, weights))
        return (sums / totals).to_numpy()

    variance = np.zeros(1) if readings.std is None else np.nan_to_num(readings.std) ** 2
    trust = np.isfinite(readings.values) / (variance + 1e-30)
    others = np.column_stack([readings.weights, readings.leads])
    weights, leads = mean(others, np.ones_like(others)).T
    std = None if readings.std is None else np.sqrt(mean(variance, trust))
    return readings.only(firsts)._replace(values=mean(readings.values, trust), weights=weights, leads=leads, std=std)
