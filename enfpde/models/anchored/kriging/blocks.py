"""Small blocks of a record's readings, on whose likelihood the covariance is fitted.

Targets are seldom as near to a reading as readings are to each other. So the blocks come in many shapes: one frame or
a dozen, close together or far apart, and a tight cluster of places or a scatter over the whole domain.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from enfpde.models.anchored.kriging.record import Record

READINGS = 86_400  # in all the blocks together
SMALL = 96  # readings in a small block
LARGE = 288  # and in a large one, which is as many as a neighbourhood takes
FRAME_COUNTS = (1, 1, 2, 3, 6, 12)  # that a block spans, of which one is drawn
STRIDES = (1, 1, 1, 1, 2, 4)  # between those frames, so that long memories show too
SCATTERS = (0.2, 0.7, 2.0, 6.0)  # the standard deviation of the random log factor on each place's distance

Table = Int[np.ndarray, "blocks readings"]


class ReadingBlocks(NamedTuple):
    """The frame, point and field of each reading. A block with too few is padded with readings that are not `valid`."""

    frames: Table
    points: Table
    fields: Table
    valid: Bool[np.ndarray, "blocks readings"]

    @classmethod
    def draw(cls, record: Record, rng: np.random.Generator, size: int = SMALL) -> Self:
        frames_by_field = [np.flatnonzero(known) for known in np.any(record.known, axis=1).T]
        blocks = []
        for index in range(READINGS // size):
            field = index % len(frames_by_field)  # so that one which is seldom measured has its share
            frame = rng.choice(frames_by_field[field])
            centre = rng.choice(np.flatnonzero(record.known[frame, :, field]))
            count = rng.choice(FRAME_COUNTS)
            frames = record.around(frame, rng.choice(STRIDES) * (np.arange(count) - rng.integers(count)))

            points = np.flatnonzero(record.is_read[frames].any(axis=0))
            apart = np.linalg.norm(record.places[points] - record.places[centre], axis=1)
            apart *= np.exp(rng.choice(SCATTERS) * rng.standard_normal(len(points)))
            nearest = np.argpartition(apart, min(size, len(apart) - 1))[:size]
            points = points[nearest[np.argsort(apart[nearest])]]

            point, own_frame, fields = np.nonzero(record.known[frames[None], points[:, None]])
            rows = np.resize(np.arange(len(point)), size)
            blocks.append((frames[own_frame[rows]], points[point[rows]], fields[rows], np.arange(size) == rows))
        return cls(*map(np.array, zip(*blocks, strict=True)))
