"""What each ingredient of the best preset is worth: python benchmarks/ablation.py WORKDIR.

It fits the quick navier-stokes data with an eighth of the steps, and again without each ingredient. A variant whose
steps are dearer takes fewer of them. The figure is the states' MSE on val, over frames 1 to 9.
"""

import json
import sys
from pathlib import Path

import enfpde
from enfpde.cli.process import prepare_process

RESULT = Path(__file__).resolve().parent / "results" / "ablation.json"
EIGHTH = {"basis.steps": 100, "one_step.steps": 4500, "multi_step.steps": 900}
VARIANTS = {
    "all": {},
    "momentum 0.95": {"one_step.momentum": 0.95, "multi_step.momentum": 0.95},
    "batches of 16": {"one_step.batch": 16, "one_step.steps": 2600},
    "no multi-step phase": {"one_step.steps": 6600, "multi_step.steps": 0},
    "one placement": {"placements": 1},
    "no static mean": {"static": "off"},
}


def measured(name, workdir):
    settings = {f"fit.anchored.{key}": value for key, value in (EIGHTH | VARIANTS[name]).items()}
    data = enfpde.generate("navier-stokes", solver="jax", workdir=workdir)
    run = enfpde.fit(data, preset="best", name=f"ablation {name}", settings=settings, workdir=workdir).path
    log, cost = (json.loads((run / file).read_bytes()) for file in ("log.json", "cost.json"))
    error = min(entry["val_mse"] for entry in log if entry["phase"] != "basis")
    return {"val": float(f"{error:.3g}"), "seconds": cost["seconds"]}


if __name__ == "__main__":
    prepare_process()
    figures = json.dumps({name: measured(name, sys.argv[1]) for name in VARIANTS}, indent=1)
    RESULT.write_text(figures + "\n")
    print(figures)
