"""The times of a file's frames, in any of the ways that files state them."""

import re

import cftime
import numpy as np
import xarray as xr
from jaxtyping import Float

from enfpde.data.clock import SECONDS, Clock
from enfpde.data.readers.tables.dates import to_seconds

CALENDARS = {"365_days": "noleap", "365_day": "noleap", "360_days": "360_day", "gregorian": "standard"}
SHORT_UNITS = {"d": "days", "h": "hours", "hr": "hours", "min": "minutes", "s": "seconds", "sec": "seconds"}


def decode_times(variable: xr.Variable) -> tuple[Float[np.ndarray, " frames"], Clock]:
    """Numbers whose date cannot be worked out stay plain numbers, in their unit."""
    values, units = np.ravel(variable.values), str(variable.attrs.get("units", ""))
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
    try:
        times[known] = np.round(clock.times(cftime.num2date(times[known], units, clock.calendar)), 3)
    except (ValueError, OverflowError, TypeError):
        return times, Clock(_unit(units))
    return times, clock


def exact_floats(values: np.ndarray) -> Float[np.ndarray, "..."]:
    """The 0.1 that was meant, not the 0.10000000149 of single precision."""
    return (values.astype(str) if values.dtype.kind == "f" and values.itemsize < 8 else values).astype(float)


def _unit(units: str) -> str:
    word = re.split(r"\s+since\b", units)[0].strip() or "1"
    spellings = (word.lower(), word.lower() + "s", SHORT_UNITS.get(word.lower()))
    return next((each for each in spellings if each in SECONDS), word)
