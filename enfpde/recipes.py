"""Recipes: TOML files with a section per stage, and presets that adjust them."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from enfpde.errors import InputError, unknown
from enfpde.settings import Tree, merge

STAGES = ("generate", "fit", "evaluate")
DEFAULT_PRESET = "quick"


@dataclass(frozen=True)
class Recipe:
    source: str  # a shipped name, or the absolute path of a TOML file
    preset: str
    overrides: Tree
    generate: Tree
    fit: Tree
    evaluate: Tree

    @property
    def dataset_name(self) -> str:
        name = Path(self.source).stem
        return name if self.preset == DEFAULT_PRESET else f"{name}-{self.preset}"


def shipped_recipes() -> list[str]:
    files = resources.files("enfpde.pipelines").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def load_recipe(source: str, preset: str = DEFAULT_PRESET, overrides: Tree | None = None) -> Recipe:
    """Layer the recipe over the shipped recipe of its problem, each with its preset, then `overrides`."""
    if source.endswith(".toml"):
        source = str(Path(source).resolve())
    files = [_read(source)]
    problem = files[0].get("generate", {}).get("problem")
    if not isinstance(problem, str):
        raise InputError(f'{source} names no problem. Add e.g. problem = "heat-plane" under [generate].')
    if problem != source:
        files.insert(0, _read(problem))

    presets = merge({DEFAULT_PRESET: {}}, *(file.get("presets", {}) for file in files))
    if preset not in presets:
        raise unknown("preset", preset, presets)
    layers = [layer for file in files for layer in (file, file.get("presets", {}).get(preset, {}))]
    sections = merge(*layers, overrides or {})
    return Recipe(source, preset, overrides or {}, *(sections.get(stage, {}) for stage in STAGES))


def parse_overrides(assignments: Iterable[str], stages: Sequence[str] = STAGES) -> Tree:
    """Turn `--set` arguments into nested settings. Only keys that one of `stages` reads are accepted."""
    overrides: Tree = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        stage, *path = key.split(".")
        if not (equals and text and path and all(path)):
            raise InputError(f"--set {assignment}: expected a dotted key and a value: {stages[0]}.KEY=VALUE.")
        if stage not in STAGES:
            raise unknown("section", stage, stages)
        if stage not in stages:
            raise InputError(f"--set {key} has no effect here. Give it to `enfpde {stage}` or `enfpde run`.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text  # the shell strips the quotes from words
        for part in reversed(path):
            value = {part: value}
        overrides = merge(overrides, {stage: value})
    return overrides


def _read(source: str) -> Tree:
    own = source.endswith(".toml")
    if not own and source not in shipped_recipes():
        raise unknown("problem or recipe", source, shipped_recipes())
    file = Path(source) if own else resources.files("enfpde.pipelines") / f"{source}.toml"
    try:
        recipe = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {source} as UTF-8 TOML: {error}.") from None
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
