"""What a user's files make of a dataset, as far as that is known before their values are read."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from enfpde.data.readers import formats
from enfpde.data.readers.account import LEFT_OUT, Account
from enfpde.data.readers.intake.gathering import gather, trajectories_in
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.intake.space import doubt_about
from enfpde.data.readers.intake.splitting import Splits, cycle_of, frame_interval, split
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.store import Layout
from enfpde.data.units import UNSTATED
from enfpde.errors import InputError, listed
from enfpde.report.summary import Summary
from enfpde.settings import Tree

MAX_FIELDS = 32
MAX_CYCLE_VALUES = 2**26


class ImportPlan(NamedTuple):
    layout: Layout
    splits: Splits
    symmetry: str
    settings: Tree
    account: Account  # which is complete once each value has been read into it

    @classmethod
    def of(cls, inputs: Sequence[formats.Input], options: ImportOptions) -> Self:
        account = Account()
        trajectories = _long_enough(
            trajectories_in(*gather(inputs, options, None, account), options, account), options, account
        )
        splits = split(trajectories, options.take, options.withhold)
        kept = [series for each in splits.series.values() for series in each]
        if options.take and splits.method != "in time":
            account.lose("trajectories", "beyond --take", max(len(trajectories) - len(kept), 0))
        first, layout = trajectories[0], _layout(trajectories, options, account)
        units = {name: field.unit for name, field in first.static.items() if name in layout.static} | dict(first.units)
        settings: Tree = {
            "window": splits.window,
            "signed_longitudes": first.signed_longitudes,
            "units": {name: unit for name, unit in units.items() if unit and _has_use(name, layout)},
            "levels": {name: field.level for name, field in first.fields.items() if field.level},
        }
        if options.cycle:
            if options.cycle * len(layout.grid.coordinates) * len(layout.fields) > MAX_CYCLE_VALUES:
                raise InputError(f"A cycle may hold {MAX_CYCLE_VALUES:,} values. Shorten --cycle, or coarsen the data.")
            settings["cycle"] = cycle_of(splits.series["train"], layout.frame_interval, options.cycle)
        for note in (
            *doubt_about(layout.grid, bool(options.geometry or first.source.geometry)),
            f"Split {splits.method}.",
        ):
            account.note(note)
        return cls(layout, splits, layout.grid.usual_symmetry(first.source.vectors), settings, account)

    def summary(self) -> Summary:
        times = {name: [series.times for series in each] for name, each in self.splits.series.items()}
        return Summary(
            self.layout, self.symmetry, self.settings, times, self.splits.withheld.sum(), self.account.record()
        )


def _long_enough(whole: list[Series], options: ImportOptions, account: Account) -> list[Series]:
    long = [series for series in whole if len(series) - options.skip >= 2]
    if not long:
        skipped = f", of which --skip drops {options.skip}" if options.skip else ""
        raise InputError(f"A trajectory needs two frames or more. The longest has {max(map(len, whole))}{skipped}.")
    account.lose("frames", "in a trajectory of fewer than two", sum(map(len, whole)) - sum(map(len, long)))
    account.lose("frames", "dropped by --skip", options.skip * len(long))
    return [series[options.skip :] for series in long]


def _layout(trajectories: list[Series], options: ImportOptions, account: Account) -> Layout:
    first = trajectories[0]
    static = tuple(name for name in first.static if account.roles.get(name) != "mask" or _differs(name, trajectories))
    if not first.fields or len(first.fields) + len(static) > MAX_FIELDS:
        raise InputError(
            f"With --var, choose 1 to {MAX_FIELDS} fields that change in time: {listed(first.fields | first.static)}."
        )
    parameters = []
    for name in account.with_role("parameter"):
        values, asked = {repr(each.parameters.get(name)) for each in trajectories}, find(name, options.parameters)
        if repr(None) in values and asked:
            raise InputError(f"{name} changes or is missing within a trajectory, so it is no parameter.")
        if repr(None) in values:
            account.revise(name, LEFT_OUT + "it changes from file to file, or some lack it")
        elif len(values) == 1 and not (asked or first.source.separate):  # as do the constants that describe a file
            account.revise(name, LEFT_OUT + "one number for all trajectories")
        else:
            parameters.append(name)
    fields = {name: field.unit or UNSTATED for name, field in first.fields.items()}
    return Layout(first.grid, first.clock, frame_interval(trajectories), fields, tuple(parameters), static)


def _differs(mask: str, trajectories: list[Series]) -> bool:
    """A mask that differs between trajectories is also their shape, which drives them."""
    first = trajectories[0].read_static([mask])
    return any(not np.array_equal(each.read_static([mask]), first, equal_nan=True) for each in trajectories[1:])


def _has_use(name: str, layout: Layout) -> bool:
    """Whether the unit is that of an axis, a driver or a direction. A field has its own."""
    return name in (*layout.grid.axes, *layout.static, *layout.parameters) or f"{name}_sin" in layout.fields
