"""The times of a forecast: those of the readings, and those that are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import SECONDS, Clock
from enfpde.data.readers.dates import COMPACT, to_seconds
from enfpde.errors import InputError
from enfpde.workspace.runs import Run

MAX_TIMES = 100_000
MAX_LEAD_FRAMES = 10_000
MAX_REVISING_FRAMES = 200  # of readings after the first time asked for, each of which leaves a belief in memory
SPREADSHEET_DAYS = (20_000, 60_000)  # the years 1954 to 2064
ONE_MOMENT = 2 * SECONDS["hours"]  # for dated readings, where the dataset's time has no unit


@dataclass(frozen=True, eq=False)
class Timeline:
    """Leads count in the dataset's unit from the earliest reading."""

    observed: Float[np.ndarray, " readings"]
    wanted: Float[np.ndarray, " times"]
    start: float  # on the dataset's clock, or NaN
    dates: np.ndarray | None  # of the wanted times
    asked_by_date: bool
    frame_interval: float

    @classmethod
    def of(
        cls, run: Run, times: Float[np.ndarray, " readings"], clock: Clock | None, wanted: Sequence[Any]
    ) -> "Timeline":
        """`clock` is that of the readings' `times`, or None if they came with none."""
        own, earliest, interval = run.clock, times.min(keepdims=True), run.dataset["frame_interval"]
        if own.epoch and clock == Clock():
            _refuse_spreadsheet_days(times)
        dated = clock if clock is not None and clock.epoch and own.time_unit in SECONDS else None
        observed = _since(times - earliest, clock or Clock(), own)
        comparable = clock is not None and (own.epoch or not clock.epoch)
        start = float(own.converted(earliest, clock)[0]) if clock and comparable else np.nan

        leads, texts = _split_numbers(wanted, own)
        if texts:
            if dated is None:
                raise InputError(
                    f"{texts[0]!r} is no number. Dates need readings with dates, and a dataset whose time has a unit."
                )
            instants = dated.converted(_parse_dates(texts, dated), Clock.of_dates(str(dated.calendar)))
            leads[np.isnan(leads)] = _since(instants - earliest, dated, own)
        _require_in_range(leads, wanted, interval)
        _require_within_reach(observed / interval, leads.min() / interval)
        dates = dated and dated.dates(earliest + leads * SECONDS[own.time_unit] / SECONDS[dated.time_unit])
        return cls(observed, leads, start, dates, len(texts) == len(leads), interval)


def _refuse_spreadsheet_days(times: Float[np.ndarray, " readings"]) -> None:
    if SPREADSHEET_DAYS[0] < times.min() <= times.max() < SPREADSHEET_DAYS[1]:
        raise InputError(f"Times such as {times[0]:.10g} may be a spreadsheet's day numbers. Write them as dates.")


def _since(spans: Float[np.ndarray, " times"], clock: Clock, own: Clock) -> Float[np.ndarray, " times"]:
    if clock.epoch and own.time_unit not in SECONDS:
        if spans.max() * SECONDS[clock.time_unit] > ONE_MOMENT:
            raise InputError(
                "The readings have dates, but the dataset's time has no unit. Give their times as numbers."
            )
        return np.zeros_like(spans)
    return own.converted(spans, Clock(clock.time_unit))


def _split_numbers(wanted: Sequence[Any], own: Clock) -> tuple[Float[np.ndarray, " times"], list[str]]:
    """The leads, with NaN where a time is something else, and the texts of those."""
    if not 0 < len(wanted) <= MAX_TIMES:
        raise InputError(f"Ask for 1 to {MAX_TIMES:,} times, as in --times 1,6,12.5.")
    leads = np.full(len(wanted), np.nan)
    for index, time in enumerate(wanted):
        if isinstance(time, timedelta | np.timedelta64):
            if own.time_unit not in SECONDS:
                raise InputError(f"The dataset's time has no unit, so {time} means nothing to it. Give a number.")
            leads[index] = pd.Timedelta(time).total_seconds() / SECONDS[own.time_unit]
        elif not (own.epoch and isinstance(time, str) and COMPACT.fullmatch(time)):
            leads[index] = pd.to_numeric(str(time), errors="coerce")
    return leads, [str(time) for time, lead in zip(wanted, leads, strict=True) if np.isnan(lead)]


def _parse_dates(texts: list[str], clock: Clock) -> Float[np.ndarray, " texts"]:
    seconds = to_seconds(texts, str(clock.calendar))
    if np.isnan(seconds).any():
        raise InputError(f"The time {texts[np.argmax(np.isnan(seconds))]!r} is neither a number nor a date.")
    return seconds


def _require_in_range(leads: Float[np.ndarray, " times"], wanted: Sequence[Any], interval: float) -> None:
    if leads.min() < 0:
        raise InputError(
            f"The time {wanted[int(np.argmin(leads))]} is before the observations. "
            "Times count forward from the earliest reading, which is at 0."
        )
    if leads.max() > MAX_LEAD_FRAMES * interval:
        raise InputError(
            f"The time {wanted[int(np.argmax(leads))]} is over {MAX_LEAD_FRAMES:,} frames ahead. "
            f"Times count from the earliest reading, and a frame lasts {interval:g}."
        )


def _require_within_reach(observed: Float[np.ndarray, " readings"], first_wanted: float) -> None:
    """Both count frames."""
    if observed.max() > MAX_LEAD_FRAMES:
        raise InputError(f"The readings may span {MAX_LEAD_FRAMES:,} frames. Leave out the earliest.")
    if len(np.unique(observed[observed > first_wanted].round())) > MAX_REVISING_FRAMES:
        raise InputError(
            f"{MAX_REVISING_FRAMES} frames of readings may follow the first time asked for. "
            "Leave out the latest, or ask for later times."
        )
