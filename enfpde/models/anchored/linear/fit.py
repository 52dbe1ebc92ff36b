"""Fitting the linear model. Nothing is trained by gradients, and every setting is chosen on folds."""

from collections.abc import Sequence
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float

from enfpde.console import notice, progress
from enfpde.geometry.kriging import Kriging
from enfpde.inference.atlas import Atlas
from enfpde.inference.fine import Fine
from enfpde.models.anchored.linear.covariance import Covariance
from enfpde.models.anchored.linear.hindcasts import Hindcasts
from enfpde.models.anchored.linear.model import LinearModel
from enfpde.models.anchored.linear.process import LinearProcess
from enfpde.models.anchored.linear.propagator import Propagator, Weights
from enfpde.models.anchored.linear.regression import Learned, Regression, nearest_to, offsets_of
from enfpde.models.anchored.linear.series import Series
from enfpde.models.data import TrainingData


class LinearFit:
    def __init__(self, data: TrainingData, splits: Sequence[str]) -> None:
        self.data, self.series = data, Series.of(data, splits)

    @cached_property
    def regression(self) -> Regression:
        offsets, world = offsets_of(self.data.grid, self.data.sizes.channels), self.data.normaliser.world
        return Regression(self.series, offsets, nearest_to(offsets, world.grid, world.domain, self.series))

    def model(self, earlier: LinearModel | None) -> LinearModel:
        series, kernels = self.series, np.zeros(0) if earlier is None else earlier.linear.propagator.weights.kernel
        with progress("linear", 3) as update:
            orders = self.regression.orders(kernels if kernels.shape[1:2] == (len(self.regression.near),) else None)
            update(1)
            kriging = Kriging.fitted(series.places, series.anomalies.swapaxes(0, 1))
            covariance = Covariance.tuned(series, kriging)
            update(2)
            propagators = self._propagators(orders)
            skill = Hindcasts(series, propagators, covariance, self.data.dataset.window).skill()
            update(3)
        _tell(series, orders, covariance)
        propagator, (variances, _) = propagators[-1], series.spectra[-1]
        spreads, local, noise = covariance.parts(propagator.modes, variances, series.variance)
        rotation, fine = _rotation(propagator, variances), Fine.of(series.places, local, covariance.correlation)
        process = LinearProcess(fine, noise.astype(np.float32), propagator, spreads.astype(np.float32), rotation, skill)
        return LinearModel(self.data.geometry, process, self._atlas(kriging))

    def _propagators(self, orders: list[Learned]) -> list[Propagator]:
        """Of each fold, and then of all."""
        series, padded = self.series, (each.weights.padded(len(orders)) for each in orders)
        stacked = (np.stack(parts, axis=1) for parts in zip(*padded, strict=True))
        return [
            Propagator(self.regression.near, series.areas, series.modes(fold), Weights(*parts))
            for fold, parts in enumerate(zip(*stacked, strict=True))
        ]

    def _atlas(self, kriging: Kriging) -> Atlas:
        series, (world, scaling) = self.series, (self.data.normaliser.world, self.data.normaliser.scaling)
        climate = scaling.spread * series.climates[-1].swapaxes(0, 1)
        if scaling.anomalies:
            climate[:, 0] += world.climate_at(world.grid.coordinates).mean[series.support]
        return Atlas.of(series.places, self.data.weights[series.support], climate, scaling.spread, kriging)


def _rotation(propagator: Propagator, variances: Float[np.ndarray, " modes"]) -> Float[np.ndarray, "modes modes"]:
    """Of modes of variance one: the one that changes the field most nearly as the propagator from one frame does."""
    kernel, coupling, own, beyond = (part[0] for part in propagator.weights)
    first = propagator._replace(weights=Weights(kernel[:, :1], coupling[:1], own[:, :1], beyond))
    moved = jax.jit(Propagator.__call__)(first, first.modes[:, None], np.full(len(variances), np.nan, np.float32))
    spreads = np.sqrt(variances + 1e-6 * variances[0])
    matrix = np.tensordot(propagator.areas[:, None, None] * propagator.modes, np.asarray(moved), ((0, 1), (0, 1)))
    left, _, right = np.linalg.svd(spreads[:, None] * matrix * spreads)
    return (left @ right).astype(np.float32)


def _tell(series: Series, orders: list[Learned], covariance: Covariance) -> None:
    frames = "the last frame" if len(orders) == 1 else f"the last {len(orders)} frames"
    waves = f", and {waves} harmonics of the cycle" if (waves := series.climates.shape[1] // 2) else ""
    left = orders[-1].errors.mean() / (np.average(series.variance.mean(axis=1), weights=series.areas) + 1e-30)
    notice(f"The folds chose {frames}, about {covariance.taper.sum():.0f} modes{waves}.")
    notice(f"One step then misses {100 * left:.2g}% of the variance of frames that were not seen.")
