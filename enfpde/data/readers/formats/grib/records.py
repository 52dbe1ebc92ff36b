"""The values that GRIB messages stand for: amounts between two frames, and winds towards east and north."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from enfpde.data.readers.formats.grib.messages import INSTANT, MEAN, SUM, Message, group_by, lose
from enfpde.data.readers.formats.inventory import Inventory

COMPONENT = re.compile(r"\b[uv](?=[ -](wind )?component|[ -]wind)", re.IGNORECASE)  # in a parameter's long name
SAME_SPAN = 0.15  # the share by which spans may differ and count as equal, as the lengths of months do

Values = Float[np.ndarray, "*space"]


class FieldFrame(NamedTuple):
    """One frame of one field, at one level and of one member."""

    message: Message
    span: float  # the seconds over which its values are taken
    read: Callable[[], Values]


Fields = dict[str, list[FieldFrame]]


def records_of(name: str, messages: Sequence[Message], inventory: Inventory, notes: list[str]) -> list[FieldFrame]:
    """Return a field's records. A sum or mean that runs on from an earlier message is taken since that message."""
    step_type = messages[0].step_type
    if step_type not in (SUM, MEAN):
        records = [FieldFrame(each, each.end - each.begin, each.values) for each in messages]
        if step_type != INSTANT and len({each.span for each in records}) > 1:
            notes.append(f"{name} is the {step_type} over spans of several lengths, and is taken as it is.")
        return records

    records = []
    series = group_by(messages, lambda each: (each.level, each.member, each.start, each.begin))
    for running in series.values():
        running.sort(key=lambda each: each.end)
        records.append(FieldFrame(running[0], running[0].end - running[0].begin, running[0].values))
        for earlier, later in pairwise(running):
            records.append(FieldFrame(later, later.end - earlier.end, partial(_since, earlier, later)))
    if len(series) < len(messages):
        kind = "accumulated" if step_type == SUM else "averaged"
        notes.append(f"{name} is {kind} over ever longer spans in the file. It is taken from each step to the next.")
    return _with_usual_span(name, records, inventory, notes) if step_type == SUM else records


def with_winds_turned(fields: Fields, inventory: Inventory, notes: list[str]) -> Fields:
    """Return the fields with each vector that follows the axes of a projected grid turned to east and north."""
    along_grid = [name for name, records in fields.items() if _is_along_grid(records[0].message)]
    turned = dict(fields)
    for names in group_by(along_grid, lambda name: _vector_of(fields[name][0].message)).values():
        names.sort(key=lambda name: fields[name][0].message.parameter.long_name.lower())
        if len(names) != 2 or fields[names[0]][0].message.grid.x_axis is None:
            notes += [f"{name} is relative to the grid, and stays so without its other component." for name in names]
            continue
        u_name, v_name = names
        us, vs = ({_slot(record.message): record for record in fields[name]} for name in names)
        pairs = [(us[slot], vs[slot]) for slot in us if slot in vs]
        lone = [record.message for slot, record in (us | vs).items() if slot not in us or slot not in vs]
        lose(inventory, "one component of a vector along the grid, without the other", lone)
        turned[u_name] = [u._replace(read=partial(_eastward, u, v)) for u, v in pairs]
        turned[v_name] = [v._replace(read=partial(_northward, u, v)) for u, v in pairs]
        notes.append(f"{u_name} and {v_name} follow the grid's axes in the file, and are turned to east and north.")
    return turned


def _since(earlier: Message, later: Message) -> Values:
    """Return the sum or the mean between the ends of two spans that begin together."""
    if later.step_type == SUM:
        later_weight = earlier_weight = 1.0
    else:
        later_weight = (later.end - later.begin) / (later.end - earlier.end)
        earlier_weight = later_weight - 1
    values = later_weight * later.values() - earlier_weight * earlier.values()
    # Each message is rounded on its own, which would leave specks of positive and negative rain where none fell.
    rounding = (later_weight * later.precision + earlier_weight * earlier.precision) / 2
    return np.where(abs(values) <= rounding, 0, values)


def _with_usual_span(name: str, records: list[FieldFrame], inventory: Inventory, notes: list[str]) -> list[FieldFrame]:
    """Return the sums that are taken over the field's most common span, since others are of another quantity."""
    spans = Counter(record.span for record in records if record.span)
    if not spans:
        return records
    usual = min(spans, key=lambda span: (-spans[span], span))
    is_usual = group_by(records, lambda record: abs(record.span / usual - 1) <= SAME_SPAN)
    others = [record.message for record in is_usual.get(False, [])]
    lose(inventory, f"{name} is a sum over another span than its usual {usual / 3600:g} h", others)
    notes.append(f"{name} is the sum over the {usual / 3600:g} h before each frame.")
    return is_usual[True]


def _is_along_grid(message: Message) -> bool:
    return message.is_along_grid and bool(COMPONENT.search(message.parameter.long_name))


def _vector_of(message: Message) -> tuple:
    """Return what the two components of a vector have in common."""
    return COMPONENT.sub("", message.parameter.long_name).lower(), message.traits, message.step_type


def _slot(message: Message) -> tuple:
    return message.level, message.member, message.start, message.end


def _eastward(u: FieldFrame, v: FieldFrame) -> Values:
    angle = u.message.grid.angle_of_x
    return u.read() * np.cos(angle) - v.read() * np.sin(angle)


def _northward(u: FieldFrame, v: FieldFrame) -> Values:
    angle = u.message.grid.angle_of_x
    return u.read() * np.sin(angle) + v.read() * np.cos(angle)
