"""The anchored model as `fit` knows it: with a network where that helps, linear where it does not, or steady."""

import numpy as np

from enfpde.console import notice
from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.model import Sizes
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.architecture import AnchoredArchitecture
from enfpde.models.anchored.linear.fit import LinearFit
from enfpde.models.anchored.linear.model import LinearModel
from enfpde.models.anchored.migration import from_version_1, is_version_1
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.steady import SteadyModel, fit_steady
from enfpde.models.anchored.training import train_network
from enfpde.models.anchored.training.errors import val_misses
from enfpde.models.base import FRAME_VALUES, ModelKind, Stored
from enfpde.models.data import TrainingData
from enfpde.training.checkpoints import restored
from enfpde.training.loop import Trainer

VALUES_PER_UNKNOWN = 64  # in a frame, beyond which more points teach no more
WORTH_A_NETWORK = 0.15  # the share of the linear error that products of nearby values must explain
FIXED_SENSORS = 0.3  # the share of all points that a typical frame has, unless the sensors move


def train(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> AbstractModel:
    if data.dataset.steady:
        return fit_steady(data)
    network = earlier if isinstance(earlier, AnchoredModel) else None
    linear = earlier if isinstance(earlier, LinearModel) else None
    if settings.network is True or (settings.network and _needs_network(data, network)):
        return train_network(settings, data, trainer, network)
    fit = LinearFit(data, ("train", "val"), linear)
    if not (settings.network and _promises_gain(fit, settings)):
        return fit.model()

    models = train_network(settings, data, trainer, None), LinearFit(data, ("train",), linear).model()
    errors = [np.nanmean(val_misses(model, data)[0][:, 1 : data.horizon] ** 2) for model in models]
    kept = "network" if errors[0] < errors[1] else "linear model"
    notice(f"On val the network errs by {errors[0]:.2e} and the linear model by {errors[1]:.2e}. Keeping the {kept}.")
    return models[0] if kept == "network" else fit.model()


def _needs_network(data: TrainingData, earlier: AnchoredModel | None) -> bool:
    seen = np.isfinite(data.spread("train", 8, 1)[:, 0, data.support]).any(axis=2).mean(axis=1)
    reasons = {
        "the run that it starts from has one": earlier is not None,
        "few of the points have a value in any one frame": seen.max() < FIXED_SENSORS,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        notice(f"Training a network, since {reason}.")
    return reason is not None


def _promises_gain(fit: LinearFit, settings: AnchoredSettings) -> bool:
    if (pairs := len(fit.data.windows("train", 2))) < settings.linear_below:
        reason = f"{pairs} pairs of frames are too few to train one"
    elif (share := fit.regression.nonlinear_share()) < WORTH_A_NETWORK:
        reason = f"products of nearby values explain only {share:.0%} of a linear forecast's error"
    else:
        notice(f"Trying a network, since products of nearby values explain {share:.0%} of a linear forecast's error.")
        return True
    notice(f"Using no network: {reason}. To train one anyway: --set fit.anchored.network=true.")
    return False


def load(
    settings: AnchoredSettings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored
) -> AbstractModel:
    if "model.kernel.nugget" in stored:
        return restored(stored, {"model": SteadyModel.empty(geometry)})["model"]
    if "model.linear.noise" in stored:
        return restored(stored, {"model": LinearModel.empty(geometry)})["model"]
    like = settings.empty(geometry, normaliser.sizes)
    return (
        from_version_1(stored, like, normaliser) if is_version_1(stored) else restored(stored, {"model": like})["model"]
    )


def _frame_values(settings: AnchoredSettings, sizes: Sizes) -> float:
    return max(FRAME_VALUES, VALUES_PER_UNKNOWN * (settings.anchors or 0) * settings.context_for(sizes))


ANCHORED = ModelKind(
    AnchoredSettings, AnchoredArchitecture, train, load, "anchors", frame_values=_frame_values, steady=True
)
