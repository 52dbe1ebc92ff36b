"""The shipped recipes."""

import pytest

from enfpde.configuration.recipes import load_recipe, nest, parse_assignments, shipped_recipes
from enfpde.messages.errors import InputError
from enfpde.models.registry import MODELS
from enfpde.stages.fit.plan import plan_fit
from enfpde.stages.generate.plan import plan_generate

PROBLEMS = ["heat-plane", "navier-stokes", "heat-sphere", "shallow-water", "convection"]


@pytest.mark.parametrize("preset", ["smoke", "quick", "timed", "best", "paper"])
@pytest.mark.parametrize("name", shipped_recipes())
def test_every_preset_is_valid_for_every_model(name, preset):
    for model in MODELS:
        recipe = load_recipe(name, preset, nest(parse_assignments([f"fit.model={model}"])))
        generation = plan_generate(recipe)
        if model == "gfno" and generation.layout.grid.geometry in ("sphere", "ball"):
            with pytest.raises(InputError, match="needs a square grid"):
                plan_fit(recipe, generation.layout, generation.problem.symmetry)
            continue
        plan = plan_fit(recipe, generation.layout, generation.problem.symmetry)
        assert plan.choices.model == model and generation.settings.problem in PROBLEMS
