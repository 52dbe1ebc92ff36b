"""What columns, axes and variables are usually called, and what they are called in a dataset."""

import re
import unicodedata
from collections.abc import Iterable

from enfpde.messages.errors import InputError

ALIASES = {
    "lon": ("lon", "longitude", "long", "lng", "lons", "nav_lon", "xlong", "lon_deg", "longitude_deg"),
    "lat": ("lat", "latitude", "lats", "nav_lat", "xlat", "lat_deg", "latitude_deg"),
    "r": ("r", "radius"),
    "x": ("x",),
    "y": ("y",),
    "time": ("time", "datetime", "date_time", "timestamp", "valid_time", "time_utc", "timestep", "times", "date", "t"),
    "trajectory": ("trajectory", "run", "member", "realization", "number", "sample", "batch", "case", "design"),
    "channel": ("channel", "c", "component", "variable", "field"),
    "point": ("point",),
}
RESERVED = {"time", "trajectory", "point", "x", "y", "lon", "lat", "r", "zarr.json"}
LONGEST = 120  # bytes of a name, which must fit into a folder's
STD = "_std"  # after a field's name: the noise of a reading, or the error bar of a forecast

# Each is matched against the whole of a plain name.
UNTITLED = re.compile(r"|unnamed.*")
IDENTIFIER = re.compile(
    r"(.*_)?(id|name|code|no|nr|idx|index)|(station|site|sensor|stn|wmo|icao|label|location).*|seed|report|point|poc"
)
FLAG = re.compile(r"(.*_)?(qc|qa|flags?|quality|status|attributes)|(qc|qa|flag|quality)_.*|.*_qc_.*")
ELEVATION = re.compile(r"elev(ation)?|alt(itude)?")
VERTICAL = re.compile(r"z|depth.?|height|(.*_)?(level|layer)s?|p?lev|alt(itude)?|isobaric.*")
VALID_TIME = re.compile(r"valid.*|.*_valid|target_(time|date)")
REFERENCE_TIME = re.compile(r"(.*_)?(init|issue|ref|base|cycle|analysis).*|(run|forecast|model)_?(time|date).*")
SHAPE = re.compile(r"sdf|signed_distance.*|level_?set|obstacle|geometry")
LEAD = re.compile(r"step|lead_?(time|hours?)?|forecast_(hours?|period|step)|fhr|fxx|horizon|prediction_timedelta")


def plain(name: object) -> str:
    """Return a name without letter case, a unit in brackets, or a comment's mark."""
    return re.sub(r"[\s/-]+", "_", split_unit(str(name))[0].strip("# \t\"'\ufeff").casefold())


def split_unit(title: str) -> tuple[str, str]:
    """Return the two parts of a title such as "temp (K)"."""
    match = re.fullmatch(r"(.+?)\s*[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]\s*", title[: 2 * LONGEST])
    return (match[1], match[2].strip()) if match else (title, "")


def role_of(name: object) -> str | None:
    name = plain(name)
    return next((role for role, aliases in ALIASES.items() if name in aliases), None)


def find(name: str, among: Iterable[str]) -> str | None:
    """Return the name that is spelt the same, or else the one that differs only in style."""
    among = list(among)
    matches = [each for each in among if each == name] or [each for each in among if _loose(each) == _loose(name)]
    if len(matches) > 1:
        raise InputError(f"Both {matches[0]!r} and {matches[1]!r} could be {name}. Rename or remove one.")
    return matches[0] if matches else None


def stored_name(name: object) -> str:
    """Return a name that can stand in a Zarr group beside the axes."""
    safe = re.sub(r"[/\\:\x00-\x1f]|^[._]+", "_", str(name)).encode()[:LONGEST].decode(errors="ignore") or "field"
    return f"{safe}_" if safe in RESERVED else safe


def trajectory_name(label: object) -> str:
    """Return a trajectory's label as text that is the same in every format, so that 8, 8.0 and "08" are one name."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    whole_number = re.fullmatch(r"0*(\d+)(\.0*)?", text)
    return whole_number[1] if whole_number else text


def station_key(name: str) -> str:
    """Return what is the same in all spellings of a station's name, such as 007 and 7, or Den Haag and den_haag."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", trajectory_name(name))).casefold().rstrip(".")


def beside_axes(name: str, axes: Iterable[str]) -> str:
    """Return a stored name for a field, such as the geopotential z on levels, that an axis has taken."""
    return f"{name}_" if name in axes else name


def _loose(name: str) -> str:
    return plain(stored_name(split_unit(name)[0])).strip("_")
