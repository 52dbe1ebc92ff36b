"""Training DINo: the decoder with a code for each frame, and then the ODE on the codes' paths."""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree
from pydantic import Field

from enfpde.data.windows import MISSING
from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.model import Drivers, Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.models.base import ModelKind, Stored, resume_from
from enfpde.models.codes import VAL_POINTS, Autodecoding
from enfpde.models.data import TrainingData
from enfpde.models.dino.model import Code, Dino, DinoArchitecture
from enfpde.models.midpoint import midpoint_step
from enfpde.training.checkpoints import restore_leaves
from enfpde.training.feed import gather_rows, load
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseData, PhaseSettings, SampledPhaseSettings

VAL_WINDOWS = 16  # few, so that scoring on val stays cheap
FLOOR = 1e-6  # on the decoder's gains, against the largest


class FlowSettings(PhaseSettings):
    forcing: float = Field(0.9, ge=0, le=1)  # the chance that a step starts from the true code
    weight_decay: float = Field(1.0, ge=0)


class DinoSettings(DinoArchitecture):
    reconstruction: SampledPhaseSettings = SampledPhaseSettings(steps=3500, batch=16, points=512, learning_rate=1e-2)
    dynamics: FlowSettings = FlowSettings(steps=5000, batch=64, learning_rate=1e-2)


class CodePaths(NamedTuple):
    codes: Float[ArrayLike, "*batch frames code"]
    known: Bool[ArrayLike, "*batch frames"]
    forced: Bool[ArrayLike, "*batch frames"]
    times: Float[ArrayLike, "*batch frames"]
    drivers: Drivers


@dataclass
class Flow(AbstractPhase[Dino]):
    """The ODE learns the paths of the training codes. Teacher forcing puts it back on the path at random frames."""

    settings: FlowSettings
    coding: Autodecoding
    codes: Float[np.ndarray, "windows frames code"]
    before: Dino

    name = "dynamics"

    def __post_init__(self) -> None:
        self.data = self.coding.data
        self.settings = self.settings.capped(len(self.codes))

    def trainable(self, model: Dino) -> PyTree:
        return model.network

    def prepare(self) -> PhaseData:
        data = self.data
        windows = self.coding.windows
        filled = np.concatenate([np.isfinite(frames).any(axis=(1, 2)) for frames in data.stream("train")])
        known = (windows.frames != MISSING) & filled[windows.frames]
        paths = CodePaths(self.codes, known & known[:, :1], known, windows.times, data.drivers(self.before, windows))

        val = data.table("val", data.horizon, VAL_WINDOWS)
        frames = data.spread("val", VAL_WINDOWS, data.horizon)
        starts = np.stack([self.before.code_of(Sample.of(data.points, each[0], data.weights)) for each in frames])
        chosen = np.random.default_rng(0).permutation(len(data.points))[:VAL_POINTS]
        truth = Sample.of(np.tile(data.points[chosen], (len(frames), 1, 1)), frames[:, :, chosen])
        return PhaseData(paths, (), (starts, load(data.drivers(self.before, val)), val.times, truth))

    def batch(self, examples: CodePaths, common: PyTree, key: PRNGKeyArray) -> CodePaths:
        paths = gather_rows(examples)
        return paths._replace(forced=paths.known & jax.random.bernoulli(key, self.settings.forcing, paths.known.shape))

    def loss(self, model: Dino, batch: CodePaths) -> Loss:
        error = jax.vmap(_path_error, (None, 0))(model, batch).mean()
        return error, error

    def validate(self, model: Dino, val: PyTree) -> Float[Array, ""]:
        def error(example: tuple[Code, Drivers, Array, Sample]) -> Float[Array, ""]:
            code, drivers, times, truth = example
            return truth.error_of(model.decode_codes(model.evolve(code, drivers, times), truth.points))

        return jax.lax.map(error, gather_rows(val)).mean()


def _path_error(model: Dino, path: CodePaths) -> Float[Array, ""]:
    velocity = eqx.Partial(model.velocity, path.drivers)
    substeps = model.settings.ode.steps_per_frame

    def frame(code: Code, target: tuple[Array, ...]) -> tuple[Code, Array]:
        start, gap, truth, forced = target
        for substep in range(substeps):
            code = midpoint_step(velocity, jnp.add, start + gap * substep / substeps, code, gap / substeps)[0]
        return jnp.where(forced, truth, code), jnp.mean((code - truth) ** 2)

    codes, known, forced, times = map(jnp.asarray, path[:4])
    errors = jax.lax.scan(frame, codes[0], (times[:-1], jnp.diff(times), codes[1:], forced[1:]))[1]
    return jnp.mean(known[1:] * errors) / model.code_spread**2


def _orthonormalise(model: Dino, codes: Array, data: TrainingData) -> tuple[Dino, Array]:
    """Return a model and codes for the same fields, such that the distances of the codes are those of the fields.

    Raw codes wander where the decoder hardly looks.
    """
    gram, _ = model.normal_equations(data.mean_map)
    gains, directions = np.linalg.eigh(np.asarray(gram, float))
    root, inverse = (directions * (gains + FLOOR * gains[-1]) ** power @ directions.T for power in (0.5, -0.5))
    weights = [jnp.asarray(inverse @ shift.weight, jnp.float32) for shift in model.decoder.shifts]
    model = eqx.tree_at(lambda model: [shift.weight for shift in model.decoder.shifts], model, weights)
    codes = codes @ root.astype(np.float32)
    return eqx.tree_at(lambda model: model.code_spread, model, jnp.std(codes) + 1e-6), codes


def train_dino(settings: DinoSettings, data: TrainingData, trainer: Trainer, earlier: Dino | None) -> Dino:
    model = resume_from(Dino(settings, data.geometry, data.sizes, trainer.seed), earlier)
    coding = Autodecoding(settings.reconstruction, data, settings.autodecoding.rate, VAL_WINDOWS)
    model, codes = trainer.train(coding, coding.start(model, (settings.code,)))
    if earlier is None:
        model, codes = _orthonormalise(model, codes, data)
    return trainer.train(Flow(settings.dynamics, coding, np.asarray(codes), model), model)


def _load(
    settings: DinoSettings, geometry: AbstractGeometry, normaliser: Normaliser, stored: Stored, form: str | None
) -> Dino:
    return restore_leaves(stored, {"model": Dino(settings, geometry, normaliser.sizes)})["model"]


DINO = ModelKind(DinoSettings, DinoArchitecture, train_dino, _load, "code", symmetric=False)
