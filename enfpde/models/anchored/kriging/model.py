"""What a run stores of the forms `kriging`, `linear` and `motion`."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, PyTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import Kriging
from enfpde.inference.calibration import Calibration
from enfpde.inference.covariance import Covariance, Terms
from enfpde.inference.covariates import CovariateEffects
from enfpde.inference.distribution import Bounds, Transform, finite_bounds
from enfpde.inference.dynamics import AbstractDynamics
from enfpde.inference.forecaster import AbstractModel
from enfpde.inference.gaussian_filter import GaussianFilter
from enfpde.inference.gaussian_process import GaussianProcess, SiteFinder
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.model import Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.quality_control import NoiseModel
from enfpde.models.anchored.support import on_support


class GaussianModel(AbstractModel):
    place: AbstractGeometry = eqx.field(static=True)
    process: GaussianProcess
    dynamics: AbstractDynamics | None
    points: Float[np.ndarray, "points dim"]  # the training points, embedded

    @classmethod
    def empty(cls, geometry: AbstractGeometry, dynamics: AbstractDynamics | None) -> Self:
        """Return the structure that weights are loaded into."""

        def blank(kind: Any, **parts: Any) -> Any:
            return kind(**dict.fromkeys(kind._fields, np.zeros(0)) | parts)

        process = blank(
            GaussianProcess,
            transform=blank(Transform),
            mean=blank(Mean, regressors=blank(Regressors), kriging=Kriging.empty()),
            effects=CovariateEffects.none(0),
            covariance=blank(Covariance, terms=blank(Terms)),
            interpolation=Kriging.empty(),
            calibration=blank(Calibration),
            noise_model=blank(NoiseModel),
        )
        return cls(geometry, process, dynamics, np.zeros(0))

    @property
    def form(self) -> str:
        return "kriging" if self.dynamics is None else self.dynamics.form

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    @property
    def learned(self) -> PyTree:
        return self.process.covariance, self.dynamics

    def summarise(self, static: Sample) -> Float[np.ndarray, "points static"]:
        return on_support(static, self.geometry.domain, self.points)

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> GaussianFilter:
        dynamics = jax.device_put(self.dynamics)
        finder = SiteFinder(self.process)
        return GaussianFilter(
            self, normaliser, finite_bounds(bounds), process=self.process, dynamics=dynamics, finder=finder
        )
