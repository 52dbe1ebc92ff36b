"""Stretches of a split's trajectories, with a place for every frame, missing or not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

MISSING = -1  # in place of the number of a frame that the data lacks
GOLDEN_RATIO = (1 + 5**0.5) / 2

Item = TypeVar("Item")


def slots(times: Float[np.ndarray, " frames"], interval: float) -> Int[np.ndarray, " frames"]:
    """Return each frame's number if none were missing.

    Uneven steps count as one, and a gap as the steps that it spans.
    """
    return np.cumsum([0, *np.maximum(np.floor(np.diff(times) / interval + 0.4), 1)]).astype(int)


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Return all the items, or so many at even distances."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


class Window(NamedTuple):
    trajectory: int
    frames: Int[np.ndarray, " length"]  # their indices in the trajectory, or MISSING
    times: Float[np.ndarray, " length"]


@dataclass(frozen=True, eq=False)
class Windows:
    """One from every frame that has `shortest` or more before its trajectory ends, and at least one a trajectory."""

    times: Sequence[Float[np.ndarray, " frames"]]  # of each trajectory
    frame_interval: float
    length: int
    shortest: int

    def __len__(self) -> int:
        return int(self._before[-1])

    def __getitem__(self, index: int) -> Window:
        trajectory = int(np.searchsorted(self._before, index, side="right")) - 1
        first = index - self._before[trajectory]
        times, numbers = self._timelines[trajectory]
        wanted = numbers[first] + np.arange(self.length)
        found = np.minimum(np.searchsorted(numbers, wanted), len(numbers) - 1)
        nominal = times[found] + (wanted - numbers[found]) * self.frame_interval
        nominal = np.where(wanted > numbers[-1], nominal, np.interp(wanted, numbers, times))
        return Window(trajectory, np.where(numbers[found] == wanted, found, MISSING), nominal)

    def spread(self, limit: int | None = None) -> Iterator[Window]:
        """Yield all the windows, or one from each of so many equal stretches.

        Even steps could fall in with the length of the trajectories or of a cycle, and show only their first frames.
        So the place within a stretch moves on by the golden ratio, which has no period.
        """
        count = min(limit or len(self), len(self))
        edges = np.arange(count + 1) * len(self) // max(count, 1)
        shares = np.arange(count) * GOLDEN_RATIO % 1
        return map(self.__getitem__, (edges[:-1] + shares * np.diff(edges)).astype(int).tolist())

    def spread_with_starts(self, limit: int) -> Iterator[Window]:
        """Yield so many windows. Up to half of them begin a trajectory, and the others are drawn at random."""
        starts = evenly(self._before[:-1].tolist(), limit // 2)
        others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(self)), starts))
        return map(self.__getitem__, sorted([*starts, *others[: limit - len(starts)].tolist()]))

    @cached_property
    def _timelines(self) -> list[tuple[Float[np.ndarray, " frames"], Int[np.ndarray, " frames"]]]:
        return [(times, slots(times, self.frame_interval)) for times in self.times]

    @cached_property
    def _before(self) -> Int[np.ndarray, " trajectories+1"]:
        starts = (max(np.sum(numbers + self.shortest - 1 <= numbers[-1]), 1) for _, numbers in self._timelines)
        return np.cumsum([0, *starts])
