"""Maps and gaps, beside regression kriging and GPBoost: mapping.py FOLDER [TASK]... [--method M]...

GPBoost needs `pip install gpboost`. Results go to benchmarks/results/mapping.json, and are printed as a table.
"""

import json
import time
from argparse import ArgumentParser
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from mapping_tasks import TASKS
from scipy.spatial.distance import cdist

import enfpde
from enfpde.inference.distribution import HALF_WIDTH_90

RESULT = Path(__file__).resolve().parent / "results" / "mapping.json"
LARGEST_FRAME = 2000  # that regression kriging solves, which it does exactly
LENGTHS, NUGGETS = (0.1, 0.3, 1, 3), (0.03, 0.1, 0.3, 1)


def with_enfpde(task):
    with TemporaryDirectory() as workdir:
        training = task.readings if task.training is None else task.training
        reading = {"variables": task.field, "covariates": task.covariates, "cycle": task.cycle}
        enfpde.import_data(training, "task", workdir=workdir, **reading)
        model = enfpde.fit("task", all_data=True, workdir=workdir)
        found = model.forecast(task.readings, at=task.targets.drop(columns=task.field))
    return found[task.field].values, found[f"{task.field}_std"].values


def prepared(task):
    """Return the places, a design matrix and the frame numbers, of the readings and then the targets."""
    both = pd.concat([task.readings, task.targets])
    places = both[task.axes].to_numpy(float, copy=True)
    if "lon" in both:
        places[:, 0] *= np.cos(np.radians(both.lat.mean()))
    places = (places - places.mean(axis=0)) / places.std(axis=0).max()
    covariates = both[list(task.covariates)]
    design = np.column_stack([np.ones(len(both)), places, (covariates - covariates.mean()) / covariates.std()])
    frames = pd.factorize(both.time, sort=True)[0] if "time" in both else np.zeros(len(both), int)
    return places, design, frames


def with_regression_kriging(task):
    """Krige each frame by itself, with the length and the nugget that have the least leave-one-out error."""
    places, design, frames = prepared(task)
    count = len(task.readings)
    values = task.readings[task.field].to_numpy()
    wanted = np.unique(frames[count:])
    given = [np.flatnonzero(frames[:count] == frame) for frame in wanted]
    if max(map(len, given)) > LARGEST_FRAME:
        return None

    def covariance(first, second, length):
        """A wide prior on the coefficients of the design makes this universal kriging."""
        return np.exp(-cdist(places[first], places[second]) / length) + 1e3 * design[first] @ design[second].T

    def precision(rows, length, nugget):
        return np.linalg.inv(covariance(rows, rows, length) + nugget * np.eye(len(rows)))

    def leave_one_out_error(setting):
        errors = []
        for rows in filter(len, given[:: len(given) // 10 + 1]):
            inverse = precision(rows, *setting)
            errors += list(inverse @ (values[rows] - values[rows].mean()) / np.diagonal(inverse))
        return np.mean(np.square(errors))

    length, nugget = min(product(LENGTHS, NUGGETS), key=leave_one_out_error)
    mean = np.zeros(len(task.targets))
    for frame, rows in zip(wanted, given, strict=True):
        targets = np.flatnonzero(frames[count:] == frame)
        level = values[rows].mean() if len(rows) else values.mean()
        weights = precision(rows, length, nugget) @ (values[rows] - level)
        mean[targets] = level + covariance(count + targets, rows, length) @ weights
    return mean, None


def with_gpboost(task):
    """Fit an exponential covariance by Vecchia's approximation, about a linear mean with two harmonics."""
    import gpboost

    places, design, frames = prepared(task)
    count = len(task.readings)
    if task.cycle:
        angles = 2 * np.pi * np.outer(frames / task.cycle, [1, 2])
        design = np.hstack([design, np.sin(angles), np.cos(angles)])
    points = np.column_stack([frames, places]) if frames.any() else places
    kernel = "matern_space_time" if frames.any() else "matern"
    model = gpboost.GPModel(
        gp_coords=points[:count], cov_function=kernel, cov_fct_shape=0.5, gp_approx="vecchia", num_neighbors=20
    )
    model.fit(task.readings[task.field].to_numpy(float), design[:count])
    found = model.predict(gp_coords_pred=points[count:], X_pred=design[count:], predict_var=True)
    return found["mu"], np.sqrt(found["var"])


METHODS = {"enfpde": with_enfpde, "regression-kriging": with_regression_kriging, "gpboost": with_gpboost}


def measure(task, method):
    """Return the errors and the cost, or None if the method cannot do the task."""
    began = time.perf_counter()
    cpu_began = time.process_time()
    if (answer := METHODS[method](task)) is None:
        return None
    cost = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time() - cpu_began}
    mean, std = answer
    errors = mean - task.targets[task.field].to_numpy()
    scores = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(abs(errors))}
    if std is not None:
        scores["coverage_90"] = np.mean(abs(errors) < HALF_WIDTH_90 * std)
    return {key: float(f"{value:.4g}") for key, value in (scores | cost).items()}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    for name, method in product(arguments.tasks, arguments.method or METHODS):
        if scores := measure(TASKS[name](arguments.folder), method):
            kept = json.loads(RESULT.read_bytes()) if RESULT.exists() else []
            rows = [row for row in kept if (row["task"], row["method"]) != (name, method)]
            rows.append({"task": name, "method": method} | scores)
            rows.sort(key=lambda row: (list(TASKS).index(row["task"]), list(METHODS).index(row["method"])))
            RESULT.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    print(pd.read_json(RESULT).to_string(index=False))
