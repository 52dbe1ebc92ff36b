import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from enfpde.workspace.records import read_sealed

ROOT = Path(__file__).parents[2]
FLOWS = """
title = "Flows <b>"
runs_of = "cfdbench"
compared = ["fno"]
figures = ["step_mse", "step_nmse"]
filmstrip = 0
"""


@pytest.mark.dedalus
def test_a_target_of_the_makefile_gives_tables_pages_and_verdicts(tmp_path):
    folder = tmp_path / "my work"
    target = ["make", "--old-file=environment", "convection", "PRESET=smoke", "SEEDS=0", f"WORKDIR={folder}"]
    printed = subprocess.check_output(target, cwd=ROOT, text=True)
    assert printed.count("reproduced") == 5 and "not tested" not in printed

    reports = folder / "reports/smoke"
    errors = pd.read_csv(reports / "convection/table.csv").set_index(["observed", "method"]).t_in
    assert {"paper, so3", "dino", "transolver", "anchored", "persistence"} <= set(errors[0.05].index)
    assert errors.notna().all() and errors[1, "anchored"] < errors[1, "climatology"]
    index = (reports / "index.html").read_text()
    assert index.count("<img") == index.count('<img src="data:image/png') == 8
    assert len(list(reports.glob("convection/*.html"))) == index.count('.html">') == 4

    scores = read_sealed(folder / "runs/convection-smoke-anchored-so3-s0/scores.json")
    assert all(row["equivariance_error"] < 1e-4 for (row,) in scores.values() if row["observed"] == 1)
    train = xr.open_zarr(folder / "data/convection-smoke.zarr", group="train")
    assert train.temperature.dims[2:] == ("lon", "lat", "r") and train.lon[0] == 0 and np.all(np.diff(train.lat) > 0)


def test_cfdbench_with_no_folder_says_where_to_get_it(cli):
    outcome = cli("reproduce", "cfdbench")
    assert "github.com/luo-yining/CFDBench" in outcome.stderr and "CFDBench: not run" in outcome.stdout
    assert "CFDBench</a> (not run)" in (cli.folder / "reports/quick/index.html").read_text()
    assert "is no folder" in cli("reproduce", "cfdbench", "--cfdbench", cli.folder / "missing", expect=2).stderr


@pytest.mark.usefixtures("undrawn")
def test_cfdbench_is_scored_on_the_flows_that_a_folder_holds(cli):
    y, x = np.mgrid[:8, :8] / 8
    for index in range(10):
        (case := cli.folder / f"flows/Cavity/prop/case{index:04}").mkdir(parents=True)
        (case / "case.json").write_text(json.dumps({"vel_top": index}))
        for component, shape in (("u", 1 + x), ("v", y)):
            np.save(case / f"{component}.npy", (10 + index) * 2.0 ** -np.arange(4)[:, None, None] * shape)
    (cli.folder / "mine.toml").write_text(FLOWS)
    command = ("reproduce", cli.folder / "mine.toml", "--preset", "smoke", "--cfdbench", cli.folder / "flows")
    assert "enfpde fit" in cli(*command).stderr
    errors = pd.read_csv(cli.folder / "reports/smoke/mine/table.csv").set_index(["case", "method"]).step_nmse
    assert errors["cavity", "persistence"] == pytest.approx(1) and errors["cavity", "fno"] < 0.1
    index = (cli.folder / "reports/smoke/index.html").read_text()
    assert "Flows &lt;b&gt;" in index and "<b>" not in index
    assert "enfpde fit" not in cli(*command).stderr


def test_an_experiment_that_fails_does_not_stop_the_next(cli):
    (cli.folder / "bad.toml").write_text('title = ""\ncases = [{ data.recipe = "heat" }]\nmethods.a.fit = {}')
    outcome = cli("reproduce", cli.folder / "bad.toml", "cfdbench", expect=2)
    assert "Error: bad: Unknown problem or recipe 'heat'" in outcome.stderr and "CFDBench" in outcome.stdout
