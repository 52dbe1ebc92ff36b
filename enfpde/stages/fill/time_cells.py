"""Writing new times in the way that a table writes its own."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, methodcaller

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from enfpde.data.clock import Clock

EXAMPLES = 256  # cells that show how a column spells its times
PARTS = ("year", "month", "day", "hour", "minute", "second", "day_of_year")

Writer = Callable[[pd.DatetimeIndex], pd.Index]


def written_like(cells: pd.DataFrame, times: pd.Series, wanted: pd.Series, clock: Clock) -> pd.DataFrame | None:
    """Return the `wanted` times as the `cells` write their `times`, or None if no known way gives those cells back."""
    step = len(cells) // EXAMPLES + 1
    examples = cells.iloc[::step]
    known = times.to_numpy()[::step]
    if not clock.epoch:
        is_plain = np.array_equal(pd.to_numeric(examples.iloc[:, 0], "coerce"), known)
        is_whole = np.all(wanted % 1 == 0)
        return pd.DataFrame({cells.columns[0]: wanted.to_numpy(int if is_whole else float)}) if is_plain else None
    stamps, new = (pd.to_datetime(each, unit="s", errors="coerce") for each in (known, wanted.to_numpy()))
    is_last = bool(stamps.is_month_end.all())
    if stamps.month.nunique() > 1 and (is_last or stamps.day.nunique() == 1):  # months, whose lengths differ
        new = _on_the_same_day_of_the_month(new, stamps[0], is_last)
    columns = {}
    for title, column in examples.items():
        writers = (writer for writer in _writers(column) if np.array_equal(writer(stamps), column))
        if (writer := next(writers, None)) is None:
            return None
        columns[title] = writer(new)
    return pd.DataFrame(columns)


def _on_the_same_day_of_the_month(times: pd.DatetimeIndex, example: pd.Timestamp, is_last: bool) -> pd.DatetimeIndex:
    offset = example - example.to_period("M").start_time
    months = (times - offset + pd.Timedelta(days=14)).to_period("M").start_time
    return months + (pd.offsets.MonthEnd(0) if is_last else offset)


def _writers(column: pd.Series) -> Iterator[Writer]:
    """Yield the ways in which a column may have been written from times in UTC."""
    if column.dtype.kind == "M":
        yield lambda times: times if column.dt.tz is None else times.tz_localize("UTC").tz_convert(column.dt.tz)
        return
    yield from map(attrgetter, PARTS)
    forms = ["%Y", "%m", "%d", "%H", "%M", "%H:%M", "%H:%M:%S", "%Y%m%d%H", "%Y%m%d%H%M"]
    forms += [f"%m/%d/%Y %I:%M{seconds} %p" for seconds in ("", ":%S")]
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            form = guess_datetime_format(str(column.iloc[0]), day_first) or ""
        forms += [form.replace("%z", zone) for zone in ("Z", "+00:00")]
    yield from (methodcaller("strftime", form) for form in forms if form)
    yield from (partial(_as_text, part) for part in PARTS)


def _as_text(part: str, times: pd.DatetimeIndex) -> pd.Index:
    return getattr(times, part).astype(str)
