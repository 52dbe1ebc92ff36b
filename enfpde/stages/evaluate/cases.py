"""What is forecast in an evaluation: the windows, and the readings that each starts from."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from enfpde.data.covariate_maps import CovariateFrames
from enfpde.data.dataset import Dataset
from enfpde.data.observations import Frames, Leads, Observations, Schedule
from enfpde.data.seen import SeenFrames
from enfpde.data.sparsity import sensors_of
from enfpde.data.split import Split, StoredRows
from enfpde.data.store import SPLITS
from enfpde.data.windows import MISSING, Window, Windows, evenly
from enfpde.geometry.grid import Grid
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.workspace.runs import Run

TRAIN_WINDOWS = (8, 32)  # as many as test has, within these: enough to show overfitting
OVERLAPPING_WINDOWS = 512  # more of one series would tell no more
SCORED_ROWS = 256  # in a window, of sensors that move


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
        """The length of a window. Where nothing precedes a trajectory, its first frames are spent on the history."""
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
        split = self.dataset.splits[name]
        any_seen = False
        if split.layout.moving:
            yield from (self._case_of_rows(split, window, fraction) for window in windows or self.windows(name))
            return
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
        grid = split.mesh(window.trajectory)
        parts = []
        if self.dataset.steady:
            conditions = split.conditions(window.trajectory)
            return Case(Observations.none(len(grid.axes), truth.shape[2], conditions), np.zeros(1), truth, grid)
        earlier = self._earlier_frames(split.name, window)
        frames = [
            (source, number, source.read_own(window.trajectory, slice(number, number + 1))[0])
            for source, number in earlier
        ]
        weights = []
        for source, number, frame in [*frames, (split, window.frames[0], truth[0])]:
            points = sensors[np.isfinite(frame[sensors]).any(axis=1)]
            covariates, sides = _covariates_and_sides(source, window.trajectory, slice(number, number + 1))
            numbers = np.full(len(points), number)
            times = source.times(window.trajectory)[numbers]
            known = frame[points], covariates[0, points], sides[0, points]
            parts.append(StoredRows(numbers, times, grid.coordinates[points], *known))
            weights.append(grid.fitting_weights[points])
        readings = StoredRows.joined(parts)

        stored = window.frames != MISSING
        span = slice(window.frames[0], window.frames.max() + 1)
        covariates, sides = _covariates_and_sides(split, window.trajectory, span)
        if sides.any():  # a value beyond a detection limit is no truth to score against
            truth = truth.copy()
            truth[stored] = np.where(sides, np.nan, truth[stored])
        at_targets = CovariateFrames(grid.coordinates, window.times[stored], covariates)
        return self._start(split, window, readings, np.concatenate(weights), at_targets, truth, grid)

    def _case_of_rows(self, split: Split, window: Window, fraction: float) -> Case:
        """Return a case of sensors that move. The truth lies on the places of a sample of the window's readings."""
        rng = np.random.default_rng(window.frames[0])
        parts = []
        for source, number in [*self._earlier_frames(split.name, window), (split, window.frames[0])]:
            rows = np.flatnonzero(source.rows.frames == number)
            parts.append(source.rows.only(np.sort(rng.permutation(rows)[: int(np.ceil(fraction * len(rows)))])))
        readings = StoredRows.joined(parts)
        # Frames are scored as wholes, so a reading counts at the time of its frame.
        own = np.arange(len(readings.times)) >= len(readings.times) - len(parts[-1].times)
        readings.times[own] = window.times[0]

        within = np.flatnonzero(np.isin(split.rows.frames, window.frames))
        scored = split.rows.only(np.sort(rng.permutation(within)[:SCORED_ROWS]))
        truth = np.full((len(window.frames), *scored.values.shape), np.nan, np.float32)
        frames = np.argmax(scored.frames[:, None] == window.frames, axis=1)
        truth[frames, np.arange(len(frames))] = np.where(scored.sides, np.nan, scored.values)
        domain = split.layout.grid
        grid = Grid(domain.geometry, dict(zip(domain.axes, scored.coordinates.T, strict=True)), True, domain.periodic)
        at_targets = CovariateFrames(scored.coordinates, window.times[:1], scored.covariates[None])
        return self._start(split, window, readings, np.ones(len(own)), at_targets, truth, grid)

    def _start(
        self,
        split: Split,
        window: Window,
        readings: StoredRows,
        weights: np.ndarray,
        at_targets: CovariateFrames,
        truth: Frames,
        grid: Grid,
    ) -> Case:
        layout = split.layout
        clock = self.run.clock
        first = readings.times[0]
        start = clock.converted(readings.times[:1], layout.clock)[0] if clock.epoch else first
        conditions = split.conditions(window.trajectory)._replace(forcing=self._schedule(split, window, first))
        observations = Observations(
            readings.coordinates, readings.values, weights, readings.times - first, float(start), conditions
        )
        if layout.covariates:
            conditions = conditions._replace(covariates=at_targets._replace(leads=at_targets.leads - first))
            observations = observations._replace(conditions=conditions, covariates=readings.covariates)
        if layout.censored:
            observations = observations._replace(sides=readings.sides)
        return Case(observations, window.times - first, truth, grid)

    def _schedule(self, split: Split, window: Window, start: float) -> Schedule | None:
        """Return a window's forcing from the `start` of its history, which may reach into earlier splits."""
        splits = self._series(split.name) if start < split.times(window.trajectory)[0] else [split]
        parts = list(filter(None, (each.schedule(window.trajectory, start, window.times[-1]) for each in splits)))
        if not parts:
            return None
        leads, numbers, fields = (np.concatenate([part[at] for part in parts]) for at in (0, 1, 3))
        return Schedule(leads, numbers, parts[0].coordinates, fields)

    def _earlier_frames(self, name: str, window: Window) -> Iterator[tuple[Split, int]]:
        now = window.times[0]
        since = now - (self.history - 0.6) * self.dataset.layout.frame_interval
        if self.history > 1:
            for split in self._series(name):
                times = split.times(window.trajectory)
                yield from ((split, number) for number in np.flatnonzero((since < times) & (times < now)).tolist())

    def _series(self, name: str) -> list[Split]:
        """Return the split, after those that its trajectories continue."""
        series = [self.dataset.splits[name]]
        for earlier in (self.dataset.splits[each] for each in SPLITS[: SPLITS.index(name)][::-1]):
            if not series[0].continues(earlier):
                break
            series.insert(0, earlier)
        return series

    def _spent(self, name: str) -> int:
        return 0 if len(self._series(name)) > 1 else self.history - 1

    def _windows(self, name: str, limit: int | None = None) -> list[Window]:
        split = self.dataset.splits[name]
        spent = self._spent(name)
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
        marks = seen.among(self.dataset.splits["test"])
        run = self.run.name
        kept = [each for each in windows if not marks[each.trajectory][each.frames[each.frames != MISSING]].any()]
        if not kept:
            raise InputError(
                f"{run} was fitted on frames of every test window of {self.dataset.name}, so a score there would "
                "flatter it. Score it on other frames."
            )
        if len(kept) < len(windows):
            notice(f"Leaving out {len(windows) - len(kept)} test windows that {run} was fitted on.", "yellow")
        return kept

    @cached_property
    def blocks(self) -> list[int]:
        """For each lead, how many test windows in a row must be resampled together, since their errors are alike.

        Forecasts that start within one lead of each other share what surprises them, and a block of twice that keeps
        most such pairs together. Those of one trajectory may also share its weather, for which the usual rule is the
        cube root of their number.
        """
        windows = self.windows("test")
        strides = [
            second.times[0] - first.times[0]
            for first, second in pairwise(windows)
            if first.trajectory == second.trajectory
        ]
        if not strides:
            return [1] * self.length
        leads = self.dataset.layout.frame_interval * np.arange(self.length)
        blocks = np.maximum(np.ceil(2 * leads / np.median(strides) - 1e-6), round(len(windows) ** (1 / 3)))
        return np.minimum(blocks, max(Counter(window.trajectory for window in windows).values())).astype(int).tolist()


def _covariates_and_sides(split: Split, trajectory: int, frames: slice) -> tuple[Frames, Frames]:
    """Return them at the trajectory's own points. Most datasets have neither, and then nothing is read."""
    layout = split.layout
    if layout.covariates or layout.censored:
        covariates = split.read_variables(trajectory, frames, layout.covariates, own=True)
        return covariates, split.read_sides(trajectory, frames, own=True)
    shape = frames.stop - frames.start, len(split.mesh(trajectory).coordinates)
    return np.zeros((*shape, 0)), np.broadcast_to(0, (*shape, len(layout.fields)))
