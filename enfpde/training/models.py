"""The models that `fit --model` knows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from enfpde.geometry.base import AbstractGeometry
from enfpde.model.anchored.architecture import AnchoredArchitecture
from enfpde.model.base import AbstractModel, Sizes
from enfpde.model.paper.model import PaperArchitecture
from enfpde.settings import Settings
from enfpde.training import paper
from enfpde.training.anchored import train_anchored_model
from enfpde.training.anchored.settings import AnchoredSettings
from enfpde.training.data import TrainingData
from enfpde.training.loop import Trainer


class ModelKind(NamedTuple):
    settings: type[Settings]
    architecture: type[Settings]  # the settings that weights depend on
    train: Callable[[Any, TrainingData, Trainer, Any], AbstractModel]  # from scratch, or from an earlier model
    empty: Callable[[Any, AbstractGeometry, Sizes], AbstractModel]  # the structure that weights are loaded into


MODELS = {
    "anchored": ModelKind(AnchoredSettings, AnchoredArchitecture, train_anchored_model, AnchoredArchitecture.empty),
    "paper": ModelKind(paper.PaperSettings, PaperArchitecture, paper.train_paper_model, paper.empty_paper_model),
}
