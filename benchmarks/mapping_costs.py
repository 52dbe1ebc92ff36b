"""The time and memory of large jobs, through the command line: mapping_costs.py WORKDIR CASE...

A case is `images-COUNT-SIDE`, which fills so many images with half under cloud, or `moving-COUNT`, which maps the
last frame of so many readings from moving sensors. Memory is the peak of the command and its workers together.
Results go to benchmarks/results/mapping_costs.json.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import xarray as xr
from scipy.ndimage import gaussian_filter

from enfpde.inference.distribution import HALF_WIDTH_90

RESULT = Path(__file__).resolve().parent / "results" / "mapping_costs.json"
WAVES, NOISE, SENSORS = 24, 0.1, 1000


def field(time, x, y):
    """Return a sum of travelling waves on the unit square, from its own size down to a fiftieth of it."""
    rng = np.random.default_rng(0)
    total = 0
    for number in np.geomspace(4, 300, WAVES):
        heading, phase = rng.uniform(0, 2 * np.pi, 2)
        angle = number * (np.cos(heading) * x + np.sin(heading) * y) + rng.normal(0, 0.4) * time + phase
        total = total + np.sin(angle) / np.sqrt(number)
    return total


def run(folder, *arguments):
    """Return the seconds and the gigabytes that a command takes."""
    began = time.perf_counter()
    peak = 0
    command = psutil.Popen([sys.executable, "-m", "enfpde", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [command, *command.children(recursive=True)]))
        time.sleep(0.1)
    assert command.returncode == 0
    return {"seconds": round(time.perf_counter() - began), "gigabytes": round(peak / 1e9, 2)}


def scores(mean, std, truth):
    errors = (mean - truth).values.ravel()
    noisy = errors + np.random.default_rng(2).normal(0, NOISE, len(errors))
    covered = abs(noisy) < HALF_WIDTH_90 * std.values.ravel()
    scored = np.isfinite(std.values.ravel())
    return {"rmse": round(np.sqrt(np.mean(errors[scored] ** 2)), 3), "coverage_90": round(covered[scored].mean(), 3)}


def images(folder, count, side):
    rng = np.random.default_rng(1)
    axes = xr.Dataset(coords={"time": np.arange(count), "x": np.linspace(0, 1, side), "y": np.linspace(0, 1, side)})
    frames = np.empty((count, side, side), np.float32)
    for frame, moment in zip(frames, axes.time, strict=True):
        cloud = gaussian_filter(rng.normal(size=frame.shape), side / 50)
        noisy = field(moment, axes.x, axes.y).values + rng.normal(0, NOISE, frame.shape)
        frame[:] = np.where(cloud > np.median(cloud), np.nan, noisy)
    axes.assign(u=(("time", "x", "y"), frames)).to_netcdf(folder / "images.nc")
    cost = run(folder, "fill", "images.nc", "--out", "filled.nc")
    with xr.open_dataset(folder / "filled.nc") as filled:
        middle = filled.isel(time=count // 2)
        return cost | scores(middle.u, middle.u_std, field(middle.time, middle.x, middle.y))


def moving(folder, count):
    rng = np.random.default_rng(1)
    frames = count // SENSORS
    walks = rng.random((SENSORS, 2)) + rng.normal(0, 0.02, (frames, SENSORS, 2)).cumsum(axis=0)
    table = pd.DataFrame(abs((walks + 1) % 2 - 1).reshape(-1, 2), columns=["x", "y"])
    table["time"] = np.repeat(np.arange(frames), SENSORS)
    table["u"] = field(table.time, table.x, table.y) + rng.normal(0, NOISE, count)
    table.round(6).to_csv(folder / "moving.csv", index=False)
    cost = run(folder, "interpolate", "moving.csv", "--times", str(frames - 1), "--out", "map.nc")
    found = xr.load_dataset(folder / "map.nc").isel(time=0)
    return cost | scores(found.u, found.u_std, field(frames - 1, found.x, found.y))


if __name__ == "__main__":
    for case in sys.argv[2:]:
        kind, *sizes = case.split("-")
        (folder := Path(sys.argv[1]) / case).mkdir(parents=True)
        measured = {"images": images, "moving": moving}[kind](folder, *map(int, sizes))
        kept = json.loads(RESULT.read_bytes()) if RESULT.exists() else {}
        RESULT.write_text(json.dumps(kept | {case: measured}, indent=1, default=float) + "\n")
        print(case, measured)
