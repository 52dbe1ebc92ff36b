"""Train, val and test, with no frame shared, and the window and cycle that go with them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool

from enfpde.data.clock import Clock
from enfpde.data.readers.dates import to_seconds
from enfpde.data.readers.intake.series import Series
from enfpde.data.store import SPLITS
from enfpde.data.windows import slots
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

MAX_WINDOW = 25
FEWEST_POINTS = 3  # that must be left to learn from, since two span no plane
FEWEST_TO_SPLIT = 6  # frames: two for each split


class Splits(NamedTuple):
    series: dict[str, list[Series]]
    window: int
    method: str

    def mapped(self, change: Callable[[Series], Series], names: Sequence[str] = SPLITS) -> Self:
        return self._replace(series=self.series | {name: list(map(change, self.series[name])) for name in names})


def split(trajectories: list[Series], take: int | None, test_from: str | None) -> Splits:
    if test_from is not None:
        return _split_at(trajectories[:take], test_from)
    own = {name: [each for each in trajectories if each.source.split == name][:take] for name in SPLITS}
    if own["train"] and (own["val"] or own["test"]) and all(each.source.split for each in trajectories):
        if not own["val"] and len(own["train"]) > 1:
            held = _tenth(own["train"])
            own |= {"train": own["train"][:-held], "val": own["train"][-held:]}
        return Splits(own, _window(own), "as the files' own split has them")

    trajectories = trajectories[:take]
    if len(trajectories) >= len(SPLITS):
        held = _tenth(trajectories)
        parts = trajectories[: -2 * held], trajectories[-2 * held : -held], trajectories[-held:]
        whole = dict(zip(SPLITS, parts, strict=True))
        return Splits(whole, _window(whole), "by trajectory, in their order")

    in_time: dict[str, list[Series]] = {name: [] for name in SPLITS}
    for series in trajectories:
        val, test = (max(round(share * len(series)), 2) * (len(series) >= FEWEST_TO_SPLIT) for share in (0.1, 0.2))
        ends = np.cumsum([0, len(series) - val - test, val, test])
        for name, start, stop in zip(SPLITS, ends, ends[1:], strict=False):
            in_time[name] += [series[start:stop]] * int(stop > start)
    method = "in time" if in_time["test"] else f"not at all: val and test need {FEWEST_TO_SPLIT} frames in all"
    return Splits(in_time, _window_in_time(in_time), method)


def _split_at(trajectories: list[Series], test_from: str) -> Splits:
    """Test has the frames from that time on, and val the last eighth of those before."""
    clock = trajectories[0].clock
    seconds = to_seconds([test_from], str(clock.calendar)) if clock.epoch else pd.to_numeric([test_from], "coerce")
    if np.isnan(seconds[0]):
        example = "a date, as in 2024-03-01" if clock.epoch else "a number, since the data has no dates"
        raise InputError(f"{Option.TEST_FROM} takes {example}. {test_from!r} is none.")
    start = clock.converted(seconds, Clock.of_dates(str(clock.calendar)))[0] if clock.epoch else seconds[0]

    splits: dict[str, list[Series]] = {name: [] for name in SPLITS}
    for series in trajectories:
        test = int(np.searchsorted(series.times, start - 1e-6 * np.diff(series.times).min()))
        val = test - max(round(test / 8), 2)
        if val < 2 or len(series) - test < 2:
            raise InputError(
                f"{Option.TEST_FROM} needs four frames before it and two from then on, "
                f"and {test_from} leaves {test} and {len(series) - test}. "
                f"The data runs from {clock.span(series.times)}."
            )
        for name, frames in zip(SPLITS, (slice(val), slice(val, test), slice(test, None)), strict=True):
            splits[name].append(series[frames])
    return Splits(splits, _window_in_time(splits), f"in time, with test from {test_from}")


def _window_in_time(splits: dict[str, list[Series]]) -> int:
    """Half the length of test, so that there are several windows to score."""
    longest = max(map(len, splits["test"]), default=2)
    return splits["train"][0].source.window or min(MAX_WINDOW, longest // 2 + 1)


def frame_interval(trajectories: list[Series]) -> float:
    """Return the mean of the ordinary steps, leaving out gaps. Steady designs have none, and get one."""
    steps = np.concatenate([np.diff(series.times) for series in trajectories])
    if not steps.size:
        return 1.0
    ordinary = abs(steps / np.quantile(steps, 0.5, method="lower") - 1) < 0.4
    return float(f"{steps[ordinary].mean():.12g}")


def cycle_of(trajectories: list[Series], interval: float, phases: int) -> dict[str, float]:
    """Return the period and origin of a cycle.

    They come from a line through the times, so uneven months still make a year.
    """
    longest = max(trajectories, key=len).times
    if sum(map(len, trajectories)) < 2 * phases:
        raise InputError(
            f"{Option.CYCLE.given(phases)} needs two whole cycles to train on, "
            f"and there are {sum(map(len, trajectories))} frames. Import more, or leave {Option.CYCLE} out."
        )
    step, origin = np.polyfit(slots(longest, interval), longest, 1)
    return {"phases": phases, "period": float(f"{phases * step:.12g}"), "origin": float(np.round(origin, 9))}


def _tenth(trajectories: list[Series]) -> int:
    return max(round(len(trajectories) / 10), 1)


def _window(splits: dict[str, list[Series]]) -> int:
    scored = splits["test"] or splits["train"]
    return scored[0].source.window or min(MAX_WINDOW, int(np.median([len(series) for series in scored])))


def withheld_points(points: int, share: float | None) -> Bool[np.ndarray, " points"]:
    """Choose the points to withhold. The choice is seeded, so the same import withholds the same."""
    count = 0 if share is None else max(round(share * points), 1)
    if count and points - count < FEWEST_POINTS:
        raise InputError(
            f"{Option.WITHHOLD} {share:g} leaves {points - count} of {points} points to learn from. Lower it."
        )
    return np.random.default_rng(0).permutation(points) < count
