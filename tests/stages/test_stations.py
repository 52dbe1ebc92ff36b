"""Withheld stations and earlier frames, from import to the report, on a wave that drifts past a network."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import enfpde
from enfpde.stages.evaluate.evaluation import Evaluation
from enfpde.workspace.shelves import Workspace

pytestmark = pytest.mark.usefixtures("undrawn")

BRIEF = {"anchors": 4, "context": 3, "placements": 1, "ode.layers": 0, "basis.steps": 0, "linear.steps": 0}
FIT = [
    "--preset=smoke",
    *(f"--set=fit.anchored.{key}={value}" for key, value in (BRIEF | {"one_step.steps": 0}).items()),
]


def readings(frames=70):
    rng = np.random.default_rng(0)
    table = pd.merge(
        pd.DataFrame({"time": range(frames)}), pd.DataFrame(rng.random((30, 2)), columns=["x", "y"]), "cross"
    )
    return table.assign(u=np.sin(3 * table.x - 0.77 * table.time) + table.y + rng.normal(0, 0.02, len(table)))


@pytest.fixture(scope="module")
def fitted(shared_cli):
    readings().to_csv(shared_cli.folder / "in.csv", index=False)
    assert "6 points" in shared_cli("import", "{}/in.csv", "--name", "own", "--withhold", 0.2).stdout
    shared_cli("fit", "--name", "run", *FIT)
    return shared_cli


def rows_of_test(cli, *flags):
    rows = pd.DataFrame(json.loads(cli("evaluate", *flags, "--json").stdout)["results"])
    return rows[rows.split == "test"].set_index(["observed", "points", "method"]).sort_index()


def test_withheld_points_have_values_in_test_alone_and_are_never_read(fitted):
    tree = xr.open_datatree(fitted.folder / "data/own.zarr", engine="zarr", chunks=None)
    withheld = tree["withheld"].points.values
    for split in ("train", "val", "test"):
        assert np.array_equal(tree[split].u.isnull().all(["trajectory", "time"]), withheld & (split != "test"))
    workspace = Workspace(fitted.folder)
    evaluation = Evaluation.of(workspace.runs.finished("run"), workspace.datasets.finished("own"), workspace, history=3)
    for fraction, sensors in {1.0: 24, 0.5: 12}.items():
        observations, leads, *_ = next(evaluation.cases.of("test", fraction))
        assert not np.isin(observations.coordinates[:, 0], tree["test"].x[withheld]).any()
        assert list(observations.leads) == list(np.repeat([0, 1, 2], sensors)) and leads[0] == 2
        assert observations.start == 54  # two frames of val, before the first of test


def test_the_report_scores_withheld_points_apart_and_leads_with_them(fitted):
    rows = rows_of_test(fitted).mse_t0[1.0]
    assert rows["kept", "kriging"] < 1e-12 < rows["withheld", "kriging"] < 0.2 * rows["withheld", "climatology"]
    first, second = (line for line in fitted("evaluate").stdout.splitlines() if line.startswith("On test"))
    assert "at the withheld points" in first and "the 90% interval covers" in first and "lim beats the model" in second
    assert set(pd.read_csv(fitted.folder / "runs/run/report.csv").points) == {"kept", "withheld"}


def test_earlier_frames_help_the_methods_that_can_use_them_on_the_same_windows(fitted):
    one, four = (rows_of_test(fitted, "--sparse", 0.04, "--history", frames).loc[0.04, "kept"] for frames in (1, 4))
    assert list(four.windows) == list(one.windows) and set(four.history) == {4}
    assert four.mse_t_in["lim"] < 0.2 * one.mse_t_in["lim"]
    for method in ("persistence", "climatology", "damped-persistence", "dmd", "kriging"):
        assert four.mse_by_lead[method] == pytest.approx(one.mse_by_lead[method])


def test_with_none_withheld_the_coverage_is_from_stations_left_out(fitted):
    fitted("import", "{}/in.csv", "--name", "whole")
    rows = rows_of_test(fitted, "run", "--data", "whole").loc[1.0, "all"]
    assert 0 < rows.coverage_90_left_out["anchored"] != rows.coverage_90["anchored"] and "kriging" not in rows.index
    assert "at stations left out" in fitted("evaluate", "run", "--data", "whole").stdout


def test_trajectories_that_nothing_precedes_spend_their_first_frames_on_the_history(tiny_run, tmp_path):
    cli = tiny_run.copied_to(tmp_path)
    truth = xr.open_zarr(tmp_path / "data/tiny.zarr", group="test").vorticity[:, 2:]
    expected = ((truth - truth[:, 0]) ** 2).mean(["trajectory", "x", "y"])
    assert rows_of_test(cli, "--history", 3).mse_by_lead[1.0, "all", "persistence"] == pytest.approx(
        expected.values, 1e-4
    )
    assert "Ask for at most 4" in cli("evaluate", "--history", 5, expect=2).stderr


@pytest.mark.parametrize(("share", "says"), [(0.95, "leaves 2 of 30"), (20, "less than 1"), (0, "greater than 0")])
def test_a_share_that_makes_no_sense_is_refused(tmp_path, share, says):
    with pytest.raises(enfpde.InputError, match=says):
        enfpde.import_data(readings(), "own", withhold=share, workdir=tmp_path)


def test_points_that_a_run_was_trained_at_do_not_pass_for_withheld(fitted):
    fitted("import", "{}/in.csv", "--name", "more", "--withhold", 0.5)  # among them the six that the run never saw
    own, other = (rows_of_test(fitted, "run", *flags).mse_by_lead for flags in ([], ["--data", "more"]))
    assert other[1.0, "withheld", "climatology"] == own[1.0, "withheld", "climatology"]


def test_new_sensors_may_stand_anywhere_on_the_map_of_a_network(fitted):
    model, stations = enfpde.load("run", workdir=fitted.folder), readings(1)[["x", "y"]]
    new, central = model.place(2, existing=stations), {"x": [0.4, 0.6], "y": [0.5, 0.5]}
    assert new.merge(stations).empty
    assert new.u_expected_rms[1] < model.place(2, existing=stations, among=central).u_expected_rms[1]
