"""The times of a file's frames, in any of the ways that files state them."""

import re
import warnings

import cftime
import numpy as np
import xarray as xr
from jaxtyping import Float

from enfpde.data.clock import SECONDS, Clock
from enfpde.data.readers.dates import COMPACT, to_seconds

CALENDARS = {"365_days": "noleap", "365_day": "noleap", "360_days": "360_day", "gregorian": "standard"}
SHORT_UNITS = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}
BARE_HOUR = r"(?<=\d)[ T]+(\d\d?)(\d\d)?(?=\s*(Z|UTC|GMT|[+-]\d[\d:]*)?$)"  # which cftime would pass over
CALENDAR_UNIT = re.compile(r"(?P<unit>month|year)s?\s+since\s+(?P<epoch>.+)", re.IGNORECASE)  # whose lengths vary
DAY_AS_DIGITS = "day as %Y%m%d.%f"  # CDO's absolute time

Times = Float[np.ndarray, " frames"]


def decode_times(variable: xr.Variable) -> tuple[Times, Clock]:
    """Dates count on `Clock.of_dates`. Numbers whose date cannot be worked out stay plain numbers, in their unit."""
    values = np.ravel(variable.values)
    units = str(variable.attrs.get("units", "")).strip()
    calendar = str(variable.attrs.get("calendar", "standard")).lower()
    clock = Clock.of_dates(CALENDARS.get(calendar, calendar))
    if values.dtype.kind == "M":
        return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "s"), clock
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s"), Clock("seconds")
    if values.size and isinstance(values[0], cftime.datetime):
        clock = Clock.of_dates(values[0].calendar)
        return clock.times(values), clock
    if values.dtype.kind in "OSU":
        return to_seconds(values.astype(str).tolist(), str(clock.calendar)), clock

    times = exact_floats(values)
    known = abs(times) < 1e30
    times[~known] = np.nan
    dated = _since(times[known], units, clock) if "since" in units.lower() else _as_digits(times[known], units, clock)
    if dated is None:
        return times, Clock(time_unit(units))
    times[known] = np.round(dated, 3)
    return times, clock


def exact_floats(values: np.ndarray) -> Float[np.ndarray, "..."]:
    """Return the 0.1 that was meant, not the 0.10000000149 of single precision."""
    return (values.astype(str) if values.dtype.kind == "f" and values.itemsize < 8 else values).astype(float)


def time_unit(units: str) -> str:
    """Return a unit of time as `SECONDS` names it, if it is one of those."""
    word = re.split(r"\s+since\b", units)[0].strip() or "1"
    spellings = (word.lower(), word.lower() + "s", SHORT_UNITS.get(word.lower().removesuffix("s") or "s"))
    return next((each for each in spellings if each in SECONDS), word)


def _since(numbers: Times, units: str, clock: Clock) -> Times | None:
    units = re.sub(BARE_HOUR, lambda time: f" {time[1]}:{time[2] or '00'}", units.replace("SINCE", "since"))
    if (calendar_unit := CALENDAR_UNIT.fullmatch(units)) is not None:
        months_in_unit = 12 if calendar_unit["unit"].lower() == "year" else 1
        return _months_since(numbers * months_in_unit, calendar_unit["epoch"], clock)
    stated = xr.Variable("time", numbers, {"units": units, "calendar": clock.calendar})
    try:
        with warnings.catch_warnings(action="ignore"):  # about dates that NumPy cannot hold
            return decode_times(xr.Variable("time", xr.coders.CFDatetimeCoder().decode(stated).values))[0]
    except (ValueError, OverflowError, TypeError):
        return None


def _months_since(months: Times, epoch: str, clock: Clock) -> Times | None:
    """Return the dates that lie so many months of the calendar after an epoch, or None if those are no dates.

    A fraction counts within its own month, so that 1.5 months since New Year is the middle of February.
    """
    start = _since(np.zeros(1), f"days since {epoch}", clock)
    if start is None:
        return None
    whole, fraction = np.divmod(months, 1)
    distinct, order = np.unique(whole, return_inverse=True)
    try:
        with warnings.catch_warnings(action="ignore"):  # about years before the first
            begins = np.array([clock.months_after(start[0], int(month)) for month in distinct])
            ends = np.array([clock.months_after(start[0], int(month) + 1) for month in distinct])
    except (ValueError, OverflowError):
        return None
    return begins[order] + fraction * (ends - begins)[order]


def _as_digits(numbers: Times, units: str, clock: Clock) -> Times | None:
    """Return the times of dates that are written as digits, such as 20190401, or None if the numbers are none."""
    if time_unit(units) in SECONDS or not len(numbers) or numbers.min() < 1e7:
        return None
    whole, part = np.divmod(numbers, 1)
    digits = [f"{each:.0f}" for each in whole]
    if all(map(COMPACT.fullmatch, digits)) and (units == DAY_AS_DIGITS or not part.any()):
        return to_seconds(digits, str(clock.calendar)) + np.round(part * SECONDS["days"])
    return None
