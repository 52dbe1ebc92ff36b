"""Training the anchored model: choose anchors, learn the basis, encode once, and learn the dynamics."""

from dataclasses import replace
from typing import Literal

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from enfpde.console import notice
from enfpde.geometry.base import AbstractGeometry
from enfpde.model.anchored.analogues import Analogues
from enfpde.model.anchored.anchors import Anchors
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.dynamics import Dynamics, Network, OdeSettings
from enfpde.model.anchored.encoder import Prior
from enfpde.model.anchored.graph import Graph
from enfpde.model.anchored.model import AnchoredModel, Whitening
from enfpde.model.base import Sizes
from enfpde.settings import Settings
from enfpde.training.anchored.basis import BasisLearning
from enfpde.training.anchored.dynamics import LatentRollout, LinearRollout, RolloutSettings, slip_covariance
from enfpde.training.anchored.latents import EncodedData
from enfpde.training.anchored.sizing import smallest_adequate
from enfpde.training.data import TrainingData
from enfpde.training.loop import Trainer
from enfpde.training.phase import PhaseSettings

MAX_CONTEXT = 32


class AnchoredArchitecture(Settings):
    anchors: int | None = Field(None, ge=1, le=400)  # chosen on val, by default
    context: int | None = Field(None, ge=1, le=MAX_CONTEXT)
    reach: float = Field(2.0, ge=1.0, le=4.0)  # in spacings
    static: Literal["off", "walls", "mean"] = "off"
    ode: OdeSettings = OdeSettings()

    def context_for(self, sizes: Sizes) -> int:
        return self.context or min(4 + 4 * sizes.channels, MAX_CONTEXT)


class AnchoredSettings(AnchoredArchitecture):
    ridge: float = Field(1e-5, ge=1e-6)
    placements: int = Field(8, ge=1, le=256)
    basis: PhaseSettings
    linear: RolloutSettings = RolloutSettings(steps=0, batch=16, learning_rate=1e-2)
    linear_below: int = Field(0, ge=0)  # pairs of frames; so short a val would pass layers that only fit its noise
    one_step: RolloutSettings
    multi_step: RolloutSettings


def train_anchored_model(
    settings: AnchoredSettings, data: TrainingData, trainer: Trainer, earlier: AnchoredModel | None
) -> AnchoredModel:
    basis_key, dynamics_key = jax.random.split(jax.random.key(trainer.seed))
    if earlier is None:
        basis = _learn_basis(settings, data, trainer, basis_key)
        dynamics = replace(_untrained_dynamics(settings, basis.anchors, data.sizes, dynamics_key), decay=data.decay)
    else:  # the basis stays, so that contexts keep their meaning
        basis = _relaid(earlier.basis, settings, data)
        dynamics = replace(earlier.dynamics, graph=Graph(basis.anchors, walls=settings.static == "walls"))

    # Walls and absolute positions tie the dynamics to one placement.
    placements = settings.placements if data.geometry.equivariant and settings.static != "walls" else 1
    whitening = None if earlier is None else earlier.whitening
    encoded = EncodedData(basis, data, trainer, settings.ridge, placements, settings.static == "mean", whitening)
    if earlier is None:
        dynamics = trainer.train(LinearRollout("linear", settings.linear, encoded), dynamics)
    if earlier is None and (pairs := len(data.windows("train", 2))) < settings.linear_below:
        notice(f"With only {pairs} pairs of frames to learn from, the dynamics stay linear.")
    else:
        dynamics = trainer.train(LatentRollout("one_step", settings.one_step, encoded), dynamics)
        dynamics = trainer.train(LatentRollout("multi_step", settings.multi_step, encoded), dynamics)

    mean_shapes, slip = encoded.mean_shapes(basis), slip_covariance(dynamics, encoded)
    return AnchoredModel(basis, *encoded.prior(), encoded.whitening, mean_shapes, encoded.shape_gain, dynamics, slip)


def empty_anchored_model(settings: AnchoredSettings, geometry: AbstractGeometry, sizes: Sizes) -> AnchoredModel:
    constellation, nothing, key = geometry.constellation(4), np.zeros((0, 0)), jax.random.key(0)
    anchors = Anchors(geometry, constellation, constellation.spacing, 1)
    basis = Basis(anchors, settings.context_for(sizes), sizes.channels, key=key)
    dynamics, prior = _untrained_dynamics(settings, anchors, sizes, key), Prior(nothing.ravel(), nothing, 0.0, 0.0, 0.0)
    return AnchoredModel(basis, prior, Analogues.none(), Whitening(nothing), nothing, 0.0, dynamics, nothing)


def _learn_basis(settings: AnchoredSettings, data: TrainingData, trainer: Trainer, key: PRNGKeyArray) -> Basis:
    def basis_with(count: int) -> Basis:
        return Basis(_anchors(count, settings, data), settings.context_for(data.sizes), data.sizes.channels, key=key)

    basis = basis_with(settings.anchors) if settings.anchors else smallest_adequate(basis_with, data, settings.ridge)
    notice(f"Using {len(basis.anchors)} anchors with {basis.context} values each.")
    return trainer.train(BasisLearning(settings.basis, settings.ridge, data, basis), basis)


def _relaid(basis: Basis, settings: AnchoredSettings, data: TrainingData) -> Basis:
    """With as many anchors over the data's domain, if that is another."""
    if basis.anchors.geometry == data.geometry:
        return basis
    return eqx.tree_at(lambda basis: basis.anchors, basis, _anchors(len(basis.anchors), settings, data))


def _anchors(count: int, settings: AnchoredSettings, data: TrainingData) -> Anchors:
    constellation = data.geometry.constellation(count, data.variance_profile)
    return Anchors.covering(data.geometry, constellation, settings.reach, data.points)


def _untrained_dynamics(settings: AnchoredSettings, anchors: Anchors, sizes: Sizes, key: PRNGKeyArray) -> Dynamics:
    graph, context = Graph(anchors, walls=settings.static == "walls"), settings.context_for(sizes)
    drivers = sizes.scalars + context * (sizes.static + sizes.channels * (settings.static == "mean"))
    network = Network(settings.ode, graph.features.shape[1], context, drivers, key=key)
    return Dynamics(graph, network, settings.ode.steps_per_frame)
