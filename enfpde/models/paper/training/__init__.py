"""Training the paper's model: the field and its encoder, the ODE on encoded paths, and then through the decoder."""

from collections import ChainMap

import equinox as eqx
import jax

from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.normaliser import Normaliser
from enfpde.models.base import ModelKind, Stored, resume_from
from enfpde.models.codes import Autodecoding
from enfpde.models.data import TrainingData
from enfpde.models.paper.model import PaperArchitecture, PaperModel
from enfpde.models.paper.prior import LatentPrior
from enfpde.models.paper.training.decoded import FrozenDecoder, Joint
from enfpde.models.paper.training.encoded import EncodedData
from enfpde.models.paper.training.paths import LatentPaths
from enfpde.models.paper.training.prior import learn_prior
from enfpde.models.paper.training.reconstruction import Reconstruction
from enfpde.models.paper.training.settings import PaperSettings
from enfpde.training.checkpoints import named_leaves, restore_leaves
from enfpde.training.loop import Trainer

AUTODECODED_VAL_FRAMES = 4  # each takes hundreds of steps


def train(settings: PaperSettings, data: TrainingData, trainer: Trainer, earlier: PaperModel | None) -> PaperModel:
    model = PaperModel(data.geometry, settings, data.sizes, data.variance_profile, key=jax.random.key(trainer.seed))
    learn_field = _autodecode if settings.encoder.kind == "autodecoding" else _meta_learn
    encoded = learn_field(settings, data, trainer, resume_from(model, earlier and earlier.with_prior(None)))
    model = encoded.model
    if earlier is None:
        model = eqx.tree_at(lambda model: model.dynamics, model, model.dynamics.scaled_to(*encoded.pairs()))
    model = trainer.train(LatentPaths("one_step", settings.one_step, encoded), model)
    model = trainer.train(LatentPaths("multi_step", settings.multi_step, encoded), model)
    model = trainer.train(FrozenDecoder(settings.dynamics, encoded), model)
    model = trainer.train(Joint(settings.joint, encoded), model)
    return model.with_prior(learn_prior(model, settings, data))


def _meta_learn(settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel) -> EncodedData:
    return EncodedData(trainer.train(Reconstruction(settings, data), model), settings, data, trainer.seed)


def _autodecode(settings: PaperSettings, data: TrainingData, trainer: Trainer, model: PaperModel) -> EncodedData:
    """Learn the decoder with latents for each training frame, and keep those. They belong to one placement."""
    rate = settings.autodecoding.rate
    windows = settings.windows
    phase = Autodecoding(settings.reconstruction, data, rate, AUTODECODED_VAL_FRAMES, windows)
    shape = len(model.constellation.spacing), data.geometry.tangent_size + settings.context
    model, codes = trainer.train(phase, phase.start(model, shape))
    encoded = EncodedData(model, settings.model_copy(update={"placements": 1}), data, trainer.seed)
    encoded.keep(phase.windows.frames.ravel(), model.latents_of(codes.reshape(-1, *shape)))
    return encoded


def _load(
    settings: PaperSettings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored, form: str | None
) -> PaperModel:
    model = PaperModel(geometry, settings, normaliser.sizes, key=jax.random.key(0))
    empty = {"model": model.with_prior(LatentPrior.empty()) if "model.prior.mean" in stored else model}
    # Format version 1 did not measure the ODE's scales, and ran with those that it starts with.
    scales = {name: leaf for name, leaf in named_leaves(empty).items() if name.startswith("model.dynamics.scales.")}
    return restore_leaves(ChainMap(stored, scales), empty)["model"]  # type: ignore[arg-type]


PAPER = ModelKind(PaperSettings, PaperArchitecture, train, _load, "latents")
