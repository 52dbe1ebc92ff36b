"""DINo (Yin et al., ICLR 2023): one autodecoded code for the whole field, a Fourier-filter decoder, and an MLP ODE."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from pydantic import Field

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry
from enfpde.inference.model import AbstractModel, Drivers, Sample, Sizes, Snapshot
from enfpde.models.autodecoding import AutodecodingSettings, descend
from enfpde.models.base import ModelKind, resumed
from enfpde.models.codes import VAL_POINTS, Autodecoding
from enfpde.models.data import Stretch, TrainingData, stack
from enfpde.models.integrator import integrate_flat, midpoint_step
from enfpde.models.layers import Dense, FourierFeatures
from enfpde.settings import Settings
from enfpde.training.loop import Trainer
from enfpde.training.phase import AbstractPhase, Loss, PhaseSettings, SampledPhaseSettings

POINTS_AT_ONCE = 8192
VAL_WINDOWS = 16
FLOOR = 1e-6  # on the decoder's gains, against the largest

Code = Float[Array, " code"]
Points = Float[ArrayLike, "points dim"]


class FilterSettings(Settings):
    width: int = Field(64, ge=2, le=1024, multiple_of=2)
    layers: int = Field(3, ge=1, le=16)
    frequency: float = Field(0.2, gt=0)  # the spread of each filter's, in cycles per unit


class MlpSettings(Settings):
    width: int = Field(256, ge=2, le=4096)
    layers: int = Field(2, ge=1, le=16)
    steps_per_frame: int = Field(1, ge=1, le=64)


class DinoArchitecture(Settings):
    code: int = Field(100, ge=1, le=2048)
    decoder: FilterSettings = FilterSettings()
    autodecoding: AutodecodingSettings = AutodecodingSettings()
    ode: MlpSettings = MlpSettings()


class FlowSettings(PhaseSettings):
    forcing: float = Field(0.9, ge=0, le=1)  # the chance that a step starts from the true code
    weight_decay: float = Field(1.0, ge=0)


class DinoSettings(DinoArchitecture):
    reconstruction: SampledPhaseSettings = SampledPhaseSettings(steps=3500, batch=16, points=512, learning_rate=1e-2)
    dynamics: FlowSettings = FlowSettings(steps=5000, batch=64, learning_rate=1e-2)


class FilterDecoder(eqx.Module):
    """Each layer shifts its input by the code and multiplies it with sinusoids of the point."""

    filters: tuple[FourierFeatures, ...]
    mixes: tuple[Dense, ...]
    shifts: tuple[Dense, ...]
    readout: Dense

    def __init__(self, settings: FilterSettings, chart: int, code: int, channels: int, *, key: PRNGKeyArray) -> None:
        width, layers = settings.width, range(settings.layers)
        keys = iter(jax.random.split(key, 3 * settings.layers + 2))
        self.filters = tuple(FourierFeatures(chart, width, settings.frequency, key=next(keys)) for _ in [*layers, 0])
        self.mixes = tuple(Dense(width, width, key=next(keys)) for _ in layers)
        self.shifts = tuple(Dense(code, width, key=next(keys)) for _ in layers)
        self.readout = Dense(width, channels, key=next(keys))

    def __call__(self, code: Code, place: Float[Array, " chart"]) -> Float[Array, " channels"]:
        hidden = self.filters[0](place)
        for sinusoids, mix, shift in zip(self.filters[1:], self.mixes, self.shifts, strict=True):
            hidden = (mix(hidden) + shift(code)) * sinusoids(place)
        return self.readout(hidden)


class Dino(AbstractModel):
    unsymmetric: AbstractGeometry = eqx.field(static=True)
    settings: DinoArchitecture = eqx.field(static=True)
    decoder: FilterDecoder
    network: tuple[Dense, ...]
    code_spread: Float[Array, ""]

    def __init__(self, settings: DinoArchitecture, geometry: AbstractGeometry, sizes: Sizes, seed: int = 0) -> None:
        self.unsymmetric, self.settings, self.code_spread = geometry, settings, jnp.ones(())
        keys, ode = iter(jax.random.split(jax.random.key(seed), settings.ode.layers + 2)), settings.ode
        chart = len(geometry.domain.chart(jnp.zeros(geometry.domain.dim)))
        self.decoder = FilterDecoder(settings.decoder, chart, settings.code, sizes.channels, key=next(keys))
        widths = [settings.code + sizes.static + sizes.scalars, *[ode.width] * ode.layers]
        hidden = [Dense(*shape, key=next(keys)) for shape in pairwise(widths)]
        self.network = (*hidden, Dense(ode.width, settings.code, gain=0.0, key=next(keys)))

    @property
    def geometry(self) -> AbstractGeometry:
        return self.unsymmetric

    @property
    def learned(self) -> PyTree:
        return self.decoder, self.network

    def summarise(self, static: Sample) -> Float[np.ndarray, "1 static"]:
        """A global code has no places, so it gets their mean."""
        return np.mean(static.values, axis=0, keepdims=True) if np.size(static.values) else np.zeros((1, 0), np.float32)

    def velocity(self, drivers: Drivers, time: Float[ArrayLike, ""], code: Code) -> Code:
        hidden = jnp.append(code / self.code_spread, drivers.at(time))
        for layer in self.network[:-1]:
            hidden = jax.nn.swish(layer(hidden))
        return self.code_spread * self.network[-1](hidden)

    @eqx.filter_jit
    def decode_codes(self, codes: Float[Array, "codes code"], points: Points) -> Float[Array, "codes points channels"]:
        offset, basis = self._affine(points)
        return offset + jnp.einsum("nk,pck->npc", codes, basis)

    def code_of(self, observed: Sample) -> Code:
        return self._descend(*self.normal_equations(observed))

    def normal_equations(self, observed: Sample) -> tuple[Float[Array, "code code"], Code]:
        parts = map(self._normal_equations, map(Sample, *map(_chunks, observed)))
        gram, overlap = (jnp.sum(jnp.stack(terms), axis=0) for terms in zip(*parts, strict=True))
        return gram / (total := np.sum(observed.weights) + 1e-12), overlap / total

    @eqx.filter_jit
    def evolve(self, code: Code, drivers: Drivers, times: Float[Array, " times"]) -> Float[Array, "times code"]:
        return integrate_flat(eqx.Partial(self.velocity, drivers), code, times, self.settings.ode.steps_per_frame)

    def assimilate(self, snapshots: Sequence[Snapshot], drivers: Drivers, spread: bool = True) -> list[Code]:
        """Each moment starts afresh."""
        return [self.code_of(snapshot.observed) for snapshot in snapshots]

    def predict(self, state: Code, drivers: Drivers, times: Float[np.ndarray, " times"], points: Points) -> Forecast:
        codes = self.evolve(state, drivers, jnp.asarray(times, jnp.float32))
        return Forecast(np.concatenate([self.decode_codes(codes, chunk) for chunk in _chunks(points)], axis=1))

    def _affine(self, points: Points) -> tuple[Float[Array, "points channels"], Float[Array, "points channels code"]]:
        """The decoder is affine in the code, so all codes can share one pass over the points."""
        zero, places = jnp.zeros(self.settings.code), self.geometry.domain.chart(jnp.asarray(points))
        return jax.vmap(lambda place: (self.decoder(zero, place), jax.jacrev(self.decoder)(zero, place)))(places)

    @eqx.filter_jit
    def _normal_equations(self, observed: Sample) -> tuple[Float[Array, "code code"], Code]:
        offset, basis = self._affine(observed.points)
        weighted = jnp.asarray(observed.weights)[..., None] * basis
        return jnp.tensordot(weighted, basis, [(0, 1), (0, 1)]), jnp.tensordot(observed.values - offset, weighted)

    @eqx.filter_jit
    def _descend(self, gram: Float[Array, "code code"], overlap: Code) -> Code:
        steps, rate = self.settings.autodecoding.steps, self.settings.autodecoding.rate
        return descend(lambda code, _: code @ (gram @ code - 2 * overlap), 0 * overlap, steps, rate)


class Paths(NamedTuple):
    codes: Float[ArrayLike, "*batch frames code"]
    known: Float[ArrayLike, "*batch frames"]
    forced: Float[ArrayLike, "*batch frames"]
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
        self.data, self.settings = self.coding.data, self.settings.capped(len(self.codes))

    def trainable(self, model: Dino) -> PyTree:
        return model.network

    def optimiser(self) -> optax.GradientTransformation:
        return optax.adamw(self.settings.schedule(), b2=0.99, weight_decay=self.settings.weight_decay)

    def batch(self, rng: np.random.Generator) -> Paths:
        rows = rng.integers(len(self.codes), size=self.settings.batch)
        paths = jax.tree.map(lambda part: part[rows], self._paths)
        return paths._replace(forced=paths.known * (rng.random(paths.known.shape) < self.settings.forcing))

    def loss(self, model: Dino, batch: Paths) -> Loss:
        error = jax.vmap(_path_error, (None, 0))(model, batch).mean()
        return error, error

    def validate(self, model: Dino) -> float:
        errors = [
            truth.error_of(model.decode_codes(model.evolve(code, drivers, times), truth.points))
            for code, drivers, times, truth in self._val_examples
        ]
        return float(np.mean(errors))

    @cached_property
    def _paths(self) -> Paths:
        def path(row: int, stretch: Stretch) -> Paths:
            known = np.isfinite(stretch.frames).any(axis=(1, 2)).astype(np.float32)
            drivers = self.data.drivers(self.before, "train", stretch)
            return Paths(self.codes[row], known * known[0], known, stretch.times, drivers)

        return stack([path(row, self.coding.stretch(row)) for row in range(len(self.codes))])

    @cached_property
    def _val_examples(self) -> list[tuple[Code, Drivers, Array, Sample]]:
        rng, data, examples = np.random.default_rng(0), self.data, []
        for stretch in data.spread("val", VAL_WINDOWS, data.horizon):
            chosen = rng.permutation(len(data.points))[:VAL_POINTS]
            code = self.before.code_of(Sample.of(data.points, stretch.frames[0], data.weights))
            truth = Sample.of(data.points[chosen], stretch.frames[:, chosen])
            examples.append((code, data.drivers(self.before, "val", stretch), jnp.asarray(stretch.times), truth))
        return examples


def _path_error(model: Dino, path: Paths) -> Float[Array, ""]:
    velocity, substeps = eqx.Partial(model.velocity, path.drivers), model.settings.ode.steps_per_frame

    def frame(code: Code, target: tuple[Array, ...]) -> tuple[Code, Array]:
        start, gap, truth, forced = target
        for substep in range(substeps):
            code = midpoint_step(velocity, jnp.add, start + gap * substep / substeps, code, gap / substeps)[0]
        return jnp.where(forced, truth, code), jnp.mean((code - truth) ** 2)

    codes, known, forced, times = map(jnp.asarray, path[:4])
    errors = jax.lax.scan(frame, codes[0], (times[:-1], jnp.diff(times), codes[1:], forced[1:]))[1]
    return jnp.mean(known[1:] * errors) / model.code_spread**2


def _chunks(rows: Float[ArrayLike, "points columns"]) -> list[np.ndarray]:
    return np.array_split(np.asarray(rows), -(-np.shape(rows)[0] // POINTS_AT_ONCE))


def _orthonormalised(model: Dino, codes: Array, data: TrainingData) -> tuple[Dino, Array]:
    """The same fields, from codes whose distances are theirs. Raw codes wander where the decoder hardly looks."""
    gram, _ = model.normal_equations(data.mean_map)
    gains, directions = np.linalg.eigh(np.asarray(gram, float))
    root, inverse = (directions * (gains + FLOOR * gains[-1]) ** power @ directions.T for power in (0.5, -0.5))
    weights = [jnp.asarray(inverse @ shift.weight, jnp.float32) for shift in model.decoder.shifts]
    model = eqx.tree_at(lambda model: [shift.weight for shift in model.decoder.shifts], model, weights)
    codes = codes @ root.astype(np.float32)
    return eqx.tree_at(lambda model: model.code_spread, model, jnp.std(codes) + 1e-6), codes


def train_dino(settings: DinoSettings, data: TrainingData, trainer: Trainer, earlier: Dino | None) -> Dino:
    model = resumed(Dino(settings, data.geometry, data.sizes, trainer.seed), earlier)
    coding = Autodecoding(settings.reconstruction, data, settings.autodecoding.rate, VAL_WINDOWS)
    model, codes = trainer.train(coding, coding.start(model, (settings.code,)))
    if earlier is None:
        model, codes = _orthonormalised(model, codes, data)
    return trainer.train(Flow(settings.dynamics, coding, np.asarray(codes), model), model)


DINO = ModelKind(DinoSettings, DinoArchitecture, train_dino, Dino, symmetric=False)
