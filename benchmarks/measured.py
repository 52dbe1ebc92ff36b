"""The default model beside the classical methods, on measured data: measured.py FOLDER WORKDIR [SET]... [--method M]...

FOLDER holds the files that docs/accuracy.md credits. Every method gets the same readings, and is scored on the test
split in the data's units. Results go to benchmarks/results/measured.json, and are printed as the manual's table.
"""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

import numpy as np

import enfpde
from enfpde.cli.process import prepare_process, split_cores
from enfpde.forecaster import HALF_WIDTH_90, Observations
from enfpde.report.sheets import NOTHING, Sheet
from enfpde.workspace.shelves import Workspace

RESULT = Path(__file__).resolve().parent / "results" / "measured.json"
METHODS = ("anchored", "damped-persistence", "lim", "kriging")
STARTS, TARGETS, LAYOUTS, HISTORY = 36, 24, 3, 12


class Source(NamedTuple):
    file: str
    leads: tuple[int, ...]
    frames: int = 1  # that a forecast starts from
    sensors: tuple[int, ...] = ()
    cycle: int | None = None
    withhold: float | None = None


SETS = {
    "radar": Source("dutch_radar.nc", (1, 3, 6), frames=3),
    "era5": Source("era5_uk_t2m.nc", (1, 3, 6), frames=3, cycle=24),
    "sst": Source("pacific_sst.nc", (1, 3, 6), sensors=(3, 10, 100)),
    "jet": Source("jet_piv.nc", (1, 4, 12), sensors=(3, 10, 100)),
    "pm10": Source("german_pm10_2005.csv", (1, 2, 3), sensors=(3, 10), withhold=0.2),
}


class Tasks:
    """Each yields its forecasts' readings, as frames and points, with the frames and points that are scored."""

    def __init__(self, source, dataset):
        self.source, self.dataset, self.test = source, dataset, dataset.splits["test"]
        self.values, self.times = self.test.read(0), self.test.times(0)
        self.kept = np.flatnonzero(~dataset.withheld & np.isfinite(self.values).any(axis=(0, 2)))

    def __iter__(self):
        source, count = self.source, len(self.times)
        starts = np.arange(source.frames - 1, count - max(source.leads))
        starts = starts[:: max(len(starts) // STARTS, 1)]
        for lead in source.leads:
            yield f"lead {lead}", [(t - np.arange(source.frames), self.kept, t + lead, self.kept) for t in starts]
        targets = np.linspace(HISTORY, count - 1, TARGETS).astype(int)
        for sensors in source.sensors:
            layouts = [np.random.default_rng(seed).permutation(self.kept) for seed in range(LAYOUTS)]
            cases = [(t, np.split(layouts[turn % LAYOUTS], [sensors])) for turn, t in enumerate(targets)]
            for frames in (1, HISTORY):
                name = f"{sensors} sensors" + f", {frames} frames" * (frames > 1)
                yield name, [(t - np.arange(frames), read, t, others) for t, (read, others) in cases]
        if source.withhold:
            yield "withheld stations", [([t], self.kept, t, np.flatnonzero(self.dataset.withheld)) for t in starts]

    def score(self, method, cases):
        grid, misses, stds = self.dataset.layout.grid, [], []
        for frames, points, target, scored in cases:
            frames, points = np.meshgrid(np.sort(frames), np.sort(points), indexing="ij")
            frames, points = (each[np.isfinite(self.values[frames, points]).any(axis=-1)] for each in (frames, points))
            if len(frames):
                start, weights = self.times[frames[0]], np.ones(len(points))
                readings = grid.coordinates[points], self.values[frames, points], weights, self.times[frames] - start
                observations = Observations(*readings, start, self.test.conditions(0))
                mean, std = method.forecast(observations, self.times[[target]] - start, grid.coordinates).at(scored)
                misses.append(abs(mean[0] - self.values[target, scored]))
                stds.append(np.nan * mean[0] if std is None else std[0])
        misses, stds = np.concatenate(misses), np.concatenate(stds)
        covered = np.mean(misses <= HALF_WIDTH_90 * stds, where=np.isfinite(misses))
        coverage = {"coverage_90": round(float(covered), 3)} if np.isfinite(stds).any() else {}
        return {"mse": float(f"{np.nanmean(misses**2):.4g}")} | coverage


def measure(name, folder, workdir, methods):
    from enfpde.models.contents import Contents

    source, workspace = SETS[name], Workspace(workdir)
    enfpde.import_data(folder / source.file, name, cycle=source.cycle, withhold=source.withhold, workdir=workdir)
    # The baselines learn with any run, so where the model is not wanted a run with no steps serves.
    idle = {f"fit.dino.{phase}.steps": 0 for phase in ("reconstruction", "dynamics")}
    options = {"name": name} if "anchored" in methods else {"model": "dino", "preset": "smoke", "settings": idle}
    contents = Contents(workspace.runs.finished(str(enfpde.fit(name, workdir=workdir, **options).path)))
    tasks = Tasks(source, workspace.datasets.finished(name))
    for task, cases in tasks:
        for method in methods:
            forecaster = contents.forecaster if method == "anchored" else contents.baselines[method]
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
