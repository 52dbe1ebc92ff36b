"""Fitting the linear model. Nothing is trained by gradients, and every setting is chosen on folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Float

from enfpde.console import notice, progress
from enfpde.geometry.kriging import Kriging
from enfpde.inference.atlas import Atlas
from enfpde.inference.fine import Fine
from enfpde.law import Warp
from enfpde.models.anchored.linear.covariance import Covariance
from enfpde.models.anchored.linear.hindcasts import Hindcasts
from enfpde.models.anchored.linear.model import LinearModel
from enfpde.models.anchored.linear.process import LinearProcess
from enfpde.models.anchored.linear.propagator import Driving, Propagator, Weights
from enfpde.models.anchored.linear.regression import Learned, Regression, nearest_to, offsets_of
from enfpde.models.anchored.linear.series import Series
from enfpde.models.data import TrainingData


@dataclass
class LinearFit:
    data: TrainingData
    splits: Sequence[str]
    earlier: LinearModel | None  # whose kernels are candidates
    rooted: bool = False

    @cached_property
    def series(self) -> Series:
        return Series.of(self.data, self.splits, self.rooted)

    @cached_property
    def regression(self) -> Regression:
        offsets, world = offsets_of(self.data.grid, self.data.sizes), self.data.normaliser.world
        return Regression(self.series, offsets, nearest_to(offsets, world.grid, world.domain, self.series))

    def model(self) -> LinearModel:
        with progress("linear", 2) as update:
            fits = [self, replace(self, rooted=True)] if self.series.root.typical.any() else [self]
            errors = [each._hindcasts.error() for each in fits]
            fit = fits[int(np.argmin(errors))]
            update(1)
            series = fit.series
            kriging = Kriging.fitted(series.places, series.anomalies.swapaxes(0, 1))
            covariance = Covariance.tuned(series, kriging)
            update(2)
        _tell(series, fit._orders, covariance)
        return fit._assembled(covariance, kriging)

    @cached_property
    def _orders(self) -> list[Learned]:
        kernels = np.zeros(0) if self.earlier is None else self.earlier.linear.propagator.weights.kernel
        return self.regression.orders(kernels if kernels.shape[1:2] == (len(self.regression.near),) else None)

    @cached_property
    def _hindcasts(self) -> Hindcasts:
        """With the propagator of each fold, and then of all."""
        series, padded = self.series, (each.weights.padded(len(self._orders)) for each in self._orders)
        stacked = (np.stack(parts, axis=1) for parts in zip(*padded, strict=True))
        responses = partial(self.regression.responses, lags=len(self._orders))
        propagators = [
            Propagator(self.regression.near, series.areas, series.modes(fold), Weights(*parts), responses(fold))
            for fold, parts in enumerate(zip(*stacked, strict=True))
        ]
        return Hindcasts(series, propagators, self.data.dataset.window)

    def _assembled(self, covariance: Covariance, kriging: Kriging) -> LinearModel:
        series, propagator, skill = self.series, self._hindcasts.propagators[-1], self._hindcasts.skill(covariance)
        variances, _ = series.spectra[-1]
        spreads, local, noise = covariance.parts(propagator.modes, variances, series.variance)
        rotation, fine = _rotation(propagator, variances), Fine.of(series.places, local, covariance.correlation)
        process = LinearProcess(fine, noise.astype(np.float32), propagator, spreads.astype(np.float32), rotation, skill)
        warp = Warp((series.warp.typical * self.data.normaliser.scaling.spread).astype(np.float32))
        return LinearModel(self.data.geometry, process, self._atlas(kriging), warp, self.data.points[series.support])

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
    (points, channels, count), numbers = first.modes.shape, first.responses.output.shape[-1]
    undriven = Driving(
        np.zeros((numbers, count), np.float32), np.zeros((points, kernel.shape[2] - channels, count), np.float32)
    )
    moved = jax.jit(Propagator.__call__)(first, first.modes[:, None], np.full(count, np.nan, np.float32), undriven)
    spreads = np.sqrt(variances + 1e-6 * variances[0])
    matrix = np.tensordot(propagator.areas[:, None, None] * propagator.modes, np.asarray(moved), ((0, 1), (0, 1)))
    left, _, right = np.linalg.svd(spreads[:, None] * matrix * spreads)
    return (left @ right).astype(np.float32)


def _tell(series: Series, orders: list[Learned], covariance: Covariance) -> None:
    frames = "the last frame" if len(orders) == 1 else f"the last {len(orders)} frames"
    waves = f", and {waves} harmonics of the cycle" if (waves := series.climates.shape[1] // 2) else ""
    root = ", on the square root of the values" if series.warp.typical.any() else ""
    left = orders[-1].errors.mean() / (np.average(series.variance.mean(axis=1), weights=series.areas) + 1e-30)
    notice(
        f"The folds chose {frames}, about {covariance.taper.sum():.0f} of {len(covariance.taper)} modes{waves}{root}."
    )
    notice(f"One step then misses {100 * left:.2g}% of the variance of frames that were not seen.")
