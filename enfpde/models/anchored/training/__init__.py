"""Training the model with a network: choose anchors, learn the basis, encode once, and learn the dynamics."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from enfpde.inference.ensemble.localisation import Localisation
from enfpde.messages.console import notice
from enfpde.models.anchored.anchors.basis import Basis
from enfpde.models.anchored.anchors.dynamics import AnchorNetwork, Dynamics, Kernels
from enfpde.models.anchored.anchors.graph import Graph
from enfpde.models.anchored.anchors.model import AnchoredModel
from enfpde.models.anchored.anchors.poses import Anchors
from enfpde.models.anchored.settings import AnchoredSettings
from enfpde.models.anchored.training.basis import BasisLearning
from enfpde.models.anchored.training.dynamics import LatentRollout, LinearRollout, scale_to_data, step_errors
from enfpde.models.anchored.training.errors import with_error_pattern, with_fine
from enfpde.models.anchored.training.latents import EncodedFrames
from enfpde.models.anchored.training.sizing import COUNTS, FEWEST, Sizing, smallest_adequate
from enfpde.models.anchored.training.survey import TrainingSummary
from enfpde.models.data import TrainingData
from enfpde.training.loop import Trainer

GRAPH_NEIGHBOURS = 37  # of a local model: on a lattice, those within three spacings and a bit


def train_network(
    settings: AnchoredSettings,
    data: TrainingData,
    survey: TrainingSummary,
    trainer: Trainer,
    start: AnchoredModel | Sizing,
) -> AnchoredModel:
    """Return the trained model, whose errors at each lead are yet to be measured."""
    basis_key, dynamics_key = _keys(trainer.seed)
    earlier = start if isinstance(start, AnchoredModel) else None
    if isinstance(start, Sizing):
        basis = _learn_basis(start.anchors, settings, data, trainer, basis_key)
    else:  # the basis stays, so that states keep their meaning
        basis = _relaid(start.space.basis, settings, data)

    # Walls and absolute positions tie the dynamics to one placement.
    placements = settings.placements if data.geometry.equivariant and settings.static != "walls" else 1
    local = settings.is_local(data.sizes)
    with_mean = settings.static == "mean"
    encoded = EncodedFrames(basis, data, trainer, settings.ridge, placements, with_mean, local)
    graph = Graph.of(basis.anchors, GRAPH_NEIGHBOURS if local else len(basis.anchors), settings.static == "walls")
    if earlier is None:
        drivers = settings.drivers(data.sizes)
        network = eqx.filter_jit(AnchorNetwork)(settings.ode, graph, basis.context, drivers, key=dynamics_key)
        dynamics = scale_to_data(Dynamics(graph, network, settings.ode.steps_per_frame, decay=data.decay), encoded)
    else:
        assert earlier.dynamics is not None
        dynamics = _on_graph(earlier.dynamics, graph)

    if earlier is None and settings.ode.linear:
        dynamics = trainer.train(LinearRollout("linear", settings.linear, encoded), dynamics)
    if earlier is None and settings.ode.linear and (pairs := len(data.windows("train", 2))) < settings.linear_below:
        notice(f"With only {pairs} pairs of frames to learn from, the dynamics stay linear.")
    else:
        dynamics = trainer.train(LatentRollout("one_step", settings.one_step, encoded), dynamics)
        dynamics = trainer.train(LatentRollout("multi_step", settings.multi_step, encoded), dynamics)

    model = replace(
        encoded.blank, prior=encoded.priors.finished(), dynamics=dynamics, constraints=encoded.constraints(survey)
    )
    if data.normaliser.scaling.anomalies:
        model = with_fine(model, encoded.residuals(), data).with_climate(data.normaliser)
    if not model.large:
        return with_error_pattern(model, step_errors(dynamics, encoded))
    localisation = Localisation.of(model.nodes, data.geometry.domain.rank, survey.degrees_of_freedom)
    return replace(model, errors=model.errors._replace(localisation=localisation))


def _keys(seed: int) -> PRNGKeyArray:
    return jax.random.split(jax.random.key(seed, impl="rbg"))  # quick to compile


def choose_anchors(settings: AnchoredSettings, data: TrainingData) -> Sizing:
    """Return the anchors that the settings ask for, or the fewest that the data needs."""
    given = Sizing(_anchors(settings.anchors or FEWEST[data.geometry.domain.rank], settings, data))
    if settings.anchors is not None:
        return given
    gauge = _untrained(given.anchors, settings, data, _keys(0)[0])  # the same for every seed, or the size would be luck
    candidates = (gauge.on(_anchors(count, settings, data)) for count in COUNTS[data.geometry.domain.rank])
    return smallest_adequate(candidates, data, settings.ridge) or given._replace(error=np.inf)


def _untrained(anchors: Anchors, settings: AnchoredSettings, data: TrainingData, key: PRNGKeyArray) -> Basis:
    return eqx.filter_jit(Basis)(anchors, settings.context_for(data.sizes), data.sizes.channels, key=key)


def _learn_basis(
    anchors: Anchors, settings: AnchoredSettings, data: TrainingData, trainer: Trainer, key: PRNGKeyArray
) -> Basis:
    fewest = _anchors(settings.anchors or FEWEST[data.geometry.domain.rank], settings, data)
    basis = _untrained(fewest, settings, data, key).on(anchors)
    notice(f"Using {len(basis.anchors)} anchors with {basis.context} values each.")
    return trainer.train(BasisLearning(settings.basis, settings.ridge, data, basis), basis)


def _relaid(basis: Basis, settings: AnchoredSettings, data: TrainingData) -> Basis:
    """Return the basis on as many anchors over the data's domain, if that is another."""
    return basis if basis.anchors.geometry == data.geometry else basis.on(_anchors(len(basis.anchors), settings, data))


def _anchors(count: int, settings: AnchoredSettings, data: TrainingData) -> Anchors:
    constellation = data.geometry.constellation(count, data.variance_profile)
    anchors = Anchors.covering(data.geometry, constellation, settings.reach, data.points)
    return replace(anchors, vectors=data.sizes.vectors)


def _on_graph(dynamics: Dynamics, graph: Graph) -> Dynamics:
    """Corrections belong to their own pairs of anchors, so on others they start again."""

    def cleared(node: object) -> object:
        if not isinstance(node, Kernels) or node.corrections is None:
            return node
        return replace(node, corrections=jnp.zeros((len(graph.features), node.corrections.shape[1])))

    if eqx.tree_equal(graph, dynamics.graph):
        return dynamics
    network = jax.tree.map(cleared, dynamics.network, is_leaf=lambda node: isinstance(node, Kernels))
    return replace(dynamics, graph=graph, network=network)
