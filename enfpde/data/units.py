"""Units as files spell them, and conversion between them.

A unit is a string in the grammar of UDUNITS, or empty where none is stated. That of a difference of temperatures, such
as an anomaly, ends in " difference", and converts with no offset. Pint knows the names and does the arithmetic.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.messages.errors import InputError

DIMENSIONLESS = "1"
DIFFERENCE = " difference"
TEMPERATURE_DIFFERENCE = "temperature: difference"  # as CF's attribute units_metadata says it
# The words in CF's standard names of differences, for tables and for files that are older than that attribute.
NAMES_OF_DIFFERENCES = re.compile(r"anomal|difference|change.over.time|depression|standard.error", re.IGNORECASE)
TEMPERATURE_SCALES = {"degC", "degF", "K"}
# Whole units that files spell in their own ways. To Pint, C is a coulomb and mb a millibarn.
SPELLINGS = {
    r"(deg(rees?)?[ _.]*|[°º] ?)?(c|celsius|centigrade)|℃": "degC",
    r"(deg(rees?)?[ _.]*|[°º] ?)?(f|fahrenheit)|℉": "degF",
    r"(deg(rees?)?[ _.]*|[°º] ?)?(k|kelvins?)": "K",
    r"mb": "mbar",
    r"hpa": "hPa",
    r"kts?": "knot",
    r"kph|kmh": "km/h",
    r"gpm": "m",
    r"\(?0 ?- ?1\)?|fraction": DIMENSIONLESS,
}
DEFINITIONS = (  # that UDUNITS has and Pint lacks, or has otherwise
    "ppmv = 1e-6",
    "ppb = 1e-9 = _ = ppbv",
    "ppt = 1e-12 = _ = pptv",
    "ppq = 1e-15 = _ = ppqv",
    "Dobson = 446.2 micromole / meter ** 2 = DU = dobson",
    "sverdrup = 1e6 meter ** 3 / second",
    "@alias degree_Celsius = deg_C = degree_C = degrees_C = Celsius",
    "@alias degree_Fahrenheit = deg_F = degree_F = degrees_F",
    "@alias kelvin = deg_K = degree_K = degrees_K = Kelvin",
)
# The grammar: a product of factors, each a number or a name with an exponent, as in 0.1 kg m-2.s^-1 or W/(m2 K).
FACTOR = re.compile(
    r"""[\s.*·]* (?P<over> / | per\s )? \s*
    (?: (?P<number> (\d+\.?\d*|\.\d+) (e[+-]?\d+)? )
      | (?P<name> [^\W\d]+ | °[CFK]? | [%‰] )
      | \( (?P<group> [^()]+ ) \) )
    (?: (\^|\*\*)? (?P<exponent> [+-]?\d{1,2} ) (?!\d) )?""",
    re.VERBOSE | re.IGNORECASE,
)
SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


@dataclass(frozen=True)
class Conversion:
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        return values if self == Conversion() else values * self.scale + self.offset


class Level(NamedTuple):
    """A level is the height, depth or pressure at which a field lies."""

    value: float
    unit: str

    def differs_from(self, other: "Level") -> bool:
        convert = conversion(self.unit, other.unit) if self.unit and other.unit else Conversion()
        return convert is None or not np.isclose(convert(np.array(self.value)), other.value, rtol=1e-3)

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit}".strip()


def conversion(source: str, target: str) -> Conversion | None:
    """Return the conversion between two units, or None if they measure different things or one is unknown."""
    if source == target:
        return Conversion()
    try:
        first, second = (_parse(unit.removesuffix(DIFFERENCE)) for unit in (source, target))
        zero, one = (_registry().Quantity(value * first.magnitude, first.units).m_as(second.units) for value in (0, 1))
        scale = (one - zero) / second.magnitude
        offset = zero / second.magnitude
    except (ArithmeticError, AttributeError, TypeError, ValueError):  # Pint's own errors derive from the last three
        return Conversion() if source.casefold() == target.casefold() else None
    if source.endswith(DIFFERENCE) or target.endswith(DIFFERENCE):
        offset = 0
    return Conversion(float(f"{scale:.12g}"), float(f"{offset:.12g}"))


def required_conversion(name: str, source: str, target: str) -> Conversion:
    """Return the conversion of the values of `name`, or refuse. They stay as they are where a unit is unstated."""
    if not (source and target):
        return Conversion()
    found = conversion(source, target)
    if found is not None and NAMES_OF_DIFFERENCES.search(name):
        return Conversion(found.scale)
    if found is None and DIMENSIONLESS not in (source, target):  # which many programs write for any unit
        raise InputError(
            f"{name} is given in {source}, which cannot be converted to {target}. Convert it, or correct its unit."
        )
    return found or Conversion()


def with_kind_of_temperature(unit: str, attributes: Mapping[Any, Any]) -> str:
    """Return a variable's unit, marked as a difference if it is a temperature and its CF attributes say so."""
    by_name = NAMES_OF_DIFFERENCES.search(str(attributes.get("standard_name") or attributes.get("long_name", "")))
    metadata = str(attributes.get("units_metadata", TEMPERATURE_DIFFERENCE if by_name else ""))
    is_difference = metadata.split() == TEMPERATURE_DIFFERENCE.split()
    return unit + DIFFERENCE if is_difference and _respell(unit) in TEMPERATURE_SCALES else unit


def unit_attributes(unit: str) -> dict[str, str]:
    """Return the CF attributes that state a unit."""
    if unit.endswith(DIFFERENCE):
        return {"units": unit.removesuffix(DIFFERENCE), "units_metadata": TEMPERATURE_DIFFERENCE}
    return {"units": unit}


def is_worth_showing(unit: str) -> bool:
    return unit not in ("", DIMENSIONLESS)


def labelled(name: str, unit: str) -> str:
    """Return a name with its unit in brackets, as in "t (K)"."""
    return f"{name} ({unit})" if is_worth_showing(unit) else name


def _parse(unit: str) -> Any:
    """Return the quantity that a unit stands for. Only a temperature that stands alone keeps its offset."""
    registry = _registry()
    text = _respell(unit).translate(SUPERSCRIPTS)
    magnitude, names = _factors(text)
    product = " * ".join(f"{name} ** {exponent}" if exponent != 1 else name for name, exponent in names)
    return registry.Quantity(magnitude, registry.parse_units(product))


def _factors(text: str) -> tuple[float, list[tuple[str, int]]]:
    """Return the number in a product, and each name with its exponent."""
    magnitude = 1.0
    names = []
    position = 0
    while position < len(text):
        factor = FACTOR.match(text, position)
        if factor is None:
            raise ValueError(text)
        position = factor.end()
        exponent = int(factor["exponent"] or 1) * (-1 if factor["over"] else 1)
        if factor["group"]:
            number, inner = _factors(factor["group"].strip())
        else:
            number = float(factor["number"] or 1)
            inner = [(factor["name"], 1)] if factor["name"] else []
        magnitude *= number**exponent
        names += [(_in_usual_case(name), power * exponent) for name, power in inner]
    return magnitude, names


def _in_usual_case(name: str) -> str:
    """Lower the case of a name that is written out, such as Meters. A symbol, such as Mm, keeps its own."""
    return name.lower() if len(name) > 4 and name not in _registry() else name


def _respell(unit: str) -> str:
    unit = unit.strip()
    return next((name for pattern, name in SPELLINGS.items() if re.fullmatch(pattern, unit, re.IGNORECASE)), unit)


@cache
def _registry() -> Any:
    import pint  # slow to load, and needed only where units differ

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in DEFINITIONS:
        registry.define(definition)
    return registry
