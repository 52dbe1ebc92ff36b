import json

import numpy as np
import xarray as xr

import enfpde


def test_a_network_gets_a_trial_where_dynamics_help_and_is_dropped_if_it_is_no_better(tmp_path, capfd):
    x, time = np.arange(16) / 16, np.arange(8.0)
    size, place, phase = np.random.default_rng(0).random((3, 40, 1, 1))
    standing = (1 + size) * np.sin(2 * np.pi * (x - place)) * np.cos(time[:, None] + 2 * np.pi * phase)
    waves = xr.Dataset({"u": (("trajectory", "time", "x"), standing)}, {"time": time, "x": x})
    enfpde.import_data(waves[{"trajectory": slice(36)}], "waves", workdir=tmp_path)
    brief = {"basis.steps": 0, "one_step.steps": 2, "multi_step.steps": 0, "lattice.use": False}
    model = enfpde.fit(settings={f"fit.anchored.{key}": value for key, value in brief.items()}, workdir=tmp_path)
    said = " ".join(capfd.readouterr().err.split())
    assert "Giving a network a short trial" in said
    assert json.loads((model.path / "run.json").read_text())["form"] == "linear"

    found = model.forecast(waves.isel(trajectory=-1, time=[0, 1, 2]), [3])
    np.testing.assert_allclose(found.u[0], standing[-1, 3], atol=0.05)
