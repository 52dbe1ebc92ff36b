import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enfpde.configuration.recipes import load_recipe, nest, parse_assignments
from enfpde.configuration.settings import flatten
from enfpde.messages.errors import InputError
from enfpde.stages.generate.plan import plan_generate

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


words = st.from_regex(r"[a-z][a-z0-9_]{0,5}", fullmatch=True)
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("ab =.,'\"é")


@given(st.lists(words, min_size=1, max_size=3), scalars | st.lists(scalars, max_size=3), st.sampled_from(["=", " = "]))
def test_a_value_comes_through_set_as_it_was_written(path, value, equals):
    key = ".".join(["fit", *path])
    assert repr(flatten(parse_overrides([key + equals + json.dumps(value)]))) == repr({key: value})


@given(st.sampled_from(["", "generate.", "generate.train=", "generate.equation", "generate.equation.dt="]), st.data())
def test_any_text_given_to_set_is_a_valid_plan_or_a_message(start, data):
    text = start + data.draw(st.text('019e.=-[]{}"\n ,_inf', max_size=8))
    with suppress(InputError):
        plan = plan_generate(load_recipe("heat-plane", "smoke", parse_overrides([text])))
        assert min(plan.counts.values()) >= 0 and plan.problem.dt > 0
