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


@pytest.mark.parametrize("preset", ["smoke", "quick", "timed", "best", "paper"])
@pytest.mark.parametrize("name", shipped_recipes())
def test_every_preset_is_valid_for_every_model(name, preset):
    for model in MODELS:
        recipe = load_recipe(name, preset, nest(parse_assignments([f"fit.model={model}"])))
        generation = plan_generate(recipe)
        plan = plan_fit(recipe, generation.layout, generation.problem.symmetry)
        assert plan.choices.model == model and generation.settings.problem in PROBLEMS


@pytest.mark.dedalus
def test_a_recipe_runs_in_the_ball(cli):
    cli("run", "convection", "--preset", "smoke")
    rows = report(cli)
    assert rows["anchored", "test", 1]["mse_t_in"] < rows["climatology", "test", 1]["mse_t_in"]
    assert rows["anchored", "test", 1]["equivariance_error"] < 1e-4
    train = xr.open_zarr(cli.folder / "data/convection-smoke.zarr", group="train")
    assert train.temperature.dims[2:] == ("lon", "lat", "r") and train.lon[0] == 0 and np.all(np.diff(train.lat) > 0)
