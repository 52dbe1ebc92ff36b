"""The prior of the states on anchors."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from enfpde.models.anchored.anchors.algebra import Square
from enfpde.models.anchored.anchors.analogues import Analogues


class AnalysisInflation(NamedTuple):
    """The factor on the variance with which a first analysis covers 90%, by the variance that its readings leave."""

    variances: Float[Any, " knots"]  # which ascend
    factors: Float[Any, " knots"]

    @classmethod
    def constant(cls, factor: float) -> Self:
        return cls(np.ones(1, np.float32), np.full(1, factor, np.float32))

    def spread(self, variance: Float[Array, ""]) -> Float[Array, ""]:
        """Return the factor on the standard deviation."""
        log_factor = jnp.interp(jnp.log(variance + 1e-30), jnp.log(self.variances), jnp.log(self.factors))
        return jnp.exp(log_factor / 2)


class Prior(NamedTuple):
    """A large model's root is one column of zeros: all of its error is local, and so belongs to the fine scales."""

    mean: Float[Any, " size"]
    root: Float[Any, "size #size"]  # of the covariance
    misfit: Float[Any, ""]  # the variance of what the basis cannot show, as it acts on the state
    calibration: AnalysisInflation
    analogues: Analogues

    @classmethod
    def of(cls, mean: np.ndarray, root: Square | None = None, misfit: float = 1.0) -> Self:
        single = partial(np.asarray, dtype=np.float32)
        root = np.zeros((len(mean), 1)) if root is None else root
        return cls(single(mean), single(root), single(misfit), AnalysisInflation.constant(1), Analogues.none())

    def reordered(self, order: Int[np.ndarray, " size"]) -> Self:
        return self._replace(mean=self.mean[order], root=self.root[order], analogues=self.analogues.reordered(order))


def error_pattern(covariance: Square) -> Square:
    """Return a root of the covariance, scaled to a mean variance of one."""
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, 0) + 1e-30
    return (directions * np.sqrt(variances / variances.mean())).astype(np.float32)
