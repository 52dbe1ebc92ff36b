"""The decoder, its codes, and their ODE."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from pydantic import Field

from enfpde.configuration.settings import Settings
from enfpde.geometry.base import AbstractGeometry, apply
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractPointModel
from enfpde.inference.model import Drivers, Sample, Sizes, TimedSample
from enfpde.models.autodecoding import AutodecodingSettings, descend
from enfpde.models.layers import Dense, FourierFeatures
from enfpde.models.midpoint import integrate_flat

POINTS_AT_ONCE = 8192  # which bounds the memory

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


class FilterDecoder(eqx.Module):
    """Each layer shifts its input by the code and multiplies it with sinusoids of the point."""

    filters: tuple[FourierFeatures, ...]
    mixes: tuple[Dense, ...]
    shifts: tuple[Dense, ...]
    readout: Dense

    def __init__(self, settings: FilterSettings, chart: int, code: int, channels: int, *, key: PRNGKeyArray) -> None:
        width = settings.width
        layers = range(settings.layers)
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


class Dino(AbstractPointModel):
    unsymmetric: AbstractGeometry = eqx.field(static=True)
    settings: DinoArchitecture = eqx.field(static=True)
    decoder: FilterDecoder
    network: tuple[Dense, ...]
    code_spread: Float[Array, ""]

    def __init__(self, settings: DinoArchitecture, geometry: AbstractGeometry, sizes: Sizes, seed: int = 0) -> None:
        self.unsymmetric = geometry
        self.settings = settings
        self.code_spread = jnp.ones(())
        keys = iter(jax.random.split(jax.random.key(seed), settings.ode.layers + 2))
        ode = settings.ode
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
        """Return the mean of each static field, since a global code has no places."""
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
        return gram / (total := jnp.sum(observed.weights) + 1e-12), overlap / total

    @eqx.filter_jit
    def evolve(self, code: Code, drivers: Drivers, times: Float[Array, " times"]) -> Float[Array, "times code"]:
        return integrate_flat(eqx.Partial(self.velocity, drivers), code, times, self.settings.ode.steps_per_frame)

    def assimilate(self, snapshots: Sequence[TimedSample], drivers: Drivers) -> list[Code]:
        """Return the code of each sample, which is fitted afresh."""
        return [self.code_of(snapshot.observed) for snapshot in snapshots]

    def predict(self, state: Code, drivers: Drivers, times: Float[np.ndarray, " times"], points: Points) -> Forecast:
        codes = self.evolve(state, drivers, jnp.asarray(times, jnp.float32))
        return Forecast(np.concatenate([self.decode_codes(codes, chunk) for chunk in _chunks(points)], axis=1))

    def _affine(self, points: Points) -> tuple[Float[Array, "points channels"], Float[Array, "points channels code"]]:
        """Return the decoder's offset and slope at some points.

        It is affine in the code, so all codes share this one pass.
        """
        zero = jnp.zeros(self.settings.code)
        places = self.geometry.domain.chart(jnp.asarray(points))
        return jax.vmap(lambda place: (self.decoder(zero, place), jax.jacrev(self.decoder)(zero, place)))(places)

    @eqx.filter_jit
    def _normal_equations(self, observed: Sample) -> tuple[Float[Array, "code code"], Code]:
        offset, basis = self._affine(observed.points)
        weighted = jnp.asarray(observed.weights)[..., None] * basis
        with jax.default_matmul_precision("highest"):
            return jnp.tensordot(weighted, basis, [(0, 1), (0, 1)]), jnp.tensordot(observed.values - offset, weighted)

    @eqx.filter_jit
    def _descend(self, gram: Float[Array, "code code"], overlap: Code) -> Code:
        steps = self.settings.autodecoding.steps
        rate = self.settings.autodecoding.rate
        return descend(lambda code, _: jnp.sum(code * (apply(gram, code) - 2 * overlap)), 0 * overlap, steps, rate)


def _chunks(rows: Any) -> list[Any]:
    return [rows[start : start + POINTS_AT_ONCE] for start in range(0, len(rows), POINTS_AT_ONCE)]
