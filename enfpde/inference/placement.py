"""Where readings would tell most: each sensor in turn takes the most from the variance that is left at the targets."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from enfpde.forecaster import Coordinates
from enfpde.geometry.kriging import Matern, Places
from enfpde.inference import filter
from enfpde.inference.belief import Belief
from enfpde.inference.core import Core

VALUES = 4096  # at the candidates that are compared at once, and at the targets
FEWEST = 256  # of either
LEAST_NOISE = 1e-4  # of a reading's variance, which keeps single precision enough


class Plan(NamedTuple):
    chosen: Int[np.ndarray, " sensors"]  # among the candidates, best first
    errors: Float[np.ndarray, "sensors+1 channels"]  # the RMS at the targets, before the first and after each


class _Errors(NamedTuple):
    """Of a belief at some sites, in the three parts that the filter knows. They are scaled."""

    places: Places
    shared: Float[np.ndarray, "sites channels columns"]
    local: Float[np.ndarray, "sites channels"]  # the standard deviation
    own: Float[np.ndarray, "sites channels"]  # the variance of what no other site shares
    correlation: Matern | None

    @classmethod
    def of(cls, core: Core, belief: Belief, at: Coordinates) -> Self:
        process, sites = core.process, core.surveyor.sites(at)
        local = np.maximum(filter.local_variance(belief, sites) - sites.variance, 0)
        own = np.maximum(
            process.noise + sites.variance, 0 if (misfit := process.misfit(sites)) is None else misfit - local
        )
        correlation = process.fine and Matern(*map(np.asarray, process.fine.correlation))
        return cls(
            np.asarray(sites.places),
            np.asarray(filter.responses_of(process, belief, sites)),
            local**0.5,
            own,
            correlation,
        )

    @property
    def variance(self) -> Float[np.ndarray, "sites channels"]:
        return np.sum(self.shared**2, axis=-1) + self.local**2 + self.own

    def only(self, rows: np.ndarray) -> Self:
        return type(self)(self.places[rows], self.shared[rows], self.local[rows], self.own[rows], self.correlation)

    def covariance(self, other: Self) -> Float[np.ndarray, "values other_values"]:
        """Without the `own` parts."""
        first, second = (each.shared.reshape(each.own.size, -1) for each in (self, other))
        whole = (first @ second.T).reshape(*self.own.shape, *other.own.shape)
        if self.correlation is not None:
            near = self.correlation.between(self.places, other.places)
            for channel, (mine, theirs) in enumerate(zip(self.local.T, other.local.T, strict=True)):
                whole[:, channel, :, channel] += mine[:, None] * near * theirs
        return whole.reshape(len(first), len(second))


def plan(
    core: Core,
    prior: Belief,
    count: int,
    existing: Coordinates,
    candidates: Coordinates,
    targets: Coordinates,
    weights: Float[np.ndarray, " targets"],
) -> Plan:
    """Of many candidates it tries an even share, and then those around the best. A sensor reads every field."""
    rng, places = np.random.default_rng(0), core.surveyor.normaliser.world.domain.places(candidates)
    most = max(VALUES // len(core.units.spread), FEWEST, 2 * count)
    scored, listed = (np.sort(rng.permutation(len(each))[:most]) for each in (targets, candidates))
    goal, shares = _Errors.of(core, prior, targets[scored]), weights[scored] / weights[scored].sum()

    def among(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        sites = _Errors.of(core, prior, np.concatenate([existing, candidates[rows]]))
        chosen, variances = zip(*_greedy(sites, len(existing), goal, shares, count), strict=True)
        return rows[np.array(chosen[1:]) - len(existing)], list(variances)

    chosen, variances = among(listed)
    if len(candidates) > most:
        chosen, variances = among(np.union1d(chosen, KDTree(places).query(places[chosen], most // count)[1]))
    sites = core.surveyor.sites(targets[scored])
    mean = filter.decoded(core.process, prior, sites)[0]
    stds = (core.units.law(prior, sites, mean, np.maximum(each, 0)).moments()[1] for each in variances)
    return Plan(chosen, np.sqrt([shares @ np.square(std) for std in stds]))


def _greedy(
    sites: _Errors, existing: int, targets: _Errors, shares: np.ndarray, count: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each site that it takes, and the variance at the targets then. The first is with the `existing` ones alone."""
    channels, weights = sites.own.shape[1], np.repeat(shares, sites.own.shape[1]).astype(np.float32)
    noise = (sites.own + LEAST_NOISE * sites.variance).ravel()
    across, left, variance = sites.covariance(targets), sites.variance.ravel(), targets.variance.ravel()
    explained, taken = np.zeros((0, len(left)), np.float32), np.arange(existing)
    free = np.arange(len(sites.own)) >= existing
    for _ in range(count + 1):
        if len(taken):
            values = (channels * taken[:, None] + np.arange(channels)).ravel()
            rows = sites.only(taken).covariance(sites) - explained[:, values].T @ explained
            root = np.linalg.cholesky((rows[:, values] + np.diag(noise[values])).astype(float)).astype(np.float32)
            at_sites, at_targets = (solve_triangular(root, each, lower=True) for each in (rows, across[values]))
            across -= at_sites.T @ at_targets
            left, variance = left - np.sum(at_sites**2, axis=0), variance - np.sum(at_targets**2, axis=0)
            explained, free[taken] = np.vstack([explained, at_sites]), False
        yield int(taken[-1]) if len(taken) else -1, variance.reshape(-1, channels)
        gains = np.einsum("st,st,t->s", across, across, weights) / (np.maximum(left, noise) + 1e-30)
        taken = np.argmax(np.where(free, gains.reshape(-1, channels).sum(axis=1), -1), keepdims=True)
