"""The models that `fit --model` knows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from enfpde.geometry.base import AbstractGeometry
from enfpde.model.base import AbstractModel
from enfpde.settings import Settings
from enfpde.training import anchored, paper
from enfpde.training.data import TrainingData
from enfpde.training.loop import Trainer


class ModelKind(NamedTuple):
    settings: type[Settings]
    train: Callable[[Any, TrainingData, Trainer], AbstractModel]
    empty: Callable[[Any, AbstractGeometry, int], AbstractModel]  # the structure that weights are loaded into


MODELS = {
    "anchored": ModelKind(anchored.AnchoredSettings, anchored.train_anchored_model, anchored.empty_anchored_model),
    "paper": ModelKind(paper.PaperSettings, paper.train_paper_model, paper.empty_paper_model),
}
