"""A forcing that comes in files of its own, at any times and places, brought to those at which it is needed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float
from scipy.sparse import csr_array

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.merging import average_repeats, number_sites_and_runs, reconcile_files
from enfpde.data.readers.intake.series import Field, Indices, Series, Values
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.readers.tables.table import Table
from enfpde.geometry.grid import Grid
from enfpde.geometry.regridding import regridding
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option

EVERYWHERE = Grid("box", {"x": np.zeros(1)}, mesh=True)
MARGIN = 1e-3  # of a step, by which its times may fall short
COVERED = 0.9  # the share of the points that its grid must reach
GAP = 1.5  # usual steps

Times = Float[np.ndarray, " times"]


def numbers_in(table: Table, name: str, account: Account) -> list[Series]:
    """Return a series for each trajectory in one column of a table with no places. An empty cell is passed over."""
    clock = table.clock
    if clock is None:
        raise InputError(f"{table.label} has no time column. Add one, or name it with {Option.TIME}.")
    table = number_sites_and_runs(replace(table, values=table.values[[name]]))
    filled = table.only(~table.lacks([name]))
    labels = set(table.rows["trajectory"].unique()) - {""}
    if len(labels) > 1 and filled.rows["trajectory"].nunique() == 1 and filled.rows["trajectory"].iloc[0] in labels:
        # The only series would otherwise be taken to serve them all.
        raise InputError(f"{table.label} has {len(labels)} trajectories, but values of {name} in one alone. Fill it.")
    filled = average_repeats(reconcile_files(filled, account)[0], [name], account)
    source = Source(table.label, xr.Dataset())

    def series(member: int, own: Table) -> Series:
        numbers = pd.Series(own.values[name].to_numpy(), own.rows["time"]).sort_index()
        times = numbers.index.to_numpy()
        is_own = table.rows["file"].isin(own.rows["file"]) & table.rows["trajectory"].isin(own.rows["trajectory"])
        _note_gaps(name, times, np.unique(table.rows["time"][is_own]), clock, account)
        field = Field(table.units.get(name, ""), lambda frames, _: numbers.to_numpy()[frames, None], is_forcing=True)
        unnamed = Series(source, member, EVERYWHERE, False, clock, times, {name: field}, {}, {}, {})
        return replace(unnamed, name=own.rows["trajectory_name"].iloc[0])

    return [series(member, own) for member, own in enumerate(filled.split_by("run"))]


def _note_gaps(name: str, known: Times, stated: Times, clock: Clock, account: Account) -> None:
    """Say where the times at which a forcing is `known` lie further apart than those that its table has `stated`."""
    if len(known) < 2:
        return
    steps = np.diff(known)
    if count := int(np.sum(steps > GAP * np.median(np.diff(stated)))):
        longest = clock.span(known[np.argmax(steps) :][:2])
        gaps = f"{count:,} gaps, of which the longest is" if count > 1 else "a gap"
        account.note(f"The forcing {name} is interpolated across {gaps} from {longest}.")


def pair_with_trajectories(
    forcing: str, records: Sequence[Series], names: Sequence[str], account: Account
) -> list[Series]:
    """Return the record of a forcing that belongs to each trajectory. Their `names` are "" where they have none.

    A single record serves all. Several are paired by name if both sides have names, and otherwise in their order.
    """
    label = records[0].source.label
    record_names = [record.name for record in records]
    both_are_named = all(names) and all(record_names)
    if len(records) == 1:
        if both_are_named and (others := [name for name in names if name != record_names[0]]):
            account.note(
                f"{label} has {forcing} for trajectory {record_names[0]} alone. It also drives {listed(others)}."
            )
        return [records[0]] * len(names)
    if both_are_named and record_names != list(names):
        return _pair_by_name(forcing, records, names)
    if len(records) != len(names):
        raise InputError(
            f"{label} has {forcing} for {len(records)} trajectories, but it is needed for {len(names)}. "
            "Give one for all or one for each, or name the trajectories in both files."
        )
    return list(records)


def _pair_by_name(forcing: str, records: Sequence[Series], names: Sequence[str]) -> list[Series]:
    label = records[0].source.label
    times_given = Counter(record.name for record in records)
    if missing := [name for name in names if name not in times_given]:
        raise InputError(
            f"{label} has no {forcing} for trajectory {listed(missing)}. It has it for {listed(times_given)}. "
            "Trajectories are paired by name, so give them the same names in both files."
        )
    if repeated := [name for name in names if times_given[name] > 1]:
        raise InputError(f"{label} has {forcing} more than once for trajectory {listed(repeated)}. Give it once.")
    by_name = {record.name: record for record in records}
    return [by_name[name] for name in names]


def add_forcings(trajectories: list[Series], records: Sequence[Series], account: Account) -> list[Series]:
    """Return the trajectories with the forcings that came in files of their own."""
    trajectory_names = [series.name for series in trajectories]
    for name in dict.fromkeys(name for record in records for name in record.fields):
        if name in trajectories[0].fields:
            raise InputError(f"{name} is given both beside the fields and in a file of its own. Give it once.")
        own = [record for record in records if name in record.fields]
        for index, record in enumerate(pair_with_trajectories(name, own, trajectory_names, account)):
            series = trajectories[index]
            common_clock({series.source.label: series.clock, record.source.label: record.clock})
            field = interpolate_forcing(
                record.on_clock(series.clock).in_crs(series.crs), name, series.times, series.grid
            )
            trajectories[index] = replace(series, fields=series.fields | {name: field})
        account.revise(name, "forcing")
    return trajectories


def interpolate_forcing(record: Series, name: str, times: Float[np.ndarray, " times"], grid: Grid) -> Field:
    """Linearly in time. A record that does not reach all the times and places is refused."""
    field = record.fields[name]
    known = record.times
    label = record.source.label
    margin = MARGIN * np.diff(known).min() if len(known) > 1 else 0
    if not record.timed or times.min() < known[0] - margin or times.max() > known[-1] + margin:
        has = f"from {record.clock.span(known)}" if record.timed else "with no time"
        raise InputError(f"{label} has {name} {has}, but it is needed from {record.clock.span(times)}. Extend it.")
    everywhere = len(record.grid.coordinates) == 1
    if not everywhere and list(record.grid.axes) != list(grid.axes):
        raise InputError(f"{label} has {name} on {', '.join(record.grid.axes)}, not on {', '.join(grid.axes)}.")
    if not (everywhere or record.grid.mesh) and record.grid.contains(grid.coordinates).mean() < COVERED:
        raise InputError(f"{label} has {name} on only a part of the domain. Give it on all.")
    position = np.interp(times, known, np.arange(len(known))).round(6)

    @lru_cache(1)
    def weights(present: bytes) -> csr_array:
        kept = np.frombuffer(present, bool)
        axes = dict(zip(grid.axes, record.grid.coordinates[kept].T, strict=True))
        return regridding(Grid(grid.geometry, axes, mesh=True), grid)

    def on_grid(frame: Float[np.ndarray, " known"]) -> Float[np.ndarray, " points"]:
        if everywhere or same_grid(record.grid, grid) or not (present := np.isfinite(frame)).any():
            return np.resize(frame, len(grid.coordinates))
        return weights(present.tobytes()) @ frame[present]

    def read(frames: Indices, gaps: Gaps) -> Values:
        ends = np.array([np.floor(position[frames]), np.ceil(position[frames])], int)
        distinct, order = np.unique(ends.ravel(), return_inverse=True)
        before, after = field.read(distinct, Gaps()).reshape(len(distinct), -1)[order.reshape(ends.shape)]
        between = before + (position[frames] % 1)[:, None] * (after - before)
        return np.array(list(map(on_grid, between)), np.float32).reshape(len(frames), *grid.shape)

    return field._replace(read=read, is_forcing=True)
