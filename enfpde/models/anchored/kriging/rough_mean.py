"""The regressors of the mean, and a first fit of them, whose residuals the covariance is first fitted to."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.inference.mean import Regressors
from enfpde.models.anchored.kriging.record import Record

MOST_HARMONICS = 12  # of each cycle

Frames = Float[np.ndarray, "frames points channels"]


def regressors_for(record: Record, periods: Sequence[float]) -> Regressors:
    """Return the harmonics of cycles with these periods in frames, as many as the record could tell apart."""
    frequencies: list[float] = []
    for multiple in range(1, MOST_HARMONICS + 1):
        for frequency in (multiple / period for period in periods):
            is_new = not np.isclose(frequency, frequencies, rtol=1e-3).any()
            if is_new and frequency < 0.501 and 4 * len(frequencies) < len(record.times):
                frequencies.append(frequency)
    # Separate trajectories share no trend, nor has a survey one, and an endless half length makes it zero.
    half_length = record.frame_times.max() if record.is_one_series and len(record.times) > 1 else np.inf
    return Regressors(np.repeat(frequencies, 2), np.tile([0, 0.25], len(frequencies)), np.array(half_length))


class RoughMean(NamedTuple):
    """A first mean, which takes the anomalies for white noise."""

    coefficients: Float[np.ndarray, "regressors points channels"]
    residuals: Frames  # with zero in the gaps

    @classmethod
    def fit(cls, values: Frames, design: Float[np.ndarray, "frames regressors"]) -> Self:
        """Fit all points together. Then, one regressor after another, let each point depart from that (James-Stein)."""
        known = np.isfinite(values).astype(np.float32)
        level = np.nanmean(values, axis=(0, 1), dtype=float)
        residuals = np.nan_to_num(values - level).astype(np.float32)
        coefficients = np.zeros((design.shape[1], *values.shape[1:]))
        coefficients[0] = level
        for channel in range(values.shape[2]):
            pooled = _pooled_coefficients(residuals[..., channel], known[..., channel], design)
            coefficients[:, :, channel] += pooled[:, None]
            residuals[..., channel] -= known[..., channel] * (design @ pooled).astype(np.float32)[:, None]
        for index in [*range(design.shape[1]), 0]:
            column = design[:, index].astype(np.float32)
            information = np.tensordot(column**2, known, 1) + 1e-3
            raw = coefficients[index] + np.tensordot(column, residuals, 1) / information
            pooled = np.average(raw, axis=0, weights=information)
            noise = np.einsum("tpc,tpc->c", residuals, residuals, dtype=float) / known.sum(axis=(0, 1)) / information
            signal = np.maximum(np.average((raw - pooled) ** 2 - noise, axis=0, weights=information), 0)
            shrunk = pooled + signal / (signal + noise + 1e-300) * (raw - pooled)
            residuals -= known * (column[:, None, None] * (shrunk - coefficients[index]).astype(np.float32))
            coefficients[index] = shrunk
        return cls(coefficients, residuals)


def _pooled_coefficients(
    values: Float[np.ndarray, "frames points"], known: Float[np.ndarray, "frames points"], design: np.ndarray
) -> Float[np.ndarray, " regressors"]:
    """Regress each frame's mean on the design. A slight ridge serves a field that is read in only a few frames."""
    counts = known.sum(axis=1, dtype=float)
    gram = design.T @ (counts[:, None] * design)
    ridge = 0.05 * counts.sum() / np.count_nonzero(counts)
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), values.sum(axis=1, dtype=float) @ design)
