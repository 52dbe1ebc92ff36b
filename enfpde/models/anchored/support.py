"""Static and forcing fields, for the forms of the model that know them at every point of the support."""

import numpy as np
from jaxtyping import Float

from enfpde.geometry.base import AbstractDomain
from enfpde.geometry.interpolation import interpolate
from enfpde.inference.model import Sample


def on_support(
    fields: Sample, domain: AbstractDomain, points: Float[np.ndarray, "points dim"]
) -> Float[np.ndarray, "points fields"]:
    if not np.size(fields.values):
        return np.zeros((len(points), 0), np.float32)
    if np.array_equal(fields.points, points) and np.all(fields.weights):
        return np.asarray(fields.values)
    values = np.where(np.asarray(fields.weights) > 0, fields.values, np.nan)
    return interpolate(domain, np.asarray(fields.points), values, points).astype(np.float32)
