"""Fitting the form `kriging`: a rough mean, the covariance about it, the mean proper, and the covariance again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import ndtri

from enfpde.distribution import Transform, normal_density
from enfpde.inference.calibration import Calibration
from enfpde.inference.gaussian_process import GaussianProcess
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.quality_control import NoiseModel
from enfpde.models.anchored.blocks_of_readings import Blocks
from enfpde.models.anchored.gaussian_model import GaussianModel
from enfpde.models.anchored.likelihood import Examples, Parameters, Setting, covariance_of, maximise
from enfpde.models.anchored.mean import MeanFit, log_spreads
from enfpde.models.anchored.record import Record
from enfpde.models.anchored.rough_mean import Frames, RoughMean, regressors_for
from enfpde.models.anchored.settings import AnchoredSettings


@dataclass
class KrigingFit:
    """Each stage is worked out when it is first needed, so the linear form can share those that come first."""

    record: Record
    blocks: Blocks
    settings: AnchoredSettings
    transform: Transform
    censors: bool = False

    def models(self, roughly: bool = False) -> list[GaussianModel]:
        """Return the model without each fold, and then from all. A rough one will do to compare transforms."""
        parameters = self.rough_parameters
        if not roughly:
            parameters = maximise(
                parameters,
                self.setting,
                self.examples(self.blocks, self.anomalies, self.censors),
                self.settings.covariance_steps,
            )
        data = self.record.data
        folds = range(len(self.means))
        points = data.points[self.record.points[self.record.support]]
        return [GaussianModel(data.geometry, self.process(parameters, fold), None, points) for fold in folds]

    def process(
        self, parameters: Parameters, fold: int, pattern_frequency: np.ndarray | None = None
    ) -> GaussianProcess:
        """Return the process that has not seen the fold. It has no patterns yet, and is not calibrated."""
        record, mean = self.record, self.means[fold]
        covariance = covariance_of(
            parameters, self.setting, np.zeros(0) if pattern_frequency is None else pattern_frequency
        )
        covariance = covariance._replace(mean_length=np.asarray(mean.kriging.correlation.lengths, float)[0])

        # The likelihood gives what is unknown of a typical sensor's offset. One with a shorter record has more.
        typical = np.exp(2 * parameters.log_offset)
        counts = record.known[:, record.support].sum(axis=0)
        of_new = typical + mean.new_offset_variance
        unknown = np.minimum(typical * np.maximum(np.median(counts, axis=0), 1) / (counts + 1e-9), of_new)
        return GaussianProcess(
            places=record.places[record.support],
            transform=self.transform,
            spread=self.spread,
            mean=mean._replace(offset_variance=unknown, new_offset_variance=of_new),
            covariance=covariance,
            log_spreads=self.log_spreads[fold, record.support],
            patterns=np.zeros((*counts.shape, 0), np.float32),
            interpolation=mean.kriging,
            censors=np.array(self.censors),
            calibration=Calibration.none(len(self.spread)),
            noise_model=NoiseModel.default(),
        )

    def examples(self, blocks: Blocks, anomalies: Frames, censored: bool = False) -> Examples:
        record, (frames, points, fields, valid) = self.record, blocks
        fold, times = record.fold_of[frames[:, 0]], record.frame_times[frames]
        spreads = log_spreads(record, anomalies)[fold[:, None], points, fields]
        own = anomalies[frames, points, fields].astype(float)
        examples = Examples(record.places[points], times - times[:, :1], fields, spreads, own, valid, fold)
        if not censored:
            return examples
        sides = self._sides[frames, points, fields]
        at_bounds = own - sides * self._depth_beyond_bounds[(sides > 0).astype(int), fields] / self.spread[fields]
        return examples._replace(anomalies=at_bounds, sides=sides.astype(float))

    @cached_property
    def values(self) -> Frames:
        """The readings transformed. If it `censors`, one at a bound stands in for the usual value beyond it."""
        values = self.transform(self.record.values)
        if not self.censors:
            return values
        below, above = self._depth_beyond_bounds
        return (values - (self._sides < 0) * below + (self._sides > 0) * above).astype(np.float32)

    @cached_property
    def spread(self) -> Float[np.ndarray, " channels"]:
        residuals = self._unscaled_rough_mean.residuals
        squares = np.einsum("tpc,tpc->c", residuals, residuals, dtype=float) / self.record.known.sum(axis=(0, 1))
        # Where the mean explains everything, what is left is rounding, and no scale to measure anything by.
        spread = np.maximum(np.sqrt(squares), 1e-3 * np.nanstd(self.values.astype(float), axis=(0, 1)))
        return np.where(spread > 0, spread, 1)

    @cached_property
    def setting(self) -> Setting:
        record, data = self.record, self.record.data
        fullest = record.places[record.known[record.known.sum(axis=(1, 2)).argmax()].any(axis=1)]
        extent = np.sqrt(record.places.var(axis=0).sum()) or 1.0
        spacing = np.clip(np.median(KDTree(fullest).query(fullest, [2])[0]), 1e-4 * extent, extent)
        length = (self.settings.length or np.nan) * data.chart_units_per_length
        noise = np.array([self.settings.noise.get(field, np.nan) for field in data.fields]) / self.spread
        extent, spacing, length = np.array([extent, spacing, length])
        return Setting(
            data.geometry.domain.rotations, extent, spacing, length, noise**2, np.float64(record.known.sum())
        )

    @cached_property
    def rough_parameters(self) -> Parameters:
        examples = self.examples(self.blocks, self._rough_mean.residuals)
        return maximise(Parameters.initial(self.setting), self.setting, examples, self.settings.covariance_steps // 2)

    @cached_property
    def means(self) -> list[Mean]:
        """The mean without each fold, and then from all."""
        covariance = covariance_of(self.rough_parameters, self.setting, np.zeros(0))
        return MeanFit(self.record, self._regressors, self._rough_mean, covariance).means()

    @cached_property
    def anomalies(self) -> Frames:
        """Each fold's are from a mean that has not seen it, like those that a forecast meets. Gaps are zero."""
        record = self.record
        anomalies = np.zeros(self.values.shape, np.float32)
        stencil, _ = self.means[-1].kriging.stencil(KDTree(record.places[record.support]), record.places)
        for frames, mean in zip(record.folds, self.means, strict=False):
            coefficients = stencil(mean.smooth)
            coefficients[record.support] += mean.offsets
            usual = np.tensordot(mean.regressors(record.frame_times[frames]), coefficients, (1, 1))
            anomalies[frames] = np.nan_to_num(self.values[frames] / self.spread - usual)
        return anomalies

    @cached_property
    def log_spreads(self) -> Float[np.ndarray, "folds+1 points channels"]:
        return log_spreads(self.record, self.anomalies)

    @cached_property
    def _regressors(self) -> Regressors:
        return regressors_for(self.record, self.record.data.cycles)

    @cached_property
    def _unscaled_rough_mean(self) -> RoughMean:
        return RoughMean.fit(self.values, self._regressors(self.record.frame_times))

    @cached_property
    def _rough_mean(self) -> RoughMean:
        coefficients, residuals = self._unscaled_rough_mean
        return RoughMean(coefficients / self.spread, residuals / self.spread.astype(np.float32))

    @cached_property
    def _sides(self) -> Int[np.ndarray, "frames points channels"]:
        low, high = self.record.data.bounds
        return (self.record.values >= high).astype(np.int8) - (self.record.values <= low)

    @cached_property
    def _depth_beyond_bounds(self) -> Float[np.ndarray, "2 channels"]:
        """How far beyond each bound the field usually lies, if it is Gaussian with these shares at the bounds."""
        counts = self.record.known.sum(axis=(0, 1))
        shares = np.array([(np.sum(self._sides == side, axis=(0, 1)) + 0.5) / (counts + 2) for side in (-1, 1)])
        edges = ndtri(shares)
        censored_std = np.nanstd(self.transform(self.record.values).astype(float), axis=(0, 1))
        standard = np.clip(ndtri(np.linspace(0, 1, 1001)[1:-1, None]), edges[0], -edges[1])
        return censored_std / (standard.std(axis=0) + 1e-3) * (normal_density(edges) / shares + edges)
