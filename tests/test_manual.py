"""The manual's examples, run as they are printed."""

import doctest
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.main import get_command

import enfpde
from enfpde import nn
from enfpde.cli import app

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
WITH_PRESETS = ("generate", "fit", "run", "reproduce")
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def follow(page, cli, heading="", preset=("--preset", "smoke")):
    """Write each block that the text gives a file name, and run the others. Returns what they print."""
    text, printed = (DOCS / page).read_text(encoding="utf-8"), ""
    for name, language, code in BLOCK.findall(text.split(f"## {heading}")[1].split("\n## ")[0] if heading else text):
        if name:
            (cli.folder / name).write_text(code, encoding="utf-8")
        elif language == "python":
            (cli.folder / "script.py").write_text(code, encoding="utf-8")
            printed += subprocess.check_output([sys.executable, "script.py"], text=True)
        else:
            for command, *arguments in commands_in(code):
                printed += cli(command, *arguments, *preset * (command in WITH_PRESETS)).stdout
    return printed


def run_example(documented, names):
    """Returns the names that it leaves, which the next may use."""
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, documented.__name__, None, None)
    failed, tried = doctest.DocTestRunner().run(example, clear_globs=False)
    assert tried and not failed, documented
    return example.globs


def commands_in(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines())
    return [words[words.index("enfpde") + 1 :] for words in lines if "enfpde" in words[:2]]


def report(cli, under="."):
    (path,) = cli.folder.glob(f"runs/*/{under}/report.json")
    return pd.DataFrame(list(pd.read_json(path).results)).query("split == 'test'").set_index("method")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for _, language, code in BLOCK.findall(text):
        for command, *arguments in commands_in(code) if language in ("sh", "bash") else []:
            get_command(app).commands[command].make_context(command, arguments)
    assert all((page.parent / picture).exists() for picture in re.findall('<img src="(.*?)"', text))
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        if heading:
            titles = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.usefixtures("optimising", "undrawn")
def test_heat_is_forecast_in_the_other_half_between_frames_and_on_a_finer_grid(shared_cli):
    printed = follow("commands.md", shared_cli, "What `evaluate`")
    errors, persistence = map(np.array, report(shared_cli, "reports/fine").mse_by_lead[["anchored", "persistence"]])
    trained_on = float(re.search(r"test +100% +anchored +(\S+)", printed)[1])
    assert trained_on < 0.02 * persistence.mean()
    assert np.all(errors[1::2] < 0.1 * persistence[1::2]) and errors[1::2].mean() < 1.5 * errors[::2].mean()


