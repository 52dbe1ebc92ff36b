"""The anchored model as `fit` knows it, and how each of its forms is loaded. `run.json` names the form."""

from typing import TYPE_CHECKING

from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.model import Sizes
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.anchors.architecture import AnchoredArchitecture
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.linear.dynamics import LinearDynamics
from enfpde.models.anchored.linear.migration import from_version_2, is_version_2
from enfpde.models.anchored.linear.motion.dynamics import MotionDynamics
from enfpde.models.anchored.migration import from_version_1, is_version_1, lacks_constraints, network_from_version_2
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.steady.operator import OperatorModel
from enfpde.models.anchored.steady.process import SteadyModel
from enfpde.models.base import FRAME_VALUES, ModelKind, Stored
from enfpde.models.data import TrainingData
from enfpde.training.checkpoints import restore_leaves

if TYPE_CHECKING:
    from enfpde.training.loop import Trainer

VALUES_PER_UNKNOWN = 64  # in a frame, beyond which more points teach no more


def _train(
    settings: AnchoredSettings, data: TrainingData, trainer: "Trainer", earlier: AbstractModel | None
) -> AbstractModel:
    from enfpde.models.anchored.choice import train  # which no forecast should wait for

    return train(settings, data, trainer, earlier)


def _load(
    settings: AnchoredSettings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored, form: str | None
) -> AbstractModel:
    layers = sum(name.endswith(".mixing") for name in stored)
    like: AbstractModel
    match form:
        case "steady":
            like = SteadyModel.empty(geometry)
        case "operator":
            like = OperatorModel.empty(geometry, layers)
        case "linear" if is_version_2(stored):
            return from_version_2(stored, geometry, normaliser)
        case "kriging" | "linear":
            like = GaussianModel.empty(geometry, LinearDynamics.empty() if form == "linear" else None)
        case "motion":
            like = GaussianModel.empty(geometry, MotionDynamics.empty(normaliser.study_area.grid))
        case "lattice":
            like = LatticeModel.empty(geometry, layers)
        case _ if is_version_1(stored):
            return from_version_1(stored, settings.empty(geometry, normaliser.sizes), normaliser)
        case _:
            like = settings.empty(geometry, normaliser.sizes)
    if isinstance(like, AbstractNetworkModel) and lacks_constraints(stored):
        return network_from_version_2(stored, like)
    return restore_leaves(stored, {"model": like})["model"]


def _frame_values(settings: AnchoredSettings, sizes: Sizes) -> float:
    return max(FRAME_VALUES, VALUES_PER_UNKNOWN * (settings.anchors or 0) * settings.context_for(sizes))


ANCHORED = ModelKind(
    AnchoredSettings, AnchoredArchitecture, _train, _load, "anchors", frame_values=_frame_values, steady=True
)
