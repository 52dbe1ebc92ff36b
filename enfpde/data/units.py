"""Units as files spell them, and conversion between them."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.errors import InputError

UNSTATED = "1"  # what a dataset stores where its files gave no unit
# Where files mean something else than Pint, for which C is a coulomb and mb a millibarn.
SPELLINGS = {
    r"(deg(rees?)?[ _.]*|[°º] ?)?(c|celsius|centigrade)|℃": "degC",
    r"(deg(rees?)?[ _.]*|[°º] ?)?(f|fahrenheit)|℉": "degF",
    r"(deg(rees?)?[ _.]*|[°º] ?)?(k|kelvins?)": "K",
    r"mb": "mbar",
    r"hpa": "hPa",
    r"kts?": "knot",
    r"kph|kmh": "km/h",
    r"gpm": "m",
    r"\(?0 ?- ?1\)?|fraction": "1",
}
CF_EXPONENT = r"(?<=[^\W\d_])(?=-?\d)"  # as in m s-1
NUMBER_TO_A_POWER = r"\d\W*(\*\*|\^)|\d{4}"  # which Pint would work out, however long that takes


@dataclass(frozen=True)
class Conversion:
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return values if self == Conversion() else values * self.scale + self.offset


class Level(NamedTuple):
    """The height, depth or pressure at which a field lies."""

    value: float
    unit: str

    def differs_from(self, other: "Level") -> bool:
        convert = conversion(self.unit, other.unit) if self.unit and other.unit else Conversion()
        return convert is None or not np.isclose(convert(np.array(self.value)), other.value, rtol=1e-3)

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit}".strip()


def conversion(source: str, target: str) -> Conversion | None:
    """None if the two measure different things, or one is unknown to Pint."""
    if source == target:
        return Conversion()
    try:
        zero, one = (_registry().Quantity(each, _spelt(source)).m_as(_spelt(target)) for each in (0.0, 1.0))
    except Exception:  # Pint's parser raises nearly anything
        return Conversion() if source.casefold() == target.casefold() else None
    return Conversion(float(f"{one - zero:.12g}"), float(f"{zero:.12g}"))


def required_conversion(name: str, source: str, target: str) -> Conversion:
    """For the values of `name`. They stay as they are where either unit is unstated, which `source` may be as ""."""
    found = None if not source or target in ("", UNSTATED) else conversion(source, target)
    if found is None and {source, target}.isdisjoint({"", UNSTATED}):
        raise InputError(
            f"{name} is given in {source}, which cannot be converted to {target}. Convert it, or correct its unit."
        )
    return found or Conversion()


@cache
def _registry() -> Any:
    import pint  # slow to load, and needed only where units differ

    registry: Any = pint.UnitRegistry()
    registry.define("ppb = 1e-9")
    return registry


def _spelt(unit: str) -> str:
    unit = next((name for pattern, name in SPELLINGS.items() if re.fullmatch(pattern, unit, re.IGNORECASE)), unit)
    if re.search(NUMBER_TO_A_POWER, unit):
        raise ValueError(unit)
    return re.sub(CF_EXPONENT, "**", unit.lower() if unit.istitle() and len(unit) > 4 and unit.isalpha() else unit)
