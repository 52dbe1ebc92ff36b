"""A table of readings or sites. Rows that cannot be used are dropped, counted and named."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from enfpde.console import notice
from enfpde.data.clock import Clock
from enfpde.data.readers.tables import dates, numbers
from enfpde.data.readers.tables.columns import Columns, identify, unit_in
from enfpde.data.readers.tables.text import read_cells
from enfpde.errors import InputError

MAX_CELLS = 50_000_000
LINES_NAMED = 8


@dataclass(frozen=True, eq=False)
class Table:
    coordinates: pd.DataFrame
    values: pd.DataFrame
    units: dict[str, str]
    times: Float[np.ndarray, " rows"] | None
    clock: Clock
    trajectories: np.ndarray  # a number for each row
    labels: pd.DataFrame  # names of sites


def read_table(
    source: Path | pd.DataFrame,
    axes: Sequence[str] | None = None,
    variables: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    calendar: str = "standard",
) -> Table:
    """With an empty list of `variables`, it is a table of sites: times do not matter, and labels are kept."""
    name = str(source) if isinstance(source, Path) else "The table"
    blocks = read_cells(source) if isinstance(source, Path) else iter([_flat(source)])
    first = next(blocks, pd.DataFrame())
    if first.empty:
        raise InputError(f"{name} is empty: it has no rows under its header.")
    columns, sites = identify(first, name, axes, variables, optional), variables is not None and not variables
    columns = columns._replace(time=[], trajectory=None) if sites else columns._replace(labels=[])
    converter = _Converter(name, columns, first)
    rows = pd.concat(map(converter.convert, chain([first], blocks)))
    times, clock = converter.times(rows["time"]["code"].to_numpy(), calendar) if columns.time else (None, Clock())

    coordinates, values = rows["axes"], rows["values"] if columns.variables else rows[[]]
    faults = {"no readable position": coordinates.isna().any(axis=1).to_numpy()}
    if "lon" in coordinates:
        faults["a position off the globe"] = ((coordinates.lat.abs() > 90) | (coordinates.lon.abs() > 540)).to_numpy()
    if times is not None:
        faults["no readable time"] = np.isnan(times)
    if not sites:
        faults["no value"] = values.drop(columns=list(optional), errors="ignore").isna().all(axis=1).to_numpy()
    kept = _report(name, rows.index, faults, "line" if isinstance(source, Path) else "row")
    if converter.unreadable:
        notice(f"{name}: values that are no numbers count as missing, at {_listed(converter.unreadable, 'line')}.")
    return Table(
        coordinates[kept],
        values[kept],
        {variable: unit_in(column) for variable, column in columns.variables.items()},
        None if times is None else times[kept],
        clock,
        rows["trajectory"]["code"].to_numpy()[kept] if columns.trajectory else np.zeros(kept.sum(), int),
        rows["labels"][kept] if columns.labels else pd.DataFrame(),
    )


class _Converter:
    """Turns blocks of text into numbers as they come, so that the text is never held whole."""

    def __init__(self, name: str, columns: Columns, first: pd.DataFrame) -> None:
        self.name, self.columns, self.cells, self.unreadable = name, columns, 0, list[int]()
        self.codes: dict[str, dict[str, int]] = {"time": {}, "trajectory": {}}
        numeric = first[[*columns.axes.values(), *columns.variables.values()]][: numbers.SAMPLE]
        angles = [column for axis, column in columns.axes.items() if axis in ("lon", "lat")]
        self.marks = numbers.decimal_marks(numeric.to_numpy().ravel())
        self.marks |= {mark for mark in ".," for column in angles if any(mark in str(cell) for cell in numeric[column])}
        self.thousands = {c: numbers.thousands_mark(numeric[c], self.marks) for c in numeric if c not in angles}

    def convert(self, cells: pd.DataFrame) -> pd.DataFrame:
        columns = self.columns
        parts = {("axes", axis): self._numbers(cells[column]) for axis, column in columns.axes.items()}
        for variable, column in columns.variables.items():
            values = self._numbers(cells[column])
            failed = cells[column][np.isnan(values)]
            self.unreadable += failed.index[~numbers.is_blank(failed)].tolist()
            parts["values", variable] = numbers.without_fill(values)
        if columns.time:
            parts["time", "code"] = self._coded("time", _joined(cells[columns.time]))
        if columns.trajectory:
            parts["trajectory", "code"] = self._coded("trajectory", cells[columns.trajectory].map(str))
        parts |= {("labels", label): cells[label].to_numpy() for label in columns.labels if cells[label].ndim == 1}
        self.cells += len(cells) * len(parts)
        if self.cells > MAX_CELLS:
            raise InputError(f"{self.name} has more than {MAX_CELLS:,} cells. Save it as NetCDF or Zarr.")
        return pd.DataFrame(parts, cells.index)

    def times(self, codes: np.ndarray, calendar: str) -> tuple[Float[np.ndarray, " rows"], Clock]:
        """Plain numbers if most are, and otherwise dates."""
        cells = pd.Series(list(self.codes["time"]), name=self.columns.time[0], dtype=object)
        plain = numbers.to_numbers(cells, numbers.thousands_mark(cells, self.marks))
        filled, compact = ~numbers.is_blank(cells), cells.str.fullmatch(dates.COMPACT).to_numpy(bool)
        if 2 * np.sum((np.isfinite(plain) & ~compact)[codes]) >= np.sum(filled[codes]) or np.any(plain == 0):
            return plain[codes], Clock()
        return dates.to_seconds(cells.tolist(), calendar)[codes], Clock.of_dates(calendar)

    def _numbers(self, column: pd.Series) -> Float[np.ndarray, " rows"]:
        if column.name not in self.thousands:
            return numbers.to_degrees(column)
        return numbers.to_numbers(column, self.thousands[column.name])

    def _coded(self, kind: str, cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        known = self.codes[kind]
        return np.array([known.setdefault(cell, len(known)) for cell in distinct])[codes]


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True).rename(columns=str)


def _joined(parts: pd.DataFrame) -> pd.Series:
    """One text from a date and a time of day, or from year, month, day, hour and so on."""
    first, *others = (parts[column].map(str) for column in parts)
    for separator, part in zip(" " if len(others) == 1 else "-- ::", others, strict=False):
        first = first + separator + part.str.removesuffix(".0").str.zfill(2)
    return first


def _report(name: str, lines: pd.Index, faults: dict[str, np.ndarray], noun: str) -> Bool[np.ndarray, " rows"]:
    kept, reasons = np.ones(len(lines), bool), []
    for reason, faulty in faults.items():
        if (dropped := faulty & kept).any():
            reasons.append(f"{dropped.sum()} with {reason} ({_listed(lines[dropped].tolist(), noun)})")
        kept &= ~faulty
    if not kept.any():
        raise InputError(f"{name} has no usable rows: {'; '.join(reasons)}.")
    if reasons:
        notice(f"{name}: dropped {np.sum(~kept)} of {len(kept)} rows: {'; '.join(reasons)}.", style="yellow")
    return kept


def _listed(lines: list[int], noun: str) -> str:
    lines = sorted(set(lines))
    return (
        f"{noun}{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:LINES_NAMED]))}{', …' * (len(lines) > LINES_NAMED)}"
    )
