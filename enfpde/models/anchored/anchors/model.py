"""Basis, prior, network and errors, put together."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, PyTree

from enfpde.geometry.base import AbstractGeometry, Motion
from enfpde.geometry.kriging import Kriging, Places, Stencil
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.ensemble.fine import Fine
from enfpde.inference.ensemble.site_builder import SiteBuilder
from enfpde.inference.ensemble.support import Support, in_harmonics
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.programs import compiled
from enfpde.models.anchored.anchors.blocks import BlockMatrix
from enfpde.models.anchored.anchors.design import DesignMatrix
from enfpde.models.anchored.anchors.dynamics import Dynamics
from enfpde.models.anchored.anchors.poses import Points
from enfpde.models.anchored.anchors.prior import Prior
from enfpde.models.anchored.anchors.process import BasisAtSites, DenseProcess, ManyAnchorsProcess
from enfpde.models.anchored.anchors.space import StateSpace


class AnchoredModel(AbstractNetworkModel):
    space: StateSpace
    mean_shapes: Float[np.ndarray, "anchors features"]  # of the training mean, if it is a static field
    shape_gain: float  # brings those of any static field to a size of about one
    points: Points  # of the support
    prior: Prior
    dynamics: Dynamics | None

    @property
    def form(self) -> str:
        return "anchors"

    @property
    def geometry(self) -> AbstractGeometry:
        return self.space.basis.anchors.geometry

    @property
    def motions(self) -> Motion:
        return self.space.basis.anchors.constellation.motions

    @property
    def learned(self) -> PyTree:
        return self.space.basis.layers, self.dynamics and self.dynamics.network

    @property
    def large(self) -> bool:
        return isinstance(self.space.mixing, BlockMatrix)

    def summarise(self, static: Sample, design: DesignMatrix | None = None) -> Float[np.ndarray, "anchors static"]:
        """Return each anchor's summary of some static fields. A `design` at their points saves making one."""
        design = design or DesignMatrix(self.space.basis.for_scalars(), np.asarray(static.points))
        return self.shape_gain * design.local_shapes(static)

    @property
    def nodes(self) -> Places:
        domain = self.geometry.domain
        return domain.places(domain.coordinates(np.asarray(self.space.basis.anchors.constellation.poses.position)))

    def process(self) -> DenseProcess | ManyAnchorsProcess:
        space = self.space
        common: dict[str, Any] = {
            "errors": self.errors,
            "constraints": self.constraints,
            "climate": self.prior.mean,
            "velocity": self.dynamics and compiled(Dynamics.velocity)(self.dynamics),
            "mixing": space.mixing.product() if isinstance(space.mixing, BlockMatrix) else space.mixing,
            "penalty": np.float32(space.penalty),
            "full_weight": np.float32(space.full_weight),
            "mean_shapes": self.shape_gain * self.mean_shapes,
            "anchors_of_support": self._nearest_anchors(self.points),
        }
        if not self.large:
            return DenseProcess(**jax.device_put(common | {"start": self.prior}))
        local = {"basis_on_support": DesignMatrix(space.basis, self.points).sparse(), "weights": self.support.weights}
        return ManyAnchorsProcess(**jax.device_put(common | local))

    def site_builder(self, normaliser: Normaliser) -> SiteBuilder:
        basis = self.space.basis
        variability = self.errors.variability

        def basis_at(points: Points, stencil: Stencil | None) -> BasisAtSites:
            design = DesignMatrix(basis, points)
            local = np.ones((len(points), basis.channels)) if stencil is None else stencil.averaged(variability)
            if self.large:
                return BasisAtSites(design.sparse(), local, None)
            nearest = self._nearest_anchors(points)
            blend = np.zeros((len(points), len(basis.anchors)), np.float32)
            np.put_along_axis(blend, nearest.near, nearest.weights, axis=1)
            return BasisAtSites(design.dense(), local, blend)

        @lru_cache(1)  # trajectories differ in their static fields, but seldom in where those are given
        def design_at(points: bytes) -> DesignMatrix:
            return DesignMatrix(
                basis.for_scalars(), np.frombuffer(points, np.float32).reshape(-1, self.geometry.domain.dim)
            )

        def summarise(static: Sample) -> np.ndarray:
            return self.summarise(static, design_at(np.asarray(static.points).tobytes()))

        width = basis.context * basis.anchors.most_in_reach if self.large else basis.size
        return SiteBuilder(
            normaliser, self.support, basis_at, summarise, bool(variability.size), basis.channels * width
        )

    def with_climate(self, normaliser: Normaliser) -> Self:
        if not normaliser.scaling.anomalies:
            return self
        study_area = normaliser.study_area
        places, weights, _, _, kriging = self.support
        climate = in_harmonics(study_area.climate_at(study_area.grid.coordinates))[study_area.support]
        return replace(self, support=Support.of(places, weights, climate, normaliser.scaling.spread, kriging))

    def with_local_errors(self, maps: Float[np.ndarray, "points maps channels"], normaliser: Normaliser) -> Self:
        """Return a large model whose local errors have the correlation of these scaled fields."""
        kriging = Kriging.fitted(self.support.places, maps)
        variability = normaliser.variability()[normaliser.study_area.support]
        fine = Fine.of(self.support.places, variability, kriging.correlation)
        errors = self.errors._replace(fine=fine, variability=variability, persistence=np.ones_like(self.errors.noise))
        return replace(self, errors=errors, support=self.support._replace(of_anomalies=kriging))

    def carried_by(self, motion: Motion) -> Self:
        """Return the model for a moved domain.

        It lacks the climate, and unless it is large the fine part too, since no symmetry is claimed for those.
        """
        errors = self.errors if self.large else ErrorModel.none(len(self.prior.mean), self.space.basis.channels)
        plain = replace(self, support=self.support._replace(climate=np.zeros(0)), errors=errors)
        if self.mean_shapes.size == 0:  # then it knows no places, except by a lack of symmetry
            return plain
        targets = self.space.basis.anchors.permutation(motion)
        sources = np.argsort(targets)
        order = self.space.basis.columns(sources)
        integrals = self.constraints.integrals
        return replace(
            plain,
            mean_shapes=self.mean_shapes[sources],
            space=self.space.renumbered(targets),
            prior=self.prior.reordered(order),
            constraints=self.constraints._replace(integrals=integrals[order] if integrals.size else integrals),
        )

    def _nearest_anchors(self, points: Points) -> Stencil:
        domain = self.geometry.domain
        return Stencil.by_inverse_distance(self.space.basis.anchors.tree(), domain.charted(points), 2**domain.rank)


def blank_model(space: StateSpace, mean_shapes: np.ndarray, shape_gain: float, normaliser: Normaliser) -> AnchoredModel:
    """Return a model that knows its basis and its support, and nothing else yet."""
    study_area = normaliser.study_area
    size = space.basis.size
    channels = space.basis.channels
    coordinates = study_area.grid.coordinates[study_area.support]
    weights = study_area.grid.fitting_weights[study_area.support]
    support = Support.empty()._replace(places=study_area.domain.places(coordinates), weights=weights)
    prior = Prior.of(np.zeros(size))
    errors = ErrorModel.none(size, channels)
    points = normaliser.embed(coordinates)
    return AnchoredModel(errors, Constraints.none(), support, space, mean_shapes, shape_gain, points, prior, None)
