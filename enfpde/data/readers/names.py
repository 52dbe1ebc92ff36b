"""What columns and axes are usually called."""

import re
from collections.abc import Iterable

from enfpde.errors import InputError

ALIASES = {
    "lon": ("lon", "longitude", "long", "lng", "lons", "nav_lon", "xlong", "lon_deg", "longitude_deg"),
    "lat": ("lat", "latitude", "lats", "nav_lat", "xlat", "lat_deg", "latitude_deg"),
    "r": ("r", "radius"),
    "x": ("x",),
    "y": ("y",),
    "time": ("time", "datetime", "date_time", "timestamp", "valid_time", "time_utc", "timestep", "times", "date", "t"),
    "trajectory": ("trajectory", "run", "member", "realization", "number", "sample", "batch", "case"),
    "channel": ("channel", "c", "component", "variable", "field"),
    "point": ("point",),
}


def plain(name: object) -> str:
    """Without letter case, a unit in brackets, or a comment's mark."""
    return re.sub(r"[\s-]+", "_", re.sub(r"[(\[].*[)\]]\s*$", "", str(name)).strip("# \t\"'\ufeff").casefold())


def role_of(name: object) -> str | None:
    return next((role for role, aliases in ALIASES.items() if plain(name) in aliases), None)


def find(name: str, among: Iterable[str]) -> str | None:
    """The one spelt the same, or else the one that differs only in style."""
    among = list(among)
    matches = [each for each in among if each == name] or [each for each in among if plain(each) == plain(name)]
    if len(matches) > 1:
        raise InputError(f"Both {matches[0]!r} and {matches[1]!r} could be {name}. Rename or remove one.")
    return matches[0] if matches else None
