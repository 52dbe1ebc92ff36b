"""The models that `fit --model` knows. Each is imported when it is asked for, so a command loads only its own."""

from pkgutil import resolve_name

from enfpde.models.base import ModelKind

MODELS = {
    "anchored": "anchored.forms:ANCHORED",
    "paper": "paper.training:PAPER",
    "dino": "dino.training:DINO",
    "fno": "fno.model:FNO",
    "gfno": "gfno.model:GFNO",
    "cnode": "cnode.model:CNODE",
    "transolver": "transolver.model:TRANSOLVER",
}


def kind_of(name: str) -> ModelKind:
    return resolve_name(f"enfpde.models.{MODELS[name]}")
