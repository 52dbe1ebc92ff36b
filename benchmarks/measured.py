"""The default model beside the classical methods, on measured data: measured.py FOLDER WORKDIR [SET]... [--method M]...

FOLDER holds the files that docs/accuracy.md credits. Every method gets the same readings, and is scored on the test
split in the data's units. Results go to benchmarks/results/measured.json, and are printed as the manual's table.
"""

import json
from argparse import ArgumentParser
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

import enfpde
from enfpde.cli.process import prepare_process, split_cores
from enfpde.data.observations import Observations
from enfpde.inference.distribution import HALF_WIDTH_90
from enfpde.report.sheets import NOTHING, Sheet
from enfpde.workspace.shelves import Workspace

RESULT = Path(__file__).resolve().parent / "results" / "measured.json"
METHODS = ("anchored", "damped-persistence", "lim", "kriging")
STARTS, TARGETS, LAYOUTS, HISTORY = 36, 24, 3, 12
BANDS = 4  # of distance from the nearest sensor, with as many points in each


class Source(NamedTuple):
    file: str
    leads: tuple[int, ...] = ()
    frames: int = 1  # that a forecast starts from
    sensors: tuple[int, ...] = ()
    cycle: int | None = None
    split: Callable | None = None  # the file, into a table to learn from and an array of (time, place) that is hidden


def every_fifth_station(path):
    table = pd.read_csv(path, parse_dates=["time"])
    wide = table.pivot(index="time", columns=["x", "y"], values="pm10").sort_index(axis=1)
    hidden = wide.iloc[:, 2::5]
    return table[~pd.MultiIndex.from_frame(table[["x", "y"]]).isin(hidden.columns)], hidden


def noisy_stations(path):
    """120 at random places, with 0.2 K of noise and 8% of the readings lost. A quarter are down for a while."""
    field = xr.load_dataset(path).t2m.rename(latitude="lat", longitude="lon")
    rng = np.random.default_rng(0)
    places = {axis: ("station", rng.uniform(*np.sort(field[axis][[0, -1]]), 120).round(3)) for axis in ("lon", "lat")}
    read = field.interp(places)
    read = (read + 0.2 * rng.normal(size=read.shape)).where(rng.random(read.shape) >= 0.08)
    for station in rng.choice(120, 30, replace=False):
        start = rng.integers(700)
        read[start : start + rng.integers(12, 100), station] = np.nan
    table = read.round(2).to_dataframe("t2m").reset_index()[["time", "lon", "lat", "t2m"]].dropna()
    return table, field.stack(place=("lon", "lat")).to_pandas()


SETS = {
    "radar": Source("dutch_radar.nc", (1, 3, 6), frames=3),
    "era5": Source("era5_uk_t2m.nc", (1, 3, 6), frames=3, cycle=24),
    "era5-stations": Source("era5_uk_t2m.nc", cycle=24, split=noisy_stations),
    "sst": Source("pacific_sst.nc", (1, 3, 6), sensors=(3, 10, 100)),
    "jet": Source("jet_piv.nc", (1, 4, 12), sensors=(3, 10, 100)),
    "pm10": Source("german_pm10_2005.csv", (1, 2, 3), sensors=(3, 10), split=every_fifth_station),
}


class Case(NamedTuple):
    frames: np.ndarray  # that are read
    sensors: np.ndarray
    target: int  # the frame that is forecast
    at: np.ndarray
    truth: np.ndarray


