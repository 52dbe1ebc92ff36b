"""The mean and its cycle, with as much detail in phase and in space as holds on frames that were not seen."""

import numpy as np
from jaxtyping import Float

from enfpde.forecaster import Frames
from enfpde.inference.atlas import harmonics
from enfpde.models.anchored.linear.ridge import Fit, Grams, Products, cross_validated, folds_of

WAVES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # in a cycle, of which the folds choose

Climates = Float[np.ndarray, "folds+1 harmonics points channels"]


def climates_of(
    frames: Frames, removed: Float[np.ndarray, "points channels"], turns: np.ndarray, phases: int
) -> Climates:
    """Of frames from which the map `removed` has been taken already."""
    counts = sorted({min(2 * waves + 1, max(phases, 1)) for waves in WAVES if 2 * waves < max(len(frames) / 2, 1)})
    waves, flat = harmonics(turns, counts[-1]), frames.reshape(len(frames), -1)
    grams = np.stack([waves[own].T @ waves[own] for own in folds_of(len(frames))])
    products = np.stack([waves[own].T.astype(np.float32) @ flat[own] for own in folds_of(len(frames))])
    fits = (_flattened(grams[:, :count, :count], products[:, :count], removed) for count in counts)
    weights = min(fits, key=lambda fit: fit.change).weights
    return weights.reshape(*weights.shape[:2], *removed.shape).astype(np.float32)


def _flattened(grams: Grams, products: Products, removed: Float[np.ndarray, "points channels"]) -> Fit:
    """The mean's map, and then the cycle's, is drawn towards its average: that of passing showers is mostly chance."""
    weights, is_mean = (
        cross_validated(grams, products, [np.full(grams.shape[1], 1e-3)]).weights,
        np.eye(grams.shape[1], 1),
    )

    def by_channel(flat: np.ndarray) -> np.ndarray:
        return flat.reshape(*flat.shape[:2], *removed.shape)

    for chosen in (is_mean, 1 - is_mean):
        maps = by_channel(chosen * (weights + is_mean * removed.ravel()))
        detail = (maps - maps.mean(axis=2, keepdims=True)).reshape(weights.shape)
        excess, size = (
            by_channel(detail[:-1] * each).sum(axis=(0, 1, 2))
            for each in (grams @ weights[:-1] - products, grams @ detail[:-1])
        )
        weights -= (np.clip(excess / (size + 1e-30), 0, 1) * by_channel(detail)).reshape(weights.shape)
    return Fit.of(weights, grams, products)
