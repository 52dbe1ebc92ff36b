"""The covariance of the residual between any two values, each of one field at one place and time.

It is a sum of Matérn terms, of any oscillation patterns, and of the error of the mean. Values are scaled anomalies,
time counts frames, and places are those of `AbstractDomain.places`. The same code runs in NumPy and in JAX.
"""

from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.algebra import Matrix, distances, namespace

SAME_TIME = 1e-3  # frames
CACHED_ENTRIES = 2**15  # of a matrix that NumPy works on at once, so that they stay in the processor's cache
FEWEST_ROWS = 24  # at once, or Python's overhead would outweigh that
GROUP_ENDS = (0, 2, 6, 14, 30, 62, None)  # of the patterns that share one memory: few of the slowest, many of the rest


class Points(NamedTuple):
    """Values that the covariance can be asked about, one in each row."""

    places: Float[Any, "rows chart"]
    times: Float[Any, " rows"]
    fields: Int[Any, " rows"]
    log_spreads: Float[Any, " rows"]  # of the place's anomalies, against the field's typical place
    covariates: Float[Any, "rows covariates"]  # standardised
    patterns: Float[Any, "rows patterns"]
    unresolved: Float[Any, " rows"]  # the variance that the patterns miss between the training points
    mean_std: Float[Any, " rows"]  # the smooth part of the mean's error, between the training points
    level_std: Float[Any, " rows"]  # the part that all places share, beyond the training period
    offset_variance: Float[Any, " rows"]  # the part that belongs to one sensor
    added_noise: Float[Any, " rows"]  # the variance that comes of a covariate which changes, where it is unknown


class Terms(NamedTuple):
    """Matérn terms. Each is the product of a correlation in space and one in time, seen from a frame that drifts."""

    inverse_lengths: Float[Any, "terms chart chart"]  # which stretch and turn space, so that the length becomes one
    drift: Float[Any, "terms chart"]  # per frame, along the straight axes
    spin: Float[Any, "terms circles"]  # radians per frame, about each periodic axis
    memory: Float[Any, " terms"]  # in frames
    frequency: Float[Any, " terms"]  # radians per frame
    smoothness: Float[Any, "terms 2"]  # the shares that are at least of order 3/2 in space, and of order 5/2
    time_smoothness: Float[Any, " terms"]  # the share that is of order 3/2 in time
    loadings: Float[Any, "terms fields fields"]  # a root of the covariance between the fields
    spread_power: Float[Any, " terms"]  # with which the term's size follows the spread of each place
    covariate_rates: Float[Any, "terms covariates"]  # the inverse length along each covariate
    # How much the slope on each covariate varies, with the term's own correlation, against the term's size.
    covariate_slopes: Float[Any, "terms covariates"]


class Oscillations(NamedTuple):
    """How the modes combine into pairs of patterns, and how fast each pair turns and fades."""

    mixing: Float[Any, "*folds modes patterns"]
    frequency: Float[Any, "*folds pairs"]
    memory: Float[Any, "*folds pairs"]


class Features(NamedTuple):
    """All that the covariance needs of some points, worked out once for each of them and not for each pair."""

    points: Points
    positions: Float[Any, "rows terms axes"]
    loadings: Float[Any, "rows terms loadings"]
    patterns: Float[Any, "rows patterns"]  # turned to their phase at the point's time

    def only(self, rows: Any) -> Self:
        points = Points(*(part[rows] for part in self.points))
        return type(self)(points, self.positions[rows], self.loadings[rows], self.patterns[rows])


