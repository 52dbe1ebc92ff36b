"""Which GRIB messages make one run of a model, one field and one trajectory."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

import pandas as pd

from enfpde.data.readers.dates import to_seconds
from enfpde.data.readers.formats.grib.messages import Message, group_by, lose
from enfpde.data.readers.formats.grib.records import Fields
from enfpde.data.readers.formats.inventory import Inventory
from enfpde.messages.errors import InputError, listed

HOUR = 3600  # seconds
UNSELECTED = "not selected"
ALIKE = "the same field, level and time is given twice, with different values"


def select_messages(messages: Sequence[Message], select: Mapping[str, str], inventory: Inventory) -> list[Message]:
    """Return the messages that --select asks for by their `step` in hours, their start `time` or a kind of level."""
    kept = list(messages)
    for axis, value in select.items():
        if axis.lower() == "step":
            groups = group_by(kept, lambda each: (each.end - each.start) / HOUR)
            wanted = pd.to_numeric(value, errors="coerce")
            labels = [f"{hours:g}" for hours in sorted(groups)]
        elif axis.lower() == "time":
            groups = group_by(kept, lambda each: each.start)
            wanted = to_seconds([value], "proleptic_gregorian")[0]
            labels = [str(pd.Timestamp(seconds, unit="s")) for seconds in sorted(groups)]
        else:
            kept = _on_kind_of_level(kept, axis, inventory)
            continue
        if len(groups) < 2:  # the one value becomes a coordinate, which is checked as in any other format
            continue
        if wanted not in groups:
            raise InputError(f"The axis {axis} has no {value}. It has {listed(labels)}.")
        kept = groups.pop(wanted)
        lose(inventory, UNSELECTED, [message for others in groups.values() for message in others])
    return kept


def split_runs(messages: Sequence[Message]) -> list[list[Message]]:
    """Return the messages of each run. Files that give different values for the same thing are of different runs."""
    runs: list[list[Message]] = []
    claims: list[dict[tuple, Message]] = []
    for path, file in group_by(messages, lambda each: each.path).items():
        fitting = [number for number, claimed in enumerate(claims) if _agree(file, claimed)]
        if not fitting:
            fitting = [len(runs)]
            runs.append([])
            claims.append({})
        if len(fitting) > 1:  # the files of one run have similar paths
            fitting.sort(key=lambda number: -SequenceMatcher(None, str(path), str(runs[number][-1].path)).ratio())
        runs[fitting[0]] += file
        claims[fitting[0]] |= {message.identity: message for message in file}
    return runs


def name_fields(messages: Sequence[Message]) -> dict[str, list[Message]]:
    """Return the messages of each field. Where a parameter makes several, each name adds what sets its field apart."""
    fields: dict[str, list[Message]] = {}
    for name, namesakes in group_by(messages, lambda each: each.parameter.name).items():
        kinds = group_by(namesakes, lambda each: (*each.traits, each.step_type, each.parameter.units))
        differ = [len(set(column)) > 1 for column in zip(*kinds, strict=True)]
        for kind, own in kinds.items():
            marks = [trait for trait, differs in zip(kind, differ, strict=True) if differs and trait]
            for layer_marks, in_layer in _by_layer(own).items():
                for span_marks, each in _by_span(in_layer).items():
                    fields.setdefault("_".join([name, *marks, *layer_marks, *span_marks]), []).extend(each)
    return fields


def without_repeats(messages: Sequence[Message], inventory: Inventory) -> list[Message]:
    """Return each of a field's messages once, or none of them if some are alike in all but their values."""
    copies = group_by(messages, lambda each: each.identity).values()
    if not all(other.has_values_of(first) for first, *others in copies for other in others):
        lose(inventory, ALIKE, messages)
        return []
    lose(inventory, "the same as an earlier message", [other for _, *others in copies for other in others])
    return [first for first, *_ in copies]


def split_forecasts(fields: Fields, inventory: Inventory) -> list[Fields]:
    """Return one series, or one for each start where most of a forecast is covered again by later ones.

    In one series, the forecast that starts later counts at a time that two of them have.
    """
    series: Fields = {}
    superseded = []
    for name, records in fields.items():
        series[name] = []
        for rivals in group_by(
            records, lambda each: (each.message.level, each.message.member, each.message.end)
        ).values():
            *earlier, latest = sorted(rivals, key=lambda each: each.message.start)
            series[name].append(latest)
            superseded += [record.message for record in earlier]

    all_starts = [record.message.start for records in fields.values() for record in records]
    before_last_start = len(all_starts) - all_starts.count(max(all_starts))
    if 2 * len(superseded) <= before_last_start:
        lose(inventory, "a forecast that starts later has the same time", superseded)
        return [series]
    forecasts: dict[float, Fields] = {start: {} for start in sorted(set(all_starts))}
    for name, records in fields.items():
        for start, own in group_by(records, lambda each: each.message.start).items():
            forecasts[start][name] = own
    return list(forecasts.values())


def _on_kind_of_level(messages: Sequence[Message], kind: str, inventory: Inventory) -> list[Message]:
    """Return the messages without those on other kinds of level, for each parameter that is given on this kind."""
    on_kind = {each.parameter.name for each in messages if each.level_type.lower() == kind.lower()}
    elsewhere = group_by(
        messages, lambda each: each.parameter.name in on_kind and each.level_type.lower() != kind.lower()
    )
    lose(inventory, UNSELECTED, elsewhere.get(True, []))
    return elsewhere.get(False, [])


def _agree(messages: Sequence[Message], claimed: Mapping[tuple, Message]) -> bool:
    return all(claimed[each.identity].has_values_of(each) for each in messages if each.identity in claimed)


def _by_layer(messages: Sequence[Message]) -> dict[tuple[str, ...], list[Message]]:
    """Part the messages by their layers, if some of those share a top. Else the tops make an axis of levels."""
    layers = group_by(messages, lambda each: f"{each.level:g}to{each.bottom:g}")
    if len(layers) > len({each.level for each in messages}):
        return {(name,): own for name, own in layers.items()}
    return {(): list(messages)}


def _by_span(messages: Sequence[Message]) -> dict[tuple[str, ...], list[Message]]:
    """Part the messages whose spans end together. The shortest has no mark, and the others are marked by their span."""
    shortest: dict[tuple, float] = {}
    for message in sorted(messages, key=lambda each: each.begin):
        shortest[message.level, message.member, message.start, message.end] = message.begin

    def marks(message: Message) -> tuple[str, ...]:
        if message.begin == shortest[message.level, message.member, message.start, message.end]:
            return ()
        return ("since_start",) if message.begin == message.start else (f"{(message.end - message.begin) / HOUR:g}h",)

    return group_by(messages, marks)
