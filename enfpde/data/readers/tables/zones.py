"""The time zone of a table's times: by their cells, else by their titles, else by a column of zones or offsets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from jaxtyping import Float

from enfpde.data.readers import dates
from enfpde.data.readers.tables.column import Column
from enfpde.errors import InputError

IN_CELL = re.compile(r"(:\d\d|\d\d)\s*(Z|UTC|GMT)|:\d\d(\.\d+)?\s*[+-]\d")
IN_TITLE = re.compile(
    r"((?i:UTC|GMT)(\s*[+-][\d:]+)?|(?<=[ _(\[])((?!LST|LT)[A-Z]{1,2}[SDE]T|MES?Z)|(?<=[(\[])[A-Z]\w+/[\w/]+)[)\]]?$"
)
ZONE_COLUMN = re.compile(r"tz|tz_cd|time_?zone|(utc|gmt)_?offset(_(?P<unit>hours|minutes|seconds))?")

Seconds = Float[np.ndarray, " rows"]


def zone_in_title(column: Column) -> str:
    """Or "" if it states none."""
    match = IN_TITLE.search(f"{column.name} ({column.unit})" if column.unit else column.title)
    return match[1] if match else ""


def in_utc(local: Seconds, columns: Sequence[Column], zones: Column | None) -> Seconds:
    """`local` are the times that `columns` give. NaN where a change of clocks makes one mean two moments, or none."""
    if any(IN_CELL.search(cell) for column in columns for cell in column.sample[:1]):
        return local
    if zone := next(filter(None, map(zone_in_title, columns)), None):
        return _from_zone(local, zone)
    if zones is None:
        return local
    if zones.is_numeric and (stated := ZONE_COLUMN.fullmatch(zones.plain)):
        return local - zones.values * pd.Timedelta(1, stated["unit"] or _unit_of_offsets(zones)).total_seconds()
    utc = np.full_like(local, np.nan)
    for code in np.flatnonzero(~zones.blank):
        utc[zones.codes == code] = _from_zone(local[zones.codes == code], zones.texts[code])
    return utc


def _unit_of_offsets(offsets: Column) -> str:
    if np.any(abs(offsets.numbers) > 14):
        raise InputError(f"The offsets in {offsets.title} are no hours. Write them as +01:00.")
    return "hours"


def _from_zone(local: Seconds, zone: str) -> Seconds:
    with suppress(ZoneInfoNotFoundError, ValueError):
        if "/" in zone:
            moments = pd.to_datetime(local, unit="s").tz_localize(ZoneInfo(zone), "NaT", "NaT").tz_convert(None)
            return ((moments - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()
    with suppress(InputError):
        if np.isfinite(shift := dates.to_seconds([f"1970-01-01 00:00 {zone.upper()}"], "standard")[0]):
            return local + shift
    raise InputError(f"The time zone {zone} is not known. Give UTC, an offset such as +01:00, or as in Europe/Berlin.")
