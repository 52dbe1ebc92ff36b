"""The residual, conditioned on readings where and when they were taken. It runs on the host, in double precision.

Up to `EXACT` readings it is exact. With more, each neighbourhood is conditioned on by itself.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.algebra import cholesky, solve_lower, surprise
from enfpde.inference.censoring import gaussian_equivalents
from enfpde.inference.covariance import Features, identities
from enfpde.inference.gaussian_process import GaussianProcess, GaussianSites, Queries
from enfpde.inference.neighbours import Locations, Neighbourhoods
from enfpde.inference.threads import one_blas_thread, side_by_side
from enfpde.messages.console import progress_if_long

EXACT = 2048  # readings up to which one dense factorisation is cheap enough
TARGETS_AT_ONCE = 1024  # which bounds the memory
KEPT_FACTORS = 192  # of neighbourhoods, which take about a megabyte each
NEAREST_DOUBTS = 64  # suspect readings that may widen a neighbourhood's error bars

Rows = Float[np.ndarray, " rows"]


class Readings(NamedTuple):
    """A table of readings, each of one field at one place and time."""

    queries: Queries
    anomalies: Rows
    noise: Rows  # the variance that was stated for each. A sound sensor's counts where that is more.
    sides: Int[np.ndarray, " rows"]  # −1 or 1 where a reading is censored at its lower or upper bound, and else 0

    def only(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.queries.only(rows), self.anomalies[rows], self.noise[rows], self.sides[rows])


class SuspectReadings(NamedTuple):
    """Readings that were set aside, though they may have been true."""

    readings: Readings
    chances: Rows


class Conditional(NamedTuple):
    mean: Rows
    variance: Rows  # of the true value, without a sensor's noise
    prior_variance: Rows
    noise: Rows
    doubt: Rows
    surprise: Rows  # of the readings nearby


class Factor(NamedTuple):
    """Some readings, with the Cholesky factor of their covariance."""

    features: Features
    root: Float[np.ndarray, "rows rows"]
    whitened: Rows  # their anomalies
    noise: Rows


class Share(NamedTuple):
    """Some targets, and the weight that one neighbourhood has at each."""

    centre: int
    rows: Int[np.ndarray, " rows"]
    weights: Rows


class Posterior:
    def __init__(self, process: GaussianProcess, readings: Readings, doubts: SuspectReadings | None = None) -> None:
        self.process = process
        self.readings = readings
        self._doubts = doubts
        self._factors: dict[int, Factor] = {}

    @one_blas_thread()
    def predict(self, targets: Queries, with_variance: bool = True) -> Conditional:
        """Return the anomaly at the targets. Unless it is `with_variance`, all but the mean are zero."""
        totals = np.zeros((len(Conditional._fields), len(targets.site)))
        shares = self._shares(targets)
        if shares and len(self.neighbourhoods) == 1:
            self.factor(0)  # once, and not in each thread

        def predict_share(share: Share) -> list[Rows]:
            return self._predict_from(share.centre, self.process.features(targets.only(share.rows)), with_variance)

        done = 0.0
        with progress_if_long("kriging", len(targets.site)) as update:
            for share, found in zip(shares, side_by_side(predict_share, shares), strict=True):
                totals[: len(found), share.rows] += share.weights * np.array(found)
                done += share.weights.sum()
                update(int(done + 1e-6))
        return Conditional(*totals)

    @one_blas_thread()
    def predict_as_read(self, targets: Queries, with_variance: bool) -> Conditional:
        """Do as `predict`, but let a sound sensor's reading stand as it is, with no variance, at its place and time.

        Dynamics have learned from frames as they were read, noise and all, so this is what they must start from.
        """
        rows = self._rows_of_sound_readings(targets)
        is_read = rows >= 0
        found = Conditional(*np.zeros((len(Conditional._fields), len(rows))))
        found.mean[is_read] = self.readings.anomalies[rows[is_read]]
        if not is_read.all():
            for part, kriged in zip(found, self.predict(targets.only(~is_read), with_variance), strict=True):
                part[~is_read] = kriged
        if with_variance and is_read.any():
            read = targets.only(is_read)
            found.prior_variance[is_read] = self._prior_variance(read)
            found.noise[is_read] = self.process.noise_of(read)
            found.surprise[is_read] = self._surprise_around(read)
        return found

    def predict_frames(
        self, sites: GaussianSites, times: Float[np.ndarray, " times"], with_variance: bool, as_read: bool = False
    ) -> Conditional:
        """Predict every field at every site and time, in arrays of (times, sites, channels)."""
        targets = Queries.every_field(sites, self.readings.queries.start, times)
        predict = self.predict_as_read if as_read else self.predict
        shape = len(times), *sites.log_spreads.shape
        return Conditional(*(part.reshape(shape) for part in predict(targets, with_variance)))

    @property
    def latest(self) -> float:
        """The time of the last reading."""
        return self.readings.queries.times.max(initial=0)

    def locations_of(self, queries: Queries) -> Locations:
        return np.column_stack([queries.sites.places[queries.site], self._pace * queries.times])

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.locations_of(self.readings.queries), self.readings.queries.fields, EXACT)

    @cached_property
    def _pace(self) -> float:
        return self.process.covariance.pace()

    def factor(self, centre: int) -> Factor:
        # A cache of the bound method would form a cycle, and keep these megabytes until the next garbage collection.
        found = self._factors.get(centre)
        if found is None:
            found = factorise(self.process, self.readings.only(self.neighbourhoods.members(centre)))
            if len(self._factors) < KEPT_FACTORS:
                self._factors[centre] = found
        return found

    def _shares(self, targets: Queries) -> list[Share]:
        """Return what each neighbourhood has to say of the targets, in jobs of a bounded size."""
        shares = []
        for centre, rows, weights in self.neighbourhoods.shares(self.locations_of(targets)):
            for start in range(0, len(rows), TARGETS_AT_ONCE):
                part = slice(start, start + TARGETS_AT_ONCE)
                shares.append(Share(centre, rows[part], weights[part]))
        return shares

    def _rows_of_sound_readings(self, targets: Queries) -> Int[np.ndarray, " rows"]:
        """Return the row of the reading at each target's place, time and field, or −1 where there is none."""
        rows, tree = self._sound_readings
        wanted = identities(targets.sites.places[targets.site], targets.times, targets.fields)
        nearest = tree.query(wanted, distance_upper_bound=SAME_POINT)[1]
        return np.append(rows, -1)[nearest]

    @cached_property
    def _sound_readings(self) -> tuple[Int[np.ndarray, " sound"], KDTree]:
        """These rows are neither censored nor said to be noisier than a sound sensor. The tree finds them."""
        readings = self.readings
        rows = np.flatnonzero((readings.sides == 0) & (readings.noise <= self.process.noise_of(readings.queries)))
        queries = readings.queries.only(rows)
        return rows, KDTree(identities(queries.sites.places[queries.site], queries.times, queries.fields))

    def _prior_variance(self, targets: Queries) -> Rows:
        parts = (slice(start, start + TARGETS_AT_ONCE) for start in range(0, len(targets.site), TARGETS_AT_ONCE))
        features = (self.process.features(targets.only(part)) for part in parts)
        return np.concatenate([self.process.covariance.variance(each) for each in features])

    def _surprise_around(self, targets: Queries) -> Rows:
        """Return the surprise of the readings near each target. A neighbourhood's own cluster is enough to show it."""
        surprises = np.zeros(len(targets.site))
        for centre, rows, weights in self.neighbourhoods.shares(self.locations_of(targets)):
            if len(self.neighbourhoods) == 1:
                factor = self.factor(centre)
            else:
                factor = factorise(self.process, self.readings.only(self.neighbourhoods.clusters[centre]))
            surprises[rows] += weights * surprise(factor.whitened, len(factor.whitened))
        return surprises

    def _predict_from(self, centre: int, targets: Features, with_variance: bool) -> list[Rows]:
        covariance = self.process.covariance
        factor = self.factor(centre)
        across = covariance.between(targets, factor.features)
        mean = across @ solve_lower(factor.root, factor.whitened, transposed=True)
        if not with_variance:
            return [mean]
        whitened = solve_lower(factor.root, across.T)
        prior_variance = covariance.variance(targets)
        variance = np.maximum(prior_variance - np.einsum("rt,rt->t", whitened, whitened), 0)
        doubt = self._doubt(centre, targets, whitened)
        surprises = np.full_like(mean, surprise(factor.whitened, len(factor.whitened)))
        return [mean, variance, prior_variance, covariance.noise_at(targets.points), doubt, surprises]

    def _doubt(self, centre: int, targets: Features, whitened_targets: np.ndarray) -> Rows:
        """Return the largest expected square of the change that one suspect reading would make, were it accepted."""
        if self._doubts is None or not len(self._doubts.chances):
            return np.zeros(whitened_targets.shape[1])
        covariance = self.process.covariance
        factor = self.factor(centre)
        readings, chances = self._doubts
        if len(self.neighbourhoods) > 1:
            apart = np.linalg.norm(self.locations_of(readings.queries) - self.neighbourhoods.centres[centre], axis=1)
            nearest = np.argsort(apart)[:NEAREST_DOUBTS]
            readings = readings.only(nearest)
            chances = chances[nearest]
        suspects = self.process.features(readings.queries)
        whitened = solve_lower(factor.root, covariance.between(factor.features, suspects))
        innovations = readings.anomalies - factor.whitened @ whitened
        unexplained = np.maximum(covariance.variance(suspects) - np.sum(whitened**2, axis=0), 0)
        variances = unexplained + np.maximum(readings.noise, covariance.noise_at(suspects.points))
        across = covariance.between(targets, suspects) - whitened_targets.T @ whitened
        return np.max(chances * (across * innovations / variances) ** 2, axis=1)


def factorise(process: GaussianProcess, readings: Readings) -> Factor:
    features = process.features(readings.queries)
    covariance = process.covariance.among(features)
    anomalies = readings.anomalies
    noise = np.maximum(readings.noise, process.covariance.noise_at(features.points))
    if readings.sides.any():
        anomalies, noise = gaussian_equivalents(covariance, anomalies, noise, readings.sides)
    root = cholesky(covariance, noise)
    return Factor(features, root, solve_lower(root, anomalies), noise)
