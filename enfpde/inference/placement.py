"""Where readings would tell most: each sensor in turn takes the most from the variance that is left at the targets."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from enfpde.geometry.base import AbstractDomain
from enfpde.geometry.grid import Coordinates
from enfpde.inference.covariance import Features
from enfpde.inference.distribution import Bounds
from enfpde.inference.gaussian_process import GaussianProcess, GaussianSites, Moments, Queries

VALUES = 4096  # at the candidates that are compared at once, and at the targets
FEWEST = 256  # of either
LEAST_NOISE = 1e-4  # of a reading's variance, which keeps single precision enough

Map = Float[np.ndarray, "sites channels"]


class Plan(NamedTuple):
    chosen: Int[np.ndarray, " sensors"]  # among the candidates, best first
    errors: Float[np.ndarray, "sensors+1 channels"]  # the RMS at the targets, before the first and after each


class PriorErrors(Protocol):
    """The scaled errors of a field at some sites, before any reading."""

    @property
    def own(self) -> Map:
        """The variance of what no other reading shares."""

    @property
    def variance(self) -> Map: ...

    def only(self, rows: np.ndarray) -> Self: ...

    def covariance(self, other: Self) -> Float[np.ndarray, "values other_values"]:
        """Return the covariance of every field at every site with those of others, without the `own` parts."""

    def std_for(self, variance: Map) -> Map:
        """Return the standard deviation in the dataset's units, were readings to leave this variance."""


class GaussianErrors(NamedTuple):
    process: GaussianProcess
    features: Features
    usual: Map
    bounds: Bounds | None

    @classmethod
    def at(cls, process: GaussianProcess, sites: GaussianSites, bounds: Bounds | None) -> Self:
        now = np.zeros(1)
        usual = process.usual(sites, np.nan, now)[0]
        return cls(process, process.features(Queries.every_field(sites, 0.0, now)), usual, bounds)

    @property
    def own(self) -> Map:
        return self.process.covariance.noise_at(self.features.points).reshape(self.usual.shape)

    @property
    def variance(self) -> Map:
        return self.process.covariance.variance(self.features).reshape(self.usual.shape) + self.own

    def only(self, rows: np.ndarray) -> Self:
        values = np.arange(self.usual.size).reshape(self.usual.shape)[rows].ravel()
        return self._replace(features=self.features.only(values), usual=self.usual[rows])

    def covariance(self, other: Self) -> Float[np.ndarray, "values other_values"]:
        return self.process.covariance.between(self.features, other.features).astype(np.float32)

    def std_for(self, variance: Map) -> Map:
        moments = Moments(self.usual, variance, self.variance, 0 * variance, 0 * variance, np.ones_like(variance))
        return self.process.distribution(moments, self.bounds).moments()[1]


def plan(
    errors_at: Callable[[Coordinates], PriorErrors],
    domain: AbstractDomain,
    count: int,
    existing: Coordinates,
    candidates: Coordinates,
    targets: Coordinates,
    weights: Float[np.ndarray, " targets"],
) -> Plan:
    """Choose sites for `count` sensors, each of which reads every field.

    Of many candidates it tries an even share, and then those around the best.
    """
    rng = np.random.default_rng(0)
    places = domain.places(candidates)
    channels = errors_at(targets[:1]).own.shape[1]
    most = max(VALUES // channels, FEWEST, 2 * count)
    scored, listed = (np.sort(rng.permutation(len(each))[:most]) for each in (targets, candidates))
    goal = errors_at(targets[scored])
    shares = weights[scored] / weights[scored].sum()

    def among(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        sites = errors_at(np.concatenate([existing, candidates[rows]]))
        chosen, variances = zip(*_greedy(sites, len(existing), goal, shares, count), strict=True)
        return rows[np.array(chosen[1:]) - len(existing)], list(variances)

    chosen, variances = among(listed)
    if len(candidates) > most:
        chosen, variances = among(np.union1d(chosen, KDTree(places).query(places[chosen], most // count)[1]))
    stds = (goal.std_for(np.maximum(variance, 0)) for variance in variances)
    return Plan(chosen, np.sqrt([shares @ np.square(std) for std in stds]))


def _greedy(
    sites: PriorErrors, existing: int, targets: PriorErrors, shares: np.ndarray, count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each site that is taken, with the variance left at the targets. It begins with the `existing` ones."""
    channels = sites.own.shape[1]
    weights = np.repeat(shares, sites.own.shape[1]).astype(np.float32)
    noise = (sites.own + LEAST_NOISE * sites.variance).ravel()
    across = sites.covariance(targets)
    left = sites.variance.ravel()
    variance = targets.variance.ravel()
    explained = np.zeros((0, len(left)), np.float32)
    taken = np.arange(existing)
    free = np.arange(len(sites.own)) >= existing
    for _ in range(count + 1):
        if len(taken):
            values = (channels * taken[:, None] + np.arange(channels)).ravel()
            rows = sites.only(taken).covariance(sites) - explained[:, values].T @ explained
            root = np.linalg.cholesky((rows[:, values] + np.diag(noise[values])).astype(float)).astype(np.float32)
            at_sites, at_targets = (solve_triangular(root, each, lower=True) for each in (rows, across[values]))
            across -= at_sites.T @ at_targets
            left = left - np.sum(at_sites**2, axis=0)
            variance = variance - np.sum(at_targets**2, axis=0)
            explained = np.vstack([explained, at_sites])
            free[taken] = False
        yield int(taken[-1]) if len(taken) else -1, variance.reshape(-1, channels)
        gains = np.einsum("st,st,t->s", across, across, weights) / (np.maximum(left, noise) + 1e-30)
        taken = np.argmax(np.where(free, gains.reshape(-1, channels).sum(axis=1), -1), keepdims=True)
