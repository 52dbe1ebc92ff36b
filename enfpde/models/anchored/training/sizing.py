"""How many anchors the data needs.

Learning a basis for each candidate would take minutes, so they are compared untrained.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from enfpde.messages.console import notice
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.poses import Anchors
from enfpde.models.anchored.anchors.space import Encoder
from enfpde.models.data import TrainingData

FEWEST = {1: 3, 2: 9, 3: 9}  # by the number of axes, for data too sparse for any of `COUNTS`
COUNTS = {1: (4, 6, 9, 14, 21, 32, 48, 72, 108), 2: (16, 36, 64, 100, 144), 3: (16, 36, 64, 100, 144)}
GOOD_ENOUGH = 1e-2  # reconstruction error, as a share of the mean square change from one frame to the next
UNRESOLVED = 5e-2  # the same share, beyond which even a trained basis would set the error
LEAST_GAIN = 1.2  # the factor by which more anchors must cut the error. Noise or the ridge sets a floor.
MAX_SIZE = 1600  # values in a state, beyond which a fit takes more than minutes
VALUES_PER_UNKNOWN = 3  # in a frame, or a basis would fit anything
WINDOWS = 4  # on which each size is tried
VALUES = 2**24  # in those, which bounds the memory
FRAMES = 10  # in each window


class Sizing(NamedTuple):
    anchors: Anchors
    error: float = 0.0  # of their untrained reconstruction of val, where that was measured
    change: float = 0.0  # the mean square from one frame to the next

    @property
    def resolves(self) -> bool:
        return self.error <= UNRESOLVED * self.change


def smallest_adequate(candidates: Iterable[Basis], data: TrainingData, ridge: float) -> Sizing | None:
    count = int(np.clip(VALUES // (FRAMES * data.observed.size), 1, WINDOWS))
    windows = data.spread("val", count, FRAMES)
    change = np.nan_to_num(np.diff(windows, axis=1) ** 2).mean()
    frames = windows.reshape(-1, *data.observed.shape)
    weights = data.weights[:, None] * data.observed
    largest = min(MAX_SIZE, np.isfinite(frames).sum(axis=(1, 2)).max() / VALUES_PER_UNKNOWN)

    chosen: Basis | None = None
    least = np.inf
    for basis in candidates:
        if basis.size > largest:
            break
        encoder = Encoder(basis, data.points, weights, ridge)
        decoded = encoder.decode(encoder(frames))
        error = np.average(np.nan_to_num((decoded - frames) ** 2).mean(axis=0), weights=weights)
        notice(f"{len(basis.anchors)} untrained anchors reconstruct val to {error:.1e}; a frame changes {change:.1e}.")
        if LEAST_GAIN * error > least:
            break
        chosen, least = basis, error
        if error <= GOOD_ENOUGH * change:
            break
    return None if chosen is None else Sizing(chosen.anchors, float(least), float(change))
