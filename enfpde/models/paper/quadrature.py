"""Weights under which the mean over scattered readings is that over the domain, which the encoder has learned on."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from enfpde.geometry.grid import Coordinates
from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.study_area import StudyArea

MOST_TIES = 12  # centres that can be equally near to a node of a lattice


def shares_of_domain(
    study_area: StudyArea, coordinates: Coordinates, known: Bool[np.ndarray, "points channels"], most: float
) -> Float[np.ndarray, "points channels"]:
    """Return each reading's Voronoi cell, made of the training points' cells. All together sum to one, or less.

    No reading stands for more than the share `most` of a field, unless its own training point does: a gradient step
    would overshoot there. So the fewer the readings, the nearer the latents stay to where they start.
    """
    nodes = study_area.charted(study_area.grid.coordinates[study_area.support])
    weights = study_area.grid.fitting_weights[study_area.support]
    homes = KDTree(nodes).query(study_area.charted(coordinates))[1]
    shares = np.zeros(known.shape)
    for channel in np.flatnonzero(known.any(axis=0)):
        read, cell, readings = np.unique(homes[known[:, channel]], return_inverse=True, return_counts=True)
        areas = np.minimum(_cell_areas(nodes[read], nodes, weights), np.maximum(most * weights.sum(), weights[read]))
        shares[known[:, channel], channel] = (areas / readings)[cell] / weights.sum()
    return shares / known.shape[1]


def _cell_areas(centres: np.ndarray, nodes: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, " centres"]:
    """Return the area of each centre's Voronoi cell.

    A node that is as near to several is shared among them, or the weights would break the symmetry.
    """
    if len(centres) == len(nodes):
        return weights
    distances, nearest = KDTree(centres).query(nodes, 1 + np.arange(min(MOST_TIES, len(centres))))
    tied = distances < distances[:, :1] + SAME_POINT
    return np.bincount(nearest.ravel(), (tied * (weights / tied.sum(axis=1))[:, None]).ravel(), len(centres))