class Tasks:
    def __init__(self, source, dataset, hidden):
        self.source = source
        self.hidden = hidden
        self.test = dataset.splits["test"]
        self.grid = dataset.layout.grid
        self.values = self.test.read(0)
        self.times = self.test.times(0)
        self.points = np.flatnonzero(np.isfinite(self.values).any(axis=(0, 2)))

    def __iter__(self):
        source = self.source
        count = len(self.times)
        starts = np.arange(source.frames - 1, count - max(source.leads, default=0))
        starts = starts[:: max(len(starts) // STARTS, 1)]
        for lead in source.leads:
            yield f"lead {lead}", [self._case(t, source.frames, self.points, lead) for t in starts]
        targets = np.linspace(HISTORY, count - 1, TARGETS).astype(int)
        layouts = [np.random.default_rng(seed).permutation(self.points) for seed in range(LAYOUTS)]
        for sensors, frames in product(source.sensors, (1, HISTORY)):
            cases = [self._case(t, frames, layouts[turn % LAYOUTS][:sensors], 0) for turn, t in enumerate(targets)]
            yield f"{sensors} sensors" + (f", {frames} frames" if frames > 1 else ""), cases
        if self.hidden is not None:
            at = self.hidden.columns.to_frame().to_numpy(float)
            truth = self.hidden.to_numpy()[-count:, :, None]
            yield "new places", [Case(np.array([t]), self.points, t, at, truth[t]) for t in starts]

    def _case(self, start, frames, sensors, lead):
        """To repeat a reading earns nothing."""
        truth = self.values[start + lead].copy()
        truth[sensors[: None if lead == 0 else 0]] = np.nan
        return Case(start - np.arange(frames), sensors, start + lead, self.grid.coordinates, truth)

    def score(self, method, cases):
        misses = []
        stds = []
        distances = []
        for frames, sensors, target, at, truth in cases:
            frames, points = np.meshgrid(np.sort(frames), np.sort(sensors), indexing="ij")
            frames, points = (each[np.isfinite(self.values[frames, points]).any(axis=-1)] for each in (frames, points))
            if len(frames):
                start = self.times[frames[0]]
                places = self.grid.coordinates[points]
                readings = places, self.values[frames, points], np.ones(len(points)), self.times[frames] - start
                observations = Observations(*readings, start, self.test.conditions(0))
                (mean,), std, _ = method.forecast(observations, self.times[[target]] - start, at)
                known = np.isfinite(truth)
                misses.append(abs(mean - truth)[known])
                stds.append((np.nan * mean if std is None else std[0])[known])
                distances.append(KDTree(places).query(at)[0][np.nonzero(known)[0]])
        misses, stds, distances = map(np.concatenate, (misses, stds, distances))
        figures = {"mse": float(f"{np.mean(misses**2):.4g}")}
        covered = misses <= HALF_WIDTH_90 * stds
        if np.isfinite(stds).any():
            figures["coverage_90"] = round(float(covered.mean()), 3)
            if np.median(distances) > 0:
                bands = np.array_split(covered[np.argsort(distances)], BANDS)
                figures["coverage_by_distance"] = [round(float(band.mean()), 3) for band in bands]
        return figures


def measure(name, folder, workdir, methods):
    from enfpde.models.fitted_run import FittedRun

    source = SETS[name]
    workspace = Workspace(workdir)
    data, hidden = source.split(folder / source.file) if source.split else (folder / source.file, None)
    enfpde.import_data(data, name, cycle=source.cycle, workdir=workdir)
    fitted = FittedRun(workspace.runs.finished(str(enfpde.fit(name, name=name, workdir=workdir).path)))
    tasks = Tasks(source, workspace.datasets.finished(name), hidden)
    for task, cases in tasks:
        for method in methods:
            forecaster = fitted.forecaster if method == "anchored" else fitted.baselines[method]
            if method != "kriging" or not task.startswith("lead"):
                yield {"set": name, "task": task, "method": method} | tasks.score(forecaster, cases)


def sheet(results):
    def cell(row):
        return f"{row['mse']:.3g}" + (f" ({row['coverage_90']:.0%})" if "coverage_90" in row else "")

    cells = {}
    for row in results:
        cells.setdefault((row["set"], row["task"]), {})[row["method"]] = cell(row)
    return Sheet(
        ["Set", "Task", *METHODS], [[*key, *(own.get(m, NOTHING) for m in METHODS)] for key, own in cells.items()]
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    prepare_process()
    split_cores()
    kept = json.loads(RESULT.read_bytes()) if RESULT.exists() else []
    results = {(row["set"], row["task"], row["method"]): row for row in kept}
    for name in arguments.sets:
        for row in measure(name, arguments.folder, arguments.workdir, arguments.method or METHODS):
            results[name, row["task"], row["method"]] = row
            RESULT.write_text("[\n" + ",\n".join(map(json.dumps, results.values())) + "\n]\n")
    print(sheet(results.values()).markdown())
