"""The models that `fit --model` knows. Each is imported when it is asked for, so a command loads only its own."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from enfpde.messages.errors import InputError, unknown
from enfpde.messages.options import Option
from enfpde.models.base import ModelKind
from enfpde.models.own.code import OwnModel
from enfpde.workspace.runs import Run

ENTRY_POINTS = "enfpde.models"  # the group under which an installed package offers a model
MODELS = {
    "anchored": "anchored.forms:ANCHORED",
    "paper": "paper.training:PAPER",
    "dino": "dino.training:DINO",
    "fno": "fno.model:FNO",
    "gfno": "gfno.model:GFNO",
    "cnode": "cnode.model:CNODE",
    "transolver": "transolver.model:TRANSOLVER",
}


def kind_of(name: str, own: OwnModel | None = None) -> ModelKind:
    """Return the user's `own` model, or else the shipped or installed one of that name."""
    if own is None and name in MODELS:
        return resolve_name(f"enfpde.models.{MODELS[name]}")
    from enfpde.models.own.model import own_kind

    if own is not None:
        return own_kind(own.network)
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise unknown("model", name, [*MODELS, *installed.names])
    return own_kind(installed[name].load())


def kind_in(run: Run) -> ModelKind:
    """Return a run's model. If that is the user's own, its code must be among that which the run was opened with."""
    name = run.settings["model"]
    if "code" not in run.settings:
        return kind_of(name)
    given = [OwnModel(code) for code in run.given_code]
    for own in given:
        if own.digest == run.settings["code"]:
            return kind_of(name, own)
    if any(own.name == name for own in given):
        raise InputError(f"The code of {name} has changed since {run.name} was fitted. Restore it, or fit again.")
    raise InputError(
        f"{run.name} is of your own model {name}, and a run holds no code. "
        f"Give that model again, as in {Option.MODEL.given(name + '.py')}."
    )
