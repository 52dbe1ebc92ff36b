"""Fitting the form `kriging`: a rough mean, the covariance about it, the mean proper, and the covariance again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import ndtri

from enfpde.inference.calibration import Calibration
from enfpde.inference.covariates import CovariateEffects
from enfpde.inference.distribution import UNBOUNDED, Transform, normal_density
from enfpde.inference.gaussian_process import GaussianProcess
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.quality_control import NoiseModel
from enfpde.models.anchored.kriging.blocks import ReadingBlocks
from enfpde.models.anchored.kriging.covariates import CovariateFit
from enfpde.models.anchored.kriging.likelihood import Examples, FixedParameters, Parameters, maximise
from enfpde.models.anchored.kriging.mean import MeanFit, level_alone
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.kriging.record import Record
from enfpde.models.anchored.kriging.rough_mean import Frames, RoughMean, regressors_for
from enfpde.models.anchored.kriging.spreads import log_spreads
from enfpde.models.anchored.settings import AnchoredSettings


@dataclass
class KrigingFit:
    """Each stage is worked out when it is first needed, so the linear form can share those that come first."""

    record: Record
    blocks: ReadingBlocks
    settings: AnchoredSettings
    transform: Transform
    censors: bool = False  # whether a reading at a bound counts as censored, as one at a detection limit always does

    def models(self, roughly: bool = False) -> list[GaussianModel]:
        """Return the model without each fold, and then from all. A rough one will do to compare transforms."""
        parameters = self.rough_parameters
        if not roughly:
            parameters = maximise(
                parameters,
                self.setting,
                self.examples(self.blocks, self.anomalies, censored=True),
                self.settings.covariance_steps,
            )
        data = self.record.data
        processes = (self.process(parameters, self.setting, fold, np.zeros(0)) for fold in range(len(self.means)))
        points = data.normaliser.embed(self.record.coordinates[self.record.support])
        return [GaussianModel(data.geometry, process, None, points) for process in processes]

    def process(
        self,
        parameters: Parameters,
        setting: FixedParameters,
        fold: int,
        pattern_frequency: Float[np.ndarray, " pairs"],
    ) -> GaussianProcess:
        """Return the process that has not seen the fold. It has no patterns yet, and is not calibrated."""
        record = self.record
        mean = self.means[fold]
        covariance = parameters.covariance(setting, pattern_frequency)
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
            effects=self.effects,
            covariance=covariance,
            log_spreads=self.log_spreads[fold, record.support],
            patterns=np.zeros((*counts.shape, 0), np.float32),
            interpolation=mean.kriging,
            censors=np.array(self.censors),
            calibration=Calibration.none(len(self.spread)),
            noise_model=NoiseModel.default(),
        )

    def examples(self, blocks: ReadingBlocks, anomalies: Frames, censored: bool = False) -> Examples:
        record = self.record
        frames, points, fields, valid = blocks
        fold = record.fold_of[frames[:, 0]]
        times = record.frame_times[frames]
        spreads = log_spreads(record, anomalies)[fold[:, None], points, fields]
        own = anomalies[frames, points, fields].astype(float)
        covariates = np.nan_to_num(self.effects.encoding(record.covariates[frames, points])) @ self.effects.axes
        examples = Examples(record.places[points], times - times[:, :1], fields, spreads, covariates, own, valid, fold)
        if not (censored and self._is_censored):
            return examples
        sides = self._sides[frames, points, fields]
        at_bounds = own - sides * self._depth_beyond_bounds[(sides > 0).astype(int), fields] / self.spread[fields]
        return examples._replace(anomalies=at_bounds, sides=sides.astype(float))

    @cached_property
    def values(self) -> Frames:
        """The readings transformed, and less the effects of the covariates."""
        if not self._unscaled_effects.size:
            return self._transformed
        record = self.record
        effects = self._unscaled_effects
        values = self._transformed.copy()
        for frame, known in enumerate(record.is_read):
            columns = np.nan_to_num(effects.encoding(record.covariates[frame, known]))
            values[frame, known] -= effects.on_frames(record.frame_times[frame, None], columns)[0]
        return values

    @cached_property
    def effects(self) -> CovariateEffects:
        effects = self._unscaled_effects
        return effects._replace(
            slopes=effects.slopes / self.spread, slope_squares=effects.slope_squares / self.spread**2
        )

    @cached_property
    def spread(self) -> Float[np.ndarray, " channels"]:
        residuals = self._unscaled_rough_mean.residuals
        squares = np.einsum("tpc,tpc->c", residuals, residuals, dtype=float) / self.record.known.sum(axis=(0, 1))
        # Where the mean explains everything, what is left is rounding, and no scale to measure anything by.
        spread = np.maximum(np.sqrt(squares), 1e-3 * np.nanstd(self._transformed.astype(float), axis=(0, 1)))
        return np.where(spread > 0, spread, 1)

    @cached_property
    def setting(self) -> FixedParameters:
        data = self.record.data
        noise = np.array([self.settings.noise.get(field, np.nan) for field in data.fields]) / self.spread
        return self._unscaled_setting._replace(fixed_noise=noise**2)

    @cached_property
    def _unscaled_setting(self) -> FixedParameters:
        record = self.record
        data = record.data
        fullest = record.places[record.known[record.known.sum(axis=(1, 2)).argmax()].any(axis=1)]
        extent = np.sqrt(record.places.var(axis=0).sum()) or 1.0
        spacing = np.clip(np.median(KDTree(fullest).query(fullest, [2])[0]), 1e-4 * extent, extent)
        length = (self.settings.length or np.nan) * data.chart_units_per_length
        return FixedParameters(
            rotations=data.geometry.domain.rotations,
            extent=np.float64(extent),
            spacing=np.float64(spacing),
            fixed_length=np.float64(length),
            fixed_noise=np.full(len(data.fields), np.nan),
            readings=np.float64(record.known.sum()),
            covariates=np.ones(record.covariates.shape[2]),
        )

    @cached_property
    def rough_parameters(self) -> Parameters:
        examples = self.examples(self.blocks, self._rough_mean.residuals)
        return maximise(Parameters.initial(self.setting), self.setting, examples, self.settings.covariance_steps // 2)

    @cached_property
    def means(self) -> list[Mean]:
        """The mean without each fold, and then from all."""
        if self.record.is_survey:
            return 2 * [level_alone(self._regressors, self._rough_mean.coefficients[0, 0])]
        covariance = self.rough_parameters.covariance(self.setting, np.zeros(0))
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
    def _transformed(self) -> Frames:
        """The readings transformed. One that is censored stands in for the usual value beyond its limit."""
        values = self.transform(self.record.values)
        if not self._is_censored:
            return values
        below, above = self._depth_beyond_bounds
        return (values - (self._sides < 0) * below + (self._sides > 0) * above).astype(np.float32)

    @cached_property
    def _unscaled_effects(self) -> CovariateEffects:
        record = self.record
        if not record.covariates.shape[2]:
            return CovariateEffects.none(record.values.shape[2])
        steps = self.settings.covariance_steps // 2
        return CovariateFit(
            record, self.blocks, self._transformed, self._regressors, self._unscaled_setting, steps
        ).effects()

    @property
    def _is_censored(self) -> bool:
        return self.censors or self.record.sides is not None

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
        record = self.record
        low, high = record.data.bounds if self.censors else UNBOUNDED
        sides = (record.values >= high).astype(np.int8) - (record.values <= low)
        return sides if record.sides is None else np.where(record.sides, record.sides * record.known, sides)

    @cached_property
    def _depth_beyond_bounds(self) -> Float[np.ndarray, "2 channels"]:
        """How far beyond each bound the field usually lies, if it is Gaussian with these shares at the bounds."""
        counts = self.record.known.sum(axis=(0, 1))
        shares = np.array([(np.sum(self._sides == side, axis=(0, 1)) + 0.5) / (counts + 2) for side in (-1, 1)])
        edges = ndtri(shares)
        censored_std = np.nanstd(self.transform(self.record.values).astype(float), axis=(0, 1))
        standard = np.clip(ndtri(np.linspace(0, 1, 1001)[1:-1, None]), edges[0], -edges[1])
        return censored_std / (standard.std(axis=0) + 1e-3) * (normal_density(edges) / shares + edges)
