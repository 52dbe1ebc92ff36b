"""What is known of a state before any reading, and how readings at several times combine with it."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse.linalg import aslinearoperator

from enfpde.models.anchored.analogues import Analogues
from enfpde.models.anchored.blocks import Blocks
from enfpde.models.anchored.gaussian import Gaussian
from enfpde.models.anchored.linear import Ensemble, Square, States, solver
from enfpde.models.anchored.smoother import Advance, smooth
from enfpde.models.anchored.space import Evidence

MEMBERS = 16

TimedEvidence = Iterable[tuple[float, Evidence]]


class AbstractPrior(eqx.Module):
    @abstractmethod
    def best(self, evidence: Evidence) -> Float[np.ndarray, " size"]:
        """The posterior's mean."""

    @abstractmethod
    def assimilate(self, snapshots: TimedEvidence, advance: Advance, spread: bool) -> list[Ensemble]:
        """Without `spread`, the ensembles need hold no samples."""

    @abstractmethod
    def renumbered(self, targets: Int[np.ndarray, " anchors"], order: Int[np.ndarray, " size"]) -> Self:
        """Each anchor becomes its target, which puts a state's entries in that `order`."""


class DensePrior(AbstractPrior):
    gaussian: Gaussian
    analogues: Analogues
    slip: Square  # the covariance of the dynamics' error over one frame

    @classmethod
    def empty(cls) -> Self:
        nothing = np.zeros((0, 0))
        return cls(Gaussian(nothing.ravel(), nothing, 0.0), Analogues.none(), nothing)

    def best(self, evidence: Evidence) -> Float[np.ndarray, " size"]:
        return self.analogues.sharpen(self.gaussian, evidence).given(evidence).mean

    def assimilate(self, snapshots: TimedEvidence, advance: Advance, spread: bool) -> list[Ensemble]:
        first = next(rest := iter(snapshots))
        prior = self.analogues.sharpen(self.gaussian, first[1])
        return smooth(prior, self.slip, chain([first], rest), advance, MEMBERS * spread)

    def renumbered(self, targets: Int[np.ndarray, " anchors"], order: Int[np.ndarray, " size"]) -> Self:
        mean, precision, noise = self.gaussian
        gaussian = Gaussian(mean[order], precision[np.ix_(order, order)], noise)
        return replace(self, gaussian=gaussian, analogues=self.analogues.reordered(order))


class LocalPrior(AbstractPrior):
    """Couples only neighbours, so its cost follows the number of anchors. Later readings do not revise earlier states.

    In place of Gaussian samples it carries the errors that the same estimate would make on some training states.
    """

    mean: Float[np.ndarray, " size"]
    precision: Blocks
    noise: float
    examples: States  # less the mean
    slip: float  # the dynamics' square error over one frame, as a share of the states' variance

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0), Blocks.empty(), 0.0, np.zeros((0, 0)), 0.0)

    def best(self, evidence: Evidence) -> Float[np.ndarray, " size"]:
        return self._corrected(self.mean[None], evidence, 1.0)[0]

    def assimilate(self, snapshots: TimedEvidence, advance: Advance, spread: bool) -> list[Ensemble]:
        (time, first), *later = snapshots
        errors = np.vstack([0 * self.mean, self.examples[: None if spread or later else 0]])
        ensembles = [self._corrected(self.mean + errors, first, 1.0)]
        for index, (then, evidence) in enumerate(later, 1):
            slips = np.vstack([errors[:1], np.roll(errors[1:], index, axis=0)]) * (self.slip * (then - time)) ** 0.5
            guess = advance(ensembles[-1], time, then) + slips
            doubt = np.clip(np.sum((guess - guess[0]) ** 2) / (np.sum(errors**2) + 1e-30), 1e-6, 1)
            time = then
            ensembles.append(self._corrected(guess, evidence, doubt))
        return [ensemble[: None if spread else 1] for ensemble in ensembles]

    def renumbered(self, targets: Int[np.ndarray, " anchors"], order: Int[np.ndarray, " size"]) -> Self:
        precision = self.precision.renumbered(targets)
        return replace(self, mean=self.mean[order], precision=precision, examples=self.examples[:, order])

    def _corrected(self, guess: Ensemble, evidence: Evidence, doubt: float) -> Ensemble:
        """`doubt` is the variance of the guess, as a share of the prior's."""
        precision = self.noise / doubt * aslinearoperator(self.precision.sparse())
        misfit = evidence.projection - evidence.gram @ guess[0]
        pulls = (precision @ (member - guess[0]) for member in guess[1:])
        change, *departures = solver(evidence.gram + precision)(np.column_stack([misfit, *pulls])).T
        return guess[0] + change + np.array([0 * change, *departures])
