"""The time at which each row holds, from the one column or several that give it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.data.clock import SECONDS, Clock
from enfpde.data.readers import dates
from enfpde.data.readers.names import ALIASES, LEAD, REFERENCE_TIME, UNTITLED, VALID_TIME
from enfpde.data.readers.options import Expected
from enfpde.data.readers.tables.column import Column, column_called, required_column
from enfpde.data.readers.tables.grouping import Key, count_groups, first_rows, group_numbers
from enfpde.data.readers.tables.zones import ZONE_COLUMN, in_utc, zone_in_title
from enfpde.data.readers.times import decode_times, time_unit
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option

PARTS = {  # in this order, since MM is a month before the day and a minute after the hour
    "year": r"year|yyyy|yy|yr",
    "month": r"month|mm|mo|mon",
    "day": r"day|dd|dy",
    "day of the year": r"doy|day_?of_?year|yday|jday|julian_day",
    "hour": r"hours?|hh|hr",
    "minute": r"minutes?|mm|mn|min|mi",
    "second": r"seconds?|ss|sec",
}
TIMELY = re.compile(
    r".*(date|time|valid|datum|fecha|zeit|heure|hora|hour|stamp|epoch|utc|gmt|hhmm|mmdd).*|day|when|obs"
)
DATE = re.compile(
    r"(b')?(\d{1,4}[-/. ]\d\d?[-/. ]\d|.{0,12}\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d)", re.I
)
TIME_OF_DAY = re.compile(r"\d\d?(:\d\d|\s*[ap]m$)", re.IGNORECASE)
UNIX = {"seconds": (1e8, 4e9), "milliseconds": (1e11, 4e12)}  # the years 1973 to 2096

Seconds = Float[np.ndarray, " rows"]


class Timing(NamedTuple):
    """The columns that add up to the time."""

    day: list[Column]  # a date, the parts of one, or a plain number
    time_of_day: list[Column]
    lead: Column | None = None
    zone: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [*self.day, *self.time_of_day, *filter(None, [self.lead, self.zone])]

    def times(self, calendar: str, records: Sequence[Key] = ()) -> tuple[Seconds, Clock]:
        """Return each row's time, or NaN. The rows with the same keys in `records` are those of one sensor."""
        first = self.day[0]
        if len(self.day) == 1 and first.is_numeric and not _has_dates(first):
            times, clock = _from_numbers(first, calendar)
            if self.time_of_day and not clock.epoch:
                raise InputError(f"{first.title} holds no dates to add {self.time_of_day[0].title} to. Write dates.")
            if not clock.epoch:
                return times, clock
        else:
            times = _from_parts(self.day, calendar) if len(self.day) > 1 else _parse(first, calendar)
        for column in self.time_of_day:
            times = times + _seconds_of_day(column, alone=len(self.time_of_day) == 1)
        if np.isnan(times).all() and first.sample:
            example = " ".join(column.sample[0] for column in (*self.day, *self.time_of_day) if column.sample)
            raise InputError(f"Times such as {example!r} in {first.title} cannot be read. Write 2019-04-01 06:00.")
        times = in_utc(times, [*self.day, *self.time_of_day], self.zone, records)
        return times + _lead_seconds(self.lead) if self.lead else times, Clock.of_dates(calendar)


def find_timing(columns: Sequence[Column], stated: str | None, label: str) -> Timing | None:
    """Find the columns that give the time. `stated` names them, with commas between."""
    zone = next((column for column in columns if ZONE_COLUMN.fullmatch(column.plain)), None)
    if stated:
        columns = [required_column(name.strip(), columns, Option.TIME) for name in stated.split(",")]
    parts = _parts(columns)
    dated = list(filter(_has_dates, columns))
    in_parts = [column for part, column in parts.items() if part in ("year", "month", "day", "day of the year")]
    counted = columns[:1] if stated else _counters(columns)
    if len(in_parts) > 1 and not any(map(_is_usual, dated)):
        day = in_parts
    elif dated and (stated or not counted or any(map(_is_usual, dated))):
        day = [_best_date(dated, label, bool(stated))]
    elif stated:
        return Timing(list(columns[:1]), list(columns[1:]))
    else:
        return Timing([_plain_count(counted[0])], []) if counted else None
    others = [column for column in columns if column not in day]
    lead = _lead(day[0], others, label, bool(stated))
    return Timing(
        day, _time_of_day(day[0], [each for each in others if each is not lead], parts, bool(stated)), lead, zone
    )


def recalled_timing(columns: Sequence[Column], label: str, expected: Expected | None) -> Timing | None:
    """Find the columns that --time named when the run's data was imported, if the table has them."""
    stated = expected and expected.recalled.time
    present = stated and all(column_called(name, columns) for name in stated.split(","))
    return find_timing(columns, stated, label) if present else None


def is_about_time(column: Column) -> bool:
    """Return whether a column tells a time, so that it is no reading even if the time is taken from others."""
    named = LEAD.fullmatch(column.plain) or ZONE_COLUMN.fullmatch(column.plain)
    return column.plain in (*PARTS, "doy", "time", "timestamp") or bool(named) or _has_dates(column)


