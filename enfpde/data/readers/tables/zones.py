"""The time zone of a table's times: by their cells, else by their titles, else by a column of zones or offsets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.clock import SECONDS
from enfpde.data.readers import dates
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.grouping import Key, group_numbers
from enfpde.messages.errors import InputError

IN_CELL = re.compile(r"(:\d\d|\d\d)\s*(Z|UTC|GMT)|:\d\d(\.\d+)?\s*[+-]\d")
IN_TITLE = re.compile(
    r"((?i:UTC|GMT)(\s*[+-][\d:]+)?|(?<=[ _(\[])((?!LST|LT)[A-Z]{1,2}[SDE]T|MES?Z)|(?<=[(\[])[A-Z]\w+/[\w/]+)[)\]]?$"
)
ZONE_COLUMN = re.compile(r"tz|tz_cd|time_?zone|(utc|gmt)_?offset(_(?P<unit>hours|minutes|seconds))?")

Seconds = Float[np.ndarray, " rows"]


def zone_in_title(column: Column) -> str:
    """Return the zone that a column's title states, or ""."""
    match = IN_TITLE.search(f"{column.name} ({column.unit})" if column.unit else column.title)
    return match[1] if match else ""


def in_utc(local: Seconds, columns: Sequence[Column], zones: Column | None, records: Sequence[Key]) -> Seconds:
    """Convert the `local` times that `columns` give. The rows with the same keys in `records` are of one sensor."""
    if any(IN_CELL.search(cell) for column in columns for cell in column.sample[:1]):
        return local
    if zone := next(filter(None, map(zone_in_title, columns)), None):
        return _from_zone(local, zone, records)
    if zones is None:
        return local
    if zones.is_numeric and (stated := ZONE_COLUMN.fullmatch(zones.plain)):
        return local - zones.values * pd.Timedelta(1, stated["unit"] or _unit_of_offsets(zones)).total_seconds()
    utc = np.full_like(local, np.nan)
    for code in np.flatnonzero(~zones.blank):
        rows = zones.codes == code
        utc[rows] = _from_zone(local[rows], zones.texts[code], [key[rows] for key in records])
    return utc


def _unit_of_offsets(offsets: Column) -> str:
    if np.any(abs(offsets.numbers) > 14):
        raise InputError(f"The offsets in {offsets.title} are no hours. Write them as +01:00.")
    return "hours"


def _from_zone(local: Seconds, zone: str, records: Sequence[Key]) -> Seconds:
    with suppress(ZoneInfoNotFoundError, ValueError):
        if "/" in zone:
            return _from_named_zone(local, ZoneInfo(zone), records)
    with suppress(InputError):
        if np.isfinite(shift := dates.to_seconds([f"1970-01-01 00:00 {zone.upper()}"], "standard")[0]):
            return local + shift
    raise InputError(f"The time zone {zone} is not known. Give UTC, an offset such as +01:00, or as in Europe/Berlin.")


def _from_named_zone(local: Seconds, zone: ZoneInfo, records: Sequence[Key]) -> Seconds:
    """Convert local times. The hour that comes twice in autumn is told apart by the order of each sensor's rows.

    A time is NaN if the clocks skipped it, or if that order does not show which of the two it is.
    """
    codes, distinct = pd.factorize(local, use_na_sentinel=False)
    moments = pd.to_datetime(distinct, unit="s")

    def in_seconds(is_summer: bool) -> Seconds:
        utc = moments.tz_localize(zone, np.full(len(moments), is_summer), "NaT").tz_convert(None)
        return ((utc - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()

    earlier, later = np.sort([in_seconds(True), in_seconds(False)], axis=0)
    utc = earlier[codes]
    comes_twice = (earlier < later)[codes]
    if not comes_twice.any():
        return utc
    table = pd.DataFrame({"time": local, "record": group_numbers(records, len(local))})
    steps = table[~comes_twice].groupby("record")["time"].diff().groupby(table["record"])
    # The direction is 1 where a sensor's rows run forward in time, −1 where they run back, and 0 in any other order.
    directions = 1.0 * ~(steps.min() < 0) - 1.0 * ((steps.min() < 0) & (steps.max() <= 0))
    twice = table[comes_twice]
    direction = twice["record"].map(directions).fillna(1)
    nights = [twice["record"], twice["time"] // SECONDS["days"]]
    onward = direction * twice["time"]
    is_second_pass = onward <= onward.groupby(nights).cummax().groupby(nights).shift()
    is_evident = is_second_pass.groupby(nights).transform("any") & (direction != 0)
    chosen = np.where(is_second_pass == (direction > 0), later[codes[comes_twice]], utc[comes_twice])
    utc[comes_twice] = np.where(is_evident, chosen, np.nan)
    return utc