class Covariance(NamedTuple):
    """Patterns come in pairs that turn into each other as they fade: principal oscillation patterns."""

    terms: Terms
    rotations: Float[Any, "circles chart chart"]  # the generator of turns about each periodic axis
    pattern_frequency: Float[Any, " pairs"]  # radians per frame
    pattern_memory: Float[Any, " groups"]
    mean_length: Float[Any, ""]  # of the mean's smooth error
    noise: Float[Any, " fields"]  # the variance of a sound sensor at a typical place
    noise_power: Float[Any, ""]  # with which its standard deviation follows the spread of each place

    def features(self, points: Points) -> Features:
        return Features(points, self._positions(points), self._loadings(points), self._turned_patterns(points))

    def between(self, first: Features, second: Features) -> Matrix:
        """Return the covariance of the true values, without the sensors' noise."""
        if namespace(first.positions, second.positions) is not np:
            return self._between(first, second)
        matrix = np.empty((len(first.positions), len(second.positions)))
        for rows in _row_blocks(first.points.times, matrix.shape[1]):
            matrix[rows] = self._between(first.only(rows), second)
        return matrix

    def among(self, features: Features) -> Matrix:
        """Return `between(features, features)`, of which the host works out only one half."""
        if namespace(features.positions) is not np:
            return self._between(features, features)
        matrix = np.empty((len(features.positions),) * 2)
        for rows in _row_blocks(features.points.times, len(matrix)):
            block = self._between(features.only(rows), features.only(slice(rows.stop)))
            matrix[rows, : rows.stop] = block
            matrix[: rows.stop, rows] = block.T
        return matrix

    def variance(self, features: Features) -> Float[Any, " rows"]:
        """Return the diagonal of `among`."""
        points = features.points
        of_mean = points.mean_std**2 + points.level_std**2 + points.offset_variance
        return (features.loadings**2).sum(axis=(1, 2)) + (features.patterns**2).sum(axis=1) + of_mean

    def noise_at(self, points: Points) -> Float[Any, " rows"]:
        """Return the variance of a reading about the true value, unless more is stated for it."""
        return self.sensor_noise(points.fields, points.log_spreads) + points.added_noise

    def sensor_noise(self, fields: Int[Any, " rows"], log_spreads: Float[Any, " rows"]) -> Float[Any, " rows"]:
        xp = namespace(fields, self.noise)
        return xp.asarray(self.noise)[fields] * xp.exp(2 * self.noise_power * log_spreads)

    def pace(self) -> float:
        """Return the distance over which the Matérn terms lose as much correlation as they do in one frame."""
        terms = self.terms
        sizes = np.sum(terms.loadings**2, axis=(1, 2))
        lost_in_a_frame = sizes @ (1 - matern(1 / terms.memory, terms.time_smoothness))
        spans = np.geomspace(1e-3, 1, 31)
        steepness = np.linalg.norm(terms.inverse_lengths, ord=2, axis=(1, 2))
        lost_by_span = (1 - matern(spans[:, None] * steepness, *terms.smoothness.T)) @ sizes
        return float(np.interp(lost_in_a_frame, lost_by_span, spans))

    def _positions(self, points: Points) -> Float[Any, "rows terms axes"]:
        xp = namespace(points.places, self.terms.drift)
        terms = self.terms
        times = points.times[:, None, None]
        carried = points.places[:, None] - times * terms.drift
        for circle, generator in enumerate(self.rotations):  # by Rodrigues' formula
            angles = times * terms.spin[:, circle, None]
            quarter_turned = carried @ generator
            carried = carried + xp.sin(angles) * quarter_turned + (1 - xp.cos(angles)) * (quarter_turned @ generator)
        in_space = (terms.inverse_lengths * carried[:, :, None]).sum(axis=-1)
        return xp.concatenate([in_space, terms.covariate_rates * points.covariates[:, None]], axis=-1)

    def _loadings(self, points: Points) -> Float[Any, "rows terms loadings"]:
        """Return vectors whose products are each term's size, correlation between fields, and cos(frequency × lag)."""
        xp = namespace(points.fields, self.terms.loadings)
        terms = self.terms
        sizes = xp.exp(points.log_spreads[:, None] * terms.spread_power)
        loadings = sizes[..., None] * xp.swapaxes(terms.loadings, 0, 1)[points.fields]
        with_slopes = (terms.covariate_slopes * points.covariates[:, None])[..., None] * loadings[:, :, None]
        loadings = xp.concatenate(
            [loadings, with_slopes.reshape(*loadings.shape[:2], np.prod(with_slopes.shape[2:]))], axis=-1
        )
        inflation = xp.sqrt(1 + points.unresolved / (loadings**2).sum(axis=(1, 2)))
        loadings = inflation[:, None, None] * loadings
        angles = (points.times[:, None] * terms.frequency)[..., None]
        return xp.concatenate([loadings * xp.cos(angles), loadings * xp.sin(angles)], axis=-1)

    def _turned_patterns(self, points: Points) -> Float[Any, "rows patterns"]:
        xp = namespace(points.patterns, points.times)
        times, rows = np.unique(points.times, return_inverse=True) if xp is np else (points.times, slice(None))
        angles = times[:, None] * self.pattern_frequency
        cosine = xp.cos(angles)[rows]
        sine = xp.sin(angles)[rows]
        first = points.patterns[:, 0::2]
        second = points.patterns[:, 1::2]
        turned = xp.stack([cosine * first + sine * second, cosine * second - sine * first], axis=-1)
        return turned.reshape(points.patterns.shape)

    def _between(self, first: Features, second: Features) -> Matrix:
        xp = namespace(first.positions, second.positions)
        terms = self.terms
        times = first.points.times
        if xp is np and np.ptp(times) == 0:
            times = times[:1]  # so that whatever depends on the lag is worked out for one row
        lags = abs(times[:, None] - second.points.times)
        total = self._of_the_mean(first.points, second.points)
        of_terms = terms, *(part.swapaxes(0, 1) for each in (first, second) for part in (each.positions, each.loadings))
        if xp is np:
            for term in range(len(terms.memory)):
                total += _of_term(lags, *jax.tree.map(itemgetter(term), of_terms))
        else:  # which compiles once for all terms
            total += jax.vmap(partial(_of_term, lags))(*of_terms).sum(axis=0)
        for group, columns in enumerate(pattern_groups(first.patterns.shape[1])):
            fading = xp.exp(-lags / self.pattern_memory[group])
            total += _weighted_products(first.patterns[:, columns], second.patterns[:, columns], fading)
        return total

    def _of_the_mean(self, first: Points, second: Points) -> Matrix:
        apart = distances(first.places, second.places)
        total = (apart < SAME_POINT) * first.offset_variance[:, None]
        total += first.level_std[:, None] * second.level_std
        if namespace(apart) is not np or (first.mean_std.any() and second.mean_std.any()):
            total += first.mean_std[:, None] * second.mean_std * matern(apart / self.mean_length, 1.0)
        if len(self.noise) > 1:
            total *= first.fields[:, None] == second.fields
        return total


