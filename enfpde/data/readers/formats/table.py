"""A table of readings, as frames on the union of its sites."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from enfpde.data.readers.formats.source import Key, Source, unread
from enfpde.data.readers.tables.sensors import read_table
from enfpde.errors import InputError

MAX_VALUES = 2**28
ROUND_STEPS = 60 * np.array([1, 5, 10, 15, 30, 60, 180, 360, 720, 1440])


def read_readings(source: Path | pd.DataFrame, variables: Sequence[str] = ()) -> list[Source]:
    label = str(source) if isinstance(source, Path) else "The table"
    table = read_table(source, variables=variables or None)
    if table.times is None:
        raise InputError(f"{label} has no time column. Add one, called time.")
    sites, site = np.unique(table.coordinates.to_numpy(), axis=0, return_inverse=True)
    times, notes = table.times, []
    if table.clock.epoch and (step := _reporting_step(times, site)):
        times = np.round(times / step) * step
        notes = [f"The sites report at different moments, so times are rounded to {step / 60:g} minutes."]
    units = {"units": table.clock.cf_units, "calendar": table.clock.calendar} if table.clock.epoch else {}
    space = {axis: ("point", nodes) for axis, nodes in zip(table.coordinates, sites.T, strict=True)}

    readings = table.values.groupby([table.trajectories, times, site]).mean()
    if len(readings.index.droplevel(2).unique()) * len(sites) * len(table.units) > MAX_VALUES:
        raise InputError(
            f"{label} has {len(sites):,} places, which with all its times make more than {MAX_VALUES:,} values. "
            "Round the coordinates or the times, so that readings share them."
        )
    sources = []
    for _, rows in readings.groupby(level=0):
        frame, own_times = pd.factorize(rows.index.get_level_values(1))
        places = frame, rows.index.get_level_values(2).to_numpy()
        shape = len(own_times), len(sites)
        fields = {name: _scattered(rows[name].to_numpy(), *places, shape, unit) for name, unit in table.units.items()}
        data = xr.Dataset(fields, space | {"time": ("time", own_times.to_numpy(), units)})
        sources.append(Source(label, data, separate=bool(table.trajectories.any()), notes=notes))
    return sources


def _reporting_step(seconds: Float[np.ndarray, " rows"], site: np.ndarray) -> float | None:
    """The round interval at which a typical site reports, if their clocks disagree."""
    steps = pd.Series(seconds).sort_values().groupby(site).diff()
    if not (steps > 0).any():
        return None
    typical = steps[steps > 0].median()
    step = float(ROUND_STEPS[np.argmin(abs(np.log(ROUND_STEPS / typical)))])
    return step if np.median(np.diff(np.unique(seconds))) < min(step, typical) / 3 else None


def _scattered(
    values: np.ndarray, frame: np.ndarray, site: np.ndarray, shape: tuple[int, int], unit: str
) -> xr.Variable:
    """`frame` ascends."""

    def read(key: Key) -> np.ndarray:
        wanted = np.arange(shape[0])[key[0]]
        first, last = (int(wanted.min()), int(wanted.max())) if wanted.size else (0, 0)
        rows = slice(*np.searchsorted(frame, [first, last + 1]))
        block = np.full((last + 1 - first, shape[1]), np.nan, np.float32)
        block[frame[rows] - first, site[rows]] = values[rows]
        return block[wanted - first][..., key[1]]

    return unread(["time", "point"], shape, read, units=unit)
