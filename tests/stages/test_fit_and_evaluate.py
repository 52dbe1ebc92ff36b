"""Both models through the later stages, in one workspace that the tests share."""

import json
import re
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from plotly.offline import get_plotlyjs

import enfpde
from enfpde.workspace.runs import Run

MODELS = ["anchored", "paper"]
RUN = "tiny-anchored-translation-s0"


@pytest.fixture(scope="module")
def fitted(tiny_run, shared_cli):
    tiny_run.copied_to(shared_cli.folder)("fit", "tiny", "--model", "paper")
    Run(shared_cli.folder / "runs" / RUN).record_outcome(3, "anchors")  # as the one finished last
    return shared_cli


@pytest.fixture
def copy(fitted, cli):
    return fitted.copied_to(cli.folder)


def results(cli, *arguments, drawn=False):
    with nullcontext() if drawn else patch("matplotlib.figure.Figure.savefig"):
        rows = json.loads(cli("evaluate", *arguments, "--json").stdout)["results"]
    return {(row["method"], row["split"], row["observed"]): row for row in rows}


@pytest.mark.parametrize("model", MODELS)
def test_the_report_has_a_row_per_method_split_and_fraction(fitted, model):
    run = fitted.folder / "runs" / f"tiny-{model}-translation-s0"
    rows = results(fitted, run.name, "--sparse", 0.5, drawn=True)
    methods = (model, "persistence", "climatology", "damped-persistence", "dmd", "lim")
    assert set(rows) == {
        (method, split, seen) for method in methods for split in ("train", "test") for seen in (1, 0.5)
    } | {("kriging", split, 0.5) for split in ("train", "test")}
    assert json.loads((run / "report.json").read_text())["results"] == list(rows.values())

    row = rows[model, "test", 0.5]
    assert (row["run"], row["horizon"], len(row["mse_by_lead"])) == (run.name, 3, 5)
    assert row["mse_t_in"] == pytest.approx(np.mean(row["mse_by_lead"][:3]))
    assert (
        row["mse_t_out"] == row["channels"]["vorticity"]["mse_t_out"] == pytest.approx(np.mean(row["mse_by_lead"][3:]))
    )
    assert row["equivariance_error"] < 1e-4
    assert (row["coverage_90"] is None) == (model == "paper")
    assert imread(run / "forecast.png").std() > 0.1 and (run / "forecast-0.5.png").exists()


def test_the_page_stands_alone_and_keeps_names_as_text(copy):
    run = shutil.move(copy.folder / "runs" / RUN, copy.folder / "runs" / "<i>$a^$&")
    rows = results(copy, run, "--sparse", 0.5, drawn=True)
    page, table = (run / "report.html").read_text(), pd.read_csv(run / "report.csv")
    page = page.replace(get_plotlyjs(), "")
    assert "<b>&lt;i&gt;$a^$&amp;</b>" in page and "<i>" not in page
    assert not re.findall('(?:src|href)="', page) and "from 50% of the points, the model" in page
    assert "<dt>fit.anchored.context</dt><dd>3</dd>" in page and "<dt>versions.jax</dt>" in page
    assert list(table.t_in) == pytest.approx([row["mse_t_in"] for row in rows.values()], rel=1e-5)
    markdown = (run / "report.md").read_text()
    assert markdown.count("\n|") == 2 + len(rows) and "t_in is the mean square error over leads from 0" in markdown
    model = rows["anchored", "test", 1]
    assert sum(model["channels"]["vorticity"]["spectra"]["error"]) == pytest.approx(model["mse_by_lead"][2])


@pytest.mark.usefixtures("undrawn")
def test_an_experiment_uses_the_runs_that_exist(copy, tiny):
    (copy.folder / "own.toml").write_text(
        f"""title = "Own"
        figures = ["t_in", "disorder", "parameters", "training_seconds", "forecast_milliseconds"]
        filmstrip = 0
        fit.seconds = 0
        cases = [{{ data.recipe = '{tiny}', scored_on = {{ recipe = '{tiny}', name = "same", generate.train = 0 }} }}]
        methods.ours.fit.model = "paper"
        """
    )
    assert "enfpde fit" not in copy("reproduce", copy.folder / "own.toml").stderr
    ours = pd.read_csv(copy.folder / "reports/quick/own/table.csv").set_index("method").loc["ours"]
    run = copy.folder / "runs/tiny-paper-translation-s0"
    assert ours.t_in == pytest.approx(results(copy, run)["paper", "test", 1]["mse_t_in"], rel=1e-5)
    weights = np.load(run / "weights.npz")
    assert ours.parameters == sum(weights[name].size for name in weights if re.match("model.(d|enc)(?!.*scales)", name))
    assert 0 <= ours.disorder <= 2 and ours.training_seconds > 0 and ours.forecast_milliseconds > 0
    assert (copy.folder / "reports/quick/own/tiny-paper-translation-s0 on same.html").exists()
    assert "t-SNE" in (copy.folder / "reports/quick/index.html").read_text()


