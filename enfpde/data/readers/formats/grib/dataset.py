"""The records of one trajectory, laid out along the axes of member, time and level."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from enfpde.data.readers.formats.grib.grids import MessageGrid
from enfpde.data.readers.formats.grib.messages import INSTANT, MESSAGES, Message
from enfpde.data.readers.formats.grib.records import FieldFrame, Fields
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.data.readers.formats.source import Key, unread

TIME = "valid_time"
MEMBER = "number"
DATES = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
ABSENT = -1  # in the place of a record's number


def dataset_of(fields: Fields, grid: MessageGrid, inventory: Inventory) -> xr.Dataset:
    """Return the fields on axes that they all share, with gaps where one has no message."""
    messages = {name: [record.message for record in records] for name, records in fields.items()}
    invariant = _invariant_fields(messages)
    changing = [message for name in messages if name not in invariant for message in messages[name]]
    coordinates = _time_coordinates(changing)
    if len(members := sorted({message.member for message in changing})) > 1:
        coordinates[MEMBER] = xr.Variable(MEMBER, members, {"standard_name": "realization"})
    layered = [name for name, own in messages.items() if len({message.level for message in own}) > 1]
    for level_type in sorted({messages[name][0].level_type for name in layered}):
        levels = {each.level for name in layered for each in messages[name] if each.level_type == level_type}
        coordinates[level_type] = xr.Variable(
            level_type, sorted(levels), _level_attributes(level_type) or {"axis": "Z"}
        )

    variables = {}
    for name, own in messages.items():
        first = own[0]
        places: dict[str, list[float]] = {}  # of each record, along each axis that the field has
        if MEMBER in coordinates and (name not in invariant or len({each.member for each in own}) > 1):
            places[MEMBER] = [each.member for each in own]
        if name not in invariant:
            places[TIME] = [each.end for each in own]
        if name in layered:
            places[first.level_type] = [each.level for each in own]
        numbers = np.full([coordinates[dim].size for dim in places], ABSENT)
        indices = [np.searchsorted(coordinates[dim].values, at) for dim, at in places.items()]
        numbers[tuple(indices)] = np.arange(len(own)) if places else 0
        inventory.keep(MESSAGES, int(np.count_nonzero(numbers != ABSENT)))
        shape = *numbers.shape, *grid.sizes.values()
        read = partial(_read, fields[name], numbers, grid)
        variables[name] = unread([*places, *grid.sizes], shape, read, **_attributes(first, fields))
        level = [] if name in layered else _add_single_level(first, coordinates)
        variables[name].encoding["coordinates"] = " ".join([*level, TIME, "latitude", "longitude"])
    return xr.Dataset(variables, {**coordinates, **grid.coordinates.variables})


def _invariant_fields(messages: dict[str, list[Message]]) -> set[str]:
    """Return the fields that are given once beside a series of others, as the height of the ground is."""
    times = {name: len({message.end for message in own}) for name, own in messages.items()}
    if max(times.values()) <= 2:
        return set()
    return {name for name, own in messages.items() if times[name] == 1 and own[0].step_type == INSTANT}


def _time_coordinates(messages: Sequence[Message]) -> dict[str, xr.Variable]:
    """Return the times at which the values hold, with the forecast's start and step if all share them."""
    times = sorted({message.end for message in messages})
    coordinates = {TIME: xr.Variable(TIME, times, DATES | {"standard_name": "time"})}
    if len(starts := {message.start for message in messages}) == 1:
        coordinates["time"] = xr.Variable((), starts.pop(), DATES | {"standard_name": "forecast_reference_time"})
    if len(steps := {message.end - message.start for message in messages}) == 1:
        attributes = {"units": "hours", "standard_name": "forecast_period"}
        coordinates["step"] = xr.Variable((), steps.pop() / 3600, attributes)
    return coordinates


def _level_attributes(level_type: str) -> dict[str, str]:
    """Return the CF attributes of a kind of level, or none for one such as the surface, which has no height."""
    from cfgrib.dataset import COORD_ATTRS

    return dict(COORD_ATTRS.get(level_type, {}))


def _add_single_level(message: Message, coordinates: dict[str, xr.Variable]) -> list[str]:
    """Add the one level at which a field lies to the coordinates, and return its name, if it has a height."""
    if not (attributes := _level_attributes(message.level_type)):
        return []
    level = xr.Variable((), message.level, attributes)
    name = message.level_type
    if name in coordinates and not coordinates[name].equals(level):
        name = f"{name}_{message.level:g}"
    coordinates[name] = level
    return [name]


def _attributes(message: Message, fields: Fields) -> dict[str, Any]:
    attributes = message.parameter._asdict()
    # With --var, a parameter's name stands for all its fields, unless one of them has just that name.
    if (name := attributes.pop("name")) not in fields:
        attributes["family"] = name
    return {key: value for key, value in attributes.items() if value}


def _read(
    records: Sequence[FieldFrame], numbers: Int[np.ndarray, "*outer"], grid: MessageGrid, key: Key
) -> Float[np.ndarray, "..."]:
    chosen = np.asarray(numbers[key[: numbers.ndim]])
    within_frame = key[numbers.ndim :]
    frame_shape = np.broadcast_to(0, tuple(grid.sizes.values()))[within_frame].shape
    values = np.full((*chosen.shape, *frame_shape), np.nan, np.float32)
    for index, number in np.ndenumerate(chosen):
        if number != ABSENT:
            values[index] = records[number].read()[within_frame]
    return values
