"""The errors of a model with a network: what its basis misses, and how its forecasts of val go wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from enfpde.data.sparsity import observe
from enfpde.forecaster import HALF_WIDTH_90, Frames
from enfpde.geometry.kriging import Kriging
from enfpde.inference.extended.filtering import AbstractNetworkModel
from enfpde.inference.extended.fine import LEAST_NOISE, Fine
from enfpde.models.anchored.algebra import States
from enfpde.models.anchored.errors import error_pattern
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.anchored.training.priors import moments
from enfpde.models.data import TrainingData

WINDOWS = (4, 48)  # as many as hold `OBSERVED_POINTS`, within these
OBSERVED_POINTS = 2**22
SCORED_POINTS = 2048
MAX_FRAMES = 64
PATTERN_SHRINKAGE = 0.05  # added to the covariance of one step's error, as a share of its mean variance


def with_fine(
    model: AnchoredModel, residuals: Float[np.ndarray, "windows 2 points channels"], data: TrainingData
) -> AnchoredModel:
    """From what the basis misses of some pairs of frames, on the support."""
    first, second = np.nan_to_num(residuals).swapaxes(0, 1)
    both, places = np.isfinite(residuals).all(axis=1), model.atlas.places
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
        model, atlas=model.atlas if model.large else model.atlas._replace(of_anomalies=kriging), errors=errors
    )


def with_errors(model: AnchoredModel, step_errors: Iterator[States], data: TrainingData) -> AnchoredModel:
    """Their pattern among the states is from `step_errors`, and their size at each lead from val."""
    errors, size = model.errors, model.space.basis.size
    if not model.large:
        mean, covariance = moments(step_errors, [np.arange(size)])
        square = covariance + np.outer(mean, mean)
        errors = errors._replace(
            pattern=error_pattern(square + PATTERN_SHRINKAGE * np.diag(square).mean() * np.eye(size))
        )
    variances = val_variances(model, data)
    if not errors.variability.size:  # with no fine part, all that the basis misses is noise
        errors = errors._replace(noise=(variances[0] + LEAST_NOISE).astype(np.float32))
    return replace(model, errors=errors.grown(variances, model.large))


def val_variances(model: AbstractNetworkModel, data: TrainingData) -> Float[np.ndarray, "leads channels"]:
    """At a typical point, with which the 90% interval covers 90%."""
    misses, scored = val_misses(model, data)
    misses = abs(misses) / np.sqrt(data.normaliser.variability()[scored])
    seen = np.logical_and.accumulate(np.isfinite(misses).any(axis=(0, 2)).all(axis=1))
    variances = np.ones((2, data.sizes.channels))  # where val tells nothing, neither does a forecast
    measured = (np.nanquantile(misses[:, seen], 0.9, axis=(0, 2)) / HALF_WIDTH_90) ** 2 if seen.any() else variances
    return np.vstack([measured, variances[len(measured) :]])


def val_misses(
    model: AbstractNetworkModel, data: TrainingData
) -> tuple[Float[np.ndarray, "windows leads _ _"], np.ndarray]:
    """Scaled, from whole frames, at some points; and those points."""
    dataset, forecaster = data.dataset, model.forecaster(data.normaliser).means_only()
    split, scored = dataset.splits["val"], np.sort(np.random.default_rng(0).permutation(data.support)[:SCORED_POINTS])
    count, length = int(np.clip(OBSERVED_POINTS // len(data.points), *WINDOWS)), min(dataset.window, MAX_FRAMES)

    def misses() -> Iterator[Frames]:
        yield np.full((length, len(scored), data.sizes.channels), np.nan)
        for window in dataset.windows("val", length).spread(count):
            if np.isfinite((truth := split.read_window(window))[0]).any():
                readings, leads = observe(split, window, truth[0], 1.0), window.times - window.times[0]
                mean = forecaster.forecast(readings, leads, data.grid.coordinates[scored]).mean
                yield (mean - truth[:, scored]) / data.normaliser.scaling.spread

    return np.array(list(misses())), scored
