"""How much of a say a model has earned on val, beside damped persistence."""

import numpy as np
from jaxtyping import Float

PATTERNS = 16  # that vary independently in a frame's error: weather has few, however many points show it
FEWEST_WINDOWS = 3

Sums = Float[np.ndarray, "windows leads channels"]


def earned_trust(products: Sums, predicted: Sums, actual: Sums, steps: int) -> Float[np.ndarray, "leads channels"]:
    """The least-squares share of the model, less its standard error.

    The departures from damped persistence that occur are regressed on those that the model predicts. The arguments are
    the sums of their products and squares, and the number of steps from frame to frame that val holds.
    """
    counts, total = np.sum(predicted > 0, axis=0), np.where(predicted.any(axis=0), predicted.sum(axis=0), np.inf)
    share = np.nan_to_num(products.sum(axis=0) / total)
    unexplained = np.nan_to_num(np.maximum(actual.sum(axis=0) / total - share**2, 0))
    for lead in range(2, len(share)):
        for estimate in (share, unexplained, counts):
            estimate[lead] = np.where(np.sum(predicted[:, lead] > 0, 0) < FEWEST_WINDOWS, *estimate[[lead - 1, lead]])
    # Windows that overlap tell the same story, so a long lead has little evidence.
    independent = np.minimum(np.maximum(counts, 1), steps / np.maximum(np.arange(len(share)), 1)[:, None])
    return (share.clip(max=1) - np.sqrt(unexplained / (PATTERNS * independent))).clip(0, 1)
