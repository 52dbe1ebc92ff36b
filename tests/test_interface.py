"""What is released keeps working. A line of interface.txt is never changed or removed; a new name adds one."""

import inspect
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

import enfpde
from enfpde.cli import app
from enfpde.experiments.recipe import Experiment
from enfpde.models.registry import MODELS
from enfpde.problem import load_problem
from enfpde.recipes import shipped_problems
from enfpde.stages.evaluate import EvaluateSettings
from enfpde.stages.fit.plan import FitSettings
from enfpde.stages.generate.plan import GenerateSettings

PINNED = Path(__file__).with_name("interface.txt")


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" * (each.kind != each.KEYWORD_ONLY)
        yield f"{name}({each.name}{f'={each.default!r}' * (each.default is not each.empty)}){position}"


def flags(name, command):
    for each in command.params:
        default = "required" if each.required else f"default {each.default}"
        yield f"{name} {'/'.join(each.opts)}{'...' * (each.multiple or each.nargs < 0)}, {default}"
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {child}", subcommand)


def keys(section, settings):
    for key, field in settings.model_fields.items():
        nested = inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel)
        yield from keys(f"{section}.{key}", field.annotation) if nested else [f"{section}.{key}"]


def interface():
    yield from (f"enfpde.{name}" for name in enfpde.__all__)
    for name in ("evaluate", "fit", "generate", "import_data", "load", "Grid"):
        yield from arguments(f"enfpde.{name}", getattr(enfpde, name))
    for name in ("grid", "sample", "solve", "times"):
        yield from arguments(f"enfpde.Problem.{name}", getattr(enfpde.Problem, name))
    yield from (f"enfpde.Model.{name}" for name in vars(enfpde.Model) if name[0] != "_")
    yield from arguments("enfpde.Model.forecast", enfpde.Model.forecast)
    yield from flags("enfpde", get_command(app))

    sections = {
        "generate": GenerateSettings,
        "fit": FitSettings,
        "evaluate": EvaluateSettings,
        "experiment": Experiment,
    }
    sections |= {f"fit.{name}": kind.settings for name, kind in MODELS.items()}
    sections |= {f"{name}: generate.equation": type(load_problem(name, {})) for name in shipped_problems()}
    for section, settings in sections.items():
        yield from keys(section, settings)


def test_the_names_flags_and_settings_are_those_that_are_pinned():
    pinned, found = set(PINNED.read_text(encoding="utf-8").splitlines()), set(interface())
    assert not pinned - found, "Released programs may rely on these."
    assert not found - pinned, "Add these to interface.txt, if they are meant to last."
