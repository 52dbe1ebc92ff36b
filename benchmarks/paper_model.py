"""The paper's model beside DINo, given the same time: python benchmarks/paper_model.py WORKDIR [CASE]...

It also splits the error on val, in a run's scaled units: of each frame's own encoding, of one step on from it, and of
the forecast from frame 0.
"""

import json
import sys
from pathlib import Path

import numpy as np

import enfpde
from enfpde.cli.process import prepare_process

RESULT = Path(__file__).resolve().parent / "results" / "paper_model.json"
JAX = {"solver": "jax"}
CASES = {  # recipe, preset, generate settings, and whether DINo is fitted too
    "navier-stokes": ("navier-stokes", "quick", JAX, True),
    "navier-stokes-best": ("navier-stokes", "best", JAX, False),
    "convection": ("convection", "quick", {}, True),
    "shallow-water-pooled": ("shallow-water", "quick", JAX | {"pool": 2}, True),
    "heat-plane": ("heat-plane", "quick", {}, False),
    "heat-sphere": ("heat-sphere", "quick", JAX, False),
}
SPLIT_WINDOWS, SPLIT_POINTS = 8, 1024


def measured(name, workdir):
    recipe, preset, settings, with_dino = CASES[name]
    enfpde.generate(recipe, preset=preset, name=name, settings={"generate": settings}, workdir=workdir)
    scored_on = [name]
    if "pool" in settings:
        scored_on.append(f"{recipe}-fine")
        fine = {"generate": JAX | {"train": 0, "val": 0}}
        enfpde.generate(recipe, name=scored_on[-1], settings=fine, workdir=workdir)
    result = {"paper": scores(enfpde.fit(name, model="paper", workdir=workdir), scored_on, workdir)}
    if with_dino:
        same_time = {"fit.seconds": round(result["paper"]["seconds"])}
        result["dino"] = scores(enfpde.fit(name, model="dino", settings=same_time, workdir=workdir), scored_on, workdir)
    return result


def scores(model, datasets, workdir):
    from enfpde.stages.evaluate import Evaluation
    from enfpde.workspace.runs import Run
    from enfpde.workspace.shelves import Workspace

    run = Run(model.path)
    workspace = Workspace(Path(workdir))
    result = {key: run.cost[key] for key in ("seconds", "cores")}
    for name in datasets:
        evaluation = Evaluation.of(run, workspace.datasets.finished(name), workspace)
        result.setdefault("split", split_error(evaluation) if name == datasets[0] else None)
        for seen in (1.0, 0.05) if name.startswith("navier") else (1.0,):
            (row,) = evaluation.rows("test", seen, "model")
            for field, errors in row["channels"].items():
                result[f"{name}, {seen:.0%} seen, {field}"] = [short(errors[f"mse_t_{span}"]) for span in ("in", "out")]
    return result


def split_error(evaluation):
    from enfpde.data.sparsity import observe

    dataset = evaluation.dataset
    forecaster = evaluation.fitted.forecaster
    errors = []
    val = dataset.splits["val"]
    points = dataset.layout.grid.coordinates
    chosen = np.random.default_rng(0).permutation(len(points))[:SPLIT_POINTS]
    for window in dataset.windows("val", dataset.horizon).spread(SPLIT_WINDOWS):
        frames = val.read_window(window)
        leads = window.times - window.times[0]
        starts = [observe(val, window, frame, 1.0) for frame in frames]
        short_ones = np.stack([forecaster.forecast(start, leads[:2], points[chosen]).mean for start in starts])
        whole = forecaster.forecast(starts[0], leads, points[chosen]).mean
        truth = frames[:, chosen]
        misses = short_ones[:, 0] - truth, short_ones[:-1, 1] - truth[1:], whole - truth
        errors.append([np.mean((miss / forecaster.normaliser.scaling.spread) ** 2) for miss in misses])
    return dict(zip(("reconstruction", "one step", "forecast"), map(short, np.mean(errors, axis=0)), strict=True))


def short(figure):
    return float(f"{figure:.3g}")


if __name__ == "__main__":
    prepare_process()
    workdir, *names = sys.argv[1:]
    for name in names or CASES:
        result = measured(name, workdir)
        results = (json.loads(RESULT.read_bytes()) if RESULT.exists() else {}) | {name: result}
        RESULT.write_text(json.dumps(results, indent=1) + "\n")
        print(name, result)
