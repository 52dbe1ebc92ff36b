"""A request for a run, checked before any work starts."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

from pydantic import Field, model_validator

from enfpde.baselines import BASELINES
from enfpde.configuration.recipes import Recipe
from enfpde.configuration.settings import Seed, Settings, Tree, flatten, merge
from enfpde.data.store import Layout
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.symmetries import geometry_of
from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option
from enfpde.models.base import ModelKind
from enfpde.models.fitted_run import FittedRun
from enfpde.models.own.code import OwnModel
from enfpde.models.registry import MODELS, kind_in, kind_of
from enfpde.workspace.runs import Run


class Bound(Settings):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max.")
        return self


class FitSettings(Settings):
    model: str = "anchored"
    symmetry: str | None = None  # the dataset's, by default
    seed: Seed = 0
    seconds: float | None = Field(None, ge=0)  # to train for. With none or zero, the phases' steps count.
    all_data: bool = False  # whether it learns from test too
    anomalies: bool = False  # whether the model sees departures from the climate
    bounds: dict[str, Bound] = Field(default_factory=dict)


@dataclass(frozen=True)
class FitPlan:
    choices: FitSettings
    settings: Settings  # the model's
    geometry: AbstractGeometry
    earlier: FittedRun | None  # the run that it starts from
    kind: ModelKind
    own: OwnModel | None = None  # the user's code, if the model is theirs

    @property
    def record(self) -> Tree:
        unset = {name for name in ("seconds", "all_data") if not getattr(self.choices, name)}
        record = self.choices.model_dump(exclude_none=True, exclude=unset)
        record |= {"symmetry": self.geometry.symmetry, self.choices.model: self.settings.model_dump(mode="json")}
        if self.own is not None:
            record["code"] = self.own.digest
        if self.earlier is not None:
            record["init"] = hashlib.sha256(self.earlier.run.weights.read_bytes()).hexdigest()[:16]
        return record

    def run_name(self, dataset: str) -> str:
        name = f"{dataset}-{self.choices.model}-{self.geometry.symmetry}-s{self.choices.seed}"
        return f"{name}-all" if self.choices.all_data else name


def plan_fit(
    recipe: Recipe, layout: Layout, symmetry: str, init: Run | None = None, own: OwnModel | None = None
) -> FitPlan:
    """Check the settings of a fit. `layout` and `symmetry` are those of the dataset, which need not exist yet."""
    if own is not None and own.name in (*MODELS, *BASELINES, *FitSettings.model_fields, "code", "init"):
        raise InputError(f"The name {own.name} has a meaning in enfpde already. Give your model another.")
    if init is not None:
        init = Run(init.path, [own.code] if own else [])
        recipe = _inheriting(recipe, init)
    choices = FitSettings.parse({key: recipe.fit[key] for key in recipe.fit.keys() & FitSettings.model_fields}, "fit")
    kind = kind_of(choices.model, own)
    known = [*FitSettings.model_fields, *MODELS, choices.model]
    for key in recipe.fit.keys() - set(known):
        raise InputError(f"fit: {unknown('key', key, dict.fromkeys(known))}")
    for other in MODELS.keys() - {choices.model}:
        if other in recipe.overrides.get("fit", {}):
            raise InputError(
                f"{Option.SET} fit.{other}.… has no effect on the {choices.model} model. Choose the {other} model."
            )
    for field in choices.bounds.keys() - layout.fields.keys():
        raise InputError(f"fit.bounds: {unknown('field', field, layout.fields)}")
    if not kind.symmetric and choices.symmetry not in (None, "none"):
        raise InputError(f"The {choices.model} model keeps no symmetry. Leave out {Option.SYMMETRY}.")
    if lack := kind.lack(layout.grid):
        raise InputError(f"The {choices.model} model needs {lack}. Choose another.")
    settings = kind.settings.parse(recipe.fit.get(choices.model, {}), f"fit.{choices.model}")
    geometry = geometry_of(layout.grid, (choices.symmetry or symmetry) if kind.symmetric else "none")
    return FitPlan(choices, settings, geometry, None if init is None else FittedRun(init), kind, own)


def _inheriting(recipe: Recipe, init: Run) -> Recipe:
    """Return the recipe with all the settings that the earlier run's weights depend on."""
    stored = init.settings
    model = init.settings["model"]
    inherited = {key: stored[key] for key in ("model", "symmetry", "anomalies")}
    inherited[model] = {
        key: each for key, each in stored[model].items() if key in kind_in(init).architecture.model_fields
    }
    asked = flatten(recipe.overrides.get("fit", {}))
    for key, value in flatten(inherited).items():
        if asked.get(key, value) != value:
            raise InputError(f"{init.name} has fit.{key} = {value!r}, and a run that starts from it must keep that.")
    return replace(recipe, fit=merge(recipe.fit, inherited))
