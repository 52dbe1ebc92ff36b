"""What values a field takes: which of them are wild, and what bounds it keeps by its nature."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.dataset import Dataset
from enfpde.data.observations import Frames
from enfpde.messages.console import notice, progress
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

EXTREMES = 64  # that are kept at each end
WILD_SHARE = 1e-3  # of the values. More that stand apart are a regime, and no fault.
WILD_GAP = 4  # times the range of the others. The heaviest rain seldom stands one range from the next.
FEWEST_VALUES = 100  # among fewer, none can be called wild
SAMPLE = 2**16  # values that show a field's shape, however large the data
SKEWED = 0.5  # the skewness from which a positive field may have a bound at zero
NEAR_ZERO = 0.25  # standard deviations within which its least value must then lie
SATURATED = 0.05  # the share of the values that must sit on a bound to show it

Limits = dict[str, float]  # "min" and "max", as far as there are any


class Ranges(NamedTuple):
    """The limits of each field: of its plausible values, of its nature, and of what training saw."""

    plausible: dict[str, Limits]  # values beyond them count as missing
    natural: dict[str, Limits]  # forecasts stay within them
    seen: dict[str, Limits]  # of the values that are not wild, and of the parameters and forcings


def survey(dataset: Dataset) -> Ranges:
    """Return the ranges of train and val. It names the wild values, and refuses a field that either split lacks."""
    fields = list(dataset.layout.fields)
    rng = np.random.default_rng(0)
    frames = sum(len(times) for split in ("train", "val") for times in dataset.windows(split, 1).times)
    share = SAMPLE / (frames * len(dataset.layout.grid.coordinates))
    tallies = [_Tally() for _ in fields]
    for split, times, block in _blocks(dataset, frames):
        for tally, values in zip(tallies, np.moveaxis(block, -1, 0), strict=True):
            tally.add(
                split, times, values, rng.integers(values.size, size=int(share * values.size) + 1) if share < 1 else ...
            )
    ranges = Ranges({}, {}, {})
    for name, values in zip(dataset.layout.parameters, dataset.splits["train"].parameters.T, strict=True):
        if np.isfinite(values).any():
            ranges.seen[name] = {"min": float(np.nanmin(values)), "max": float(np.nanmax(values))}
    ranges.seen.update(_forcing_ranges(dataset))
    for field, tally in zip(fields, tallies, strict=True):
        needed = ("train",) if dataset.view.all_data or dataset.is_survey else ("train", "val")
        for split in needed:
            if not tally.counts[split]:
                raise InputError(
                    f"{field} has no values in the frames of {split}. Import more frames, or others with {Option.VAR}."
                )
        low, high = tally.tame()
        ranges.seen[field] = {"min": low, "max": high}
        if limits := _wild_limits(field, tally, low, high):
            ranges.plausible[field] = limits
        sample = np.concatenate(tally.sample)
        if bounds := _natural_bounds(sample[(low <= sample) & (sample <= high)].astype(float), low, high):
            ranges.natural[field] = bounds
        elif field in dataset.layout.censored and low >= 0:  # what has a detection limit is an amount
            ranges.natural[field] = {"min": 0.0}
    return ranges


def _forcing_ranges(dataset: Dataset) -> dict[str, Limits]:
    layout = dataset.layout
    train = dataset.splits["train"]
    ends: dict[str, list[float]] = {name: [] for name in (*layout.forcing, *layout.forcing_fields)}
    for index in range(len(train) if ends else 0):
        blocks = train.variable_blocks(index, layout.forcing_fields, dataset.usable) if layout.forcing_fields else []
        for names, parts in (
            (layout.forcing, [train.forcing(index)[: dataset.usable]]),
            (layout.forcing_fields, blocks),
        ):
            for part in parts:
                for name, values in zip(names, np.moveaxis(part, -1, 0), strict=True):
                    ends[name] += [np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)]
    known = {name: each for name, each in ends.items() if np.isfinite(each).any()}
    return {name: {"min": float(np.nanmin(each)), "max": float(np.nanmax(each))} for name, each in known.items()}


class _Tally:
    def __init__(self) -> None:
        self.counts = {"train": 0, "val": 0}
        self.sample = list[np.ndarray]()
        self.values, self.times = np.zeros((2, 0))  # of the extremes at both ends, ascending

    def add(self, split: str, times: np.ndarray, values: Float[np.ndarray, "frames points"], sampled: Any) -> None:
        known = np.isfinite(values)
        flat = values.ravel()
        self.counts[split] += int(known.sum())
        self.sample.append(flat[sampled].copy())
        if len(self.values) == 2 * EXTREMES:
            known &= (values < self.values[EXTREMES - 1]) | (values > self.values[EXTREMES])
        candidates = np.append(self.values, values[known])
        when = np.append(self.times, times[np.nonzero(known)[0]])
        order = np.argsort(candidates)
        order = np.delete(order, slice(EXTREMES, -EXTREMES))
        self.values = candidates[order]
        self.times = when[order]

    def tame(self) -> tuple[float, float]:
        """Return the least and the greatest value that does not stand far apart from the others."""
        values = self.values
        count = sum(self.counts.values())
        most = min(max(int(WILD_SHARE * count), 1), EXTREMES - 1) * (count >= FEWEST_VALUES)
        low = most
        high = len(values) - 1 - most
        while (reach := WILD_GAP * (values[high] - values[low])) > 0:
            if low > 0 and values[low] - values[low - 1] <= reach:
                low -= 1
            elif high < len(values) - 1 and values[high + 1] - values[high] <= reach:
                high += 1
            else:
                return float(values[low]), float(values[high])
        return float(values[0]), float(values[-1])


def _blocks(dataset: Dataset, frames: int) -> Iterator[tuple[str, np.ndarray, Frames]]:
    done = 0
    with progress("values", frames) as update:
        for split in ("train", "val"):
            if dataset.layout.moving and len(dataset.splits[split]):
                rows = dataset.splits[split].rows
                yield split, rows.times, rows.values[:, None]
                continue
            for times, block in dataset.splits[split].stream(dataset.usable):
                yield split, times, block
                update(done := done + len(times))


def _wild_limits(field: str, tally: _Tally, low: float, high: float) -> Limits:
    if not len(wild := np.flatnonzero((tally.values < low) | (tally.values > high))):
        return {}
    named = ", ".join(f"{tally.values[each]:g} at time {tally.times[each]:g}" for each in wild[:5])
    others = f" and {len(wild) - 5} more" if len(wild) > 5 else ""
    notice(
        f"{field} lies between {low:g} and {high:g}, but for {named}{others}. The fit takes such values as missing.",
        "yellow",
    )
    return {"min": low, "max": high}


def _natural_bounds(sample: Float[np.ndarray, " values"], low: float, high: float) -> Limits:
    """Zero, for values that crowd against it as rain does. A summer in °C is positive too, but does not crowd."""
    if low < 0 or not sample.size or (spread := sample.std()) <= 1e-6 * high:
        return {}
    skewness = np.mean(((sample - sample.mean()) / spread) ** 3)
    crowds = np.mean(sample == 0) > SATURATED or (skewness > SKEWED and low < NEAR_ZERO * spread)
    saturates = high in (1, 100) and np.mean(sample == high) > SATURATED  # a share, or a percentage
    return ({"min": 0.0} if crowds or saturates else {}) | ({"max": high} if saturates else {})
