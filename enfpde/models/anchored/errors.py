"""What a model with a network knows beside its weights: the states' prior, and the size of each kind of error."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from enfpde.geometry.kriging import Matern
from enfpde.inference.extended.fine import Fine
from enfpde.inference.skill import Skill
from enfpde.models.anchored.algebra import Square
from enfpde.models.anchored.analogues import Analogues

POWER = 4.0  # of the lead, with which a square error grows past the leads that val has
CLIMATE_VARIANCE = 1.0  # of scaled values


class Prior(NamedTuple):
    """A large model's root is one column of zeros: all of its error is local, and so belongs to the fine part."""

    mean: Float[Any, " size"]
    root: Float[Any, "size #size"]  # of the covariance
    misfit: Float[Any, ""]  # the variance of what the basis cannot show, as it acts on the state
    level: Float[Any, ""]  # by which both variances are multiplied, which changes the error bars alone
    analogues: Analogues

    @classmethod
    def of(cls, mean: np.ndarray, root: Square | None = None, misfit: float = 1.0, level: float = 1.0) -> Self:
        single, root = partial(np.asarray, dtype=np.float32), np.zeros((len(mean), 1)) if root is None else root
        return cls(single(mean), single(root), single(misfit), single(level), Analogues.none())

    def reordered(self, order: Int[np.ndarray, " size"]) -> Self:
        return self._replace(mean=self.mean[order], root=self.root[order], analogues=self.analogues.reordered(order))


class Errors(NamedTuple):
    """The skill's parts are the state's share of each channel, and then the fine part's."""

    noise: Float[Any, " channels"]
    skill: Skill
    ceiling: Float[Any, " channels"]  # the variance that the model's own error grows to
    pattern: Float[Any, "size #size"]  # the root of that error's covariance among states, with a mean variance of one
    variability: Float[Any, "points channels"]  # of each point of the support, against the typical one
    fine: Fine  # with no points, if there is none
    persistence: Float[Any, " channels"]  # of the fine part, over a frame

    @classmethod
    def none(cls, size: int, channels: int) -> Self:
        zeros, nowhere = np.zeros(channels, np.float32), np.zeros((0, channels), np.float32)
        fine = Fine(nowhere, nowhere, Matern.of(1.0))
        return cls(zeros, Skill.perfect(2 * channels), zeros, np.zeros((size, 1), np.float32), nowhere, fine, zeros)

    def grown(self, variances: Float[np.ndarray, "leads channels"], large: bool, factors: Any = 1.0) -> Self:
        """So that forecasts from a whole frame have these variances at a typical point, a frame apart."""
        ceiling = np.maximum(CLIMATE_VARIANCE, 1.1 * variances.max(axis=0))
        leads, fine, whole = np.arange(len(variances))[:, None], self.fine, np.mean(variances[-1] / ceiling)
        if large:
            fine = Fine.of(fine.places, ceiling * self.variability, fine.correlation)
            shares = np.hstack([0 * variances, (leads > 0) * (variances - self.noise) / ceiling])
        else:
            renewed = 1 - self.persistence ** (2 * leads)
            left = variances - self.noise - renewed * (fine.variance.mean(axis=0) if len(fine.places) else 0)
            # The state errs by something in any step, or readings could no longer move it.
            shares = np.hstack([(leads > 0) * np.maximum(left, 0.1 * variances) / ceiling, renewed])
        skill = Skill.of(shares[None], factors * np.ones((1, len(leads))), np.array([whole]), POWER)
        return self._replace(skill=skill, ceiling=ceiling.astype(np.float32), fine=fine)


def error_pattern(covariance: Square) -> Square:
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0) + 1e-30
    return (directions * np.sqrt(variances / variances.mean())).astype(np.float32)
