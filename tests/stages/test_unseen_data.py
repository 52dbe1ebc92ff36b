"""Default fits of data that is drawn at random, and fits that know more or far less than usual."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import enfpde

DRAWN = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "drawn.py"))
QUICKLY = {"fit.anchored.form": "kriging"}


@pytest.mark.parametrize("seed", [1, 6], ids=["on a sphere", "skewed and uneven"])
def test_a_default_fit_comes_near_the_best_possible(seed, tmp_path):
    found = DRAWN["scores"](DRAWN["Problem"](seed), tmp_path, starts=16)
    assert DRAWN["passes"](found), found


def stations(frames, signal):
    """Return a table of twelve stations that read `signal(time)`, each with an offset and a noise of 0.1."""
    rng = np.random.default_rng(0)
    places = pd.DataFrame(10 * rng.random((12, 2)), columns=["x", "y"]).assign(offset=rng.normal(size=12))
    table = pd.merge(pd.DataFrame({"time": np.arange(frames)}), places, "cross")
    return table.assign(u=signal(table.time) + table.pop("offset") + rng.normal(0, 0.1, len(table)))


def test_two_cycles_a_trend_and_the_sensors_offsets_outlast_the_readings(cli):
    table = stations(330, lambda time: np.sin(2 * np.pi * time / 7) + np.cos(2 * np.pi * time / 30) + time / 100)
    table[table.time < 300].to_csv(cli.folder / "log.csv", index=False)
    cli("import", "{}/log.csv", "--name", "log", "--cycle", 7, "--cycle", 30)
    model = enfpde.fit(settings=QUICKLY, workdir=cli.folder)
    assert json.loads((model.path / "run.json").read_text())["form"] == "kriging"

    found = model.forecast(table[table.time == 299], leads=range(1, 31), at=table[["x", "y"]][:12])
    assert np.sqrt(np.mean((found.u.values.ravel() - table.u[table.time >= 300]) ** 2)) < 0.15


def test_a_length_and_a_noise_that_the_user_knows_are_kept(tmp_path):
    """All stations read the same wave, so a free fit would take one of them to know it everywhere."""
    table = stations(100, lambda time: 3 * np.sin(time**2))
    enfpde.import_data(table, "log", workdir=tmp_path)
    known = {"fit.anchored.length": 0.01, "fit.anchored.noise.u": 1.5}
    model = enfpde.fit(settings=QUICKLY | known, workdir=tmp_path)
    at = table[["x", "y"]][:12]
    low, high = (model.forecast(at[:1].assign(u=value), 0, at).isel(time=0) for value in (-1, 1))
    assert (high.u - low.u)[0] > 0.5 and abs(high.u - low.u)[1:].max() < 0.05
    assert 1.5 < low.u_std[0] < 1.5 * np.sqrt(2)

    with pytest.raises(enfpde.InputError, match="Unknown field 'v'"):
        enfpde.fit(name="misspelt", settings={"fit.anchored.noise.v": 1}, workdir=tmp_path)


def test_a_field_with_three_readings_is_refused_by_name(cli):
    table = stations(40, np.sin).assign(rare=lambda own: own.u.where(own.index.isin([3, 50, 100])))
    enfpde.import_data(table, "log", workdir=cli.folder)
    assert "rare" in cli("fit", expect=2).stderr
