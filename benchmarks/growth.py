"""How the time and memory of a forecast grow with ten times the readings, frames or stations: growth.py WORKDIR

Memory is the peak of what Python and NumPy allocate. Results go to benchmarks/results/growth.json.
"""

import json
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import enfpde

RESULT = Path(__file__).resolve().parent / "results" / "growth.json"
WAVES, LEARNED = 60, 60


def places(count):
    return pd.DataFrame(np.random.default_rng(count).random((count, 2)), columns=["x", "y"])


def log(stations, frames):
    """Return the noisy readings of a sum of travelling waves."""
    rng = np.random.default_rng(0)
    table = pd.merge(pd.DataFrame({"time": np.arange(frames)}), places(stations), "cross")
    numbers = rng.normal(size=(3, WAVES)) * [[0.3], [5], [5]]
    waves = np.sin(table.to_numpy() @ numbers + rng.uniform(0, 2 * np.pi, WAVES))
    return table.assign(u=waves.sum(axis=1) / np.sqrt(WAVES) + rng.normal(0, 0.1, len(table)))


def fitted(stations, workdir):
    name = f"stations-{stations}"
    enfpde.import_data(log(stations, LEARNED), name, workdir=workdir)
    return enfpde.fit(name, name=name, workdir=workdir)


def cost(model, readings, at):
    """Return the seconds and the megabytes of a repeated forecast with error bars."""
    tracemalloc.start()
    model.forecast(readings, leads=[0, 2], at=at)
    tracemalloc.reset_peak()
    model.forecast(readings, leads=[0, 2], at=at)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    began = time.process_time()
    model.forecast(readings, leads=[0, 2], at=at)
    return {"seconds": round(time.process_time() - began, 3), "megabytes": round(megabytes, 1)}


if __name__ == "__main__":
    small, large = (fitted(stations, sys.argv[1]) for stations in (300, 3000))
    results = {
        "readings": {count: cost(small, log(count, 1), places(1000)) for count in (200, 2000, 20_000)},
        "frames": {count: cost(small, log(300, count), places(1000)) for count in (3, 30, 300)},
        "stations": {count: cost(own, log(count, 3), places(count)) for count, own in ((300, small), (3000, large))},
    }
    RESULT.write_text(json.dumps(results, indent=1) + "\n")
    print(results)
