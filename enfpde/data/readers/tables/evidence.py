"""Whether a column holds readings. Its values decide, and its title only where they could be either."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enfpde.data.readers.names import FLAG, IDENTIFIER, LEAD, STD, UNTITLED
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.grouping import Groups, Key, count_groups, group_numbers, is_constant_within
from enfpde.data.readers.tables.places import is_about_place
from enfpde.data.readers.tables.timing import is_about_time

NAMES = "identifier"
NUMBERING = re.compile(r"(.*_)?(id|no|nr|num|number|code|key|wban|usaf|fips|zip)(_.*)?")  # if constant at a station
ALSO_A_READING = re.compile(r"no|.+_index")  # nitric oxide, or the UV index
MOST_FLAGS = 32  # distinct values. A column with more holds readings.


@dataclass(frozen=True, eq=False)
class RowGroups:
    """The groups of rows within which a column may be constant. Each is worked out only if it is needed."""

    rows: int
    place_keys: Sequence[Key]
    time_keys: Sequence[Key]
    record_keys: Sequence[Key] = ()  # what else tells records apart, such as a trajectory

    @cached_property
    def places(self) -> Groups:
        return group_numbers(self.place_keys, self.rows)

    @cached_property
    def times(self) -> Groups:
        return group_numbers(self.time_keys, self.rows)

    @cached_property
    def records(self) -> Groups:
        """The rows of a record follow each other in time at one place."""
        return group_numbers([self.places, *self.record_keys], self.rows)

    @cached_property
    def are_revisited(self) -> bool:
        """Whether places are read again and again. If not, every column is constant at each of them."""
        return bool(self.time_keys) and 2 * count_groups(self.records) <= self.rows

    def belongs_to_places(self, column: Column) -> bool:
        return self.are_revisited and is_constant_within(self.places, column.values)

    def varies_in_time(self, column: Column) -> bool:
        return self.are_revisited and not is_constant_within(self.records, column.values)


def why_no_reading(column: Column, groups: RowGroups, beside: Sequence[Column]) -> str:
    """Return `NAMES`, or why a column is to be left out, or "" if it holds readings. It stands `beside` the others."""
    title = column.plain
    if column.names_stations:
        return NAMES
    if UNTITLED.fullmatch(title):
        return "it has no title"
    if title.endswith(STD) and any(other.plain + STD == title for other in beside):
        return "an error bar"
    if FLAG.fullmatch(title) and _may_be_flags(column):
        return "a quality flag"
    if _is_identifier(column, groups):
        return NAMES
    if is_about_time(column) and not _is_the_metal(column, groups):
        return "another statement of time"
    if is_about_place(column) and not groups.varies_in_time(column):
        return "another statement of place"
    return "" if column.is_numeric else "text"


def _may_be_flags(column: Column) -> bool:
    return not column.is_numeric or (column.is_whole and len(column.numbers) <= MOST_FLAGS)


def _is_identifier(column: Column, groups: RowGroups) -> bool:
    is_so_called = bool(IDENTIFIER.fullmatch(column.plain))
    if not column.is_numeric:
        return is_so_called
    if column.unit:
        return False
    if not is_so_called:
        is_numbering = NUMBERING.fullmatch(column.plain) and column.is_whole and len(column.numbers) > 1
        return bool(is_numbering) and groups.belongs_to_places(column)
    if groups.are_revisited:
        return not groups.varies_in_time(column) or (column.is_whole and _counts_something(column, groups))
    if ALSO_A_READING.fullmatch(column.plain):
        return column.is_whole and is_constant_within(column.codes, groups.places)
    return column.is_whole


def _counts_something(column: Column, groups: RowGroups) -> bool:
    """Return whether numbers that change at a place are those of its sensors, of the frames or of the rows."""
    if is_constant_within(column.codes, groups.places) or is_constant_within(column.codes, groups.times):
        return True
    order = np.argsort(groups.records, kind="stable")
    steps = np.diff(column.values[order])[np.diff(groups.records[order]) == 0]
    return not np.any(steps < 0) and np.mean(steps > 0) > 0.5


def _is_the_metal(column: Column, groups: RowGroups) -> bool:
    """Return whether a column lead differs from place to place, which the lead of a forecast does not."""
    if not (LEAD.fullmatch(column.plain) and column.is_numeric) or len(column.numbers) < 2:
        return False
    pairs = count_groups(group_numbers([groups.times, column.codes], groups.rows))
    return 2 * pairs > groups.rows and pairs > count_groups(groups.times)