def _stem(column: Column) -> str:
    return re.sub(r"_(utc|gmt|z|local|lst|[a-z]{1,2}[sde]t)([_+][\d:]+)?$", "", column.plain)


def _is_usual(column: Column) -> bool:
    return _stem(column) in ALIASES["time"] or bool(VALID_TIME.fullmatch(column.plain))


def _share(pattern: re.Pattern, column: Column) -> float:
    cells = column.sample[:20]
    return sum(pattern.match(cell) is not None for cell in cells) / max(len(cells), 1)


def _has_dates(column: Column) -> bool:
    if column.is_numeric and _share(DATE, column) < 0.5:
        compact = sum(dates.COMPACT.fullmatch(cell) is not None for cell in column.sample)
        return bool(TIMELY.fullmatch(column.plain) or column.plain == "t") and 2 * compact > len(column.sample)
    return _share(DATE, column) >= 0.5 or (
        _is_usual(column) and len(column.plain) > 1 and _share(TIME_OF_DAY, column) < 0.5
    )


def _counters(columns: Sequence[Column]) -> list[Column]:
    """Return the columns that may count time in plain numbers, the likeliest first.

    T is a temperature, unless beside X and Y.
    """
    capitals = {"X", "Y"} <= {column.name for column in columns} or not any(each.name == "T" for each in columns)
    usual = [each for each in columns if _stem(each) in ALIASES["time"] and (each.name != "T" or capitals)]
    found = sorted(usual, key=lambda column: ALIASES["time"].index(_stem(column)))
    return found + [column for column in columns if re.fullmatch(r"epoch|unix_?time.*|unix", column.plain)]


def _plain_count(column: Column) -> Column:
    """Refuse a column of dates that holds large numbers.

    Those are months or a spreadsheet's days, and no even count.
    """
    if _stem(column) == "date" and not column.unit and any(re.search(r"\d{4}", cell) for cell in column.sample):
        raise InputError(
            f"{column.title} holds numbers such as {column.sample[0]}. Write dates as 2019-04-01, "
            f"or count time in these numbers with {Option.TIME.given(column.name)}."
        )
    return column


def _parts(columns: Sequence[Column]) -> dict[str, Column]:
    """Return the columns that hold a part of a date.

    A short name such as mm counts only beside the next larger part.
    """
    parts: dict[str, Column] = {}
    larger = {"month": "year", "day": "month", "day of the year": "year", "minute": "hour", "second": "minute"}
    for part, pattern in PARTS.items():
        named = (each for each in columns if re.fullmatch(pattern, _stem(each)) and each not in parts.values())
        if (column := next(named, None)) and (part not in larger or larger[part] in parts):
            beside = part in larger and columns.index(column) == columns.index(parts[larger[part]]) + 1
            if part not in ("minute", "second") or beside or column.plain.startswith(part):
                parts[part] = column
    return {part: column for part, column in parts.items() if part != "day of the year" or "day" not in parts}


def _best_date(dated: list[Column], label: str, stated: bool) -> Column:
    def merit(column: Column) -> tuple[bool, ...]:
        valid, reference = (bool(each.fullmatch(column.plain)) for each in (VALID_TIME, REFERENCE_TIME))
        in_utc = bool(re.search("utc|gmt", column.title.lower() + column.unit.lower()))
        return valid, not reference, _is_usual(column), _has_time_of_day(column), in_utc

    best, *rivals = (column for column in dated if merit(column) == max(map(merit, dated)))
    differ = [each for each in rivals if not np.array_equal(_parse(each, "standard"), _parse(best, "standard"), True)]
    if differ or not (stated or _is_usual(best) or TIMELY.fullmatch(best.plain) or UNTITLED.fullmatch(best.plain)):
        titles = " and ".join(column.title for column in [best, *differ])
        raise InputError(f"{label} has dates in {titles}. Name the one at which the values hold, with {Option.TIME}.")
    return best


def _has_time_of_day(column: Column) -> bool:
    if column.is_numeric and _share(DATE, column) < 0.5:
        return any(cell[8:].strip("0") for cell in column.sample)
    return any(re.search(r"[ T](?!0?0:00(:00)?\b)\d\d?:|\d ?[ap]m", cell, re.IGNORECASE) for cell in column.sample)


def _time_of_day(day: Column, others: list[Column], parts: dict[str, Column], stated: bool) -> list[Column]:
    if _has_time_of_day(day) and not stated:
        return []
    timely = [column for column in others if stated or TIMELY.fullmatch(column.plain)]
    if clocks := [column for column in timely if _share(TIME_OF_DAY, column) >= 0.5]:
        return [max(clocks, key=lambda column: (zone_in_title(column) == zone_in_title(day), _is_usual(column)))]
    if "hour" in parts:
        return [parts[part] for part in ("hour", "minute", "second") if part in parts]
    # A forecast's own table has whole dates beside a column `time` of leads.
    whole = any(":" in cell for cell in day.sample[:1]) and not stated
    named = [
        each for each in timely if stated or _stem(each) in ("time", "hhmm", "hrmn", "utc", "zeit", "heure", "hora")
    ]
    return [] if whole else [column for column in named if column.is_numeric and not _has_dates(column)][:1]


