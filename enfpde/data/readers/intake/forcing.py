"""A forcing that comes in files of its own, at any times and places, brought to those at which it is needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy.sparse import csr_array

from enfpde.data.clock import Clock, common_clock
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.formats.source import Source
from enfpde.data.readers.intake.series import Field, Indices, Series, Values
from enfpde.data.readers.intake.space import same_grid
from enfpde.data.readers.tables.table import Table
from enfpde.errors import InputError
from enfpde.geometry.grid import Grid
from enfpde.geometry.regridding import regridding

EVERYWHERE = Grid("box", {"x": np.zeros(1)}, mesh=True)
MARGIN = 1e-3  # of a step, by which its times may fall short
COVERED = 0.9  # the share of the points that its grid must reach


def numbers_in(table: Table) -> list[Series]:
    """One for each column of a table with no places. An empty cell is passed over."""
    if table.clock is None:
        raise InputError(f"{table.label} has no time column. Add one, or name it with --time.")
    if table.rows["trajectory"].nunique() > 1:
        raise InputError(f"{table.label} has several trajectories. Put each one's forcing beside its fields.")

    def series(name: str, clock: Clock) -> Series:
        numbers = table.values[name].groupby(table.rows["time"]).mean().dropna()
        field = Field(table.units.get(name, ""), lambda frames, _: numbers.to_numpy()[frames, None], is_forcing=True)
        source, times = Source(table.label, xr.Dataset()), numbers.index.to_numpy()
        return Series(source, 0, EVERYWHERE, False, clock, times, {name: field}, {}, {}, {})

    return [series(name, table.clock) for name, column in table.values.items() if column.notna().any()]


def forced(trajectories: list[Series], records: Sequence[Series], account: Account) -> list[Series]:
    """A forcing has one record for all trajectories, or one for each."""
    for name in dict.fromkeys(name for record in records for name in record.fields):
        own = [record for record in records if name in record.fields]
        if len(own) not in (1, len(trajectories)) or name in trajectories[0].fields:
            raise InputError(f"{name} is given {len(own)} times apart, for {len(trajectories)} trajectories.")
        for index, series in enumerate(trajectories):
            record = own[index % len(own)]
            common_clock({series.source.label: series.clock, record.source.label: record.clock})
            field = interpolated(record.on_clock(series.clock), name, series.times, series.grid)
            trajectories[index] = replace(series, fields=series.fields | {name: field})
        account.revise(name, "forcing")
    return trajectories


def interpolated(record: Series, name: str, times: Float[np.ndarray, " times"], grid: Grid) -> Field:
    """Linearly in time. A record that does not reach all the times and places is refused."""
    field, known, label = record.fields[name], record.times, record.source.label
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
