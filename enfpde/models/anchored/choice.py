"""The anchored model as `fit` knows it: with a network where that helps, linear where it does not, or steady."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enfpde.console import notice
from enfpde.errors import InputError
from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.filtering import AbstractFilteringModel
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.model import Sizes
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.architecture import AnchoredArchitecture
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.training import train_lattice
from enfpde.models.anchored.linear.fit import LinearFit
from enfpde.models.anchored.linear.model import LinearModel
from enfpde.models.anchored.migration import from_version_1, is_version_1
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.steady import SteadyModel, fit_steady
from enfpde.models.anchored.training import sized, train_network
from enfpde.models.anchored.training.errors import val_misses
from enfpde.models.base import FRAME_VALUES, ModelKind, Stored
from enfpde.models.data import TrainingData
from enfpde.training.checkpoints import restored
from enfpde.training.loop import Trainer

VALUES_PER_UNKNOWN = 64  # in a frame, beyond which more points teach no more
WORTH_A_NETWORK = 0.15  # the share of the linear error that products of nearby values must explain
HARDLY_NOISY = 0.9  # or the share that earlier frames must: far values may drive a field, as they do vorticity
FIXED_SENSORS = 0.3  # the share of all points that a typical frame has, unless the sensors move
FORMS = {AnchoredModel: "network", LatticeModel: "lattice", LinearModel: "linear model"}


@dataclass
class Candidate:
    model: AbstractFilteringModel
    data: TrainingData
    credit: float = 0.0  # the share of its error that it is let off

    @cached_property
    def error(self) -> float:
        """The scaled MSE of its forecasts of val."""
        misses = val_misses(self.model, self.data)[0][:, 1 : self.data.horizon]
        return float(np.nan_to_num(np.nanmean(misses**2), nan=np.inf))

    def __str__(self) -> str:
        credit = f", less {self.credit:.0%} for its use of earlier frames" * (self.credit >= 0.01)
        return f"the {FORMS[type(self.model)]} by {self.error:.2e}{credit}"


def train(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> AbstractModel:
    if data.dataset.steady:
        return fit_steady(data)
    linear = earlier if isinstance(earlier, LinearModel) else None
    if settings.network is True or (settings.network and _needs_network(data, earlier)):
        return _best(_networks(settings, data, trainer, earlier)).model
    fit = LinearFit(data, ("train", "val"), linear)
    if not (settings.network and _promises_gain(fit, settings)):
        return fit.model()
    best = _best(_networks(settings, data, trainer, None))
    # Val is forecast from one frame. The linear model is credited with half of what it gains from more.
    credit = max(fit.regression.remembered_share, 0) / 2
    if best.error > (1 - credit) * fit.regression.kernel_error():  # else it errs less at all leads than that at one
        best = _best([best, Candidate(LinearFit(data, ("train",), linear).model(), data, credit)])
    return fit.model() if isinstance(best.model, LinearModel) else best.model


def _networks(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> list[Candidate]:
    """Those that are worth a try, trained."""
    suits = not (data.grid.mesh or data.grid.curved or data.geometry.oriented)
    if not suits and (settings.lattice.use is True or isinstance(earlier, LatticeModel)):
        raise InputError(
            "An anchor at each point needs a regular grid in a box, and the symmetry translation or none. "
            "Leave out fit.anchored.lattice.use and --init."
        )
    if isinstance(earlier, AnchoredModel):
        return [Candidate(train_network(settings, data, trainer, earlier), data)]
    if settings.lattice.use is True or isinstance(earlier, LatticeModel):
        return [
            Candidate(
                train_lattice(settings, data, trainer, earlier if isinstance(earlier, LatticeModel) else None), data
            )
        ]
    found, sizing = [], sized(settings, data)
    regridded = data.dataset.layout.own_meshes  # so that nothing happens at the scale of the grid
    if suits and settings.lattice.use and not (sizing.resolves or regridded):
        found.append(Candidate(train_lattice(settings, data, trainer, None), data))
        if trainer.budget or found[0].error < sizing.error:  # which anchors would have with perfect dynamics
            return found
    return [*found, Candidate(train_network(settings, data, trainer, sizing), data)]


def _best(candidates: list[Candidate]) -> Candidate:
    if len(candidates) == 1:
        return candidates[0]
    best = min(candidates, key=lambda each: (1 - each.credit) * each.error)
    notice(f"On val they err: {', '.join(map(str, candidates))}. Keeping the {FORMS[type(best.model)]}.")
    return best


def _needs_network(data: TrainingData, earlier: AbstractModel | None) -> bool:
    seen = np.isfinite(data.spread("train", 8, 1)[:, 0, data.support]).any(axis=2).mean(axis=1)
    reasons = {
        "the run that it starts from has one": isinstance(earlier, AnchoredModel | LatticeModel),
        "few of the points have a value in any one frame": seen.max() < FIXED_SENSORS,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        notice(f"Training a network, since {reason}.")
    return reason is not None


def _promises_gain(fit: LinearFit, settings: AnchoredSettings) -> bool:
    if (pairs := len(fit.data.windows("train", 2))) < settings.linear_below:
        reason = f"{pairs} pairs of frames are too few to train one"
    elif (share := fit.regression.nonlinear_share()) >= WORTH_A_NETWORK:
        notice(f"Trying a network, since products of nearby values explain {share:.0%} of a linear forecast's error.")
        return True
    elif (remembered := fit.regression.remembered_share) >= HARDLY_NOISY:
        notice(f"Trying a network, since earlier frames explain {remembered:.0%} of a linear forecast's error.")
        return True
    else:
        reason = f"products of nearby values explain only {share:.0%} of a linear forecast's error"
    notice(f"Using no network: {reason}. To train one anyway: --set fit.anchored.network=true.")
    return False


def load(
    settings: AnchoredSettings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored
) -> AbstractModel:
    if "model.kernel.nugget" in stored:
        return restored(stored, {"model": SteadyModel.empty(geometry)})["model"]
    if "model.linear.noise" in stored:
        return restored(stored, {"model": LinearModel.empty(geometry)})["model"]
    if "model.stepper.pace" in stored:
        layers = sum(name.endswith(".mixing") for name in stored)
        return restored(stored, {"model": LatticeModel.empty(geometry, layers)})["model"]
    like = settings.empty(geometry, normaliser.sizes)
    return (
        from_version_1(stored, like, normaliser) if is_version_1(stored) else restored(stored, {"model": like})["model"]
    )


def _frame_values(settings: AnchoredSettings, sizes: Sizes) -> float:
    return max(FRAME_VALUES, VALUES_PER_UNKNOWN * (settings.anchors or 0) * settings.context_for(sizes))


ANCHORED = ModelKind(
    AnchoredSettings, AnchoredArchitecture, train, load, "anchors", frame_values=_frame_values, steady=True
)