@pytest.mark.usefixtures("optimising", "undrawn")
def test_a_recipe_and_an_experiment_of_ones_own(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    follow("commands.md", cli, "Recipes")
    assert list(report(cli).observed["fno"]) == [1, 0.05]
    assert re.search("Width pays. +(not )?reproduced", follow("reproducing.md", cli, "An experiment"))


@pytest.mark.usefixtures("optimising")
def test_from_a_survey_to_a_map_with_an_elevation(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    assert follow("survey-to-map.md", cli).split() == ["map.nc", "map.png", "huts-temp.csv", "huts-temp.png"]
    found, grid = xr.load_dataset("map.nc"), xr.load_dataset("elevation.nc")
    errors = found.temp - (16 - 0.0065 * grid.elevation.interp_like(found) + np.sin(2 * found.lon))
    assert np.sqrt((errors**2).mean()) < 0.2 and found.temp_std.max() < 0.6
    assert pd.read_csv("huts-temp.csv").temp.diff()[1] == pytest.approx(-6.5, abs=0.3)
    assert len(list(cli.folder.glob("runs/*/run.json"))) == 1


@pytest.mark.usefixtures("optimising")
def test_filling_a_station_record(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    assert follow("filling-a-record.md", cli).split() == ["filled.csv", "filled.png"]
    filled, truth = pd.read_csv("filled.csv"), pd.read_csv("truth.csv")
    pd.testing.assert_frame_equal(filled[["station", "x", "y", "time"]], truth.drop(columns="temp"))
    errors = (filled.temp - truth.temp)[filled.temp_filled == 1]
    assert len(errors) > 100 and np.sqrt(np.mean(errors**2)) < 0.3
    assert np.mean(abs(errors) < 1.645 * filled.temp_std.dropna()) > 0.8


@pytest.mark.usefixtures("optimising")
def test_emulating_a_simulation(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    assert re.search("parameters +viscosity", follow("emulating.md", cli, preset=()))
    forecast, truth = xr.load_dataset("forecast.nc").u[-1], xr.load_dataset("new.nc").u
    assert np.mean((forecast.values - truth[-1].values) ** 2) < 0.01 * np.mean((truth[-1] - truth[0]) ** 2)


@pytest.mark.usefixtures("optimising", "undrawn")
def test_the_papers_symmetry_carries_over_to_the_other_half(cli):
    symmetric, plain = map(float, re.findall(r"test +100% +paper +(\S+)", follow("paper-tutorial.md", cli)))
    assert symmetric < 0.7 * plain


def test_from_netcdf_to_a_map(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    times = pd.date_range("2019-03-01", periods=120, freq="h")
    coordinates = {"time": times, "latitude": np.arange(58.0, 49, -1), "longitude": np.arange(-10.0, 3)}
    noise = np.random.default_rng(0).normal(size=(120, 9, 13))
    xr.DataArray(278 + noise, coordinates, name="t2m", attrs={"units": "K"}).to_netcdf("t2m.nc")
    follow("walk-through.md", cli)
    table = pd.read_csv("forecast.csv")
    assert list(table.name) == ["Leeds", "Cork"] * 3 and abs(table.t2m - 278).max() < 2
    assert table.t2m_std.between(0.7, 1.5).all()
    assert all(Path(f"forecast.{kind}").exists() for kind in ("png", "nc", "gif"))


@pytest.mark.usefixtures("optimising")
def test_the_stages_from_python(shared_cli, monkeypatch):
    monkeypatch.chdir(shared_cli.folder)
    errors = dict(re.findall(r"(\S+) +1.00 +(\S+)", follow("python.md", shared_cli, "Generate")))
    assert float(errors["anchored"]) < float(errors["climatology"])


def test_a_forecast_from_python(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    values = [float(line.split()[-4]) for line in follow("python.md", cli, "Import").splitlines()[-4:]]
    exact = np.sin(2 * np.pi * (np.array([0.3, 0.8]) - np.array([[0.5], [2]]) / 20))
    np.testing.assert_allclose(values, exact.ravel(), atol=0.1)
    weights = np.array(re.findall(r"[^\s\[\]]+", follow("python.md", cli, "The core")), float)
    sensors = np.sin(2 * np.pi * np.array([0.1, 0.3, 0.6]))
    assert weights @ sensors == pytest.approx(np.sin(2 * np.pi * (0.4 - 2 / 20)), abs=0.1)
    before, after = map(float, follow("python.md", cli, "An initial state").split())
    assert after < 0.02 * before

    exported = float(follow("python.md", cli, "Without enfpde"))
    assert exported == pytest.approx(np.sin(2 * np.pi * (0.4 - 2 / 20)), abs=0.1)


def test_five_noisy_sensors_recover_a_rods_conductivity(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    estimate, low, high = map(float, follow("inverse-problems.md", cli).split())
    assert estimate == pytest.approx(0.06, rel=0.05)
    assert 0.05 < low < 0.06 < high < 0.07


def test_the_examples_in_docstrings_run_and_the_manual_lists_every_argument(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    page, names = (DOCS / "python.md").read_text(encoding="utf-8"), {"enfpde": enfpde}
    methods = [each for name, each in vars(enfpde.Model).items() if name[0] != "_" and inspect.isfunction(each)]
    for function in [
        enfpde.import_data,
        enfpde.fit,
        enfpde.load,
        *methods,
        enfpde.evaluate,
        enfpde.generate,
        enfpde.interpolate,
        enfpde.fill,
    ]:
        (row,) = re.findall(rf"^\| `(?:Model\.)?{function.__name__}\(.*", page, re.MULTILINE)
        for name in inspect.signature(function).parameters.keys() - {"self", "workdir", "arguments", "keywords"}:
            assert re.search(rf"\b{name}\b", row) and re.search(rf"\b{name}[:`]", function.__doc__), name
        names = run_example(function, names)


def test_the_examples_of_all_other_public_names_run():
    names = {"enfpde": enfpde, "nn": nn, "np": np, "jax": jax, "key": jax.random.key(0)}
    first = ["geometry", "Constellation", "Pose", "Motion", "Geometry"]  # whose examples define what later ones use
    first += ["Sample", "Latents", "EquivariantField", "LatentOde"]
    for each in [*(getattr(nn, name) for name in dict.fromkeys([*first, *nn.__all__])), enfpde.Grid, enfpde.Problem]:
        names = run_example(each, names)


def test_the_demo_ends_with_its_report_and_its_log_feeds_an_hourly_job(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    done = cli("demo")
    page = Path(done.stdout.splitlines()[-1]).read_text(encoding="utf-8")
    assert "the model beats the best simple method up to" in page and len(page.encode()) < 1e7
    assert "t_in" not in re.sub("(?s)<script.*?</script>", "", page) + done.stdout
    assert "implausible" in done.stderr

    last = pd.read_csv("demo/stations.csv").time.max()
    follow("hourly.md", cli)
    assert list(pd.read_csv("rejected.csv").station) == [7] and Path("frost.png").exists()
    frost = xr.load_dataset("frost.nc")
    assert (
        frost.time[0] == pd.Timestamp(last) + pd.Timedelta("1h")
        and frost.t_below_0.min() < 0.1 < 0.9 < frost.t_below_0.max()
    )
    assert len(pd.read_csv("next.csv")) == 5


@pytest.mark.usefixtures("optimising")
def test_the_field_learns_a_signal_with_no_workspace_and_turns_with_its_poses(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    variance, error, turned = map(float, follow("modules.md", cli).split()[1::2])
    assert error < 0.01 * variance and turned == pytest.approx(error, rel=1e-2)
    assert [path.name for path in cli.folder.iterdir()] == ["script.py"]


@pytest.mark.usefixtures("optimising")
@pytest.mark.usefixtures("undrawn")
def test_a_pde_of_ones_own(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    follow("python.md", cli, "A PDE")
    errors = report(cli).mse_t_in
    assert errors["anchored"] < 0.7 * min(errors["persistence"], errors["climatology"])

    cli("generate", "drift.py", "--preset=smoke", "--name=bare", "--set=generate.equation.speed=0.3")
    bare, own = (xr.open_zarr(f"data/{name}.zarr", group="test", chunks=None).u for name in ("bare", "drift-smoke"))
    xr.testing.assert_equal(bare, own)
    (cli.folder / "drift.py").unlink()
    assert "Fitting" in cli("fit", "bare", "--preset=smoke", "--set=fit.anchored.network=false").stderr
