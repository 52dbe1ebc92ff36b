"""The date in the name of a file or a band, as in chirps-v2.0.2020.01.31 or MOD11A1.A2020031."""

import re
from datetime import datetime, timedelta

from enfpde.messages.errors import InputError

YEAR = r"(?P<year>(?:18|19|20)\d\d)"
MONTH = r"(?P<month>0[1-9]|1[0-2])"
DAY = r"(?P<day>0[1-9]|[12]\d|3[01])"
# A number that a letter follows, as in _10m, is no hour.
CLOCK = r"(?:[-_.T ]?(?P<hour>[01]\d|2[0-3])(?:[-_:]?(?P<minute>[0-5]\d)(?:[-_:]?(?P<second>[0-5]\d))?)?Z?(?![^\W_]))?"
DATES = tuple(  # with the most exact first
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{YEAR}(?P<mark>[-_.]?){MONTH}(?P=mark){DAY}{CLOCK}",
        rf"(?:(?<![^\W_])(?:A|doy))?{YEAR}[-_.]?(?P<day_of_year>00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])(?![a-z])",
        rf"{YEAR}[-_.](?P<month>[1-9]|0[1-9]|1[0-2])(?:[-_.](?P<day>[1-9]|[0-3]\d))?(?![a-z])",
        rf"{YEAR}{MONTH}",
        rf"{YEAR}(?![a-z])",
    )
)
YEAR_LAST = re.compile(r"(?<!\d)([0-3]?\d[-_.][0-3]?\d[-_.]|[0-3]\d[0-3]\d|[01]\d[-_.])(19|20)\d\d(?!\d)")
OTHER_STAMPS = re.compile(r"\d{4}-\d\d-\d\d|\d{7,}(T\d+)?")  # such as the end of a period, or when a file was made
SEPARATORS = "-_. "


def split_date(name: str) -> tuple[str, datetime | None]:
    """Return a name without its dates, and the first of them, or None if it has none."""
    match = next(filter(None, (pattern.search(name) for pattern in DATES)), None)
    is_year_alone = match is None or len(match[0]) == len("2020")
    if is_year_alone and (ambiguous := YEAR_LAST.search(name)):
        raise InputError(
            f"The date {ambiguous[0]} in {name} could begin with the day or the month. "
            "Rename it with the year first, as in 2020-01-31."
        )
    if match is None:
        return name, None
    parts = (OTHER_STAMPS.sub("", part).strip(SEPARATORS) for part in (name[: match.start()], name[match.end() :]))
    return "_".join(filter(None, parts)), _date_of(match)


def _date_of(match: re.Match[str]) -> datetime:
    stated = {part: int(text) for part, text in match.groupdict().items() if text and text.isdigit()}
    days_on = timedelta(stated.pop("day_of_year", 1) - 1)
    try:
        return datetime(**{"month": 1, "day": 1} | stated) + days_on  # type: ignore[arg-type]
    except ValueError:
        raise InputError(f"{match[0]} in {match.string} looks like a date, but there is no such day.") from None
