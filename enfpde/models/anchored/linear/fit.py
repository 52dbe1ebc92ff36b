"""Fitting the form `linear`: the propagator by regression on folds, and then the covariance with the modes in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Kriging
from enfpde.inference.covariance import Oscillations
from enfpde.messages.console import notice
from enfpde.models.anchored.kriging.blocks import LARGE, SMALL, ReadingBlocks
from enfpde.models.anchored.kriging.fit import KrigingFit
from enfpde.models.anchored.kriging.likelihood import FixedParameters, Parameters, maximise
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.kriging.record import Record
from enfpde.models.anchored.linear.dynamics import LinearDynamics
from enfpde.models.anchored.linear.hindcasts import LinearHindcasts
from enfpde.models.anchored.linear.motion.dynamics import Order
from enfpde.models.anchored.linear.motion.fit import MotionFit, suits_motion
from enfpde.models.anchored.linear.oscillations import group_memories, oscillations_of
from enfpde.models.anchored.linear.propagator import Propagator, Weights
from enfpde.models.anchored.linear.regression import Regression, clearly_smaller, nearest_to, offsets_of
from enfpde.models.anchored.linear.series import AnomalySeries


def suits_linear_form(record: Record) -> bool:
    """Return whether a record shows how one frame leads to the next, at points that stay."""
    return bool(record.follows.any() and record.has_fixed_points and not record.data.dataset.layout.moving)


@dataclass
class LinearFit:
    kriging: KrigingFit  # whose mean it shares
    earlier: GaussianModel | None  # whose kernels are candidates

    def candidates(self) -> Iterator[list[GaussianModel]]:
        """Yield the models of the form `linear`, and then those of the form `motion` if it is worth a back-test."""
        models = self.models()
        yield models
        grid = self.kriging.record.data.grid
        if not suits_motion(grid, self._series):
            return
        motion = MotionFit(self._series, grid)
        if any(self._is_behind(motion, order) for order in (Order.TENDENCY, Order.ONE_FRAME)):
            notice("The field seems to move. Trying motion that is estimated from the readings of each forecast.")
            yield [replace(model, dynamics=own) for model, own in zip(models, motion.dynamics(), strict=True)]

    def models(self) -> list[GaussianModel]:
        """Return the model without each fold, and then from all."""
        series = self._series
        data = self.kriging.record.data
        parameters = self._fit_covariance()
        skill = self._hindcasts.skill()
        interpolation = Kriging.fitted(series.places, series.anomalies.swapaxes(0, 1))
        kept = np.sqrt(parameters.mode_shares(len(self._spreads(0))))
        models = []
        for fold, (propagator, oscillations) in enumerate(zip(self._propagators, self._oscillations, strict=True)):
            mixing = (kept * self._spreads(fold))[:, None] * oscillations.mixing
            process = self.kriging.process(parameters, self._setting, fold, oscillations.frequency)
            process = process._replace(
                patterns=propagator.modes @ mixing.astype(np.float32), interpolation=interpolation
            )
            dynamics = LinearDynamics(skill, propagator)
            models.append(GaussianModel(data.geometry, process, dynamics, data.points[series.support]))
        return models

    def _is_behind(self, motion: MotionFit, order: Order) -> bool:
        """Return whether motion clearly forecasts the next frame better than the propagator, from the same frames."""
        values = np.array([len(own) for own in motion.starts]) * self._series.anomalies[0].size
        errors = self._hindcasts.first_errors(motion.starts, frames=order)
        return clearly_smaller(motion.first_errors(order) / values, errors / values)

    def _fit_covariance(self) -> Parameters:
        kriging = self.kriging
        blocks = kriging.blocks
        if len(self._spreads(0)) > 2 * SMALL / 3:  # only more readings than modes can show what the modes leave
            blocks = ReadingBlocks.draw(kriging.record, np.random.default_rng(0), LARGE)
        examples = kriging.examples(blocks, kriging.anomalies)
        points = blocks.points
        fields = blocks.fields
        nearest = KDTree(self._series.places).query(kriging.record.places)[1][points]
        modes = np.zeros((*points.shape, len(self._spreads(0))), np.float32)
        for fold, propagator in enumerate(self._propagators):
            own = examples.fold == fold
            modes[own] = propagator.modes[nearest[own], fields[own]] * self._spreads(fold)

        start = kriging.rough_parameters
        memories = group_memories(self._oscillations[-1], len(start.log_pattern_memory))
        start = start._replace(log_sizes=start.log_sizes + np.log(0.7), log_pattern_memory=np.log(memories))
        stacked = Oscillations(*map(np.stack, zip(*self._oscillations, strict=True)))
        return maximise(
            start, self._setting, examples._replace(modes=modes), kriging.settings.covariance_steps, stacked
        )

    def _spreads(self, fold: int) -> Float[np.ndarray, " modes"]:
        return np.sqrt(self._series.spectra[fold][0])

    @cached_property
    def _setting(self) -> FixedParameters:
        """The dynamics start from whole frames, where only a fixed covariate is known. So no other is an axis."""
        effects = self.kriging.effects
        changes = np.isin(np.arange(effects.size), effects.encoding.owners[effects.swing > 0])
        return self.kriging.setting._replace(covariates=1.0 * ~changes)

    @cached_property
    def _series(self) -> AnomalySeries:
        kriging = self.kriging
        return AnomalySeries.of(kriging.record, kriging.values / kriging.spread.astype(np.float32), kriging.means)

    @cached_property
    def _propagators(self) -> list[Propagator]:
        series = self._series
        data = self.kriging.record.data
        offsets = offsets_of(data.grid, data.sizes)
        study_area = data.normaliser.study_area
        regression = Regression(series, offsets, nearest_to(offsets, study_area.grid, study_area.domain, series))
        dynamics = self.earlier and self.earlier.dynamics
        kernels = dynamics.propagator.weights.kernel if isinstance(dynamics, LinearDynamics) else np.zeros(0)
        orders = regression.orders(kernels if kernels.shape[1:2] == (len(regression.near),) else None)

        padded = (each.weights.padded(len(orders)) for each in orders)
        stacked = (np.stack(parts, axis=1) for parts in zip(*padded, strict=True))
        propagators = []
        for fold, weights in enumerate(zip(*stacked, strict=True)):
            responses = regression.responses(fold, len(orders))
            propagators.append(
                Propagator(regression.near, series.areas, series.modes(fold), Weights(*weights), responses)
            )
        return propagators

    @cached_property
    def _hindcasts(self) -> LinearHindcasts:
        return LinearHindcasts(self._series, self._propagators, self.kriging.record.data.dataset.window)

    @cached_property
    def _oscillations(self) -> list[Oscillations]:
        return [oscillations_of(each, self._spreads(fold)) for fold, each in enumerate(self._propagators)]
