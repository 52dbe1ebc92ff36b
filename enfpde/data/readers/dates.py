"""Dates in their many spellings, as seconds on `Clock.of_dates`. A date with no time zone is in UTC."""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime

import cftime
import numpy as np
import pandas as pd
from dateutil import parser
from jaxtyping import Float

from enfpde.data.clock import Clock
from enfpde.messages.errors import InputError

# These two are read here, because only cftime has the 30th of February.
YEAR_FIRST = re.compile(
    r"(\d{4})[-/. ](\d\d?)[-/. ](\d\d?)(?:[T _]+(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?)?)?\s*(?:Z|UTC|GMT)?", re.I
)
COMPACT = re.compile(r"(1[89]\d\d|2[01]\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])?([0-5]\d)?([0-5]\d)?")
YEAR_LAST = re.compile(r"(\d\d?)([-/. ])(\d\d?)\2(\d\d+)")
TIME_OF_DAY = re.compile(r"(?<=\d)[T ](\d\d?:\d\d(?::[\d.]+)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?)$")  # after a date
LONGEST = 64  # characters, which no date exceeds


def to_seconds(cells: Sequence[str], calendar: str) -> Float[np.ndarray, " cells"]:
    """Return the seconds of each cell, with NaN for what is no date."""
    # A long record has few distinct days and few times of day, so each is parsed once.
    parts = [TIME_OF_DAY.split(cell[:LONGEST]) for cell in cells]
    day_codes, distinct_days = pd.factorize(np.array([each[0] for each in parts], object))
    time_codes, times = pd.factorize(np.array([each[1] if len(each) > 1 else "00:00" for each in parts], object))
    days = [re.sub(r"^b'(.*)'$", r"\1", day).strip() for day in distinct_days]  # as pandas writes NetCDF text
    days = [re.sub(r"(?<=\d{4} )(\d\d?)\.(\d\d)$", r"\1:\2", day) for day in days]  # as in Finland, 06.30
    _require_evident_year(days)
    day_first = _day_comes_first(days)
    clock = Clock.of_dates(calendar)
    midnights = np.array([_seconds(day, clock, day_first) for day in days], float)
    since_midnight = np.array([_seconds(f"1970-01-01 {time}", clock, False) for time in times], float)
    return midnights[day_codes] + since_midnight[time_codes]


def _require_evident_year(cells: Sequence[str]) -> None:
    """Refuse dates whose year of two digits may be either number.

    It comes last by custom. That is no evidence where the last number changes like a day.
    """
    matches = [match for match in map(YEAR_LAST.match, cells) if match and len(match[4]) == 2]
    if not matches:
        return
    first, middle, last = np.array([match.group(1, 3, 4) for match in matches], int).T
    may_come_first = all(len(match[1]) == 2 for match in matches) and middle.max() <= 12 and 0 < last.min() <= 31
    like_a_day = np.ptp(last) > np.ptp(first) or (np.ptp(last) == np.ptp(first) and matches[0][2] == "-")
    if first.max() <= 31 and np.any(np.isin((last - datetime.now().year) % 100, range(2, 51)) & (last > 31)):
        example = matches[np.argmax(last > 31)].string
        raise InputError(f"Dates such as {example} may lie in either century. Write the year with four digits.")
    if first.max() > 31 or (may_come_first and last.max() <= 31 and like_a_day):
        raise InputError(
            f"Dates such as {matches[0].string} do not show which number is the year. Write it with four digits."
        )


def _day_comes_first(cells: Sequence[str]) -> bool:
    matches = [match for match in map(YEAR_LAST.match, cells) if match and int(match[1]) != int(match[3])]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    if matches and day_first == any(int(match[3]) > 12 for match in matches):
        raise InputError(
            f"Dates such as {matches[0].string} do not show whether the day or the month comes first. "
            "Write them as year-month-day."
        )
    return day_first


def _seconds(cell: str, clock: Clock, day_first: bool) -> float:
    try:
        if match := YEAR_FIRST.fullmatch(cell) or COMPACT.fullmatch(cell):
            year, month, day, hour, minute, second = (float(part or 0) for part in match.groups())
            (midnight,) = clock.times([cftime.datetime(int(year), int(month), int(day), calendar=clock.calendar)])
            return midnight + 3600 * hour + 60 * minute + second if hour <= 24 and max(minute, second) < 61 else np.nan
        # POSIX reads UTC+1 as an hour behind, and dateutil follows it.
        text = re.sub(r"(UTC|GMT)\s*(?=[+-])", "", cell)
        with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
            date = parser.parse(text, default=datetime.min, dayfirst=day_first and not cell[:4].isdigit())
    except parser.UnknownTimezoneWarning:
        raise InputError(f"The time zone of {cell} is not known. Give UTC, or an offset such as +01:00.") from None
    except (ValueError, OverflowError):
        return np.nan
    offset = date.utcoffset()
    return np.nan if date.year == 1 else clock.times([date])[0] - (offset.total_seconds() if offset else 0)
