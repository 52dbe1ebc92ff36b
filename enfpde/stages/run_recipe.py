"""All three stages of a recipe, checked together before the first one starts."""

from enfpde.errors import InputError
from enfpde.recipes import Recipe
from enfpde.report.table import Row
from enfpde.stages.evaluate import EvaluateSettings, evaluate
from enfpde.stages.fit import fit, plan_fit
from enfpde.stages.generate import generate, plan_generate
from enfpde.stages.workspace import Workspace


def run_recipe(recipe: Recipe, workspace: Workspace) -> list[Row]:
    generation = plan_generate(recipe)
    fitting = plan_fit(recipe, generation.layout.grid, generation.problem.symmetry, generation.counts)
    evaluation = EvaluateSettings.parse(recipe.evaluate, "evaluate")
    if generation.counts["test"] == 0:
        raise InputError("generate.test is 0, which leaves nothing to evaluate. Ask for a test trajectory.")
    run = fit(fitting, generate(generation, workspace), workspace)
    return evaluate([run], evaluation, workspace)
