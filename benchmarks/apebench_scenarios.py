"""APEBench (Koehler et al., NeurIPS 2024), with its own data and score: apebench_scenarios.py WORKDIR [SCENARIO]...

APEBench pins older libraries, so install it apart, and name that folder in PYTHONPATH:

    uv pip install --no-deps --target FOLDER apebench==0.1.1 exponax==0.1.0 pdequinox==0.1.2 trainax==0.0.2 seaborn

Each fit has default settings, and learns from the 50 training trajectories, less those that `import` keeps for val and
test. Results go to benchmarks/results/apebench.json.
"""

from pathlib import Path

import numpy as np
import xarray as xr
from recording import record_cases

import enfpde
from enfpde.workspace.runs import Run

RESULT = Path(__file__).resolve().parent / "results" / "apebench.json"
STEPS = 100
AXES = ("x", "y", "z")
POINTS = {1: 160, 2: 160, 3: 32}  # along a side, by the number of axes
SCENARIOS = {  # APEBench's name, the number of axes, and what differs from its defaults
    "dispersion-1d": ("diff_disp", 1, {}),
    "burgers-1d": ("diff_burgers", 1, {}),
    "kdv-1d": ("diff_kdv", 1, {}),
    "ks-1d": ("diff_ks_cons", 1, {}),
    "anisotropic-diffusion": ("phy_aniso_diff", 2, {}),
    "burgers": ("diff_burgers", 2, {}),
    "ks-32": ("diff_ks", 2, {"num_points": 32}),
    "ks": ("diff_ks", 2, {}),
    "kolmogorov": ("phy_kolm_flow", 2, {}),
    "gray-scott": ("phy_gs_type", 2, {}),
    "advection-3d": ("phy_unbal_adv", 3, {}),
    "burgers-3d": ("diff_burgers", 3, {}),
    "ks-3d": ("diff_ks", 3, {}),
    "swift-hohenberg-3d": ("phy_sh", 3, {}),
    "gray-scott-3d": ("phy_gs_type", 3, {"domain_extent": 1.0}),
}


def solved(name, split, workdir):
    """Return a split's trajectories, with the axes trajectory, time, channel and those of space."""
    if not (path := workdir / f"{name}-{split}.npy").exists():
        import apebench

        kind, axes, changes = SCENARIOS[name]
        settings = {"num_spatial_dims": axes, "num_points": POINTS[axes], "test_temporal_horizon": STEPS} | changes
        scenario = apebench.scenarios.scenario_dict[kind](**settings)
        np.save(path, getattr(scenario, f"get_{split}_data")())
    return np.load(path, mmap_mode="r")


def labelled(values):
    axes = AXES[: values.ndim - 3]
    nodes = np.arange(values.shape[-1]) / values.shape[-1]
    dims = ("trajectory", "time", *axes)
    fields = {f"u{channel}": (dims, values[:, :, channel]) for channel in range(values.shape[2])}
    return xr.Dataset(fields, {"time": np.arange(values.shape[1], dtype=float)} | dict.fromkeys(axes, nodes))


def score(forecast, truth):
    """Return the geometric mean over the steps of the trajectories' mean normalised RMSE, summed over the channels."""
    space = tuple(range(3, truth.ndim))
    errors = np.sqrt(np.sum((forecast - truth) ** 2, axis=space) / np.sum(truth**2, axis=space))
    return float(np.exp(np.log(errors.sum(axis=2).mean(axis=0)[1:]).mean()))


def measure(name, workdir):
    train, test = (solved(name, split, workdir) for split in ("train", "test"))
    enfpde.import_data(labelled(train), name, periodic=AXES[: train.ndim - 3], workdir=workdir)
    model = enfpde.fit(name, name=name, workdir=workdir)
    run = Run(model.path)
    forecasts = (model.forecast(labelled(each[None, :1]), range(STEPS + 1), std=False) for each in test)
    forecast = np.stack([each.to_dataarray("channel").transpose("time", ...) for each in forecasts])
    scores = {"enfpde": score(forecast, test), "persistence": score(test[:, :1], test)}
    return scores | {"form": run.form, "minutes": run.cost["seconds"] / 60}


if __name__ == "__main__":
    record_cases(__doc__, SCENARIOS, measure, RESULT)
