"""Recipes: TOML files with a section per stage, and presets that adjust them."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from enfpde.configuration.settings import Tree, flatten, merge
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option

STAGES = ("generate", "fit", "evaluate")
DEFAULT_PRESET = "quick"
GENERAL, IMPORTED, SCATTERED = "_general", "_imported", "_scattered"  # shipped settings for data of no known problem
BASELINES = "_baselines"


@dataclass(frozen=True)
class Recipe:
    source: str  # a shipped name, or the absolute path of a TOML file or of a problem in Python
    preset: str
    overrides: Tree
    generate: Tree
    fit: Tree
    evaluate: Tree

    @property
    def dataset_name(self) -> str:
        name = self.generate["problem"].lower() if self.source == GENERAL else Path(self.source).stem
        return name if self.preset == DEFAULT_PRESET else f"{name}-{self.preset}"


def shipped_recipes() -> list[str]:
    return shipped_names("enfpde.pipelines", ".toml")


def shipped_problems() -> list[str]:
    return shipped_names("enfpde.generators", ".py")


def shipped_names(package: str, suffix: str) -> list[str]:
    names = (file.name for file in resources.files(package).iterdir())
    stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix) and name[0] not in "_.")
    return sorted(stem.replace("_", "-") for stem in stems)


def load_recipe(source: str, preset: str = DEFAULT_PRESET, overrides: Tree | None = None) -> Recipe:
    """Layer the recipe over the shipped recipe of its problem, or the general one if that has none."""
    if source.endswith((".toml", ".py")):
        source = str(Path(source).resolve())
    elif source not in (known := sorted({*shipped_recipes(), *shipped_problems()})):
        raise unknown("problem or recipe", source, known)
    written = source.endswith(".toml") or source in shipped_recipes()
    own = _read(source) if written else {"generate": {"problem": Path(source).name}}
    problem = own.get("generate", {}).get("problem")
    if not isinstance(problem, str):
        raise InputError(f'{source} names no problem. Add e.g. problem = "heat-plane" under [generate].')
    if not problem.endswith(".py") and problem not in shipped_problems():
        raise unknown("problem", problem, shipped_problems())
    return _over_shipped(source, own, problem, preset, overrides or {})


def portable(recipe: Recipe, workspace: Path) -> Tree:
    """Return what a dataset keeps of its recipe, so that `recall_recipe` works wherever the workspace is moved.

    A user's file is named from the workspace, and its folders are left out if it lies elsewhere. Its settings for `fit`
    are copied.
    """
    if not recipe.source.endswith(".toml"):
        return {"recipe": Path(recipe.source).name, "preset": recipe.preset}
    path = Path(recipe.source)
    own = _read(recipe.source)
    root = workspace.resolve()
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else f"…/{path.name}"
    presets = {preset: {"fit": tables.get("fit", {})} for preset, tables in own.get("presets", {}).items()}
    return {"recipe": name, "preset": recipe.preset, "recipe_copy": {"fit": own.get("fit", {}), "presets": presets}}


def recall_recipe(settings: Tree, workspace: Path, preset: str | None, overrides: Tree) -> tuple[Recipe, bool]:
    """Return the recipe of a dataset with these `settings`, and whether it was found.

    If not, the copy stands in for it.
    """
    source = settings["recipe"]
    preset = preset or settings["preset"]
    if source == GENERAL:  # its problem was a class
        return general_recipe(preset, overrides), True
    if not source.endswith(".toml"):
        return load_recipe(source, preset, overrides), True
    if (workspace / source).is_file():
        return load_recipe(str(workspace / source), preset, overrides), True
    problem = settings["generate"]["problem"]
    return _over_shipped(source, settings.get("recipe_copy", {}), problem, preset, overrides), False


def general_recipe(preset: str, overrides: Tree, imported: bool = False, scattered: bool = False) -> Recipe:
    names = [GENERAL, BASELINES] + [IMPORTED] * imported + [SCATTERED] * scattered
    return _merge_layers(GENERAL, list(map(_read, names)), preset, overrides)


def parse_assignments(assignments: Iterable[str]) -> Tree:
    """Parse `--set` arguments into dotted keys and their values."""
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (equals and text):
            raise InputError(f"{Option.SET} {assignment}: expected a dotted key and a value: SECTION.KEY=VALUE.")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text  # the shell strips the quotes from words
    return settings


def nest(settings: Mapping[str, Any], stages: Sequence[str] = STAGES) -> Tree:
    """Turn dotted keys into nested settings. Only keys that one of the `stages` reads are accepted."""
    overrides: Tree = {}
    for key, value in flatten(settings).items():
        stage, *path = key.split(".")
        if value == {} and not path:
            continue
        if not (path and all(path)):
            raise InputError(f"{Option.SET} {key}: expected a dotted key and a value: {stages[0]}.KEY=VALUE.")
        if stage not in STAGES:
            raise unknown("section", stage, stages)
        if stage not in stages:
            raise InputError(f"{Option.SET} {key} has no effect here. Give it to `enfpde {stage}` or `enfpde run`.")
        for part in reversed(path):
            value = {part: value}
        overrides = merge(overrides, {stage: value})
    return overrides


def stage_overrides(stage: str, settings: Mapping[str, Any] | None, **flags: Any) -> Tree:
    """Return one stage's nested settings, from dotted keys and the flags that were given."""
    given = {flag: value for flag, value in flags.items() if value is not None}
    return merge(nest(dict(settings or {}), [stage]), {stage: given})


def read_toml(file: Traversable) -> Tree:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {file} as UTF-8 TOML: {error}.") from None


def _over_shipped(source: str, own: Tree, problem: str, preset: str, overrides: Tree) -> Recipe:
    base = problem if problem in shipped_recipes() else GENERAL
    return _merge_layers(source, [_read(base), _read(BASELINES), *[own] * (source != base)], preset, overrides)


def _merge_layers(source: str, files: list[Tree], preset: str, overrides: Tree) -> Recipe:
    """Merge each file with its preset, and then the `overrides`."""
    presets = merge({DEFAULT_PRESET: {}}, *(file.get("presets", {}) for file in files))
    if preset not in presets:
        raise unknown("preset", preset, presets)
    sections = merge(*(layer for file in files for layer in (file, file.get("presets", {}).get(preset, {}))), overrides)
    return Recipe(source, preset, overrides, *(sections.get(stage, {}) for stage in STAGES))


def _read(source: str) -> Tree:
    own = source.endswith(".toml")
    recipe = read_toml(Path(source) if own else resources.files("enfpde.pipelines") / f"{source}.toml")
    _check_tables(recipe, source, [*STAGES, "presets"])
    presets = recipe.get("presets", {})
    _check_tables(presets, source, list(presets))
    for preset in presets.values():
        _check_tables(preset, source, STAGES)
    return recipe


def _check_tables(tables: Tree, source: str, allowed: Sequence[str]) -> None:
    for name, table in tables.items():
        if name not in allowed:
            raise InputError(f"{source}: {unknown('section', name, allowed)}")
        if not isinstance(table, dict):
            raise InputError(f"{source}: '{name}' must be a table in square brackets, not a value.")