def term_correlations(
    covariance: Covariance, places: Float[np.ndarray, "points chart"], times: np.ndarray, rows: slice = slice(None)
) -> Float[np.ndarray, "terms rows points"]:
    """Return the correlation of each Matérn term alone, between some `rows` of these places and times and all."""
    zeros = np.zeros(len(times))
    found = []
    usual_covariates = np.zeros((len(times), covariance.terms.covariate_rates.shape[1]))
    no_patterns = np.zeros((len(times), 0))
    points = Points(places, times, zeros.astype(int), zeros, usual_covariates, no_patterns, *5 * [zeros])
    for term in range(len(covariance.terms.memory)):
        terms = Terms(*(part[term : term + 1] for part in covariance.terms))._replace(loadings=np.ones((1, 1, 1)))
        alone = covariance._replace(terms=terms, pattern_frequency=np.zeros(0))
        features = alone.features(points)
        found.append(alone.between(features.only(rows), features))
    return np.array(found)


def identities(places: Matrix, times: Float[Any, " rows"], fields: Int[Any, " rows"]) -> Matrix:
    """Return coordinates that lie within `SAME_POINT` of each other only at one place and time, and for one field."""
    return namespace(places, times).column_stack([places, SAME_POINT / SAME_TIME * times, fields])


def pattern_groups(patterns: int) -> list[slice]:
    """Return the columns of each group of patterns."""
    return [slice(*ends) for ends in pairwise(GROUP_ENDS) if (ends[0] or 0) < patterns]


def _of_term(
    lags: Matrix, term: Terms, positions: Matrix, loadings: Matrix, other_positions: Matrix, other_loadings: Matrix
) -> Matrix:
    covariance = _weighted_products(loadings, other_loadings, matern(lags / term.memory, term.time_smoothness))
    covariance *= matern(distances(positions, other_positions), *term.smoothness)
    return covariance


def matern(distance: Any, linear: Any, quadratic: Any = 0.0) -> Any:
    """Return a mixture of the Matérn correlations of the orders 1/2, 3/2 and 5/2. NumPy works in place, for speed."""
    correlation = quadratic / 3 * distance
    correlation += linear
    correlation *= distance
    correlation += 1
    correlation *= namespace(distance).exp(-distance)
    return correlation


def _weighted_products(first: Matrix, second: Matrix, weights: Float[Any, "#rows columns"]) -> Matrix:
    """Return `weights * (first @ second.T)`."""
    return first @ (weights * second.T) if len(weights) == 1 else weights * (first @ second.T)


def _row_blocks(times: Float[np.ndarray, " rows"], columns: int) -> list[slice]:
    """Cut the rows into blocks that fit the cache, and where that leaves them large enough, into blocks of one time."""
    changes = np.flatnonzero(np.diff(times)) + 1
    is_worth_cutting = FEWEST_ROWS * len(changes) < len(times) and len(times) * columns > CACHED_ENTRIES / 2
    edges = [0, *(changes if is_worth_cutting else ()), len(times)]
    size = max(CACHED_ENTRIES // max(columns, 1), FEWEST_ROWS)
    return [slice(start, min(start + size, end)) for begin, end in pairwise(edges) for start in range(begin, end, size)]
