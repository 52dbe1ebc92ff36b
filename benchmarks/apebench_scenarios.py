"""APEBench (Koehler et al., NeurIPS 2024), with its own data and score: apebench_scenarios.py WORKDIR [SCENARIO]...

APEBench pins older libraries, so install it apart, and name that folder in PYTHONPATH:

    uv pip install --no-deps --target FOLDER apebench==0.1.1 exponax==0.1.0 pdequinox==0.1.2 trainax==0.0.2 seaborn

Each fit has default settings, and learns from the 50 training trajectories, less those that `import` keeps for val and
test. Results go to benchmarks/results/apebench.json.
"""

import time
from pathlib import Path

import numpy as np
import xarray as xr
from recording import record_cases

import enfpde

RESULT = Path(__file__).resolve().parent / "results" / "apebench.json"
STEPS = 100
SCENARIOS = {  # APEBench's name, and the points along a side
    "ks-32": ("diff_ks", 32),
    "ks": ("diff_ks", 160),
    "burgers": ("diff_burgers", 160),
    "kolmogorov": ("phy_kolm_flow", 160),
    "gray-scott": ("phy_gs_type", 160),
}


def solved(name, split, workdir):
    """(trajectory, time, channel, x, y)"""
    if not (path := workdir / f"{name}-{split}.npy").exists():
        import apebench

        kind, points = SCENARIOS[name]
        scenario = apebench.scenarios.scenario_dict[kind](
            num_spatial_dims=2, num_points=points, test_temporal_horizon=STEPS
        )
        np.save(path, getattr(scenario, f"get_{split}_data")())
    return np.load(path, mmap_mode="r")


def labelled(values):
    nodes = np.arange(values.shape[-1]) / values.shape[-1]
    dims = ("trajectory", "time", "x", "y")
    fields = {f"u{channel}": (dims, values[:, :, channel]) for channel in range(values.shape[2])}
    return xr.Dataset(fields, {"time": np.arange(values.shape[1], dtype=float), "x": nodes, "y": nodes})


def score(forecast, truth):
    """The geometric mean over the steps of the trajectories' mean normalised RMSE, summed over the channels."""
    errors = np.linalg.norm(forecast - truth, axis=(3, 4)) / np.linalg.norm(truth, axis=(3, 4))
    return float(np.exp(np.log(errors.sum(axis=2).mean(axis=0)[1:]).mean()))


def measure(name, workdir):
    train, test = (solved(name, split, workdir) for split in ("train", "test"))
    enfpde.import_data(labelled(train), name, geometry="torus", workdir=workdir)
    start = time.perf_counter()
    model = enfpde.fit(name, name=name, workdir=workdir)
    minutes = (time.perf_counter() - start) / 60
    forecasts = (model.forecast(labelled(each[None, :1]), range(STEPS + 1), std=False) for each in test)
    forecast = np.stack([each.to_dataarray("channel").transpose("time", ...) for each in forecasts])
    return {"enfpde": score(forecast, test), "persistence": score(test[:, :1], test), "minutes": minutes}


if __name__ == "__main__":
    record_cases(__doc__, SCENARIOS, measure, RESULT)
