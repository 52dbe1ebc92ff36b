"""How a dataset counts time: in a unit, and where it has dates, from an epoch in a calendar."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.messages.errors import InputError

SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


class Clock(NamedTuple):
    time_unit: str = "1"
    epoch: str | None = None
    calendar: str | None = None

    @classmethod
    def of_dates(cls, calendar: str) -> "Clock":
        """Return the clock on which dates are held until a dataset has its own."""
        return cls("seconds", "1970-01-01", calendar)

    def suiting(self, times: Float[np.ndarray, " times"]) -> "Clock":
        """Dates count from the midnight before the first, in the largest unit that a typical step fills."""
        if self.epoch is None:
            return self
        steps = np.diff(np.unique(times)) * SECONDS[self.time_unit]
        step = np.median(steps) if len(steps) else SECONDS["hours"]
        unit = next((unit for unit, seconds in SECONDS.items() if step >= 0.99 * seconds), "seconds")
        return Clock(unit, self.dates(times.min(keepdims=True))[0].strftime("%Y-%m-%d"), self.calendar)

    @property
    def cf_units(self) -> str:
        return f"{self.time_unit} since {self.epoch}"

    def converted(self, times: Float[np.ndarray, " times"], source: "Clock") -> Float[np.ndarray, " times"]:
        """Return times of another clock on this one. Times with no dates change at most their unit."""
        if source.epoch is None:
            known = source.time_unit in SECONDS and self.time_unit in SECONDS
            return times * SECONDS[source.time_unit] / SECONDS[self.time_unit] if known else times
        if self.epoch and self.calendar == source.calendar:
            origin = self.times(source.dates(np.zeros(1)))[0] * SECONDS[self.time_unit]
            return np.round(times * SECONDS[source.time_unit] + np.round(origin), 3) / SECONDS[self.time_unit]
        distinct, order = np.unique(times, return_inverse=True)
        return self.times(source.dates(distinct))[order]

    def duration_on(self, other: "Clock", duration: float) -> float:
        """Return one of its own durations in the unit of another clock."""
        return float(other.converted(np.array([duration]), Clock(self.time_unit))[0])

    def times(self, dates: Any) -> Float[np.ndarray, " times"]:
        """Return the times of dates of any type and calendar, which are read by year, month, day and time of day."""
        if self.epoch is None:
            raise InputError(f"The dataset has no dates, so {dates[0]} means nothing to it. Give times as numbers.")
        return np.asarray(cftime.date2num([self._own(date) for date in dates], self.cf_units, self.calendar), float)

    def dates(self, times: Float[np.ndarray, " times"]) -> np.ndarray:
        seconds = np.round(times * SECONDS[self.time_unit], 3)
        return cftime.num2date(seconds, f"seconds since {self.epoch}", self.calendar)

    def months_after(self, time: float, months: int) -> float:
        """Return the time some months later, on the same day of the month or the last of a shorter one."""
        date = self.dates(np.array([time]))[0]
        years, month = divmod(date.month - 1 + months, 12)
        first = date.replace(year=date.year + years, month=month + 1, day=1)
        return float(self.times([first.replace(day=min(date.day, first.daysinmonth))])[0])

    def span(self, times: Float[np.ndarray, " times"]) -> str:
        """Word the span from the first of some times to the last."""
        ends = np.array([times.min(), times.max()])
        if not self.epoch:
            return f"{ends[0]:.10g} to {ends[1]:.10g}"
        first, last = (date.strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00") for date in self.dates(ends))
        return first if first == last else f"{first} to {last}"

    def _own(self, date: Any) -> cftime.datetime:
        parts = date.year, date.month, date.day, date.hour, date.minute, date.second, date.microsecond
        try:
            return cftime.datetime(*parts, calendar=self.calendar)
        except ValueError:
            raise InputError(f"The dataset's calendar, {self.calendar}, has no {date}. Use a date of it.") from None


def common_clock(clocks: Mapping[str, Clock]) -> Clock:
    """Return the first of several files' clocks, by their labels, if the times of all can be counted on it."""
    (label, first), *others = clocks.items()
    for other, clock in others:
        if bool(clock.epoch) != bool(first.epoch):
            raise InputError(f"Only one of {label} and {other} has dates. Import them apart.")
        units = {first.time_unit, clock.time_unit} - {"1"}
        if len(units) > 1 and not units <= SECONDS.keys():
            raise InputError(
                f"{label} counts time in {first.time_unit}, but {other} in {clock.time_unit}. Use one unit."
            )
    return first


def as_stamps(dates: Any) -> np.ndarray:
    """Return cftime's dates as NumPy's if those can hold them, which needs the everyday calendar."""
    is_everyday = dates[0].calendar in ("standard", "proleptic_gregorian")
    if is_everyday and pd.Timestamp.min.year + 1 < min(dates).year <= max(dates).year < pd.Timestamp.max.year:
        return np.array([date.isoformat() for date in dates], "datetime64[ns]")
    return dates
