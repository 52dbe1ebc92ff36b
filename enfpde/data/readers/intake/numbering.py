"""The times of a solver's snapshots, where only the numbers in the names of their files give them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from enfpde.data.readers.account import Account
from enfpde.data.readers.formats.source import Source

DECIMAL = re.compile(r"(\d+(?:\.\d+)?(?:[eE][+-]\d+)?)")
WHOLE = re.compile(r"(\d+)")

Run = dict[Source, float]  # the time of each snapshot


def with_times_from_names(sources: Sequence[Source], account: Account) -> list[Source]:
    """Return the sources, of which numbered snapshots are frames unless their meshes or their parameters differ."""
    times: Run = {}
    for run in _runs([source for source in sources if source.is_snapshot], DECIMAL):
        for own in _runs(list(run), WHOLE) if _point_is_a_separator(run) else [run]:
            first, *others = own
            if all(_has_same_setting(first, other) for other in others):
                account.note("The files state no time, so the numbers in their names stand for it.")
                times |= own
    return [
        replace(source, data=source.data.assign_coords(time=times[source])) if source in times else source
        for source in sources
    ]


def _runs(snapshots: Sequence[Source], number: re.Pattern[str]) -> Iterator[Run]:
    """Yield the groups of files whose names differ in one number. Where several differ, the last is the time."""
    alike: defaultdict[tuple, dict[Source, list[str]]] = defaultdict(dict)
    for source in snapshots:
        path = Path(source.label)
        parts = number.split(path.stem)
        alike[path.parent, path.suffix, *parts[::2]][source] = parts[1::2]
    for numbers in alike.values():
        varying = [place for place, column in enumerate(zip(*numbers.values(), strict=True)) if len(set(column)) > 1]
        runs: defaultdict[tuple, Run] = defaultdict(dict)
        if varying:
            for source, own in numbers.items():
                runs[tuple(own[: varying[-1]])][source] = float(own[varying[-1]])
        yield from (run for run in runs.values() if len(run) > 1)


def _point_is_a_separator(run: Run) -> bool:
    """Return whether names such as case1.9 and case2.10 are those of runs and their frames, and no decimals.

    The digits after the point then count up by one, while as decimals they would repeat a time or leap.
    """
    counts = [np.sort(list(own.values())) for own in _runs(list(run), WHOLE)]
    steps = np.diff(np.sort(list(run.values())))
    is_counted = sum(map(len, counts)) == len(run) and all(np.all(np.diff(each) == 1) for each in counts)
    return bool(steps.min() == 0 or (is_counted and steps.max() > 10 * np.median(steps)))


def _has_same_setting(one: Source, other: Source) -> bool:
    """Return whether two snapshots have the same points and the same parameters."""
    names = [*one.data.coords, *(name for name, variable in one.data.items() if not variable.ndim)]
    return all(one.data.variables[name].equals(other.data.variables.get(name)) for name in names)
