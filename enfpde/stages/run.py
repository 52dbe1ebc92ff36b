"""All three stages of a recipe, checked together before the first one starts."""

from enfpde.configuration.recipes import Recipe
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.report.table import Row
from enfpde.stages.evaluate import EvaluateSettings, evaluate
from enfpde.stages.fit import fit
from enfpde.stages.fit.plan import plan_fit
from enfpde.stages.generate import generate
from enfpde.stages.generate.plan import plan_generate
from enfpde.workspace.shelves import Workspace


def run_recipe(recipe: Recipe, workspace: Workspace) -> list[Row]:
    generation = plan_generate(recipe)
    fitting = plan_fit(recipe, generation.layout, generation.problem.symmetry)
    evaluation = EvaluateSettings.parse(recipe.evaluate, "evaluate")
    for split, count in generation.counts.items():
        if count == 0:
            raise InputError(
                f"A run needs {split} trajectories. Ask for some with {Option.SET.pair(f'generate.{split}', 'N')}."
            )
    run = fit(fitting, generate(generation, workspace), workspace)
    return evaluate([run], evaluation, workspace)
