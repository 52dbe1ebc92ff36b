"""Fitting the mean: a map of coefficients for each regressor, with as much detail as the record can vouch for.

A coefficient that is worked out at one point also holds what the passing anomalies left there by chance. With C the
covariance of that error and K the prior of the true map, the best map is K(K + C)⁻¹ times the raw one. K has a smooth
part and an offset for each sensor, and is fitted by likelihood. Without C, a slow anomaly would pass for offsets.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float
from scipy.spatial import KDTree

from enfpde.geometry.kriging import Kriging, Matern, Places
from enfpde.inference.algebra import cholesky, distances, solve_lower
from enfpde.inference.covariance import Covariance, matern, term_correlations
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.neighbours import Neighbourhoods
from enfpde.models.anchored.kriging.record import Indices, Record, without_each_fold
from enfpde.models.anchored.kriging.rough_mean import RoughMean
from enfpde.models.anchored.kriging.spreads import POOLED_POINTS, log_spreads

CLEARLY = 0.9  # the share of the held-out error that a map must get under, to overrule the covariance
SOLVED_TOGETHER = 768  # points of a map. With more, each neighbourhood is solved by itself.
SAMPLED_POINTS = 160  # on which the prior of a map is fitted
TREND_EVIDENCE = 10.0  # the F statistic of a line through five fold means that chance reaches once in twenty
TREND_DOUBT = 0.5  # the standard deviation of the level beyond the record, as a share of what the trend adds there
EVIDENCE = 4.0  # that a harmonic or a trend needs: its square in standard errors, or a map's log likelihood ratio

Square = Float[np.ndarray, "points points"]


class MapPrior(NamedTuple):
    """How the true coefficients of one regressor and one field vary from place to place."""

    smooth_variance: float = 0.0
    length: float = 1.0
    offset_variance: float = 0.0

    def covariance(self, apart: Square) -> Square:
        smooth = self.smooth_variance * matern(apart / self.length, 1.0)
        return smooth + self.offset_variance * np.eye(len(apart))

    @classmethod
    def fit(
        cls, departures: Float[np.ndarray, " points"], errors: Square, apart: Square, evidence: float, shortest: float
    ) -> Self:
        """Return the prior of the highest likelihood, or none at all unless it gains so much `evidence`.

        Its length is at least `shortest`.
        """

        def misfit(prior: MapPrior) -> float:
            root = cholesky(errors + prior.covariance(apart), np.full(len(apart), 1e-12))
            return np.log(np.diagonal(root)).sum() + np.sum(solve_lower(root, departures) ** 2) / 2

        variance = np.mean(departures**2) / 3 + 1e-20
        start = np.log([variance, max(np.median(apart) / 3, shortest) + 1e-6, variance / 4])
        found = scipy.optimize.minimize(
            lambda logs: misfit(cls(*np.exp(start + logs))) + np.sum((logs / [8, 2, 8]) ** 2) / 2,
            np.zeros(3),
            method="L-BFGS-B",
            bounds=[(-20, 6), (max(np.log(shortest + 1e-30) - start[1], -5), 3), (-20, 6)],
            options={"eps": 1e-3, "ftol": 1e-4, "maxiter": 15},
        )
        best = cls(*np.exp(start + found.x))
        return best if misfit(cls()) - misfit(best) > evidence else cls()


class RawMap(NamedTuple):
    """The coefficients of one regressor and one field at the training points, and their errors."""

    regressor: int
    channel: int
    pooled: Float[np.ndarray, " folds+1"]  # without each fold, and then from all
    departures: Float[np.ndarray, "points folds+1"]  # from those
    information: Float[np.ndarray, "points folds+1"]  # the sums of the regressor's squares that they come from
    term_variances: Float[np.ndarray, " terms"]  # of the error that each Matérn term leaves in a whole record
    own_variance: Float[np.ndarray, " points"]  # of the error that noise and gaps add

    def errors(self, correlations: Float[np.ndarray, "terms points points"], points: Indices) -> Square:
        return np.tensordot(self.term_variances, correlations, 1) + np.diag(self.own_variance[points])

    def held_out_error(self, estimates: Float[np.ndarray, "points folds+1"]) -> float:
        """Return the square error on each fold of the departures that were estimated without it."""
        sums = self.information * (self.departures + self.pooled)
        fitted = (estimates + self.pooled)[:, :-1]
        of_fold, information = (each[:, -1:] - each[:, :-1] for each in (sums, self.information))
        return float(np.sum((information * fitted - of_fold) ** 2 / (information + 1e-3)))


@dataclass
class MeanFit:
    record: Record
    regressors: Regressors
    rough: RoughMean
    covariance: Covariance  # of the rough mean's residuals

    def means(self) -> list[Mean]:
        """Return the mean without each fold, and then from all. Regressors with no evidence are left out."""
        channels = range(self.record.values.shape[2])
        maps = [self._raw_map(index, channel) for index in range(self._design.shape[1]) for channel in channels]
        trends, level_doubt = zip(*map(self._tested_trend, maps[-len(channels) :]), strict=True)
        maps[-len(channels) :] = trends
        priors = list(map(self._prior, maps))
        useful = {raw.regressor for raw, prior in zip(maps, priors, strict=True) if raw.pooled.any() or any(prior[::2])}
        kept = sorted(useful | {0, self._design.shape[1] - 1})
        pairs = [(raw, prior) for raw, prior in zip(maps, priors, strict=True) if raw.regressor in kept]
        smooth, offsets = self._posterior_maps(pairs, kept)

        waves = np.array(kept[1:-1], int) - 1
        frequencies, phases, half_length = self.regressors
        regressors = Regressors(frequencies[waves], phases[waves], half_length)
        kriging, new_offset_variance = self._between_points(pairs)
        origin = np.array(self.record.origin)
        unknown = np.zeros_like(smooth[0, :, 0])
        return [
            Mean(regressors, origin, *own, kriging, unknown, new_offset_variance, np.array(level_doubt))
            for own in zip(smooth, offsets, strict=True)
        ]

    def _raw_map(self, index: int, channel: int) -> RawMap:
        record = self.record
        column = self._design[:, index].astype(np.float32)
        known = record.known[..., channel]
        residuals = self.rough.residuals[..., channel]
        information = without_each_fold([column[fold] ** 2 @ known[fold] for fold in record.folds])
        sums = without_each_fold([column[fold] @ residuals[fold] for fold in record.folds])
        sums += information * self.rough.coefficients[index, :, channel]
        pooled = sums.sum(axis=1) / (information.sum(axis=1) + 1e-3)

        spectra = self._spectra[:, channel]
        noise = self.covariance.noise[channel]
        frames = known.any(axis=1) * column
        whole_record = frames / (frames @ column + 1e-3)
        term_variances = self._power(whole_record) @ spectra.T
        variance = term_variances @ self._sample_correlations.mean(axis=(1, 2)) + noise / (information[-1].sum() + 1e-3)
        read = known.any(axis=1).sum()
        variance *= read / max(read - self._design.shape[1], 1)  # the rough mean has taken its share of the anomalies
        kept = pooled * (max(1 - EVIDENCE * variance / (pooled[-1] ** 2 + 1e-300), 0) if index else 1)

        information = information[:, record.support] + 1e-3
        sums = sums[:, record.support]
        known = known[:, record.support]
        own_variance = noise / information[-1]
        gappy = np.flatnonzero((known != known.any(axis=1, keepdims=True)).any(axis=0))
        missed = known[:, gappy].T * column / information[-1, gappy, None] - whole_record
        own_variance[gappy] += self._power(missed.astype(np.float32)) @ spectra.sum(axis=0)
        departures = (sums - (information - 1e-3) * kept[:, None]) / information
        return RawMap(index, channel, kept, departures.T, information.T, term_variances, own_variance)

    def _tested_trend(self, raw: RawMap) -> tuple[RawMap, float]:
        """Return the trend without those parts that the folds do not bear out, and the doubt that it leaves.

        Nature varies more over long spans than blocks of a few frames can show. So a trend is measured against the
        scatter of the folds' means about it. One that is dropped may still be real, and makes the level uncertain.
        """
        record = self.record
        column = self._design[:, -1]
        sums = np.array([self.rough.residuals[fold, :, raw.channel].sum(axis=0) for fold in record.folds])
        counts = np.array([record.known[fold, :, raw.channel].sum(axis=0) for fold in record.folds])
        times = np.array([column[fold].mean() for fold in record.folds])
        sums += counts * times[:, None] * self.rough.coefficients[-1, :, raw.channel]
        pooled = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        throughout = counts.all(axis=0)
        of_network = _is_a_line(times, pooled[:, None])
        of_map = _is_a_line(times, sums[:, throughout] / counts[:, throughout] - pooled[:, None])
        slope = np.average(self.rough.coefficients[-1, :, raw.channel], weights=counts.sum(axis=0))
        doubt = abs(slope) * (TREND_DOUBT if of_network and raw.pooled.any() else 1)
        return raw._replace(pooled=of_network * raw.pooled, departures=of_map * raw.departures), doubt

    def _prior(self, raw: RawMap) -> MapPrior:
        if not raw.departures.any():
            return MapPrior()
        sample = self._sample
        places = self._places[self._sample]
        errors = raw.errors(self._sample_correlations, sample)
        # At places that are read once, an offset is a part of the noise, and so is any detail that few of them show.
        shortest = 0.0
        if not self.record.has_fixed_points:
            shortest = np.median(KDTree(self._places).query(places, [min(POOLED_POINTS, len(self._places))])[0])
        evidence = EVIDENCE * (raw.regressor > 0)
        prior = MapPrior.fit(raw.departures[sample, -1], errors, distances(places, places), evidence, shortest)
        return prior._replace(offset_variance=prior.offset_variance * self.record.revisited.mean().round())

    def _posterior_maps(self, pairs: list[tuple[RawMap, MapPrior]], kept: list[int]) -> np.ndarray:
        """Return the smooth maps and the offsets, each of (folds + 1, points, regressors, channels).

        A prior that is the same everywhere can mistake a sharp feature, such as a jet's edge, for chance. So where the
        folds clearly prefer it, a map is taken nearly as it stands.
        """
        shape = len(self.record.folds) + 1, len(self._places), len(kept), self.record.values.shape[2]
        found = np.zeros((2, *shape))
        for raw, _ in pairs:
            found[0, :, :, kept.index(raw.regressor), raw.channel] = raw.pooled[:, None]
        varying = [(raw, prior) for raw, prior in pairs if prior != MapPrior()]
        trusting = [(raw._replace(term_variances=1e-4 * raw.term_variances), prior) for raw, prior in varying]
        maps = self._conditioned([*varying, *trusting])
        for (raw, _), shrunk, trusted in zip(varying, maps, maps[len(varying) :], strict=False):
            is_better = raw.held_out_error(trusted.sum(axis=0)) < CLEARLY * raw.held_out_error(shrunk.sum(axis=0))
            found[..., kept.index(raw.regressor), raw.channel] += (trusted if is_better else shrunk).swapaxes(1, 2)
        return found

    def _conditioned(self, pairs: list[tuple[RawMap, MapPrior]]) -> Float[np.ndarray, "pairs 2 points folds+1"]:
        """Return the posterior mean of each map's smooth part and of its offsets."""
        maps = np.zeros((len(pairs), 2, len(self._places), len(self.record.folds) + 1))
        neighbourhoods = Neighbourhoods(self._places, np.zeros(len(self._places), int), SOLVED_TOGETHER)
        for centre, rows, weights in neighbourhoods.shares(self._places) if pairs else ():
            members = neighbourhoods.members(centre)
            places = self._places[members]
            own = np.searchsorted(members, rows)
            correlations = self._correlations(members)
            apart = distances(places, places)
            for (raw, prior), (smooth, offsets) in zip(pairs, maps, strict=True):
                covariance = prior.covariance(apart)
                root = cholesky(covariance + raw.errors(correlations, members), np.full(len(members), 1e-12))
                solved = scipy.linalg.cho_solve((root, True), raw.departures[members], check_finite=False)
                own_offsets = prior.offset_variance * solved[own]
                smooth[rows] += weights[:, None] * (covariance[own] @ solved - own_offsets)
                offsets[rows] += weights[:, None] * own_offsets
        return maps

    def _between_points(self, pairs: list[tuple[RawMap, MapPrior]]) -> tuple[Kriging, Float[np.ndarray, " channels"]]:
        """Return how the smooth maps are kriged, and the further variance of the mean at a new sensor."""
        sill, offset_variance = np.zeros((2, self.record.values.shape[2]))
        mean_squares = np.mean(self._design**2, axis=0)
        for raw, prior in pairs:
            sill[raw.channel] += mean_squares[raw.regressor] * prior.smooth_variance
            unknown = prior.offset_variance + self._variance_of_the_smooth_part(raw, prior)
            offset_variance[raw.channel] += mean_squares[raw.regressor] * unknown
        strongest = max((prior for _, prior in pairs), key=lambda prior: prior.smooth_variance)
        return Kriging(Matern.of(strongest.length, 1.0), sill), offset_variance

    def _variance_of_the_smooth_part(self, raw: RawMap, prior: MapPrior) -> float:
        """Return how far offsets leave it unknown at a typical training point, which kriging from there cannot see."""
        if not prior.offset_variance:
            return 0.0
        places = self._places[
            KDTree(self._places).query(self._places[self._sample[0]], range(1, len(self._sample) + 1))[1]
        ]
        smooth = prior._replace(offset_variance=0.0).covariance(distances(places, places))
        whitened = solve_lower(cholesky(smooth, np.full(len(places), prior.offset_variance)), smooth)
        return max(prior.smooth_variance - np.mean(np.sum(whitened**2, axis=0)), 0)

    def _correlations(self, points: Indices) -> Float[np.ndarray, "terms points points"]:
        """Return each term's correlation between the points, times its size at both against a typical point."""
        spreads = np.exp(np.outer(self.covariance.terms.spread_power, self._log_spreads[points]))
        correlations = term_correlations(self.covariance, self._places[points], np.zeros(len(points)))
        return correlations * spreads[:, :, None] * spreads[:, None]

    def _power(self, weights: Float[np.ndarray, "*series frames"]) -> Float[np.ndarray, "*series frequencies"]:
        return abs(scipy.fft.rfft(weights, 2 * len(self.record.times))) ** 2

    @cached_property
    def _spectra(self) -> Float[np.ndarray, "terms channels frequencies"]:
        """These turn the power of some weights on the frames into the variance of the weighted sum at one place."""
        count = len(self.record.times)
        terms = self.covariance.terms
        places = np.repeat(self._places[:1], count + 1, axis=0)
        lags = np.arange(count + 1.0)
        in_time = term_correlations(self.covariance, places, lags, rows=slice(1))[:, 0]
        spectra = np.maximum(scipy.fft.dct(in_time * (1 - lags / count) ** 0.5, type=1), 0) / count
        spectra[:, [0, -1]] /= 2
        passing = terms.memory < count  # a term that outlasts the record is a part of its mean
        return (passing[:, None] * np.sum(terms.loadings**2, axis=2))[..., None] * spectra[:, None]

    @cached_property
    def _sample(self) -> Indices:
        """Half are spread over the domain, and the others are their nearest neighbours."""
        if len(self._places) <= SAMPLED_POINTS:
            return np.arange(len(self._places))
        spread = np.random.default_rng(0).permutation(len(self._places))[: SAMPLED_POINTS // 2]
        return np.union1d(spread, KDTree(self._places).query(self._places[spread[::4]], 5)[1])

    @cached_property
    def _sample_correlations(self) -> Float[np.ndarray, "terms points points"]:
        return self._correlations(self._sample)

    @cached_property
    def _log_spreads(self) -> Float[np.ndarray, " points"]:
        return log_spreads(self.record, self.rough.residuals)[-1, self.record.support].mean(axis=1)

    @cached_property
    def _design(self) -> Float[np.ndarray, "frames regressors"]:
        return self.regressors(self.record.frame_times)

    @cached_property
    def _places(self) -> Places:
        return self.record.places[self.record.support]


def level_alone(regressors: Regressors, level: Float[np.ndarray, " channels"]) -> Mean:
    """Return the mean of a survey, on one training point. One frame cannot tell a map from the residual."""
    none = np.zeros_like(level)
    smooth = np.array([[level, none]])
    return Mean(regressors, np.zeros(()), smooth, 0 * smooth, Kriging(Matern.of(1.0), none), none[None], none, none)


def _is_a_line(times: Float[np.ndarray, " folds"], means: Float[np.ndarray, "folds series"]) -> bool:
    times = times - times.mean()
    means = means - means.mean(axis=0)
    explained = np.sum((times @ means) ** 2) / (times @ times + 1e-30)
    return bool(explained * (len(times) - 2) > TREND_EVIDENCE * (np.sum(means**2) - explained) + 1e-20)
