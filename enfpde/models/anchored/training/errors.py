"""What the basis of a model on anchors misses, and the pattern of the errors that its dynamics make."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from enfpde.geometry.kriging import Kriging
from enfpde.inference.ensemble.fine import LEAST_NOISE, Fine
from enfpde.models.anchored.anchors.algebra import States
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.anchored.anchors.prior import error_pattern
from enfpde.models.anchored.training.priors import moments
from enfpde.models.data import TrainingData

PATTERN_SHRINKAGE = 0.05  # added to the covariance of one step's error, as a share of its mean variance


def with_fine(
    model: AnchoredModel, residuals: Float[np.ndarray, "windows 2 points channels"], data: TrainingData
) -> AnchoredModel:
    """Add the fine part of the error, from what the basis leaves of some pairs of frames on the support."""
    first, second = np.nan_to_num(residuals).swapaxes(0, 1)
    both = np.isfinite(residuals).all(axis=1)
    places = model.support.places
    variance = np.sum(first**2, axis=(0, 1)) / np.maximum(np.isfinite(residuals[:, 0]).sum(axis=(0, 1)), 1)
    persistence = np.clip(np.sum(first * second, axis=(0, 1)) / (np.sum(both * first**2, axis=(0, 1)) + 1e-30), 0.01, 1)
    kriging = Kriging.fitted(places, first.swapaxes(0, 1))
    white = kriging.correlation.nugget * (1 - persistence)
    fine = Fine.of(places, (1 - white) * variance * np.ones_like(first[0]), kriging.correlation)
    errors = model.errors._replace(
        noise=(white * variance + LEAST_NOISE).astype(np.float32),
        variability=data.normaliser.variability()[data.support],
        fine=model.errors.fine if model.large else fine,
        persistence=persistence.astype(np.float32),
    )
    return replace(
        model, support=model.support if model.large else model.support._replace(of_anomalies=kriging), errors=errors
    )


def with_error_pattern(model: AnchoredModel, step_errors: Iterator[States]) -> AnchoredModel:
    """Return the model with the covariance among its states of the errors that it makes in one frame."""
    size = model.space.basis.size
    mean, covariance = moments(step_errors, [np.arange(size)])
    square = covariance + np.outer(mean, mean)
    pattern = error_pattern(square + PATTERN_SHRINKAGE * np.diag(square).mean() * np.eye(size))
    return replace(model, errors=model.errors._replace(pattern=pattern))