def test_the_core_of_the_papers_model_forecasts_as_its_run_does_and_can_be_transformed(fitted):
    run, rng = enfpde.load("tiny-paper-translation-s0", workdir=fitted.folder), np.random.default_rng(0)
    readings = pd.DataFrame(rng.random((40, 2)) * 0.9, columns=["x", "y"]).eval("vorticity = sin(6.28 * x)")
    core, at, values = run.core, readings[["x", "y"]][:5], readings[["vorticity"]].to_numpy(np.float32)
    sensors, targets = core.sites(readings), core.sites(at)

    @jax.jit
    def forecast(values):
        return core.decode(core.advance(core.encode(sensors, values), 1.5), targets)

    np.testing.assert_allclose(forecast(values), run.forecast(readings, 1.5, at).vorticity.T, atol=1e-4)
    assert core.encode(sensors, values).contexts.shape == (4, 4)
    gappy = np.where(np.arange(40)[:, None] == 7, np.nan, values)
    slopes = jax.vmap(jax.grad(lambda values: forecast(values).sum()))(np.stack([values, gappy]))
    difference = (forecast(values + 0.02).sum() - forecast(values - 0.02).sum()) / 0.04
    assert slopes[0].sum() == pytest.approx(float(difference), rel=0.02) and abs(difference) > 0.01
    assert slopes[1, 7] == 0 and np.isfinite(slopes).all()


def test_the_baselines_figures_are_those_that_xarray_gives(fitted):
    rows = results(fitted, RUN)
    train, test = (xr.open_zarr(fitted.folder / "data/tiny.zarr", group=split).vorticity for split in ("train", "test"))
    for method, forecast in {
        "persistence": test[:, 0],
        "climatology": train[:, :3].mean(["trajectory", "time"]),
    }.items():
        expected = ((test - forecast) ** 2).mean(["trajectory", "x", "y"])
        np.testing.assert_allclose(rows[method, "test", 1]["mse_by_lead"], expected, rtol=1e-4)
    assert rows["anchored", "test", 1]["mse_t_in"] < rows["persistence", "test", 1]["mse_t_in"]


@pytest.mark.usefixtures("undrawn")
def test_every_run_is_scored_on_the_same_sparse_points(fitted):
    first, second = (results(fitted, f"tiny-{model}-translation-s0", "--sparse", 0.5) for model in MODELS)
    assert first["persistence", "test", 0.5]["mse_t0"] == second["persistence", "test", 0.5]["mse_t0"] > 0


@pytest.mark.usefixtures("undrawn")
def test_stages_say_what_they_took_and_that_they_are_done(fitted):
    assert "done already" in fitted("fit").stderr
    fitted("evaluate")
    outcome = fitted("evaluate")
    assert f"finished last: {RUN}" in outcome.stderr and "done already" in outcome.stderr
    assert "climatology" in outcome.stdout and "vorticity" in outcome.stdout
    assert "done: 6 train, 2 val, 2 test" in fitted("status").stdout and "done: evaluated" in fitted("status").stdout


def test_a_fit_that_gets_sigterm_resumes_to_the_same_bytes(copy):
    command, checkpoint = (
        ("fit", "--model=paper", "--name=cut"),
        copy.folder / "runs/cut/checkpoints/reconstruction.npz",
    )
    message = copy.kill_when(checkpoint.exists, *command, stop=signal.SIGTERM)
    assert "unfinished" in copy("evaluate", "cut", expect=2).stderr
    assert "Stopped by SIGTERM" in message and "reconstruction: resuming at step" in copy(*command).stderr
    resumed, whole = copy.contents("runs/cut"), copy.contents("runs/tiny-paper-translation-s0")
    assert json.loads(resumed.pop(Path("cost.json")))["seconds"] > 0
    assert len(resumed) == 6 and resumed.items() <= whole.items()


def test_the_test_split_has_no_say_in_a_fit(copy):
    shutil.rmtree(copy.folder / "data/tiny.zarr/test/vorticity/c")
    copy("fit", "tiny", "--name", "blind")
    (copy.folder / "runs/blind/cost.json").unlink()
    assert copy.contents("runs/blind").items() <= copy.contents(f"runs/{RUN}").items()
    assert "Trajectory 0 of the test split" in copy("evaluate", "blind", expect=2).stderr


@pytest.mark.usefixtures("undrawn")
def test_a_moved_run_scores_another_dataset_without_its_own(copy, tiny):
    finer = ["equation.resolution=24", "equation.frame_interval=0.5", "frames=9", "train=0", "val=0"]
    copy("generate", tiny, "--name", "finer", *(f"--set=generate.{key}" for key in finer))
    shutil.rmtree(copy.folder / "data/tiny.zarr")
    moved = shutil.move(copy.folder / "runs" / RUN, copy.folder / "elsewhere")
    rows = results(copy, moved, "--data", "finer")
    assert {split for _, split, _ in rows} == {"test"}
    assert all(row["horizon"] == 5 and row["mse_t_out"] > 0 for row in rows.values())


