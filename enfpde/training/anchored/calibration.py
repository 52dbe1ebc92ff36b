"""Sizing the error bars on val, so that the 90% interval holds 90% of the values."""

import numpy as np
from jaxtyping import Float

from enfpde.forecaster import HALF_WIDTH_90
from enfpde.model.anchored.model import AnchoredModel
from enfpde.model.anchored.uncertainty import Calibration
from enfpde.training.data import TrainingData

TRAJECTORIES = 32
POINTS = 1024
MAX_FRAMES = 64
INFLATIONS = np.geomspace(0.25, 8, 41)

Cases = Float[np.ndarray, "trajectories times points channels"]


def calibrate(model: AnchoredModel, data: TrainingData) -> Calibration:
    """Whole starts give the model's own error. Sparse ones then give the weight of the ensemble's spread."""
    times = np.arange(min(data.frames, MAX_FRAMES), dtype=float)
    misses, _ = _misses_and_spreads(model, data, times, fraction=1.0)
    seen = np.isfinite(misses).any(axis=(0, 2)).all(axis=1)
    model_error = np.nanquantile(misses[:, seen], 0.9, axis=(0, 2)) / HALF_WIDTH_90
    misses, spreads = _misses_and_spreads(model, data, times, data.SPARSE)

    def miscoverage(calibration: Calibration) -> float:
        covered = misses <= HALF_WIDTH_90 * calibration.std(times, spreads)
        return abs(covered.sum() / np.isfinite(misses).sum() - 0.9)

    return min((Calibration(times[seen], model_error, float(factor)) for factor in INFLATIONS), key=miscoverage)


def _misses_and_spreads(
    model: AnchoredModel, data: TrainingData, times: Float[np.ndarray, " times"], fraction: float
) -> tuple[Cases, Cases]:
    rng, misses, spreads = np.random.default_rng(0), [], []
    for frames in data.stream("val", TRAJECTORIES, len(times)):
        scored = rng.permutation(len(data.points))[:POINTS]
        mean, spread = model.ensemble(data.observe(frames[0], fraction, rng), times, data.points[scored])
        misses.append(abs(mean - frames[:, scored]))
        spreads.append(spread)
    return np.stack(misses), np.stack(spreads)
