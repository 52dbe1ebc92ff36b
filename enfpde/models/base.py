"""What `fit` needs to know of a model."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.grid import Grid
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.model import Sizes
from enfpde.inference.normaliser import Normaliser
from enfpde.models.data import TrainingData

if TYPE_CHECKING:
    from enfpde.training.loop import Trainer

FRAME_VALUES = 2**17  # far more than a default model has unknowns

Module = TypeVar("Module")
Stored = Mapping[str, np.ndarray]
# From the settings, the weights by name, and the form that `run.json` names.
Loader = Callable[[Any, AbstractGeometry, Normaliser, Stored, str | None], AbstractModel]


class ModelKind(NamedTuple):
    settings: type[Settings]
    architecture: type[Settings]  # the settings that weights depend on
    train: Callable[[Any, TrainingData, "Trainer", Any], AbstractModel]  # from scratch, or from an earlier model
    load: Loader
    size_setting: str  # the one to lower when memory runs out
    symmetric: bool = True  # whether it can keep a symmetry
    lack: Callable[[Grid], str | None] = lambda grid: None  # what it needs that these points are not
    frame_values: Callable[[Any, Sizes], float] = lambda settings, sizes: FRAME_VALUES  # the most that it trains on
    steady: bool = False  # whether it can learn a steady study
    build: Callable[[Any, AbstractGeometry, Normaliser], AbstractModel] | None = None  # untrained, if that is cheap


def resume_from(fresh: Module, earlier: Module | None) -> Module:
    """Return the `fresh` module with the arrays of an `earlier` one, if there is one."""
    return fresh if earlier is None else jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(earlier))
