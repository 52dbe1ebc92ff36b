"""The weights of a linear model of format version 2, as the present one would have stored them.

Modes, propagator and scaling carry over. The fine part becomes two Matérn terms, of which the second is its nugget.
"""

import numpy as np
from jaxtyping import Float

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import NUGGET_RANGE, Kriging
from enfpde.inference.calibration import Calibration
from enfpde.inference.covariance import GROUP_ENDS, Covariance, Terms
from enfpde.inference.covariates import CovariateEffects
from enfpde.inference.distribution import Transform
from enfpde.inference.gaussian_process import GaussianProcess
from enfpde.inference.mean import Mean, Regressors
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.quality_control import NoiseModel
from enfpde.models.anchored.kriging.model import GaussianModel
from enfpde.models.anchored.linear.dynamics import LinearDynamics
from enfpde.models.anchored.linear.oscillations import group_memories, oscillations_of
from enfpde.models.base import Stored
from enfpde.training.checkpoints import restore_leaves


def is_version_2(stored: Stored) -> bool:
    return "model.linear.noise" in stored


def from_version_2(stored: Stored, geometry: AbstractGeometry, normaliser: Normaliser) -> GaussianModel:
    dynamics = restore_leaves(stored, {"model.linear": LinearDynamics.empty()})["model.linear"]
    modes = dynamics.propagator.modes
    spreads = stored["model.linear.spreads"]
    fine_variance = stored["model.linear.fine.variance"]
    oscillations = oscillations_of(dynamics.propagator, spreads)
    lost_of_modes, lost_of_fine = np.split(dynamics.skill.lost, [len(spreads)], axis=-1)

    covariance = Covariance(
        terms=_terms(stored, fine_variance.mean(axis=0), memory=2 / (lost_of_fine[0, 1].mean() + 1e-6)),
        rotations=np.zeros((0, *2 * stored["model.atlas.places"].shape[1:])),
        pattern_frequency=oscillations.frequency,
        pattern_memory=group_memories(oscillations, len(GROUP_ENDS) - 1),
        mean_length=np.asarray(stored["model.atlas.of_climate.correlation.lengths"].mean(), float),
        noise=stored["model.linear.noise"].astype(float),
        noise_power=np.zeros(()),
    )
    typical = stored["model.root.typical"]
    process = GaussianProcess(
        places=stored["model.atlas.places"],
        transform=Transform(np.where(typical > 0, typical, 1), np.where(typical > 0, 0.5, 1).astype(np.float32)),
        spread=normaliser.scaling.spread,
        mean=_mean(stored, normaliser),
        effects=CovariateEffects.none(len(typical)),
        covariance=covariance,
        log_spreads=np.log(fine_variance / fine_variance.mean(axis=0), dtype=float) / 2,
        patterns=(modes @ (spreads[:, None] * oscillations.mixing)).astype(np.float32),
        interpolation=_kriging(stored, "of_anomalies"),
        censors=np.array(False),
        calibration=Calibration.none(len(typical)),
        noise_model=NoiseModel.default(),
    )

    # That version knew the skill of each mode and of the fine part, and this one needs it for each whole field.
    of_modes = np.mean((modes * spreads) ** 2, axis=0)
    of_fine = fine_variance.mean(axis=0)
    errors = -np.expm1(-lost_of_modes) @ of_modes.T - np.expm1(-lost_of_fine) * of_fine + covariance.noise
    shares = (errors / (of_modes.sum(axis=1) + of_fine + covariance.noise)).clip(max=0.99)
    shares[:, 0] = 0
    skill = dynamics.skill._replace(lost=-np.log1p(-shares).astype(np.float32))
    return GaussianModel(geometry, process, LinearDynamics(skill, dynamics.propagator), stored["model.points"])


def _terms(stored: Stored, variance: Float[np.ndarray, " channels"], memory: float) -> Terms:
    lengths, smoothness, nugget = (
        stored[f"model.linear.fine.correlation.{name}"].astype(float) for name in ("lengths", "smoothness", "nugget")
    )
    chart = stored["model.atlas.places"].shape[1]
    return Terms(
        inverse_lengths=np.array([np.eye(chart) / lengths, 3 * np.eye(chart) / (NUGGET_RANGE * lengths)]),
        drift=np.zeros((2, chart)),
        spin=np.zeros((2, 0)),
        memory=np.full(2, memory, float),
        frequency=np.zeros(2),
        smoothness=np.array([[smoothness, 0], [0, 0]]),
        time_smoothness=np.zeros(2),
        loadings=np.array([np.diag(np.sqrt(share * variance)) for share in (1 - nugget, nugget)]),
        spread_power=np.ones(2),
        covariate_rates=np.zeros((2, 0)),
        covariate_slopes=np.zeros((2, 0)),
    )


def _mean(stored: Stored, normaliser: Normaliser) -> Mean:
    """Version 2 had a mean and the harmonics of one cycle at each point, with no trend and no offsets."""
    study_area = normaliser.study_area
    climate = stored["model.atlas.climate"].astype(float)
    climate[:, 0] += normaliser.scaling.background(study_area.domain.coordinates(stored["model.points"].astype(float)))
    waves = np.arange(1, climate.shape[1])
    cycle = study_area.climate.cycle
    regressors = Regressors(
        (waves + 1) // 2 * study_area.frame_interval / cycle.period, (1 - waves % 2) / 4, np.array(np.inf)
    )
    smooth = np.pad(climate / normaliser.scaling.spread, ((0, 0), (0, 1), (0, 0)))
    kriging = _kriging(stored, "of_climate")
    nothing = np.zeros_like(smooth)
    return Mean(
        regressors, np.array(cycle.origin), smooth, nothing, kriging, nothing[:, 0], nothing[0, 0], nothing[0, 0]
    )


def _kriging(stored: Stored, name: str) -> Kriging:
    return restore_leaves(stored, {f"model.atlas.{name}": Kriging.empty()})[f"model.atlas.{name}"]
