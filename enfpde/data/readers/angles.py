"""Directions. 350° lies beside 10°, so a direction is averaged and forecast as its sine and cosine."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from enfpde.data.readers.names import find, plain

COMPONENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"_sin": np.sin, "_cos": np.cos}
ROLE = "direction, stored as its sine and cosine"
DIRECTION = re.compile(r"(wind|wave|current|swell).*(dir|direction)(_.*)?|direction|wdir|drct|mwd|heading")
MAY_BE_ONE = re.compile(r".*(dir|heading|bearing|azimuth|course|phase).*|wd|dd")  # if its unit is an angle's
DEGREES = re.compile(r"(arc_?)?deg(rees?)?([ _.]?(t|true|mag.*))?|[°º]t?", re.IGNORECASE)
RADIANS = re.compile(r"rad(ians?)?", re.IGNORECASE)


def is_split(name: str, unit: str, standard_name: str, wanted: Sequence[str] | None) -> bool:
    """Return whether a variable is read as its components. For a run, the names of its `wanted` fields decide."""
    if wanted is not None:
        return not find(name, wanted) and all(find(name + suffix, wanted) for suffix in COMPONENTS)
    angular = DEGREES.fullmatch(unit) or RADIANS.fullmatch(unit)
    named = standard_name.endswith("_direction") or DIRECTION.fullmatch(plain(name))
    return bool((named and (angular or not unit)) or (angular and MAY_BE_ONE.fullmatch(plain(name))))


def with_stems(names: Sequence[str]) -> list[str]:
    """Return the names, with those of the directions whose components they may be."""
    return [*names, *(name.removesuffix("_sin") for name in names if name.endswith("_sin"))]


def component(suffix: str, unit: str, angles: np.ndarray) -> np.ndarray:
    return COMPONENTS[suffix](angles if RADIANS.fullmatch(unit) else np.radians(angles))


def direction(unit: str, sine: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    radians = np.arctan2(sine, cosine) % (2 * np.pi)
    return radians if RADIANS.fullmatch(unit) else np.degrees(radians)
