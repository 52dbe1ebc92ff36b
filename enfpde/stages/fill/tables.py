"""Filling a table: its empty cells, and the rows that a station lacks between its first and its last."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Int

from enfpde.data.readers.account import Account
from enfpde.data.readers.intake.gathering import Gathered
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.data.readers.tables.column import Column
from enfpde.data.readers.tables.evidence import NAMES
from enfpde.data.readers.tables.table import Table
from enfpde.data.store import BEYOND_LIMIT
from enfpde.messages.errors import InputError
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.fill.absent_rows import absent_rows
from enfpde.stages.fill.columns import columns_for, require_free_names
from enfpde.stages.fill.sheets import FilledTable
from enfpde.stages.fill.tiles import ReadingRows, Tile, TileStore
from enfpde.stages.forecast.inputs.covariates import CovariateRows, Covariates, maps_in, note_unfamiliar_covariates
from enfpde.stages.forecast.output.files import write_table

if TYPE_CHECKING:
    from enfpde.report.fillings import FilledRows

UNWRITTEN = "absent at a time that no row has, and that cannot be written as theirs are"
TILE_ROWS = 2**17  # which bounds a worker's memory
MARGIN_ROWS = 2**13  # by which a tile's readings reach beyond it, so that its edges do not show
MARGIN_FRAMES = 2.5  # and by which they reach in time


@dataclass(eq=False)
class TableFill:
    fitted: FittedRun
    gathered: Gathered
    options: ImportOptions
    account: Account

    suffixes: ClassVar = (".csv",)

    def tiles(self) -> list[Callable[[], Tile]]:
        """Return a tile for each stretch of time in each trajectory."""
        note_unfamiliar_covariates(
            self._rows.covariates[np.isnan(self._rows.values).any(axis=1)], "gaps", self.fitted, self.account
        )
        tiles = list[Callable[[], Tile]]()
        for _, own in self._index.reset_index(drop=True).groupby("trajectory", observed=True):
            in_time = own.index[np.argsort(own["time"].to_numpy(), kind="stable")].to_numpy()
            tiles += [partial(self._tile, in_time, start) for start in range(0, len(in_time), TILE_ROWS)]
        self._tile_count = len(tiles)
        return tiles

    def write(self, store: TileStore, path: Path) -> int:
        """Write the filled table, and return how many values were filled."""
        mean, std = self._answers(store)
        count = 0
        for number, part in enumerate(self._table.parts):
            own = (self._index["part"] == number).to_numpy()
            positions = self._index["position"].to_numpy()[own]
            cell_rows = self._index["row"].to_numpy()[own]
            for name, filled in columns_for(self.fitted, part.units, list(part.columns), mean[own], std[own]).items():
                gaps = np.isnan(self._rows.values[own][:, filled.fields]).any(axis=1) & np.isfinite(filled.mean)
                for title, rows in _rows_by_title(part.columns[name], cell_rows):
                    self._sheet.fill(title, positions[rows], gaps[rows], filled.mean[rows], filled.std[rows])
                    count += int(gaps[rows].sum())
        write_table(self._sheet.as_text(), path, self._sheet.separator)
        return count

    def opened(self, _: Path) -> pd.DataFrame:
        return self._sheet.in_order()

    def filling(self, store: TileStore) -> "FilledRows":
        """Return all rows, to be drawn."""
        from enfpde.report.fillings import FilledRows  # Matplotlib loads slowly

        mean, std = self._answers(store)
        times = self._index["time"].to_numpy() if self._table.clock else np.arange(len(mean))
        if self._table.clock and self._table.clock.epoch:
            times = pd.to_datetime(times, unit="s", errors="coerce").to_numpy()
        places = self._index[list(self._table.axes)]
        return FilledRows(self.fitted.run, self.fitted.grid, places, self._names(), times, self._rows.values, mean, std)

    def _names(self) -> pd.DataFrame:
        """Return what may name the station of each row: its identifiers, or in a wide table the title of its column."""
        index = self._index
        titles = [title for title in self._sheet.titles if self.account.roles.get(title) == NAMES]
        names = self._sheet.frame[titles].iloc[index["position"]].reset_index(drop=True)
        for number, part in enumerate(self._table.parts):
            if origins := next((each.origins for each in part.columns.values() if each.origins), None):
                own = (index["part"] == number).to_numpy()
                names.loc[own, ""] = origins.cells[index["row"].to_numpy()[own]]
        return names

    def _answers(self, store: TileStore) -> tuple[np.ndarray, np.ndarray]:
        filling = store.read(range(self._tile_count))
        mean, std = np.full((2, *self._rows.values.shape), np.nan)
        mean[filling.positions] = filling.mean
        std[filling.positions] = filling.std
        return mean, std

    def _tile(self, in_time: Int[np.ndarray, " rows"], start: int) -> Tile:
        rows = self._rows
        own = in_time[start : start + TILE_ROWS]
        gaps = own[np.isnan(rows.values[own]).any(axis=1)]
        read = in_time[np.isfinite(rows.values[in_time]).any(axis=1)]
        reach = MARGIN_FRAMES * self.fitted.run.dataset["frame_interval"]
        first = np.searchsorted(rows.times[read], rows.times[own[0]] - reach) - MARGIN_ROWS
        last = np.searchsorted(rows.times[read], rows.times[own[-1]] + reach, "right") + MARGIN_ROWS
        return Tile(rows.only(read[max(first, 0) : last]), rows.only(gaps), gaps)

    @cached_property
    def _table(self) -> Table:
        table = self.gathered.table
        assert table is not None
        if self.gathered.pieces or not all(part.cells for part in table.parts):
            raise InputError("`fill` writes a table again, or gridded data. Give one kind, or save the reports as CSV.")
        for name in self.fitted.run.dataset["fields"]:
            if name not in table.values:
                raise InputError(
                    f"{table.label} has no column {name}. A field that was not observed needs an empty one."
                )
        return table

    @cached_property
    def _sheet(self) -> FilledTable:
        parts = self._table.parts
        stacked = {frozenset(name for name, each in part.columns.items() if each.origins) for part in parts}
        if len(stacked) > 1:
            raise InputError(
                "`fill` writes one table, and these have columns for the stations, but of different fields. "
                "Join them under titles such as temp_S1 and rh_S1, or fill each by itself."
            )
        sheet = FilledTable(list(dict.fromkeys(part.origin for part in parts if part.origin is not None)))
        require_free_names(self._field_titles, sheet.titles)
        return sheet

    @cached_property
    def _index(self) -> pd.DataFrame:
        """The table's rows and then the absent ones, each with its part and its position in the sheet."""
        table = self._table
        sheet = self._sheet
        run = self.fitted.run
        positions = [sheet.positions(part.origin, part.rows["line"]) for part in table.parts if part.origin]
        index = table.rows.assign(
            part=np.repeat(np.arange(len(table.parts)), [len(part.rows) for part in table.parts]),
            position=np.concatenate(positions),
        )
        if table.clock is None or run.dataset["moving"]:
            return index
        step = run.clock.duration_on(table.clock, run.dataset["frame_interval"])
        timing = [title for title in sheet.titles if self.account.roles.get(title) == "time"]
        # In a table with a row for each variable, each has its own absent rows.
        variables = np.array([repr(sorted(part.columns)) for part in table.parts])[index["part"]]
        added = []
        for _, own in index.groupby(variables):
            # A line of a wide table holds all the stations, so it is absent for all or for none.
            lines = own.drop_duplicates("position")
            record = ["trajectory", *table.axes] if len(lines) == len(own) else ["trajectory"]
            lines = lines.assign(station=lines.groupby(record, observed=True, sort=False).ngroup())
            absent = absent_rows(lines, step)
            new = sheet.add_rows(lines, absent, table.clock, timing, self._field_titles)
            self.account.lose("rows", UNWRITTEN, len(absent) - len(new))
            copies = new[["time", "position"]].assign(copy_of=lines["position"][new.index].to_numpy())
            added.append(copies.merge(own.drop(columns="time").rename(columns={"position": "copy_of"})))
        return pd.concat([index, *added], ignore_index=True)

    @cached_property
    def _rows(self) -> ReadingRows:
        table = self._table
        index = self._index
        fitted = self.fitted
        fields = list(fitted.run.dataset["fields"])
        given = table.values.reset_index(drop=True).reindex(range(len(index)))
        at = index[list(table.axes)].to_numpy()
        times = index["time"].to_numpy()
        maps = maps_in(self.gathered.maps, table.clock, fitted, self.account)
        covariates = Covariates(fitted, [CovariateRows(at, given, times), *maps])
        on_clock = fitted.run.clock.converted(times, table.clock) if table.clock else times
        sides = given.reindex(columns=[name + BEYOND_LIMIT for name in fields]).fillna(0).to_numpy()
        return ReadingRows(at, on_clock, given[fields].to_numpy(), covariates.at(at, times), sides)

    @cached_property
    def _field_titles(self) -> list[str]:
        """The titles of the columns that hold the run's fields, or a direction that is made of two."""
        fields = self.fitted.run.dataset["fields"]
        columns = [pair for part in self._table.parts for pair in part.columns.items()]
        filled = [column for name, column in columns if find(name, fields) or find(f"{name}_sin", fields)]
        return list(dict.fromkeys(title for column in filled for title in column.titles))


def _rows_by_title(column: Column, rows: Int[np.ndarray, " rows"]) -> Iterator[tuple[str, Int[np.ndarray, " own"]]]:
    """Yield each of the file's columns that a variable stands in, and which of these rows of it are there."""
    if column.origins is None:
        yield column.title, np.arange(len(rows))
        return
    titles = pd.Series(column.origins.cells[rows])
    yield from ((title, own) for title, own in titles.groupby(titles, sort=False).indices.items() if title)
