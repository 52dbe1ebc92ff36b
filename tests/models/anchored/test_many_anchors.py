"""A model too large for dense matrices, from fit to forecast."""

import json

import pytest
import xarray as xr

import enfpde

pytestmark = [pytest.mark.optimised, pytest.mark.usefixtures("undrawn")]


def test_a_local_model_beats_the_baselines_and_uses_earlier_readings(cli, tiny):
    cli("generate", tiny, "--set", "generate.equation.resolution=48", "--set", "generate.equation.dt=0.1")
    settings = ["anchors=289", "context=2", "placements=1", "one_step.steps=72", "one_step.batch=2"]
    cli("fit", "--name", "local", *(f"--set=fit.anchored.{key}" for key in settings))
    rows = json.loads(cli("evaluate", "--sparse", 0.2, "--json").stdout)["results"]
    test = {(row["method"], row["observed"]): row for row in rows if row["split"] == "test"}
    for seen in (1, 0.2):
        assert test["anchored", seen]["mse_t_in"] < 0.5 * test["persistence", seen]["mse_t_in"]
        assert test["anchored", seen]["equivariance_error"] < 3e-3  # ties among the nearest readings are broken

    truth = xr.open_zarr(cli.folder / "data/tiny.zarr", group="test", chunks=None).isel(trajectory=0, time=[0, 1])
    table, model = truth.to_dataframe().reset_index(), enfpde.load("local", workdir=cli.folder)
    readings = table[(table.time == table.time.min()) | (table.x < 0.5)]
    first, last = (readings[readings.time == time] for time in truth.time.values)
    forecasts = model.forecast(readings, 1), model.forecast(first, 1), model.forecast(last, 0)
    together, *alone = (float(((each.vorticity[0] - truth.vorticity[1]) ** 2).mean()) for each in forecasts)
    assert together < 0.6 * min(alone)
