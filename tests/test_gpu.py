"""A GPU against the CPU. `make test-gpu` runs these, and they fail where there is none."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

pytestmark = [pytest.mark.gpu, pytest.mark.optimised]


def on(platform, folder, *arguments):
    command = [sys.executable, "-m", "enfpde", *map(str, arguments), "--workdir", str(folder)]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": platform}, check=True)


@pytest.mark.parametrize("problem", ["heat-plane", "navier-stokes", "heat-sphere", "shallow-water"])
def test_the_jax_solvers_agree(problem, tmp_path):
    short = ["--set=generate.equation.first_frame=0", "--set=generate.frames=3"]
    for platform in ("cpu", "cuda"):
        on(platform, tmp_path, "generate", problem, "--preset", "smoke", "--solver", "jax", "--name", platform, *short)
    cpu, gpu = (xr.open_zarr(tmp_path / f"data/{name}.zarr", group="test") for name in ("cpu", "cuda"))
    for field in cpu:
        assert ((gpu[field] - cpu[field]) ** 2).mean() < 1e-8 * (cpu[field] ** 2).mean()


@pytest.mark.parametrize("model", ["anchored", "paper"])
def test_a_run_fitted_on_a_gpu_scores_the_same_on_both(model, tmp_path):
    on("cuda", tmp_path, "generate", "navier-stokes", "--preset", "smoke", "--solver", "jax")
    on("cuda", tmp_path, "fit", "--model", model, "--name", "run")
    errors = []
    for platform in ("cpu", "cuda"):
        on(platform, tmp_path, "evaluate")
        (tmp_path / "runs/run/scores.json").unlink()
        rows = json.loads((tmp_path / "runs/run/report.json").read_text())["results"]
        (row,) = (row for row in rows if (row["method"], row["split"]) == (model, "test"))
        errors.append(row["mse_by_lead"])
    np.testing.assert_allclose(*errors, rtol=0.05)  # the layers' products are TF32 there
