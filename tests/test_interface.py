"""The names, flags and settings that the manual shows keep working. Any other may change freely."""

import inspect
import re
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

import enfpde
from enfpde import nn
from enfpde.cli import app
from enfpde.configuration.recipes import shipped_problems
from enfpde.data.problem import load_problem
from enfpde.experiments.recipe import Experiment
from enfpde.models.registry import MODELS, kind_of
from enfpde.stages.evaluate import EvaluateSettings
from enfpde.stages.fit.plan import FitSettings
from enfpde.stages.generate.plan import GenerateSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
PINNED = Path(__file__).with_name("interface.txt")


def arguments(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" * (each.kind != each.KEYWORD_ONLY)
        yield f"{name}({each.name}{f'={each.default!r}' * (each.default is not each.empty)}){position}"


def flags(name, command):
    for each in command.params:
        default = "required" if each.required else f"default {each.default}"
        spelling = "/".join(each.secondary_opts or each.opts)
        yield f"{name} {spelling}{'...' * (each.multiple or each.nargs < 0)}, {default}"
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {child}", subcommand)


def keys(section, settings):
    for key, field in settings.model_fields.items():
        nested = inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel)
        yield from keys(f"{section}.{key}", field.annotation) if nested else [f"{section}.{key}"]


def interface():
    yield from (f"enfpde.{name}" for name in enfpde.__all__)
    yield from (f"enfpde.nn.{name}" for name in nn.__all__)
    for name in ("geometry", "EquivariantField", "MetaEncoder", "LatentOde"):
        yield from arguments(f"enfpde.nn.{name}", getattr(nn, name))
    for name in ("evaluate", "fill", "fit", "generate", "import_data", "interpolate", "load", "Grid"):
        yield from arguments(f"enfpde.{name}", getattr(enfpde, name))
    for name in ("grid", "sample", "draw_parameters", "solve", "times"):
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
    sections |= {f"fit.{name}": kind_of(name).settings for name in MODELS}
    sections |= {f"{name}: generate.equation": type(load_problem(name, {})) for name in shipped_problems()}
    for section, settings in sections.items():
        yield from keys(section, settings)


def is_shown(line):
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    name = re.findall(r"[\w-]+", re.split(r"[=,]| at \d", line)[0])[-1]
    return name != "self" and re.search(rf"(?<![\w-]){name}(?![\w-])", manual, re.IGNORECASE)


def test_what_the_manual_shows_is_pinned_and_still_there():
    pinned, found = set(PINNED.read_text(encoding="utf-8").splitlines()), set(filter(is_shown, interface()))
    assert not pinned - found, "Programs that follow the manual rely on these. CHANGELOG.md must give the upgrade step."
    assert not found - pinned, "The manual shows these. Add them to interface.txt."
