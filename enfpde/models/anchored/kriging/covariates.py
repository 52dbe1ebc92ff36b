"""Fitting the effects of the covariates, by generalised least squares on small blocks of readings.

Ordinary least squares would credit a covariate with any large pattern that happens to resemble it. So its residuals
first give a covariance, under which the slopes follow from how neighbouring readings differ.
"""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float

from enfpde.geometry.kriging import Kriging
from enfpde.inference.algebra import cholesky, solve_lower
from enfpde.inference.covariates import CovariateEffects, Encoding
from enfpde.inference.mean import Regressors
from enfpde.models.anchored.kriging.blocks import ReadingBlocks
from enfpde.models.anchored.kriging.likelihood import Examples, FixedParameters, Parameters, maximise
from enfpde.models.anchored.kriging.record import Record
from enfpde.models.anchored.kriging.rough_mean import Frames

HARMONICS = 2  # of each cycle, that a slope may follow
PRIOR_WIDTH = 1.0  # of every coefficient, in standard deviations of the field
ROUNDING = 1e-9  # of a column's variance
KNOWN_PLACES = 4096  # from which an unknown covariate is kriged


@dataclass
class CovariateFit:
    record: Record
    blocks: ReadingBlocks
    values: Frames  # transformed
    regressors: Regressors  # of the mean
    setting: FixedParameters
    steps: int

    def effects(self) -> CovariateEffects:
        """Return the effects, in the units of the `values`."""
        record = self.record
        encoding = self._encoding
        coefficients, _ = self._least_squares(None)
        coefficients, variances = self._least_squares(self._roots_of_the_covariance(coefficients))
        slopes = self._slopes(coefficients)
        mean_squares = np.mean(self._slope_regressors(record.frame_times) ** 2, axis=0)
        squares = np.tensordot(mean_squares, slopes**2 + self._slopes(variances), 1)

        known = np.union1d(record.support, np.random.default_rng(0).permutation(len(record.places))[:KNOWN_PLACES])
        usual, swing = self._usual_columns(known)
        ends = np.array([np.nanmin(record.covariates, axis=(0, 1)), np.nanmax(record.covariates, axis=(0, 1))])
        return CovariateEffects(
            encoding=encoding,
            regressors=self._slope_regressors,
            slopes=slopes * self._std,
            slope_squares=squares * self._std**2,
            axes=self._axes(slopes),
            ends=np.where(encoding.is_number, encoding(ends), [[-1], [1]]),
            swing=swing,
            places=record.places[known],
            usual=usual,
            kriging=Kriging.fitted(record.places[known], usual[:, None]),
        )

    def _least_squares(
        self, roots: Float[np.ndarray, "blocks readings readings"] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and their variances, of (design columns, channels), given each block's covariance."""
        channels = len(self._std)
        size = self._design.shape[-1] * channels
        gram = np.zeros((size, size))
        moments = np.zeros(size)
        for block, design in enumerate(self._design):
            fields = self.blocks.fields[block]
            by_field = design[:, :, None] * (fields[:, None] == np.arange(channels))[:, None]
            rows = self.blocks.valid[block, :, None] * np.column_stack(
                [by_field.reshape(len(design), -1), self._readings[block]]
            )
            whitened = rows if roots is None else solve_lower(roots[block], rows)
            gram += whitened[:, :-1].T @ whitened[:, :-1]
            moments += whitened[:, -1] @ whitened[:, :-1]
        # Blocks overlap, and a reading must not count more often than once.
        weight = min(self.record.known.sum() / self.blocks.valid.sum(), 1)
        covariance = np.linalg.inv(weight * gram + np.eye(size) / PRIOR_WIDTH**2)
        return (covariance @ (weight * moments)).reshape(-1, channels), np.diagonal(covariance).reshape(-1, channels)

    def _roots_of_the_covariance(self, coefficients: np.ndarray) -> Float[np.ndarray, "blocks readings readings"]:
        """Fit a covariance to what the coefficients leave, and return its Cholesky factor in each block."""
        record = self.record
        frames, points, fields, valid = self.blocks
        residuals = self._readings - np.einsum("brd,brd->br", self._design, coefficients.T[fields])
        sizes = np.sqrt([np.mean(residuals[valid & (fields == field)] ** 2) for field in range(len(self._std))])
        sizes = np.maximum(sizes, 1e-3)
        times = record.frame_times[frames]
        examples = Examples(
            places=record.places[points],
            times=times - times[:, :1],
            fields=fields,
            log_spreads=np.zeros(times.shape),
            covariates=self._columns @ self._axes(self._slopes(coefficients)),
            anomalies=residuals / sizes[fields],
            valid=valid,
            fold=record.fold_of[frames[:, 0]],
        )
        parameters = maximise(Parameters.initial(self.setting), self.setting, examples, self.steps)
        covariance = parameters.covariance(self.setting, np.zeros(0))
        roots = []
        for index in range(len(valid)):
            block = jax.tree.map(itemgetter(index), examples)
            own = block.points(np.exp(2 * parameters.log_offset), np.zeros((len(block.times), 0)))
            matrix = covariance.among(covariance.features(own)) * np.outer(block.valid, block.valid)
            roots.append(sizes[block.fields, None] * cholesky(matrix, covariance.noise_at(own)))
        return np.array(roots)

    def _slopes(self, coefficients: np.ndarray) -> Float[np.ndarray, "regressors columns channels"]:
        columns = self._columns.shape[-1]
        regressors = len(self._slope_regressors.phases) + 2
        return coefficients[-regressors * columns :].reshape(regressors, columns, -1)

    def _axes(self, slopes: np.ndarray) -> Float[np.ndarray, "columns covariates"]:
        """Return each covariate's axis in the covariance.

        A number is its own axis. A category's is its effect on the first field, so that like labels lie together.
        """
        encoding = self._encoding
        axes = (encoding.owners[:, None] == np.arange(self.record.covariates.shape[2])).astype(float)
        axes *= np.where(encoding.is_number, 1, slopes[0, :, 0])[:, None]
        return axes / ((self._columns @ axes).std(axis=(0, 1)) + 1e-30)

    def _usual_columns(self, points: np.ndarray) -> tuple[np.ndarray, Float[np.ndarray, " columns"]]:
        """Return the mean of each column at some points, and the typical variance about that."""
        record = self.record
        encoding = self._encoding
        numbers = (record.covariates[:, points][..., encoding.owners] - encoding.centres) / encoding.scales
        numbers = np.nan_to_num(numbers * encoding.is_number)
        read = record.known[:, points].any(axis=2, keepdims=True)
        usual = numbers.mean(axis=0, where=read)
        swing = np.mean((numbers - usual) ** 2, axis=(0, 1), where=read)
        # Where few places are read twice, the record cannot show that a covariate is fixed.
        may_change = not (record.has_fixed_points or record.is_survey)
        swing += ~encoding.is_number * np.any(np.ptp(record.covariates[:, points], axis=0) > 0, axis=0)[encoding.owners]
        return usual, np.where(swing > ROUNDING, swing, ROUNDING * may_change)

    @cached_property
    def _encoding(self) -> Encoding:
        record = self.record
        read = record.covariates[record.is_read]
        columns = list[tuple[float, ...]]()
        for index, name in enumerate(record.data.dataset.layout.covariates):
            values = read[np.isfinite(read[:, index]), index].astype(float)
            if name in record.data.dataset.settings.get("categories", {}):
                labels = np.unique(values)
                columns += [(index, label, 1 / len(labels), 1) for label in labels]
            else:
                columns.append((index, np.nan, values.mean(), values.std() or np.inf))
        owners, *others = np.transpose(columns)
        return Encoding(owners.astype(int), *others)

    @cached_property
    def _slope_regressors(self) -> Regressors:
        frequencies, phases, _ = self.regressors
        multiples = np.outer(frequencies, self.record.data.cycles)
        slow = np.any(np.isclose(multiples, multiples.round()) & (multiples.round() <= HARMONICS), axis=1)
        return Regressors(frequencies[slow], phases[slow], np.array(np.inf))

    @cached_property
    def _columns(self) -> Float[np.ndarray, "blocks readings columns"]:
        return np.nan_to_num(self._encoding(self.record.covariates[self.blocks.frames, self.blocks.points]))

    @cached_property
    def _design(self) -> Float[np.ndarray, "blocks readings design"]:
        """The mean's regressors stand beside the covariates, so that those get no credit for a cycle or a trend."""
        times = self.record.frame_times[self.blocks.frames]
        products = self._slope_regressors(times)[..., None] * self._columns[..., None, :]
        return np.concatenate([self.regressors(times), products.reshape(*times.shape, -1)], axis=-1, dtype=np.float32)

    @cached_property
    def _std(self) -> Float[np.ndarray, " channels"]:
        std = np.nanstd(self.values, axis=(0, 1), dtype=float)
        return np.where(std > 0, std, 1)

    @cached_property
    def _readings(self) -> Float[np.ndarray, "blocks readings"]:
        frames, points, fields, _ = self.blocks
        level = np.nanmean(self.values, axis=(0, 1), dtype=float)
        return (self.values[frames, points, fields] - level[fields]) / self._std[fields]
