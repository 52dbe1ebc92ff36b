"""The prior on states: the moments of the training states, shrunk as far as val asks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from jaxtyping import Float, Int

from enfpde.data.sparsity import SPARSE
from enfpde.models.anchored.analogues import Analogues
from enfpde.models.anchored.blocks import Blocks
from enfpde.models.anchored.gaussian import Gaussian
from enfpde.models.anchored.linear import Square, States, averaged
from enfpde.models.anchored.priors import AbstractPrior, DensePrior, LocalPrior
from enfpde.models.anchored.space import StateSpace
from enfpde.models.data import TrainingData

TUNING_FRAMES = (2, 8)  # as many as hold `TUNING_VALUES`, within these
TUNING_VALUES = 2**20
STATE_VALUES = 2**21  # that are handled at once, or kept as analogues
ALIKE = 0.05  # the mean square difference of two fields, as a share of their variance
WORTH_KEEPING = 0.9  # the error with analogues, against that without. They make a run larger and slower.
SLIP_SHRINKAGE = 0.05  # added to the covariance, as a share of its mean variance
NEIGHBOURS = 9  # that a local prior relates
LOCAL_EXAMPLES = 512  # that it is measured on
LOCAL_MEMBERS = 8

Moments = tuple[Float[np.ndarray, " size"], Square]


def moments(batches: Iterable[States], orders: Iterable[Int[np.ndarray, " size"]]) -> Moments:
    """The mean and covariance of the states, averaged over reorderings of their entries."""
    count, first, second = 0, np.zeros(1), np.zeros(1)
    for batch in batches:
        batch = batch.astype(float)
        count, first, second = count + len(batch), first + batch.sum(0), second + batch.T @ batch
    orders = list(orders)
    mean = np.mean([first[order] for order in orders], axis=0) / count
    return mean, averaged(second, orders) / count - np.outer(mean, mean)


class Recovery:
    """How well priors recover frames of val from a share of their points."""

    def __init__(self, space: StateSpace, data: TrainingData, fraction: float) -> None:
        rng, self._space, self._points = np.random.default_rng(0), space, data.points
        count = int(np.clip(TUNING_VALUES // data.observed.size, *TUNING_FRAMES))
        self._frames = data.spread("val", count)[:, 0]
        self._evidence = [space.evidence(data.observe(frame, fraction, rng)) for frame in self._frames]

    def error(self, prior: AbstractPrior) -> float:
        states = np.stack([prior.best(evidence) for evidence in self._evidence])
        squares = (self._space.decode(states, self._points) - self._frames) ** 2
        return float(np.nansum(squares) / max(np.isfinite(self._frames).sum(), 1))


@dataclass
class AbstractPriorFit(ABC):
    space: StateSpace
    states: list[States]
    mean_shapes: Float[np.ndarray, "anchors features"]
    data: TrainingData

    shrinkages: ClassVar[tuple[float, ...]]  # added to the covariance, as shares of its mean variance
    noise_factors: ClassVar[tuple[float, ...]]  # the residual is not white, so it can act as more than its size

    @abstractmethod
    def with_slips(self, train: Iterator[States], val: Iterator[States]) -> AbstractPrior:
        """The finished prior, given errors that the dynamics make in one frame."""

    @abstractmethod
    def shrunk(self, shrinkage: float, noises: Iterable[float]) -> Iterator[AbstractPrior]: ...

    def tuned(self) -> AbstractPrior:
        """Of a few candidates, the one that best recovers frames of val from a few of their points."""
        # With gaps in the frames the ridge is no guide to the noise, so take the residual of a posterior itself.
        noise = max(Recovery(self.space, self.data, 1.0).error(*self.shrunk(100.0, [1e-6])), 1e-10)
        noises = [factor * noise for factor in self.noise_factors]
        candidates = (prior for shrinkage in self.shrinkages for prior in self.shrunk(shrinkage, noises))
        return min(candidates, key=self._recovery.error)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.space, self.data, SPARSE)

    def _known(self) -> Iterator[States]:
        rows = max(STATE_VALUES // self.space.basis.size, 1)
        batches = (states[start : start + rows] for states in self.states for start in range(0, len(states), rows))
        return (batch[np.isfinite(batch[:, 0])] for batch in batches)

    def _examples(self, count: float) -> States:
        """About so many, or all that there are."""
        rng, share = np.random.default_rng(0), count / sum(map(len, self.states))
        return np.concatenate([batch[rng.random(len(batch)) < share] for batch in self._known()])


class DensePriorFit(AbstractPriorFit):
    shrinkages = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    noise_factors = (1, 8)

    def with_slips(self, train: Iterator[States], val: Iterator[States]) -> AbstractPrior:
        """The slip's pattern is from train, and its size from val."""
        size, plain = self.space.basis.size, self.tuned()
        mean, covariance = moments(train, [np.arange(size)])
        square = covariance + np.outer(mean, mean)
        variance = np.diag(square).mean() + 1e-20
        slip = max(_mean_square(val) / variance, 1) * (square + SLIP_SHRINKAGE * variance * np.eye(size))

        assert isinstance(plain, DensePrior)
        sharp = replace(plain, analogues=Analogues(self._examples(STATE_VALUES / size), np.array(self._orders)))
        helpful = self._recovery.error(sharp) < WORTH_KEEPING * self._recovery.error(plain)
        return replace(sharp if helpful else plain, slip=slip.astype(np.float32))

    def shrunk(self, shrinkage: float, noises: Iterable[float]) -> Iterator[AbstractPrior]:
        mean, variances, directions = self._spectrum
        precision = (directions / (variances + shrinkage * variances.mean())) @ directions.T
        return (replace(DensePrior.empty(), gaussian=Gaussian(mean, precision, noise)) for noise in noises)

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray, Square]:
        mean, covariance = moments(self._known(), self._orders)
        variances, directions = np.linalg.eigh(covariance)
        return mean, np.maximum(variances, 1e-12), directions

    @cached_property
    def _orders(self) -> list[Int[np.ndarray, " size"]]:
        """The anchors' symmetries that the training mean shares, if it is a static field."""
        mean, basis = self.mean_shapes, self.space.basis
        tolerance = ALIKE * np.sum((mean - mean.mean(axis=0)) ** 2)
        shared = (each for each in basis.anchors.symmetries() if np.sum((mean[each] - mean) ** 2) <= tolerance)
        return [basis.columns(each) for each in shared]


