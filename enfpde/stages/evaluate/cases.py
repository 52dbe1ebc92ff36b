"""What is forecast in an evaluation: the windows, and the readings that each starts from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from enfpde.console import notice
from enfpde.data.dataset import Dataset
from enfpde.data.seen import SeenFrames
from enfpde.data.sparsity import sensors_of
from enfpde.data.split import Split
from enfpde.data.store import SPLITS
from enfpde.data.windows import MISSING, Window, Windows, evenly
from enfpde.errors import InputError
from enfpde.forecaster import Frames, Leads, Observations, Schedule
from enfpde.geometry.grid import Grid
from enfpde.workspace.runs import Run

TRAIN_WINDOWS = (8, 32)  # as many as test has, within these: enough to show overfitting
OVERLAPPING_WINDOWS = 512  # more of one series would tell no more


class Case(NamedTuple):
    observations: Observations
    leads: Leads  # of the truth's frames, from the earliest observation
    truth: Frames  # from frame 0 on
    grid: Grid  # that the truth lies on


@dataclass
class Cases:
    run: Run
    dataset: Dataset
    history: int  # frames of readings, of which the last is frame 0
    seen: SeenFrames | None  # that are no test frames

    @cached_property
    def length(self) -> int:
        """Of a window. Where nothing precedes a trajectory, its first frames are spent on the history."""
        longest = self.dataset.splits["test"].padded_times.shape[1]
        if (left := longest - self._spent("test")) < min(2, self.dataset.window):
            raise InputError(
                f"A history of {self.history} frames leaves nothing to forecast in the {longest} frames of a test "
                f"trajectory of {self.dataset.name}. Ask for at most {longest - 1}."
            )
        return min(self.dataset.window, left)

    def windows(self, split: str) -> list[Window]:
        if split == "test":
            return self._test_windows
        return self._windows(split, int(np.clip(len(self._test_windows), *TRAIN_WINDOWS)))

    def of(self, name: str, fraction: float, windows: Sequence[Window] | None = None) -> Iterator[Case]:
        """Windows whose first frame is missing are left out. The sensors of frame 0 are those of its history too."""
        split, any_seen = self.dataset.splits[name], False
        for window in windows or self.windows(name):
            truth = split.read_window(window, own=True)
            hidden = np.zeros((truth.shape[1], 1), bool) if split.layout.own_meshes else self.dataset.withheld[:, None]
            if np.isfinite(first := np.where(hidden, np.nan, truth[0])).any():
                any_seen = True
                sensors = np.flatnonzero(~hidden) if fraction == 1 else sensors_of(split, window, first, fraction)
                yield self._case(split, window, truth, sensors)
        if not any_seen:
            raise InputError(f"No window of the {name} split of {self.dataset.name} starts with any values.")

    def _case(self, split: Split, window: Window, truth: Frames, sensors: Int[np.ndarray, " sensors"]) -> Case:
        grid, clock, own, parts = split.mesh(window.trajectory), split.layout.clock, self.run.clock, []
        conditions = split.conditions(window.trajectory)
        if self.dataset.steady:
            return Case(Observations.none(len(grid.axes), truth.shape[2], conditions), np.zeros(1), truth, grid)
        for time, frame in [*self._earlier_frames(split.name, window), (window.times[0], truth[0])]:
            points = sensors[np.isfinite(frame[sensors]).any(axis=1)]
            parts.append((grid.coordinates[points], frame[points], grid.fitting_weights[points], [time] * len(points)))
        coordinates, values, weights, times = map(np.concatenate, zip(*parts, strict=True))
        start = own.converted(times[:1], clock)[0] if own.epoch else times[0]
        conditions = conditions._replace(forcing=self._schedule(split, window, times[0]))
        observations = Observations(coordinates, values, weights, times - times[0], float(start), conditions)
        return Case(observations, window.times - times[0], truth, grid)

    def _schedule(self, split: Split, window: Window, start: float) -> Schedule | None:
        """The history may reach into earlier splits."""
        splits = self._series(split.name) if start < split.times(window.trajectory)[0] else [split]
        parts = list(filter(None, (each.schedule(window.trajectory, start, window.times[-1]) for each in splits)))
        if not parts:
            return None
        leads, numbers, fields = (np.concatenate([part[at] for part in parts]) for at in (0, 1, 3))
        return Schedule(leads, numbers, parts[0].coordinates, fields)

    def _earlier_frames(self, name: str, window: Window) -> Iterator[tuple[float, np.ndarray]]:
        now = window.times[0]
        since = now - (self.history - 0.6) * self.dataset.layout.frame_interval
        for split in self._series(name) if self.history > 1 else ():
            times = split.times(window.trajectory)
            if len(wanted := np.flatnonzero((since < times) & (times < now))):
                yield from zip(
                    times[wanted], split.read_own(window.trajectory, slice(wanted[0], wanted[-1] + 1)), strict=True
                )

    def _series(self, name: str) -> list[Split]:
        """The split, after those that its trajectories continue."""
        series = [self.dataset.splits[name]]
        for earlier in (self.dataset.splits[each] for each in SPLITS[: SPLITS.index(name)][::-1]):
            ends, starts = np.nanmax(earlier.padded_times, axis=1, initial=-np.inf), series[0].padded_times[:, 0]
            if len(ends) != len(starts) or np.any(ends >= starts):
                break
            series.insert(0, earlier)
        return series

    def _spent(self, name: str) -> int:
        return 0 if len(self._series(name)) > 1 else self.history - 1

    def _windows(self, name: str, limit: int | None = None) -> list[Window]:
        split, spent = self.dataset.splits[name], self._spent(name)
        long = [index for index in range(len(split)) if len(split.times(index)) > spent]
        times = [split.times(index)[spent:] for index in long]
        return [
            Window(long[index], np.where(frames == MISSING, MISSING, frames + spent), times)
            for index, frames, times in Windows(times, split.layout.frame_interval, self.length, self.length).spread(
                limit
            )
        ]

    @cached_property
    def _test_windows(self) -> list[Window]:
        windows = self._windows("test") if self.seen is None else self._unseen(self._windows("test"), self.seen)
        most = len(windows) if self.dataset.window <= 2 else max(OVERLAPPING_WINDOWS, self.dataset.counts["test"])
        return evenly(windows, most)

    def _unseen(self, windows: list[Window], seen: SeenFrames) -> list[Window]:
        marks, run = seen.among(self.dataset.splits["test"]), self.run.name
        kept = [each for each in windows if not marks[each.trajectory][each.frames[each.frames != MISSING]].any()]
        if not kept:
            raise InputError(
                f"{run} was fitted on frames of every test window of {self.dataset.name}, so a score there would "
                "flatter it. Score it on other frames."
            )
        if len(kept) < len(windows):
            notice(f"Leaving out {len(windows) - len(kept)} test windows that {run} was fitted on.", "yellow")
        return kept
