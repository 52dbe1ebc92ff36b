"""What an experiment's TOML file holds. docs/reproducing.md describes it."""

from importlib import resources
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from enfpde.configuration.recipes import DEFAULT_PRESET, read_toml, shipped_names
from enfpde.configuration.settings import Seed, Settings, Tree, merge
from enfpde.messages.errors import InputError, unknown
from enfpde.stages.evaluate import EvaluateSettings

PRESETS = ("smoke", DEFAULT_PRESET, "paper")
SHARED_KEYS = ("fit", "cases", "methods")  # that `runs_of` takes from another experiment
FOLDER = resources.files("enfpde.pipelines") / "experiments"

Figure = Literal[
    "t0",
    "t_in",
    "t_out",
    "step_mse",
    "step_nmse",
    "disorder",
    "parameters",
    "training_seconds",
    "training_megabytes",
    "encoding_milliseconds",
    "forecast_milliseconds",
]


class Data(Settings):
    recipe: str | None = None
    name: str | None = None  # the recipe's by default
    generate: Tree = Field(default_factory=dict)
    cfdbench: str | None = None  # one of its problems

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.recipe is None) == (self.cfdbench is None):
            raise ValueError("Give either a recipe or a cfdbench problem.")
        return self


class ExperimentCase(Settings):
    label: str = ""
    data: Data
    scored_on: Data | None = None


class Method(Settings):
    fit: Tree
    tag: str = ""  # sets its runs' names apart from those of the same model and symmetry
    cases: tuple[str, ...] | None = None  # all by default


class TableRows(Settings):
    """Rows of an experiment's table."""

    method: str
    case: str = ""
    split: str = "test"
    observed: float = 1.0


class Published(TableRows):
    t_in: float | None = None
    t_out: float | None = None


class Claim(Settings):
    """It holds if, in every field, the figure `of` a method is below `times` that of another, or below a number."""

    text: str
    figure: Figure = "t_in"
    of: TableRows
    below: TableRows | float
    times: float = Field(1.0, gt=0)
    published: str = ""
    cause: str = ""  # shown if it does not hold: whether our budget or the claim is the likelier one, and why


class Experiment(EvaluateSettings):
    title: str
    about: str = ""
    rank: int = 100  # its place in the index
    seeds: tuple[Seed, ...] = Field((0,), min_length=1)
    splits: tuple[Literal["train", "test"], ...] = ("test",)
    figures: tuple[Figure, ...] = Field(("t_in", "t_out", "training_seconds"), min_length=1)
    varies: str = "case"  # the heading over the cases' labels
    filmstrip: int = Field(5, ge=0, le=16)  # frames; with none, there are no pictures of errors either
    fit: Tree = Field(default_factory=dict)  # for all methods
    cases: tuple[ExperimentCase, ...] = Field(min_length=1)
    methods: dict[str, Method] = Field(min_length=1)
    compared: tuple[str, ...] | None = None  # all methods by default
    published: tuple[Published, ...] = ()
    claims: tuple[Claim, ...] = ()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        for label in set(self.compared or ()) - self.methods.keys():
            raise ValueError(str(unknown("method", label, self.methods)))
        if "test" not in self.splits:
            raise ValueError('splits must include "test".')
        if len({case.label for case in self.cases}) < len(self.cases):
            raise ValueError("Each case needs a label of its own.")
        return self

    def methods_on(self, case: ExperimentCase) -> dict[str, Method]:
        chosen = {label: self.methods[label] for label in self.compared or self.methods}
        return {label: method for label, method in chosen.items() if case.label in (method.cases or [case.label])}


def shipped_experiments() -> list[str]:
    return sorted(shipped_names("enfpde.pipelines.experiments", ".toml"), key=lambda name: _read(name)["rank"])


def load_experiment(source: str, preset: str = DEFAULT_PRESET) -> Experiment:
    """Read an experiment. `source` is a shipped name, or the path of a TOML file."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    own = _at_preset(source, preset)
    lender = _at_preset(str(own.pop("runs_of")), preset) if "runs_of" in own else {}
    return Experiment.parse(merge({key: lender[key] for key in SHARED_KEYS if key in lender}, own), Path(source).stem)


def _at_preset(source: str, preset: str) -> Tree:
    if not source.endswith(".toml") and source not in shipped_experiments():
        raise unknown("experiment", source, shipped_experiments())
    file = _read(source)
    presets = file.pop("presets", {})
    if not isinstance(presets, dict) or not all(key in PRESETS and isinstance(presets[key], dict) for key in presets):
        raise InputError(f"{source}: the tables under [presets] may be named {', '.join(PRESETS)}.")
    return merge(file, presets.get(preset, {}))


def _read(source: str) -> Tree:
    return read_toml(Path(source) if source.endswith(".toml") else FOLDER / f"{source}.toml")
