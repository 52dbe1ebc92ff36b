"""The messages of a GRIB file, as ecCodes finds them. Their values stay in the file until they are needed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from enfpde.data.extras import import_from_extra
from enfpde.data.readers.account import LEFT_OUT
from enfpde.data.readers.formats.grib.grids import MessageGrid, grid_of
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.messages.errors import InputError

MESSAGES = "GRIB messages"
SPECTRAL = "spectral coefficients. Interpolate them to a grid"
INSTANT, SUM, MEAN = "instant", "accum", "avg"  # the kinds of step, as ecCodes calls them
ALONG_THE_GRID = 0b1000  # the bit of resolutionAndComponentFlags
# The keys that tell fields of one parameter apart, each with the form that it takes in a field's name.
TRAITS = {
    "typeOfLevel": "{}",
    "constituentTypeName": "{}",
    "typeOfSizeInterval": "size{}",
    "scaledValueOfFirstSize": "{}",
    "scaledValueOfSecondSize": "{}",
    "scaledValueOfFirstWavelength": "wavelength{}",
    "derivedForecast": "statistic{}",
    "percentileValue": "p{}",
    "probabilityType": "chance{}",
    "lowerLimit": "{}",
    "upperLimit": "{}",
    "directionNumber": "direction{}",
    "frequencyNumber": "frequency{}",
    "tileIndex": "tile{}",
}

Item = TypeVar("Item")
Label = TypeVar("Label", bound=Hashable)


class Parameter(NamedTuple):
    name: str
    long_name: str
    units: str
    standard_name: str


@dataclass(frozen=True, eq=False)
class Message:
    """One field at one level and time. Times are in seconds since 1970."""

    path: Path
    offset: int | tuple[int, int]  # in bytes, and for a message of several fields also the field's number
    number: int  # in its file, from 1
    parameter: Parameter
    traits: tuple[str, ...]  # one for each of `TRAITS`, and empty where the message has none
    step_type: str
    level_type: str
    level: float
    bottom: float  # of a layer, whose top is the level
    member: int
    start: float  # of the forecast
    begin: float  # of the span that a sum or a mean is taken over
    end: float  # of that span, which is when the values hold
    grid: MessageGrid
    is_along_grid: bool  # whether the components of a vector follow the grid's axes
    precision: float  # the step between two packed values

    @property
    def place(self) -> str:
        return f"{self.path.name} message {self.number}"

    @property
    def identity(self) -> tuple:
        """All that the message says of itself. Two with the same identity claim to hold the same values."""
        field = self.parameter, self.traits, self.step_type, self.grid
        return *field, self.level, self.bottom, self.member, self.start, self.begin, self.end

    def has_values_of(self, other: "Message") -> bool:
        """Return whether both hold the same values, as far as their packing shows."""
        return np.allclose(self.values(), other.values(), 0, (self.precision + other.precision) / 2, equal_nan=True)

    def values(self) -> Float[np.ndarray, "*space"]:
        with _open(self.path) as stream:
            header = stream[self.offset]
            values = np.array(header["values"], np.float32).reshape(*self.grid.sizes.values())
            values[values == np.float32(header["missingValue:float"])] = np.nan
            if header.get("alternativeRowScanning") and values.ndim == 2:
                values[1::2] = values[1::2, ::-1]
        return values


def index_messages(path: Path, inventory: Inventory) -> list[Message]:
    """Return every message of a file that has values at places, and count the others as lost."""
    messages = []
    with _open(path) as stream:
        for number, (offset, header) in enumerate(stream.items(), 1):
            inventory.count(MESSAGES, 1)
            if (grid := grid_of(header)) is None:
                inventory.lose(MESSAGES, SPECTRAL, 1, [f"{path.name} message {number}"])
                inventory.use(_parameter(header).name, LEFT_OUT + SPECTRAL)
            else:
                messages.append(_describe(path, offset, number, header, grid))
    inventory.keep(MESSAGES, len(messages))
    return messages


def lose(inventory: Inventory, reason: str, messages: Sequence[Message]) -> None:
    inventory.lose(MESSAGES, reason, len(messages), (message.place for message in messages))


def group_by(items: Iterable[Item], label: Callable[[Item], Label]) -> dict[Label, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[label(item)].append(item)
    return dict(groups)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    cfgrib = import_from_extra("cfgrib", "grib", f"The GRIB file {path}")
    eccodes = import_from_extra("eccodes", "grib", f"The GRIB file {path}")
    try:
        yield cfgrib.FileStream(str(path), errors="raise")
    except (eccodes.GribInternalError, EOFError) as error:
        raise InputError(f"{path} cannot be read as GRIB ({error}). Is it damaged, or cut short?") from None


def _describe(path: Path, offset: int | tuple[int, int], number: int, header: Any, grid: MessageGrid) -> Message:
    start = _seconds(header["dataDate"], header["dataTime"])
    end = _seconds(header["validityDate"], header["validityTime"])
    step_type = header["stepType"]
    begin = _begin_of_span(header, start, end)
    # In its first edition of GRIB, ECMWF marks a sum from the start of a forecast as an instant.
    if step_type == INSTANT and header.get("stepTypeForConversion") == SUM:
        step_type, begin = SUM, start
    is_packed = header.get("bitsPerValue", 0) > 0
    return Message(
        path=path,
        offset=offset,
        number=number,
        parameter=_parameter(header),
        traits=tuple(_trait(header, key) for key in TRAITS),
        step_type=step_type,
        level_type=header["typeOfLevel"],
        level=round(header.get("level:float", 0.0), 9),
        bottom=round(header.get("bottomLevel:float", 0.0), 9),
        member=header.get("number:int", 0),
        start=start,
        begin=begin,
        end=end,
        grid=grid,
        is_along_grid=grid.is_projected and bool(header.get("resolutionAndComponentFlags", 0) & ALONG_THE_GRID),
        precision=2.0 ** header["binaryScaleFactor"] / 10.0 ** header["decimalScaleFactor"] if is_packed else 0.0,
    )


def _begin_of_span(header: Any, start: float, end: float) -> float:
    from cfgrib.cfmessage import GRIB_STEP_UNITS_TO_SECONDS

    first_step = header["startStep:int"]
    last_step = header["endStep:int"]
    if first_step == last_step:
        return end
    if first_step == 0:
        return start
    # A month or a year has no fixed number of seconds.
    unit = GRIB_STEP_UNITS_TO_SECONDS[header["stepUnits:int"]] or (end - start) / last_step
    return end - round(unit * (last_step - first_step))


def _parameter(header: Any) -> Parameter:
    """Return what a message holds. One that is in none of ecCodes' tables is named by its numbers."""
    stated = (header.get(key, "unknown") for key in ("cfVarName", "name", "units", "cfName"))
    parameter = Parameter(*("" if text in ("unknown", "~") else text for text in stated))
    if not parameter.name:
        first_edition = "table2Version", "indicatorOfParameter"
        keys = first_edition if header["edition"] == 1 else ("discipline", "parameterCategory", "parameterNumber")
        parameter = parameter._replace(name="_".join(["param", *(str(header[f"{key}:int"]) for key in keys)]))
    if header.get("probabilityType") is not None:  # ecCodes gives the unit of the quantity whose chance it is
        parameter = parameter._replace(units="%", standard_name="")
    return parameter


def _trait(header: Any, key: str) -> str:
    value = header.get(key)
    return "" if value is None else TRAITS[key].format(value).replace(" ", "_")


def _seconds(date: int, time: int) -> float:
    """Return the seconds since 1970 of a date such as 20200131 and a time such as 630."""
    return datetime(date // 10000, date // 100 % 100, date % 100, *divmod(time, 100), tzinfo=UTC).timestamp()
