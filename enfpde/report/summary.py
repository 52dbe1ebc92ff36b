"""What a dataset holds, and what became of an input, in a few lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from enfpde.configuration.settings import Tree
from enfpde.data.climate import cycles_in
from enfpde.data.clock import Clock
from enfpde.data.dataset import Dataset
from enfpde.data.readers.account import LEFT_OUT, PLAIN_GAPS, describe_loss
from enfpde.data.store import BEYOND_LIMIT, Layout
from enfpde.data.units import is_worth_showing, labelled
from enfpde.messages.errors import listed

Line = tuple[str, str]


class Summary(NamedTuple):
    """The description of an imported dataset, or of the one that a dry run would have made."""

    layout: Layout
    symmetry: str
    settings: Tree
    times: dict[str, list[Float[np.ndarray, " frames"]]]  # of each split's trajectories
    withheld: int
    account: Tree | None  # which format version 1 did not store

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        times = {name: [split.times(index) for index in range(len(split))] for name, split in dataset.splits.items()}
        return cls(dataset.layout, dataset.symmetry, dataset.settings, times, dataset.withheld.sum(), dataset.account)

    def lines(self) -> Iterator[Line]:
        layout = self.layout
        grid = layout.grid
        units = self.settings.get("units", {}) | layout.fields
        yield "geometry", f"{grid.title}, with symmetry {self.symmetry}"
        points = f"{' x '.join(map(str, grid.shape))}{' scattered' * grid.mesh}: {extent(grid.axes, units)}"
        if layout.moving:
            ends = dict(zip(grid.axes, np.array(grid.bounds), strict=True))
            points = f"a place for each reading, within {extent(ends, units)}"
        yield "points", "a mesh for each trajectory, and for models " * layout.own_meshes + points
        if self.withheld:
            yield "withheld", f"{self.withheld} points, which only test has values at"
        if self.settings.get("survey"):
            yield "time", "none: one survey"
        elif self.settings["window"] == 1:
            yield "time", "none: a steady study"
            yield from ((name, f"{len(split)} designs") for name, split in self.times.items())
        else:
            yield from self._time_lines()
        forcing = [*layout.forcing, *layout.forcing_fields]
        kinds = {"fields": layout.fields, "static": layout.static, "parameters": layout.parameters, "forcing": forcing}
        kinds["covariates"] = layout.covariates
        yield from (
            (kind, ", ".join(_with_unit(name, units) for name in names)) for kind, names in kinds.items() if names
        )
        for name, labels in self.settings.get("categories", {}).items():
            yield "categories", f"{name}: {listed(labels)}"
        if layout.vectors:
            yield "vectors", ", ".join(f"({', '.join(vector)})" for vector in layout.vectors)
        yield from account_lines(self.account, units) if self.account else ()

    def _time_lines(self) -> Iterator[Line]:
        clock = self.layout.clock
        times = np.concatenate([each for split in self.times.values() for each in split])
        yield "time", f"{span(times, clock)}, a frame every {duration(self.layout.frame_interval, clock)}"
        if clock.epoch:
            yield "clock", f"{clock.cf_units}, in the {clock.calendar} calendar"
        for cycle in cycles_in(self.settings):
            yield "cycle", f"{cycle['phases']} frames, or {duration(cycle['period'], clock)}"
        for name, split in self.times.items():
            yield (
                name,
                f"{sum(map(len, split))} frames in {len(split)} {'trajectory' if len(split) == 1 else 'trajectories'}",
            )
        yield "window", f"{self.settings['window']} frames"


def account_lines(account: Tree, units: Mapping[str, str]) -> Iterator[Line]:
    for name, tally in (account["fields"] | account.get("covariates", {})).items():
        if name.endswith(BEYOND_LIMIT):
            yield "limits", f"{tally['values']:,} values of {name.removesuffix(BEYOND_LIMIT)} lie beyond one"
            continue
        values = "no values" if tally["min"] is None else f"{tally['min']:.6g} to {tally['max']:.6g}"
        share = 100 * tally["gaps"] / max(tally["gaps"] + tally["values"], 1)
        yield _with_unit(name, units), f"{values}, {share:.3g}% gaps"
    counts = (f"{count:,} {what.removesuffix('s') if count == 1 else what}" for what, count in account["read"].items())
    yield "read", " and ".join(counts)
    by_role = defaultdict(list)
    for name, role in account["variables"].items():
        by_role[role].append(name or "(untitled)")
    for role, names in sorted(by_role.items(), key=lambda item: item[0].startswith(LEFT_OUT)):
        reason = role.removeprefix(LEFT_OUT)
        yield ("taken as", f"{role}: {listed(names)}") if reason == role else ("left out", f"{listed(names)}: {reason}")
    for loss in account["lost"]:
        yield "not kept", f"{loss['what']}, {describe_loss(loss)}"
    for note in account["notes"]:
        yield "note", note


def surprises(account: Tree) -> Iterator[str]:
    """Yield the part of an account that a program's user should see, though it did not ask."""
    for loss in account["lost"]:
        if loss["reason"] not in PLAIN_GAPS:
            yield f"Not kept: {loss['what']}, {describe_loss(loss)}."
    yield from account["notes"]


def extent(axes: Mapping[str, Float[np.ndarray, "_"]], units: Mapping[str, str]) -> str:
    return ", ".join(f"{_with_unit(axis, units)} {nodes.min():g} to {nodes.max():g}" for axis, nodes in axes.items())


def span(times: Float[np.ndarray, " times"], clock: Clock) -> str:
    return clock.span(times) + (", with no dates" if not clock.epoch else "")


def duration(length: float, clock: Clock) -> str:
    unit = clock.time_unit.removesuffix("s") if length == 1 and len(clock.time_unit) > 2 else clock.time_unit
    return f"{length:.6g} {unit}" if is_worth_showing(unit) else f"{length:.6g}"


def _with_unit(name: str, units: Mapping[str, str]) -> str:
    return labelled(name, units.get(name, ""))
