import re
from pathlib import Path

import pytest

from enfpde.configuration.recipes import general_recipe, load_recipe
from enfpde.configuration.settings import merge
from enfpde.experiments.recipe import PRESETS, TableRows, load_experiment, shipped_experiments
from enfpde.messages.errors import InputError
from enfpde.models.registry import kind_of


def test_the_makefile_names_every_experiment():
    makefile = (Path(__file__).parents[2] / "Makefile").read_text()
    assert re.search("EXPERIMENTS := (.*)", makefile)[1].split() == shipped_experiments()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", shipped_experiments())
def test_every_run_of_an_experiment_has_valid_settings(name, preset):
    experiment = load_experiment(name, preset)
    for case in experiment.cases:
        for method in experiment.methods_on(case).values():
            overrides, fit_preset = {"fit": merge(experiment.fit, method.fit)}, preset.replace("quick", "timed")
            recipe = case.data.recipe
            fit = (load_recipe(recipe, fit_preset, overrides) if recipe else general_recipe(fit_preset, overrides)).fit
            settings = kind_of(fit["model"]).settings.parse(fit.get(fit["model"], {}), "fit")
            if fit["model"] == "paper" and preset == "paper":
                assert settings.joint.steps > 0 == settings.one_step.steps == settings.multi_step.steps
                assert settings.reconstruction.optimiser == "adam" and settings.encoder.steps == 3
                assert not settings.decoder.adaptive and not settings.encoder.quadrature


@pytest.mark.parametrize("name", shipped_experiments())
def test_claims_and_published_figures_name_rows_that_exist(name):
    experiment = load_experiment(name)
    rows = {(case.label, label) for case in experiment.cases for label in experiment.methods_on(case)}
    sides = [side for claim in experiment.claims for side in (claim.of, claim.below) if isinstance(side, TableRows)]
    for side in [*sides, *experiment.published]:
        assert (side.case, side.method.removesuffix("-zero-filled")) in rows
        assert side.observed in experiment.fractions and side.split in experiment.splits


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('runs_of = "heat"', "Unknown experiment 'heat'"),
        ('runs_of = "heat-plane"', "title is not set"),
        ('runs_of = "heat-plane"\ntitle = "A"\nseed = [1]', "Did you mean 'seeds'"),
        ('runs_of = "heat-plane"\ntitle = "A"\ncompared = ["dyno"]', "Did you mean 'dino'"),
        ('runs_of = "heat-plane"\ntitle = "A"\ncases = [{ data = {} }]', "either a recipe or"),
        ("[presets.fast]", "may be named smoke, quick, paper"),
    ],
)
def test_a_faulty_experiment_names_its_fault(tmp_path, text, says):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=says):
        load_experiment(str(tmp_path / "mine.toml"))
