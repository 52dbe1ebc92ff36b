"""The manual's examples, run as they are printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

pytestmark = pytest.mark.optimised

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def follow(page, cli, heading=""):
    """Write each block that the text gives a file name, and run the others. Returns what they print."""
    text, printed = (DOCS / page).read_text(encoding="utf-8"), ""
    for name, language, code in BLOCK.findall(text.split(f"## {heading}")[1].split("\n## ")[0] if heading else text):
        if name:
            (cli.folder / name).write_text(code, encoding="utf-8")
        elif language == "python":
            (cli.folder / "script.py").write_text(code, encoding="utf-8")
            printed += subprocess.check_output([sys.executable, "script.py"], text=True)
        else:
            for _, command, *arguments in map(shlex.split, code.splitlines()):
                printed += cli(command, *arguments, *["--preset", "smoke"] * (command == "fit")).stdout
    return printed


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


def test_the_stages_from_python(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    errors = dict(re.findall(r"(\S+) +1.00 +(\S+)", follow("python.md", cli, "Generate")))
    assert float(errors["anchored"]) < float(errors["climatology"])


def test_a_forecast_from_python(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    values = [float(line.split()[-4]) for line in follow("python.md", cli, "Import").splitlines()[-4:]]
    exact = np.sin(2 * np.pi * (np.array([0.3, 0.8]) - np.array([[0.5], [2]]) / 20))
    np.testing.assert_allclose(values, exact.ravel(), atol=0.1)


def test_a_pde_of_ones_own(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    follow("python.md", cli, "A PDE")
    (report,) = cli.folder.glob("runs/*/report.json")
    errors = pd.DataFrame(list(pd.read_json(report).results)).query("split == 'test'").set_index("method").mse_t_in
    assert errors["anchored"] < 0.7 * min(errors["persistence"], errors["climatology"])