def test_a_dataset_that_changed_under_a_run_is_noticed(copy, tiny):
    copy("generate", tiny, "--set", "generate.train=7")
    assert "has changed" in copy("evaluate", RUN, expect=2).stderr
    assert "fingerprint.train" in copy("fit", expect=2).stderr


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("generate heat-plain", "Did you mean 'heat-plane'?"),
        ("generate heat-plane --set generate.problem=heat", "Unknown problem 'heat'"),
        ("generate heat-plane --preset fast", "Unknown preset"),
        ("generate heat-plane --solver mine", "Unknown solver"),
        ("generate convection --solver jax", "has no JAX solver"),
        ("generate heat-plane --scheduler pigeon://127.0.0.1:1", "No Dask scheduler answers"),
        ("fit --set fit.anchored.anchors=60000 --set fit.anchored.context=16", "fewer anchors"),
        ("fit --model fno --set fit.fno.modes=64 --set fit.fno.width=256", "may be"),
        ("fit --model paper --set fit.paper.joint.batch=4096 --set fit.paper.joint.points=4096", "batch × points"),
        ("generate heat-plane --set generate.equation.dt=1e-300", "Lengthen dt"),
        ("fit --name ..", "cannot name a run"),
        ("fit --process 0/2", "needs --coordinator"),
        ("fit --coordinator 127.0.0.1", "HOST:PORT"),
        ("fit --coordinator 127.0.0.1:1 --process 2/2", "I/N"),
        ("generate heat-plane --set generate.trian=3", "Did you mean 'train'?"),
        ("generate heat-plane --set generate.equation.td=3", "Unknown key 'td'"),
        ("generate heat-plane --set generate.equation.dt=0.3", "whole number of steps"),
        ("generate heat-plane --set generate.train=many", "generate.train = 'many'"),
        ("generate heat-plane --set generate.train", "SECTION.KEY=VALUE"),
        ("generate heat-plane --set generate.frames=1", "generate.frames"),
        ("generate heat-plane --set generate.pool=3", "must divide"),
        ("generate heat-plane --set generate.frames=99999 --set generate.equation.resolution=2048", "may hold"),
        ("generate heat-plane --set fit.seed=1", "no effect here"),
        ("generate heat-plane --seed -1", "generate.seed"),
        ("generate heat-plane --name ../outside", "cannot name a dataset"),
        ("fit tin", "Did you mean 'tiny'?"),
        ("fit --geometry sphere", "no dataset on the sphere"),
        ("fit --geometry cube", "Unknown geometry"),
        ("fit tiny --geometry sphere", "is on the torus"),
        ("fit --symmetry so3", "Choose from: translation, none"),
        ("fit --model dino --symmetry translation", "keeps no symmetry"),
        ("fit --set fit.dyno.code=3", "Did you mean 'dino'?"),
        ("reproduce heat-plain", "Did you mean 'heat-plane'?"),
        ("reproduce --preset fast", "Unknown preset"),
        ("fit --set fit.seconds=-1", "fit.seconds"),
        ("fit --model papr", "Did you mean 'paper'?"),
        ("fit --set fit.anchored.ode.widht=3", "Did you mean 'width'?"),
        ("fit --set fit.paper.latents=3", "no effect on the anchored model"),
        ("fit --set fit.anchored.context=5", "fit.anchored.context: it has 3, you asked for 5"),
        ("evaluate nothing", "Unknown run"),
        ("evaluate --sparse 0", "above 0"),
        ("evaluate --sparse nan", "finite"),
        ("evaluate --sparse 50", "For 50%, use 0.5"),
        ("evaluate --data nothing", "Unknown dataset"),
        ("run heat-plane --set fit.symmetry=axial", "The plane has no symmetry 'axial'"),
        ("run heat-plane --set generate.val=0", "needs val trajectories"),
        ("run heat-plane --set evaluate.sparse=[2]", "at most 1"),
        ("run missing.toml", "Cannot read the recipe"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(fitted, command, says):
    before = fitted.contents()
    outcome = fitted(*command.split(), expect=2)
    assert says in outcome.stderr and outcome.stderr.count("Error:") == 1 and not outcome.stdout
    assert fitted.contents() == before


@pytest.mark.parametrize(("command", "says"), [("fit", "enfpde generate"), ("evaluate", "enfpde fit")])
def test_an_empty_workspace_points_to_the_stage_before(cli, command, says):
    assert says in cli(command, expect=2).stderr
    assert not any(cli.folder.iterdir())
