import pytest

from enfpde.errors import InputError
from enfpde.recipes import load_recipe, nest, parse_assignments

RECIPE = '# Mine\n[generate]\nproblem = "heat-plane"\ntrain = 3\n\n[presets.smoke.generate]\nval = 1\n'


def parse_overrides(assignments):
    return nest(parse_assignments(assignments))


@pytest.mark.parametrize("text", [RECIPE, "\ufeff" + RECIPE.replace("\n", "\r\n")], ids=["clean", "notepad"])
def test_a_recipe_builds_on_its_problem_and_overrides_come_last(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    recipe = load_recipe(str(path), "smoke", parse_overrides(["generate.test = 7"]))
    shipped = load_recipe("heat-plane", "smoke")
    assert recipe.generate == shipped.generate | {"train": 3, "val": 1, "test": 7}
    assert recipe.fit == shipped.fit and recipe.dataset_name == "mine-smoke"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "names no problem"),
        ("[generate", "as UTF-8 TOML"),
        ("[Generate]", "Did you mean 'generate'"),
        ("fit = 3", "must be a table"),
        ('[generate]\nproblem = "heat"', "Unknown problem"),
        (RECIPE + "[presets.smoke.fitt]", "Did you mean 'fit'"),
    ],
)
def test_a_faulty_recipe_names_its_fault(tmp_path, text, says):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=says):
        load_recipe(str(tmp_path / "mine.toml"))


def test_set_reads_toml_values_and_bare_words():
    assert parse_overrides(["fit.a.b=1e-3", "fit.a.c=so3", "evaluate.sparse=[0.5, 0.1]", "fit.a.b=2"]) == {
        "fit": {"a": {"b": 2, "c": "so3"}},
        "evaluate": {"sparse": [0.5, 0.1]},
    }
