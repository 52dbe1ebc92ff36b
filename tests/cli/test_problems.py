"""The shipped recipes, on real solver output."""

import json

import numpy as np
import pytest
import xarray as xr

from enfpde.recipes import load_recipe, nest, parse_assignments, shipped_recipes
from enfpde.stages.fit_plan import plan_fit
from enfpde.stages.generate_plan import plan_generate
from enfpde.stages.models import MODELS

pytestmark = pytest.mark.optimised

PROBLEMS = ["heat-plane", "navier-stokes", "heat-sphere", "shallow-water", "convection"]


def report(cli):
    (path,) = cli.folder.glob("runs/*/report.json")
    return {(row["method"], row["split"], row["observed"]): row for row in json.loads(path.read_text())["results"]}


@pytest.mark.parametrize("preset", ["smoke", "quick", "paper"])
@pytest.mark.parametrize("name", shipped_recipes())
def test_every_preset_is_valid_for_every_model(name, preset):
    for model in MODELS:
        recipe = load_recipe(name, preset, nest(parse_assignments([f"fit.model={model}"])))
        generation = plan_generate(recipe)
        plan = plan_fit(recipe, generation.layout, generation.problem.symmetry)
        assert plan.choices.model == model and generation.settings.problem in PROBLEMS


@pytest.mark.dedalus
def test_the_three_commands_of_the_readme(cli):
    cli("generate", "shallow-water", "--preset", "smoke")
    cli("fit", "--geometry", "sphere")
    table = cli("evaluate", "--sparse", 0.5).stdout
    assert "shallow-water-smoke-anchored-axial-s0" in table and "vorticity" in table and "height" in table
    rows = report(cli)
    assert rows["anchored", "test", 0.5]["relative_t_in"] < rows["persistence", "test", 0.5]["relative_t_in"]
    train = xr.open_zarr(cli.folder / "data/shallow-water-smoke.zarr", group="train")
    assert train.height.dims[2:] == ("lon", "lat") and train.lon[0] == 0 and np.all(np.diff(train.lat) > 0)


@pytest.mark.dedalus
def test_a_recipe_runs_in_the_ball(cli):
    cli("run", "convection", "--preset", "smoke")
    rows = report(cli)
    assert rows["anchored", "test", 1]["mse_t_in"] < rows["climatology", "test", 1]["mse_t_in"]
    assert rows["anchored", "test", 1]["equivariance_error"] < 1e-4


def test_heat_is_forecast_in_the_other_half_between_frames_and_on_a_finer_grid(cli):
    cli("run", "heat-plane", "--preset", "smoke")
    trained_on = report(cli)["anchored", "test", 1]
    finer = ["equation.resolution=64", "equation.frame_interval=0.25", "frames=19", "train=0", "val=0"]
    cli("generate", "heat-plane", "--preset", "smoke", "--name", "finer", *(f"--set=generate.{key}" for key in finer))
    cli("evaluate", "--data", "finer")
    errors, persistence = (
        np.array(report(cli)[name, "test", 1]["mse_by_lead"]) for name in ("anchored", "persistence")
    )
    assert trained_on["mse_t_in"] < 0.02 * persistence.mean()
    assert np.all(errors[1::2] < 0.1 * persistence[1::2]) and errors[1::2].mean() < 1.5 * errors[::2].mean()
