"""Numbers that stand for a missing value, though a file may not declare them."""

import numpy as np
from jaxtyping import Bool, Float

LARGEST = 1e33  # NetCDF's own fill value lies above it, as do those of Ferret and GrADS
FILLS = np.array([-9999, 1e20, 1e30, -1e30], np.float32)


def is_fill(values: Float[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    with np.errstate(over="ignore"):
        return ~(abs(values) < LARGEST) | np.isin(values.astype(np.float32, copy=False), FILLS)
