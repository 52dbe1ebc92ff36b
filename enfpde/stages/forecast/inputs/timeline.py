"""The times of a forecast: those of the readings, and those that are asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from enfpde.data.clock import SECONDS, Clock
from enfpde.data.readers.dates import COMPACT, to_seconds
from enfpde.inference.binning import PER_FRAME
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.stages.forecast.inputs.targets import Targets
from enfpde.stages.forecast.request import Request
from enfpde.workspace.runs import Run

MAX_TIMES = 100_000
MAX_LEAD_FRAMES = 10_000
MAX_REVISING = 200  # times of readings after the first time asked for, each of which leaves a belief in memory
SPREADSHEET_DAYS = (20_000, 60_000)  # the years 1954 to 2064
ONE_MOMENT = 2 * SECONDS["hours"]  # for dated readings, where the dataset's time has no unit
DURATION = re.compile(r"\+?(\d[\d.]*\s*[a-zµ]+[\s,]*)+", re.IGNORECASE)  # as in 1d 12h
MONTHS = re.compile(r"\s*\+?(?P<count>\d{1,4})\s*(mo|mon|months?|(?P<years>y|yr|years?))\s*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times of the readings and of the forecast, as leads in the dataset's unit.

    They count from the earliest time that is known, which is that of a reading or of a saved state.
    """

    run: Run
    clock: Clock | None  # of the readings, or None if they came with no time
    earliest: float  # on that clock
    observed: Float[np.ndarray, " readings"]
    wanted: Float[np.ndarray, " times"]
    origin: float  # the lead from which the user counts
    as_numbers: bool  # whether any of --times is one
    rows: Int[np.ndarray, " rows"] | None = None  # which of the `wanted` each row of --at has, if they have times

    @classmethod
    def of(
        cls, run: Run, times: Float[np.ndarray, " readings"], clock: Clock | None, request: Request, first: int = 0
    ) -> "Timeline":
        """Return the timeline of readings at ascending `times`. The request's times count from the `first` of them."""
        wanted = list(request.times or request.leads)
        if run.is_survey and not wanted:
            wanted = [0]
        if run.clock.epoch and clock == Clock():
            _refuse_spreadsheet_days(times)
        earliest = float(times[0])
        observed = _since(times - earliest, clock or Clock(), run.clock)
        if request.every_frame and not wanted:
            frames = pd.Series(observed).groupby(np.round(observed / run.dataset["frame_interval"]))
            return cls(run, clock, earliest, observed, frames.median().to_numpy(), 0.0, False)

        counted_from = -1 if request.leads else first
        origin = observed[counted_from]
        leads, texts = _split_numbers(wanted, run.clock)
        leads = leads + origin
        if request.leads and (others := [text for text in texts if not MONTHS.fullmatch(text)]):
            raise InputError(
                f"{Option.LEADS} takes numbers and durations, such as 30min, 6h, 2d or 3mo, not {others[0]!r}."
            )
        if texts:
            if clock is None or not _has_dates(clock, run):
                raise InputError(
                    f"{texts[0]!r} is no number. "
                    "Dates and months need readings with dates, and a dataset whose time has a unit."
                )
            instants = _instants(texts, clock, times[counted_from])
            leads[np.isnan(leads)] = _since(instants - earliest, clock, run.clock)
        _require_not_before(leads - origin if request.leads else leads, wanted)
        as_numbers = bool(request.times) and len(texts) < len(leads)
        timeline = cls(run, clock, earliest, observed, leads, origin, as_numbers)
        timeline._require_within_reach(wanted[int(np.argmax(leads))])
        return timeline

    @classmethod
    def of_rows(
        cls, run: Run, times: Float[np.ndarray, " readings"], clock: Clock | None, targets: Targets
    ) -> "Timeline":
        """Return the timeline for sites that each have a time, which may be before, among or after the readings."""
        assert targets.times is not None and targets.clock is not None
        if clock is None or bool(clock.epoch) != bool(targets.clock.epoch):
            form = "have no time" if clock is None else "have dates" if clock.epoch else "count time in numbers"
            raise InputError(f"The readings {form}, unlike the rows of {Option.AT}. Give the times of both in one way.")
        distinct, rows = np.unique(targets.times, return_inverse=True)
        wanted = clock.converted(distinct, targets.clock)
        observed, leads = (_since(each - times[0], clock, run.clock) for each in (times, wanted))
        timeline = cls(run, clock, float(times[0]), observed, leads, 0.0, False, rows)
        timeline._require_within_reach(clock.span(wanted[-1:]))
        return timeline

    def require_few_revisions(self) -> None:
        """Refuse many times of readings after the first time asked for, since a network keeps a belief for each."""
        frames = self.observed[self.observed > self.wanted.min()] / self.run.dataset["frame_interval"]
        if self.rows is None and len(np.unique(np.round(PER_FRAME * frames))) > MAX_REVISING:
            raise InputError(
                f"With a network, {MAX_REVISING} times of readings may follow the first of {Option.TIMES}. "
                f"Ask for later times, or give {Option.AT} a table with a time in each row."
            )

    def _require_within_reach(self, last: object) -> None:
        interval = self.run.dataset["frame_interval"]
        if np.diff(self.observed).max(initial=0) > MAX_LEAD_FRAMES * interval:
            raise InputError(f"The readings may span a gap of {MAX_LEAD_FRAMES:,} frames. Leave out the earliest.")
        if self.wanted.max() - self.observed[-1] > MAX_LEAD_FRAMES * interval:
            raise InputError(
                f"The time {last} is over {MAX_LEAD_FRAMES:,} frames ahead. "
                f"Numbers count from the readings, and a frame lasts {interval:g}."
            )

    @property
    def start(self) -> float:
        """The earliest time on the dataset's clock, or NaN if the readings' clock cannot be set against that."""
        if self.clock is None or (self.clock.epoch and not self.run.clock.epoch):
            return np.nan
        return float(self.run.clock.converted(np.array([self.earliest]), self.clock)[0])

    @property
    def dates(self) -> np.ndarray | None:
        """The dates of the wanted times, if the readings have dates."""
        if self.clock is None or not _has_dates(self.clock, self.run):
            return None
        return self.clock.dates(self.on_clock(self.wanted))

    def on_clock(self, leads: Float[np.ndarray, " times"]) -> Float[np.ndarray, " times"]:
        """Return leads as times on the clock of the readings."""
        return self.earliest + (self.clock or Clock()).converted(leads, Clock(self.run.clock.time_unit))