class LocalPriorFit(AbstractPriorFit):
    """The precision is the mean of those of each anchor's neighbourhood, which symmetric anchors pool."""

    shrinkages = (1e-3, 1e-2, 1e-1)
    noise_factors = (4,)

    def with_slips(self, train: Iterator[States], val: Iterator[States]) -> AbstractPrior:
        prior = self.tuned()
        assert isinstance(prior, LocalPrior)
        return replace(prior, slip=_mean_square(val) / self._variance)

    def shrunk(self, shrinkage: float, noises: Iterable[float]) -> Iterator[AbstractPrior]:
        (mean, departures), basis, every = self._centred, self.space.basis, np.concatenate(self._orbits)
        precision = Blocks.zeros(every[:, :, None], every[:, None], len(basis.anchors), basis.context)
        for members in self._orbits:
            rows = (departures[:, near].reshape(len(departures), -1).astype(float) for near in members)
            covariance = sum((each.T @ each for each in rows), np.zeros(1)) / (len(members) * len(departures))
            inverse = np.linalg.inv(covariance + shrinkage * self._variance * np.eye(len(covariance)))
            for near in members:
                precision.add(near, near, inverse / len(near))
        examples = departures[:: -(-len(departures) // LOCAL_MEMBERS)].reshape(-1, basis.size)
        return (LocalPrior(mean.ravel(), precision, noise, examples, 0.0) for noise in noises)

    @cached_property
    def _orbits(self) -> list[Int[np.ndarray, "members near"]]:
        return list(self.space.basis.anchors.neighbourhoods(NEIGHBOURS, symmetric=self.mean_shapes.size == 0))

    @cached_property
    def _centred(self) -> tuple[Float[np.ndarray, "anchors context"], Float[np.ndarray, "examples anchors context"]]:
        examples = self._examples(LOCAL_EXAMPLES).reshape(-1, len(self.space.basis.anchors), self.space.basis.context)
        mean = examples.mean(axis=0)
        for members in self._orbits:
            mean[members[:, 0]] = mean[members[:, 0]].mean(axis=0)
        return mean, examples - mean

    @cached_property
    def _variance(self) -> float:
        return _mean_square([self._centred[1]]) + 1e-12


def _mean_square(batches: Iterable[np.ndarray]) -> float:
    total, count = np.sum([(np.sum(batch**2, dtype=float), batch.size) for batch in batches], axis=0)
    return float(total / max(count, 1))
