"""Filling gridded data, a few frames and a part of the domain at a time, so that it may be larger than memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int

from enfpde.data.observations import Frames
from enfpde.data.readers.account import Account, Gaps
from enfpde.data.readers.intake.gathering import Gathered, trajectories_in
from enfpde.data.readers.intake.series import Series
from enfpde.data.readers.names import find
from enfpde.data.readers.options import ImportOptions
from enfpde.inference.neighbours import split_into_clusters
from enfpde.messages.errors import InputError, listed
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.fill.grid_writer import GridWriter
from enfpde.stages.fill.tiles import ReadingRows, Tile, TileStore
from enfpde.stages.forecast.inputs.covariates import Covariates, maps_in
from enfpde.stages.forecast.output.files import MARKED

if TYPE_CHECKING:
    from enfpde.report.fillings import FilledFrames

TILE_POINTS = 2**15  # in a region, which bounds a worker's memory
TILE_VALUES = 2**19  # in all the frames of a tile
BLOCK_VALUES = 2**24  # of the whole frames that are in memory at once
MARGIN_POINTS = 10  # spacings around a tile in which every reading counts. Farther out, ever fewer do.
MARGIN_FRAMES = 2  # of readings before and after a tile, so that its edges do not show
MARGIN_VALUES = 2**13  # and the fewest values in those
BEYOND_CHANCE = 10  # times as many points as gaps would leave unread

Points = Int[np.ndarray, " points"]


class Block(NamedTuple):
    """Some frames of one trajectory, which are cut into a tile for each region."""

    trajectory: int
    frames: range
    tiles: range


@dataclass(eq=False)
class GridFill:
    fitted: FittedRun
    gathered: Gathered
    options: ImportOptions
    account: Account

    suffixes: ClassVar = MARKED

    def __post_init__(self) -> None:
        self._read = lru_cache(1)(self._read_frames)
        self._writer = GridWriter(self.fitted, self.gathered.pieces, self._trajectories, self.options)

    def tiles(self) -> list[Callable[[], Tile]]:
        return [partial(self._tile, block, *region) for block in self._blocks for region in self._regions]

    def write(self, store: TileStore, path: Path) -> int:
        """Write the filled data, and return how many values were filled."""
        count = 0
        with self._writer.opened(path) as write:
            for block in self._blocks:
                mean, std = self._answers(store, block)
                count += write(block.trajectory, block.frames, mean, std)
        return count

    def opened(self, path: Path) -> xr.Dataset:
        return xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4", chunks=None)

    def filling(self, store: TileStore) -> "FilledFrames":
        """Return the last block, to be drawn."""
        from enfpde.report.fillings import FilledFrames  # Matplotlib loads slowly

        block = self._blocks[-1]
        mean, std = self._answers(store, block)
        series = self._trajectories[block.trajectory]
        given = self._read(block.trajectory, block.frames)
        labels = [series.clock.span(series.times[[frame]]) if series.timed else "" for frame in block.frames]
        return FilledFrames(self.fitted.run, series.grid, labels, given, mean, std)

    def _answers(self, store: TileStore, block: Block) -> tuple[Frames, Frames]:
        """Return the mean and the standard deviation in the gaps of some frames, and NaN elsewhere."""
        filling = store.read(block.tiles)
        given = self._read(block.trajectory, block.frames)
        answers = np.full((2, *given.shape), np.nan, np.float32)
        answers.reshape(2, -1, given.shape[2])[:, filling.positions] = filling.mean, filling.std
        answers[:, np.isfinite(given) | self._voids[block.trajectory]] = np.nan
        return answers[0], answers[1]

    def _tile(self, block: Block, own: Points, around: Points) -> Tile:
        series = self._trajectories[block.trajectory]
        margin = max(MARGIN_FRAMES, MARGIN_VALUES // len(around))
        frames = range(max(block.frames.start - margin, 0), min(block.frames.stop + margin, len(series)))
        values = self._read(block.trajectory, frames)
        maps = maps_in([series, *self.gathered.maps], series.clock, self.fitted, self.account)
        covariates = Covariates(self.fitted, maps)

        def rows(frame: np.ndarray, points: Points) -> ReadingRows:
            at = series.grid.coordinates[points]
            times = series.times[frames.start + frame]
            on_clock = self.fitted.run.clock.converted(times, series.clock)
            return ReadingRows(at, on_clock, values[frame, points], covariates.at(at, times))

        frame, point = np.nonzero(np.isfinite(values[:, around]).any(axis=2))
        readings = rows(frame, around[point])
        before = block.frames.start - frames.start
        lacking = np.isnan(values[before : before + len(block.frames), own]) & ~self._voids[block.trajectory][own]
        frame, point = np.nonzero(lacking.any(axis=2))
        return Tile(readings, rows(before + frame, own[point]), frame * values.shape[1] + own[point])

    def _read_frames(self, trajectory: int, frames: range) -> Frames:
        series = self._trajectories[trajectory]
        run = self.fitted.run
        fields = {name: series.fields[str(find(name, series.fields))] for name in run.dataset["fields"]}
        columns = [
            self.account.conversion(name, field.unit, run.units[name])(field.read(np.array(frames), Gaps()))
            for name, field in fields.items()
        ]
        return np.stack(columns, axis=-1).reshape(len(frames), -1, len(fields))

    @cached_property
    def _trajectories(self) -> list[Series]:
        gathered = self.gathered._replace(maps=[])
        trajectories = trajectories_in(gathered, self.options, self.account) if gathered.pieces else []
        for name in self.fitted.run.dataset["fields"]:
            if not (trajectories and find(name, trajectories[0].fields)):
                raise InputError(f"The input has no {name}. It has {listed(self.account.roles)}.")
        if list(trajectories[0].grid.axes) != self.fitted.run.dataset["axes"]:
            raise InputError(
                f"The run has the axes {listed(self.fitted.grid.axes)}, unlike the input. Leave out {Option.RUN}."
            )
        return trajectories

    @cached_property
    def _blocks(self) -> list[Block]:
        points = len(self._trajectories[0].grid.coordinates)
        fields = len(self.fitted.run.dataset["fields"])
        size = max(min(TILE_VALUES // len(self._regions[0][0]), BLOCK_VALUES // points) // fields, 1)
        spans = [
            (trajectory, range(start, min(start + size, len(series))))
            for trajectory, series in enumerate(self._trajectories)
            for start in range(0, len(series), size)
        ]
        count = len(self._regions)
        return [Block(*span, range(number * count, (number + 1) * count)) for number, span in enumerate(spans)]

    @cached_property
    def _regions(self) -> list[tuple[Points, Points]]:
        """Each region's own points, and the points whose readings it is given."""
        grid = self._trajectories[0].grid
        places = self.fitted.geometry.domain.places(grid.coordinates)
        # Each point counts up to a distance of its own, drawn so that a bounded number of far ones do.
        reach = (1 - np.random.default_rng(0).random(len(places))) ** (-1 / (len(grid.axes) + 1))
        regions = []
        for own in split_into_clusters(places, TILE_POINTS):
            low = places[own].min(axis=0)
            high = places[own].max(axis=0)
            margin = MARGIN_POINTS * np.max(high - low) / len(own) ** (1 / len(grid.axes))
            apart = np.linalg.norm(places - places.clip(low, high), axis=1)
            around = np.flatnonzero(apart <= margin * reach)
            regions.append((np.sort(own), around))
        return regions

    @cached_property
    def _voids(self) -> list[Bool[np.ndarray, "points fields"]]:
        """The points of each trajectory that stay empty."""
        counts = [np.zeros(()) for _ in self._trajectories]
        for block in self._blocks:
            read = np.isfinite(self._read(block.trajectory, block.frames))
            counts[block.trajectory] = counts[block.trajectory] + read.sum(axis=0)
        return [_never_read(own, len(series)) for own, series in zip(counts, self._trajectories, strict=True)]


def _never_read(counts: Float[np.ndarray, "points fields"], frames: int) -> Bool[np.ndarray, "points fields"]:
    """Mark the points with no reading, if there are far too many for passing gaps to explain, as on land."""
    never = counts == 0
    # A point's first reading only makes it count here, so the chance of a gap follows from its other frames.
    further = (counts.sum(axis=0) - np.sum(~never, axis=0)) / np.maximum((frames - 1) * np.sum(~never, axis=0), 1)
    by_chance = (1 - further) ** frames
    return never & (never.mean(axis=0) > BEYOND_CHANCE * by_chance)