def _lead(day: Column, others: list[Column], label: str, stated: bool) -> Column | None:
    """Return a column of leads that must be added, because the date is that of a forecast's start."""
    lead = next((column for column in others if LEAD.fullmatch(column.plain)), None)
    if lead is None or stated or REFERENCE_TIME.fullmatch(day.plain):
        return lead
    pairs = count_groups(group_numbers([lead.codes, day.codes], len(day.codes)))
    follows = len(lead.blank) == len(day.blank) == pairs > 1
    if not (VALID_TIME.fullmatch(day.plain) or follows or lead.plain == "lead" or set(lead.sample) <= {"0"}):
        raise InputError(
            f"{label} does not say whether {day.title} is when a forecast starts or when it holds. "
            f"Pass {Option.TIME.given(f'{day.name},{lead.name}')} to add the two, or {Option.TIME.given(day.name)}."
        )
    return None


def _parse(column: Column, calendar: str) -> Seconds:
    return dates.to_seconds(column.texts.tolist(), calendar)[column.codes]


def _from_numbers(column: Column, calendar: str) -> tuple[Seconds, Clock]:
    unit = column.unit
    typical = np.nanmedian(np.append(column.numbers, 0) if column.blank.all() else column.numbers)
    if "since" not in unit and re.search("stamp|epoch|unix", column.plain):
        unit = next((f"{each} since 1970-01-01" for each, (low, high) in UNIX.items() if low < typical < high), unit)
    times, clock = decode_times(xr.Variable("time", column.numbers, {"units": unit, "calendar": calendar}))
    return times[column.codes], clock


def _from_parts(parts: list[Column], calendar: str) -> Seconds:
    rows = group_numbers([each.codes for each in parts], len(parts[0].codes))
    firsts = first_rows(rows)
    year, month, *day = (np.nan_to_num(each.numbers[each.codes[firsts]], nan=-1) for each in parts)
    if 0 <= np.median(year) < 100:
        raise InputError(f"The years in {parts[0].title} have two digits. Write them with four.")
    numbered = re.fullmatch(PARTS["day of the year"], parts[1].plain)
    triples = zip(year, np.ones_like(month) if numbered else month, day[0] if day else np.ones_like(year), strict=True)
    seconds = dates.to_seconds(["{:04.0f}-{:02.0f}-{:02.0f}".format(*each) for each in triples], calendar)
    return (seconds + np.where(month > 0, month - 1, np.nan) * SECONDS["days"] if numbered else seconds)[rows]


def _seconds_of_day(column: Column, alone: bool) -> Seconds:
    """Parse a time such as 06:30, a number of hours, minutes or seconds, or digits such as 630."""
    if _share(TIME_OF_DAY, column) >= 0.5:
        texts = ("1970-01-01 " + column.texts).where(~column.blank, "")
        return dates.to_seconds(texts.tolist(), "standard")[column.codes]
    numbers = column.numbers
    part = next((part for part in ("hour", "minute", "second") if re.fullmatch(PARTS[part], _stem(column))), None)
    known = numbers[np.isfinite(numbers)]
    unit = f"{part}s" if part else time_unit(column.unit)
    digits = known.max(initial=0) > 24 or any(re.fullmatch(r"0\d{3,5}", cell) for cell in column.sample)
    if unit in SECONDS and not (digits and part == "hour" and alone):
        return column.values * SECONDS[unit]
    six = known.max(initial=0) > 2400 or any(len(cell) == 6 for cell in column.sample)
    hours, rest = np.divmod(numbers * (1 if six else 100), 10_000)
    minutes, seconds = np.divmod(rest, 100)
    if digits and not (np.any(known % 1) or np.any((hours > 24) | (minutes > 59) | (seconds > 59))):
        return (3600 * hours + 60 * minutes + seconds)[column.codes]
    if digits or np.any(known % 1) or (known.any() and not np.any(known % 5)):
        raise InputError(
            f"The times of day in {column.title}, such as {known.max():g}, can be read in several ways. "
            f"Write them as 06:30, or give their unit, as in {column.name} (h)."
        )
    return column.values * SECONDS["hours"]


def _lead_seconds(column: Column) -> Seconds:
    if not column.is_numeric:
        return (pd.to_timedelta(column.texts, errors="coerce") / pd.Timedelta(seconds=1)).to_numpy()[column.codes]
    unit = "hours" if re.search("hour|fhr|fxx", column.plain) else time_unit(column.unit)
    if unit not in SECONDS:
        raise InputError(f"The leads in {column.title} have no unit. Give it, as in {column.name} (h).")
    return column.values * SECONDS[unit]