def _refuse_spreadsheet_days(times: Float[np.ndarray, " readings"]) -> None:
    if SPREADSHEET_DAYS[0] < times.min() <= times.max() < SPREADSHEET_DAYS[1]:
        raise InputError(f"Times such as {times[0]:.10g} may be a spreadsheet's day numbers. Write them as dates.")


def _since(spans: Float[np.ndarray, " times"], clock: Clock, own: Clock) -> Float[np.ndarray, " times"]:
    """Return spans of time on the readings' clock as leads on the dataset's `own`."""
    if clock.epoch and own.time_unit not in SECONDS:
        if spans.max() * SECONDS[clock.time_unit] > ONE_MOMENT:
            raise InputError(
                "The readings have dates, but the dataset's time has no unit. Give their times as numbers."
            )
        return np.zeros_like(spans)
    return own.converted(spans, Clock(clock.time_unit))


def _split_numbers(wanted: Sequence[Any], own: Clock) -> tuple[Float[np.ndarray, " times"], list[str]]:
    """Return the leads, with NaN where a time is no number or duration, and the texts of those times."""
    if not 0 < len(wanted) <= MAX_TIMES:
        raise InputError(
            f"Ask for 1 to {MAX_TIMES:,} times, with {Option.TIMES} or {Option.LEADS}, as in 1,6,12.5. "
            f"Or give {Option.AT} a table with a time in each row."
        )
    leads = np.full(len(wanted), np.nan)
    for index, time in enumerate(wanted):
        if isinstance(time, str) and DURATION.fullmatch(time.strip()) and not MONTHS.fullmatch(time):
            time = _duration(time)
        if isinstance(time, timedelta | np.timedelta64):
            if own.time_unit not in SECONDS:
                raise InputError(
                    f"The dataset's time has no unit, so {wanted[index]} means nothing to it. Give a number."
                )
            leads[index] = pd.Timedelta(time).total_seconds() / SECONDS[own.time_unit]
        elif not (own.epoch and isinstance(time, str) and COMPACT.fullmatch(time)):
            leads[index] = pd.to_numeric(str(time), errors="coerce")
    return leads, [str(time) for time, lead in zip(wanted, leads, strict=True) if np.isnan(lead)]


def _duration(text: str) -> pd.Timedelta | str:
    """Return a duration, or the text itself if it is none, since it may be a date."""
    if re.search(r"\d\s*(m|mo|mon|months?|y|yr|years?)$", text.strip(), re.IGNORECASE):
        raise InputError(f"{text!r} has no one length. Write minutes as 30min, and whole months as 3mo.")
    try:
        return pd.Timedelta(re.sub(r"(?<=[\d ])[dw](?![a-z])", lambda unit: unit[0].upper(), text.lower()))
    except (ValueError, OverflowError):
        return text


def _instants(texts: list[str], clock: Clock, origin: float) -> Float[np.ndarray, " texts"]:
    """Return the time on the clock of each date, and of each count of months or years after the `origin`."""
    instants = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        if match := MONTHS.fullmatch(text):
            instants[index] = clock.months_after(origin, int(match["count"]) * (12 if match["years"] else 1))
    if dates := list(compress(texts, np.isnan(instants))):
        instants[np.isnan(instants)] = clock.converted(_parse_dates(dates, clock), Clock.of_dates(str(clock.calendar)))
    return instants


def _parse_dates(texts: list[str], clock: Clock) -> Float[np.ndarray, " texts"]:
    seconds = to_seconds(texts, str(clock.calendar))
    if np.isnan(seconds).any():
        raise InputError(f"The time {texts[np.argmax(np.isnan(seconds))]!r} is neither a number nor a date.")
    return seconds


def _require_not_before(leads: Float[np.ndarray, " times"], wanted: Sequence[Any]) -> None:
    if leads.min() < 0:
        raise InputError(
            f"The time {wanted[int(np.argmin(leads))]} is before the observations. "
            f"{Option.TIMES} count forward from the earliest reading, which is at 0, "
            f"and {Option.LEADS} from the latest."
        )


def _has_dates(clock: Clock, run: Run) -> bool:
    """Return whether leads can be told as dates, which needs readings with dates and a dataset with a unit of time."""
    return bool(clock.epoch) and run.clock.time_unit in SECONDS
