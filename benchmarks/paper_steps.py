"""The memory of the paper preset: python benchmarks/paper_steps.py WORKDIR [EXPERIMENT[:METHOD]]...

Each method takes two steps of each phase at the paper's sizes, on a few trajectories of the quick recipes, whose
grids are those that the paper trains on. Random flows of 64 × 64 stand in for CFDBench.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import enfpde
from enfpde.configuration.settings import flatten, merge
from enfpde.experiments.recipe import load_experiment, shipped_experiments

RESULT = Path(__file__).resolve().parent / "results" / "paper_steps.json"
PHASES = {
    "paper": ("reconstruction", "dynamics", "joint"),
    "dino": ("reconstruction", "dynamics"),
    **dict.fromkeys(("fno", "gfno", "cnode", "transolver"), ("one_step",)),
    "anchored": ("basis", "one_step", "multi_step"),
}
PEAK = Path(__file__).resolve().parent / "speed" / "peak.py"


def stand_in(workdir):
    folder = workdir / "stand-in"
    rng = np.random.default_rng(0)
    for index in range(0 if folder.exists() else 10):
        (case := folder / f"case{index:04}").mkdir(parents=True)
        (case / "case.json").write_text(json.dumps({"vel_top": index}))
        for name in "uv":
            np.save(case / f"{name}.npy", rng.normal(size=(10, 64, 64)))
    return enfpde.import_data(folder, "stand-in", workdir=workdir)


def megabytes(experiment, method, workdir):
    recipe = experiment.cases[0].data.recipe
    model = method.fit["model"]
    few = {"train": 4, "val": 2, "test": 0, "solver": "reference" if recipe == "convection" else "jax"}
    if recipe:
        dataset = enfpde.generate(recipe, name=f"{recipe}-few", settings={"generate": few}, workdir=workdir)
    else:
        dataset = stand_in(workdir)
    settings = merge(experiment.fit, method.fit, {model: {phase: {"steps": 2} for phase in PHASES[model]}})
    line = [sys.executable, "-m", "enfpde", "fit", dataset.encoding["source"], f"--workdir={workdir}"]
    line += ["--preset=paper", "--name=first-steps", "--overwrite"]
    line += [f"--set=fit.{key}={json.dumps(value)}" for key, value in flatten(settings).items()]
    return int(float(subprocess.check_output([sys.executable, PEAK, *line]).split()[-1]))


if __name__ == "__main__":
    workdir, *chosen = sys.argv[1:]
    for choice in chosen or shipped_experiments():
        name, _, only = choice.partition(":")
        experiment = load_experiment(name, "paper")
        for label in [only] if only else experiment.methods:
            peak = megabytes(experiment, experiment.methods[label], Path(workdir))
            peaks = (json.loads(RESULT.read_bytes()) if RESULT.exists() else {}) | {f"{name}:{label}": peak}
            RESULT.write_text(json.dumps(peaks, indent=1) + "\n")
            print(f"{name}, {label}: {peak} MB")
