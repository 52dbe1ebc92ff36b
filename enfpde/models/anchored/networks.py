"""Training the forms that have a network, in full or for a short trial."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.forecaster import AbstractModel
from enfpde.messages.console import notice
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.anchored.lattice.model import LatticeModel
from enfpde.models.anchored.lattice.training import batch_of, train_lattice
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training import choose_anchors, train_network
from enfpde.models.anchored.training.calibration import calibrate
from enfpde.models.anchored.training.sizing import Sizing
from enfpde.models.anchored.training.survey import TrainingSummary
from enfpde.models.data import TrainingData
from enfpde.training.loop import Trainer

TRIAL_STEPS = {"basis": 0, "linear": 0, "one_step": 400, "multi_step": 0}  # of anchors
TRIAL_POINTS = 2**22  # in all the batches of the lattice's trial, which then takes some seconds
LATTICE_TRIAL_STEPS = (300, 1500)  # the fewest and the most. A larger grid gets fewer.

Judge = Callable[[list[AbstractNetworkModel]], AbstractModel]  # which returns the best


@dataclass
class Networks:
    settings: AnchoredSettings
    data: TrainingData
    trainer: Trainer

    @property
    def may_use_lattice(self) -> bool:
        is_regridded = self.data.dataset.layout.own_meshes  # so that nothing happens at the scale of the grid
        use = self.settings.lattice.use
        is_wanted = self.settings.anchors is None if use == "auto" else use
        return is_wanted and self._has_a_regular_grid and not is_regridded

    @cached_property
    def trial(self) -> AbstractNetworkModel:
        """The network that is quickest to learn on this grid, after some seconds of training."""
        notice("Giving a network a short trial.")
        lattice = self.settings.lattice
        points = batch_of(lattice, self.data) * len(self.data.support)
        steps = TRIAL_STEPS | {"lattice": int(np.clip(TRIAL_POINTS // points, *LATTICE_TRIAL_STEPS))}
        phases = {name: getattr(self.settings, name) for name in steps}
        brief = {
            name: phase.model_copy(update={"steps": min(phase.steps, steps[name])}) for name, phase in phases.items()
        }
        no_rollouts = lattice.rollouts.model_copy(update={"steps": 0})  # which would take longer to compile than to run
        brief["lattice"] = brief["lattice"].model_copy(update={"rollouts": no_rollouts})
        settings = self.settings.model_copy(update=brief | {"placements": 1})

        trainer = self.trainer.for_trial()
        model: AbstractNetworkModel
        if self.may_use_lattice:
            model = train_lattice(settings, self.data, self._survey, trainer, None)
        else:
            model = train_network(settings, self.data, self._survey, trainer, self._sizing)
        return calibrate(model, self.data, self._survey, in_full=False)[0]

    def train(self, earlier: AbstractModel | None, judge: Judge) -> list[AbstractNetworkModel]:
        """Train in full those forms that the settings, the grid, any earlier run and a trial leave in question."""
        needs_lattice = self.settings.lattice.use is True or isinstance(earlier, LatticeModel)
        if needs_lattice and not self._has_a_regular_grid:
            raise InputError(
                "An anchor at each point needs a regular grid in a box, and the symmetry translation or none. "
                f"Leave out fit.anchored.lattice.use and {Option.INIT}."
            )
        for integrand in self._survey.conserved.describe(self.data.fields, self.data.normaliser.scaling.spread):
            notice(f"The training data conserves the integral of {integrand}, and so will a network's forecasts.")
        if isinstance(earlier, AnchoredModel):
            return [self._anchors(earlier)]
        if needs_lattice:
            return [self._lattice(earlier if isinstance(earlier, LatticeModel) else None)[0]]
        if not self.may_use_lattice:
            return [self._anchors(self._sizing)]

        if self._sizing.resolves:
            anchors = self._anchors(self._sizing)
            if self.trainer.budget or judge([anchors, self.trial]) is anchors:
                return [anchors]
            return [anchors, self._lattice(None)[0]]
        lattice, error = self._lattice(None)
        if self.trainer.budget or error < self._sizing.error:  # which anchors would have even with perfect dynamics
            return [lattice]
        return [lattice, self._anchors(self._sizing)]

    def _anchors(self, start: AnchoredModel | Sizing) -> AnchoredModel:
        model = train_network(self.settings, self.data, self._survey, self.trainer, start)
        return calibrate(model, self.data, self._survey)[0]

    def _lattice(self, earlier: LatticeModel | None) -> tuple[LatticeModel, float]:
        model = train_lattice(self.settings, self.data, self._survey, self.trainer, earlier)
        return calibrate(model, self.data, self._survey)

    @cached_property
    def _survey(self) -> TrainingSummary:
        return TrainingSummary.of(self.data)

    @cached_property
    def _sizing(self) -> Sizing:
        return choose_anchors(self.settings, self.data)

    @property
    def _has_a_regular_grid(self) -> bool:
        return not (self.data.grid.mesh or self.data.grid.curved or self.data.geometry.oriented)
