"""Training the forms that have a network, in full or for a short trial."""

from dataclasses import replace

import numpy as np

from enfpde.console import notice
from enfpde.errors import InputError
from enfpde.inference.extended.filtering import AbstractNetworkModel
from enfpde.inference.forecaster import AbstractModel
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.training import train_lattice
from enfpde.models.anchored.model import AnchoredModel
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training import sized, train_network
from enfpde.models.anchored.training.errors import val_misses
from enfpde.models.data import TrainingData
from enfpde.training.loop import Trainer

TRIAL_STEPS = {"lattice": 300, "basis": 0, "linear": 0, "one_step": 400, "multi_step": 0}


def train_networks(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AbstractModel | None
) -> list[AbstractNetworkModel]:
    """Train those forms that the settings, the grid and any earlier run leave in question."""
    needs_lattice = settings.lattice.use is True or isinstance(earlier, LatticeModel)
    if needs_lattice and not _has_a_regular_grid(data):
        raise InputError(
            "An anchor at each point needs a regular grid in a box, and the symmetry translation or none. "
            "Leave out fit.anchored.lattice.use and --init."
        )
    if isinstance(earlier, AnchoredModel):
        return [train_network(settings, data, trainer, earlier)]
    if needs_lattice:
        return [train_lattice(settings, data, trainer, earlier if isinstance(earlier, LatticeModel) else None)]
    sizing = sized(settings, data)
    if sizing.resolves or not _may_use_lattice(settings, data):
        return [train_network(settings, data, trainer, sizing)]
    lattice = train_lattice(settings, data, trainer, None)
    error = np.nanmean(val_misses(lattice, data)[0][:, 1 : data.horizon] ** 2)
    if trainer.budget or error < sizing.error:  # which anchors would have even with perfect dynamics
        return [lattice]
    return [lattice, train_network(settings, data, trainer, sizing)]


def train_on_trial(settings: AnchoredSettings, data: TrainingData, trainer: Trainer) -> AbstractNetworkModel:
    """Train the network that is quickest to learn on this grid, for a few hundred steps."""
    notice("Giving a network a short trial.")
    phases = {name: getattr(settings, name) for name in TRIAL_STEPS}
    brief = {
        name: each.model_copy(update={"steps": min(each.steps, TRIAL_STEPS[name])}) for name, each in phases.items()
    }
    settings = settings.model_copy(update=brief | {"placements": 1})
    trainer = replace(trainer, folder=trainer.checkpoints / "trial", budget=None)
    trainer.checkpoints.mkdir(parents=True, exist_ok=True)
    if _may_use_lattice(settings, data):
        return train_lattice(settings, data, trainer, None)
    return train_network(settings, data, trainer, sized(settings, data))


def _has_a_regular_grid(data: TrainingData) -> bool:
    return not (data.grid.mesh or data.grid.curved or data.geometry.oriented)


def _may_use_lattice(settings: AnchoredSettings, data: TrainingData) -> bool:
    regridded = data.dataset.layout.own_meshes  # so that nothing happens at the scale of the grid
    return bool(settings.lattice.use and _has_a_regular_grid(data) and not regridded)
