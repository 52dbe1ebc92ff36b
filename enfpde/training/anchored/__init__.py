"""Training the anchored model: choose anchors, learn the basis, encode once, learn the dynamics, calibrate."""

from dataclasses import replace
from typing import Literal

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from enfpde.console import notice
from enfpde.geometry.base import AbstractGeometry
from enfpde.model.anchored.anchors import Anchors
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.dynamics import Dynamics, Network, OdeSettings
from enfpde.model.anchored.encoder import Prior
from enfpde.model.anchored.graph import Graph
from enfpde.model.anchored.model import AnchoredModel, Whitening
from enfpde.model.anchored.uncertainty import Calibration
from enfpde.settings import Settings
from enfpde.training.anchored.basis import BasisLearning
from enfpde.training.anchored.calibration import calibrate
from enfpde.training.anchored.dynamics import LatentRollout, RolloutSettings
from enfpde.training.anchored.latents import EncodedData
from enfpde.training.anchored.sizing import smallest_adequate
from enfpde.training.data import TrainingData
from enfpde.training.loop import Trainer
from enfpde.training.phase import PhaseSettings


class AnchoredSettings(Settings):
    anchors: int | None = Field(None, ge=1, le=400)  # chosen on val, by default
    context: int = Field(8, ge=1, le=32)
    reach: float = Field(2.0, ge=1.0, le=4.0)  # in spacings
    ridge: float = Field(1e-5, ge=1e-6)
    static: Literal["off", "walls", "mean"] = "off"
    placements: int = Field(8, ge=1, le=256)
    ode: OdeSettings = OdeSettings()
    basis: PhaseSettings
    one_step: RolloutSettings
    multi_step: RolloutSettings


def train_anchored_model(settings: AnchoredSettings, data: TrainingData, trainer: Trainer) -> AnchoredModel:
    basis_key, dynamics_key = jax.random.split(jax.random.key(trainer.seed))

    def basis_with(count: int) -> Basis:
        constellation = data.geometry.constellation(count, data.variance_profile)
        anchors = Anchors.covering(data.geometry, constellation, settings.reach, data.points)
        return Basis(anchors, settings.context, data.channels, key=basis_key)

    basis = basis_with(settings.anchors) if settings.anchors else smallest_adequate(basis_with, data, settings.ridge)
    notice(f"Using {len(basis.anchors)} anchors with {settings.context} values each.")
    basis = trainer.train(BasisLearning(settings.basis, settings.ridge, data, basis), basis)

    # Walls and absolute positions tie the dynamics to one placement.
    placements = settings.placements if data.geometry.equivariant and settings.static != "walls" else 1
    encoded = EncodedData(basis, data, trainer, settings.ridge, placements, with_mean=settings.static == "mean")
    dynamics = _untrained_dynamics(settings, basis.anchors, dynamics_key)
    dynamics = trainer.train(LatentRollout("one_step", settings.one_step, encoded), dynamics)
    dynamics = trainer.train(LatentRollout("multi_step", settings.multi_step, encoded), dynamics)

    uncalibrated = _no_calibration(data.channels)
    model = AnchoredModel(basis, encoded.prior(), encoded.whitening, encoded.statics[0], dynamics, uncalibrated)
    return replace(model, calibration=calibrate(model, data))


def empty_anchored_model(settings: AnchoredSettings, geometry: AbstractGeometry, channels: int) -> AnchoredModel:
    constellation, nothing, key = geometry.constellation(4), np.zeros((0, 0)), jax.random.key(0)
    basis = Basis(Anchors(geometry, constellation, constellation.spacing, 1), settings.context, channels, key=key)
    dynamics, prior = _untrained_dynamics(settings, basis.anchors, key), Prior(nothing.ravel(), nothing, 0.0, 0.0, 0.0)
    return AnchoredModel(basis, prior, Whitening(nothing), nothing, dynamics, _no_calibration(channels))


def _untrained_dynamics(settings: AnchoredSettings, anchors: Anchors, key: PRNGKeyArray) -> Dynamics:
    graph, static = Graph(anchors, walls=settings.static == "walls"), settings.context * (settings.static == "mean")
    network = Network(settings.ode, graph.features.shape[1], settings.context, static, key=key)
    return Dynamics(graph, network, settings.ode.steps_per_frame)


def _no_calibration(channels: int) -> Calibration:
    return Calibration(np.ones(1), np.zeros((1, channels)), 1.0)
