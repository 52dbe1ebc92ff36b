"""The frames that a run has learned from, so that no other dataset can pass them off as test."""

import zlib
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped

from enfpde.data.dataset import Dataset
from enfpde.data.integrity import frame_checksums
from enfpde.data.split import Split

PERIODIC = 0.1  # of the distinct frames, if so many come again


class SeenFrames(NamedTuple):
    """A frame is known by its values, and in one measured series also by its date, however it is cropped or coarsened.

    Values that occur twice, as in a start that all trajectories share, tell nothing. Where many do, as in a periodic
    flow, a frame is only the same if its time is too.
    """

    marks: Int[np.ndarray, " marks"]  # a frame's checksum, alone or with that of its time
    spans: Shaped[np.ndarray, "spans 2"]  # first and last dates, as ISO text
    withheld: Bool[np.ndarray, " points"]  # at which the frames had gaps when their checksums were taken; or empty

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, int), np.zeros((0, 2), str), np.zeros(0, bool))

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Return the frames of train and val."""
        splits = [dataset.splits["train"], dataset.splits["val"]]
        parts = [_identities(split, index) for split in splits for index in range(len(split))]
        checksums, timed, _ = map(np.concatenate, zip(*parts, strict=True))
        marks, counts = np.unique(timed, return_counts=True)
        distinct, repeats = np.unique(checksums, return_counts=True)
        alone = distinct[(repeats == 1) & (np.mean(repeats > 1) < PERIODIC)]
        spans = np.array(sorted((times[0], times[-1]) for _, _, times in parts))
        one_series = dataset.layout.clock.epoch and np.all(spans[1:, 0] > spans[:-1, 1])
        withheld = dataset.withheld if dataset.withheld.any() else np.zeros(0, bool)
        return cls(np.append(marks[counts == 1], alone), spans if one_series else spans[:0], withheld)

    def joined(self, other: Self) -> Self:
        withheld = self.withheld if self.withheld.size else other.withheld
        return type(self)(np.union1d(self.marks, other.marks), np.concatenate([self.spans, other.spans]), withheld)

    def elsewhere(self) -> Self:
        """Return what bears on data of another place, where the same dates have other weather."""
        return self._replace(spans=self.spans[:0])

    def among(self, split: Split) -> list[Bool[np.ndarray, " frames"]]:
        """Mark the frames of each trajectory that were seen."""
        parts = [_identities(split, index) for index in range(len(split))]
        checksums, timed, times = map(np.concatenate, zip(*parts, strict=True))
        seen = np.isin(checksums, self.marks) | np.isin(timed, self.marks)
        if len(self.withheld) == len(split.layout.grid.coordinates):
            blocks = (np.where(self.withheld[:, None], np.nan, frames) for _, frames in split.stream())
            blanked = np.concatenate([frame_checksums(np.moveaxis(frames, -1, 0)) for frames in blocks])
            seen |= np.isin(blanked, self.marks) | np.isin(timed - checksums + blanked, self.marks)
        if split.layout.clock.epoch:
            for first, last in self.spans:
                seen |= (first <= times) & (times <= last)
        return np.split(seen, np.cumsum([len(part[0]) for part in parts])[:-1])


def _identities(split: Split, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's checksum, the same joined with that of its time, and the time as text."""
    clock = split.layout.clock
    times = split.times(index)
    checksums = split.checksums(index)
    texts = [date.isoformat() for date in clock.dates(times)] if clock.epoch else [f"{time:.9g}" for time in times]
    return checksums, checksums | np.array([zlib.crc32(text.encode()) >> 1 for text in texts]) << 32, np.array(texts)
