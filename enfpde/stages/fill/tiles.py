"""The parts in which gaps are filled. Each is worked out by itself, on any machine, and kept until all are done."""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from loky import cpu_count

from enfpde.data.observations import Observations
from enfpde.geometry.grid import Coordinates
from enfpde.inference.covariates import Given
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.messages.console import progress, quietly
from enfpde.messages.errors import DamageError, InputError
from enfpde.messages.options import Option
from enfpde.models.fitted_run import FittedRun
from enfpde.stages.forecast.inputs.expectations import account_for
from enfpde.stages.forecast.run.faults import require_familiar
from enfpde.stages.forecast.run.rows import forecast_rows
from enfpde.training.checkpoints import load_leaves, save_leaves
from enfpde.workspace import workers
from enfpde.workspace.staging import read_json, remove, write_json

MOST_WORKERS = 2  # unless more are asked for, since each takes about a gigabyte


class ReadingRows(NamedTuple):
    """Places and times with what is known there, in the run's units. Times are on the dataset's clock."""

    coordinates: Coordinates
    times: Float[np.ndarray, " rows"]
    values: Float[np.ndarray, "rows fields"]
    covariates: Given
    sides: Float[np.ndarray, "rows fields"] | None = None

    def only(self, rows: np.ndarray) -> "ReadingRows":
        return ReadingRows(*(part if part is None else part[rows] for part in self))  # type: ignore[arg-type]


class Tile(NamedTuple):
    readings: ReadingRows  # which reach beyond the gaps on every side
    gaps: ReadingRows
    positions: Int[np.ndarray, " gaps"]  # of the gaps in the whole, as their owner numbers them


class Filling(NamedTuple):
    positions: Int[np.ndarray, " gaps"]
    mean: Float[np.ndarray, "gaps fields"]
    std: Float[np.ndarray, "gaps fields"]


class WorkerPlan(NamedTuple):
    size: int | None = None
    scheduler: str | None = None

    @contextmanager
    def hired(self, tiles: int) -> Iterator[workers.Workers]:
        count = min(self.size or min(cpu_count(), MOST_WORKERS), tiles)
        if self.scheduler:
            pool = workers.cluster(self.scheduler, self.size)
        elif count > 1:
            workers.give_back_freed_memory()
            pool = workers.processes(count)
        else:
            pool = workers.threads(1)
        with pool as hired:
            yield hired


@dataclass(frozen=True)
class TileStore:
    """A hidden folder beside the output, with a file for each finished tile."""

    folder: Path

    @classmethod
    def beside(cls, out: Path, fitted: FittedRun, request: str) -> Self:
        """Return the store, emptied if it holds the work of another run or `request`."""
        folder = out.with_name(f".{out.name}.tiles")
        about = {"digest": hashlib.sha256(fitted.run.weights.read_bytes() + request.encode()).hexdigest()}
        if read_json(folder / "about.json", {}) != about:
            remove(folder)
            write_json(folder / "about.json", about)
        return cls(folder)

    def complete(self, tiles: Sequence[Callable[[], Tile]], fitted: FittedRun, workforce: WorkerPlan) -> None:
        """Fill the tiles that are still to do. Each is read only when a worker is free for it."""
        waiting = [number for number in range(len(tiles)) if not self._has(number)]
        if not waiting:
            return
        work = partial(_fill_numbered, _portable(fitted))
        tasks = ((number, tiles[number]()) for number in waiting)
        done = len(tiles) - len(waiting)
        with workforce.hired(len(waiting)) as hired, progress("fill", len(tiles), done) as update:
            for count, ((number, _), filling) in enumerate(hired.as_finished(work, tasks), done + 1):
                save_leaves(self.folder / f"{number}.npz", filling)
                update(count)

    def read(self, numbers: Sequence[int]) -> Filling:
        """Return the fillings of some tiles as one."""
        like = Filling(*np.zeros((3, 0)))
        parts = [load_leaves(self.folder / f"{number}.npz", like) for number in numbers]
        return Filling(*map(np.concatenate, zip(*parts, strict=True)))

    def _has(self, number: int) -> bool:
        try:
            self.read([number])
        except DamageError:
            return False
        return True


def fill_tile(fitted: FittedRun, tile: Tile) -> Filling:
    readings, gaps, positions = tile
    if not len(positions):
        return Filling(positions, *np.zeros((2, *gaps.values.shape), np.float32))
    start = gaps.times.min(initial=readings.times.min(initial=np.inf))
    observations = Observations(
        coordinates=readings.coordinates,
        values=readings.values,
        weights=np.ones(len(readings.times)),
        leads=readings.times - start,
        start=start,
        conditions=fitted.usual_conditions._replace(covariates=lambda *_: gaps.covariates),
        covariates=readings.covariates,
        sides=readings.sides,
    )
    require_familiar(observations, fitted, account_for(fitted), keep_all=False)
    observations = fitted.lifted(observations)
    leads = gaps.times - start
    if isinstance(forecaster := fitted.forecaster, GaussianFilter):
        # The last reading of a tile is not the last of the record, so there is no future for dynamics to run into.
        forecaster = replace(forecaster, dynamics=None)
        found = forecaster.outlook_of_rows(forecaster.analyse(observations, leads.min()), leads, gaps.coordinates)
    else:
        found = forecast_rows(forecaster, observations, leads, gaps.coordinates)
    mean, std, _ = fitted.projected(found, gaps.coordinates)
    return Filling(positions, mean[0], (np.nan * mean if std is None else std)[0].astype(np.float32))


def _portable(fitted: FittedRun) -> bytes:
    """Return all that a worker needs of the run, for it may not see the run's folder."""
    about = fitted.run.dataset
    if not isinstance(fitted.forecaster, GaussianFilter) and (about["parameters"] or fitted.normaliser.forced):
        raise InputError(
            f"The network of {fitted.run.name} depends on drivers, which `fill` has not. Leave out {Option.RUN}."
        )
    fresh = FittedRun(fitted.run)
    fresh.model = fitted.model
    return pickle.dumps(fresh)


_unpacked = lru_cache(1)(pickle.loads)


def _fill_numbered(run: bytes, task: tuple[int, Tile]) -> Filling:
    with quietly():
        return fill_tile(_unpacked(run), task[1])
