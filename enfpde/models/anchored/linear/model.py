"""What a run stores of a linear model."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PyTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import Matern, Stencil
from enfpde.inference.atlas import Atlas
from enfpde.inference.core import Surveyor
from enfpde.inference.filtering import AbstractFilteringModel
from enfpde.inference.fine import Fine
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.skill import Skill
from enfpde.law import Warp
from enfpde.models.anchored.linear.process import LinearProcess
from enfpde.models.anchored.linear.propagator import Propagator, Responses, Weights
from enfpde.models.anchored.support import on_support


class LinearModel(AbstractFilteringModel):
    place: AbstractGeometry = eqx.field(static=True)
    linear: LinearProcess
    atlas: Atlas
    root: Warp
    points: Float[np.ndarray, "points dim"]  # of the support

    @classmethod
    def empty(cls, geometry: AbstractGeometry) -> Self:
        """The structure that weights are loaded into."""
        array: Any = np.zeros(0)
        propagator = Propagator(array, array, array, Weights(*4 * [array]), Responses(array, array))
        fine = Fine(array, array, Matern.of(1.0))
        return cls(
            geometry,
            LinearProcess(fine, array, propagator, array, array, Skill.perfect(0)),
            Atlas.empty(),
            Warp(array),
            array,
        )

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    @property
    def learned(self) -> PyTree:
        return self.linear.propagator.modes, self.linear.propagator.weights

    @property
    def warp(self) -> Warp | None:
        return self.root if self.root.typical.any() else None

    def summarise(self, static: Sample) -> Float[np.ndarray, "points static"]:
        return on_support(static, self.geometry.domain, self.points)

    def process(self) -> LinearProcess:
        return jax.device_put(self.linear)

    def surveyor(self, normaliser: Normaliser) -> Surveyor:
        modes = self.linear.propagator.modes

        def basis_at(points: np.ndarray, stencil: Stencil | None) -> Float[np.ndarray, "points channels modes"]:
            assert stencil is not None
            return stencil._replace(weights=stencil.weights.astype(np.float32))(modes)

        return Surveyor(normaliser, self.atlas, basis_at, self.summarise, True, modes[0].size)
