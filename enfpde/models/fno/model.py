"""The operator. Readings are interpolated to the training grid, and forecasts from it and between its frames."""

from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray, PyTree
from pydantic import Field, model_validator

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.interpolation import SAME_POINT, interpolate
from enfpde.inference.forecaster import AbstractPointModel
from enfpde.inference.model import Drivers, Sample, Sizes, Snapshot, frames_spanned
from enfpde.models.data import TrainingData
from enfpde.models.layers import Dense
from enfpde.settings import Settings

MAX_SIZE = 2**27  # a quarter of the weights, on a grid of two axes
GAIN = 0.58  # of the dense layers at the start

Frame = Float[ArrayLike, "nodes channels"]
Points = Float[np.ndarray, "points dim"]


class FnoArchitecture(Settings):
    modes: int = Field(8, ge=1, le=64)  # wave numbers below it are kept along each axis, of either sign
    width: int = Field(16, ge=2, le=256)
    layers: int = Field(4, ge=1, le=16)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (self.modes * self.width) ** 2 * self.layers > MAX_SIZE:
            raise ValueError(f"(modes × width)² × layers may be {MAX_SIZE:,}. Lower one of them.")
        return self


class SpectralConvolution(eqx.Module):
    """With so few modes, products with pieces of the Fourier matrix are quicker than FFTs."""

    weights: Float[Array, "2 *modes width width"]  # real and imaginary

    def __init__(self, shape: tuple[int, ...], modes: int, width: int, *, key: PRNGKeyArray) -> None:
        first, *others = (min(modes, (size + 1) // 2) for size in shape)
        kept = [first, *(2 * count - 1 for count in others)]  # a real field needs one sign along one axis
        self.weights = jax.random.normal(key, (2, *kept, width, width)) / (2 * width) ** 0.5

    def __call__(self, field: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        (size, *sizes), (count, *counts) = field.shape[:-1], self.weights.shape[1:-2]
        first = _waves(np.arange(count), size)
        others = [_waves(np.arange(count) - count // 2, size) for count, size in zip(counts, sizes, strict=True)]
        parts = np.stack([first.real, first.imag])

        spectrum = jax.lax.complex(*jnp.tensordot(parts, field, 1))
        for axis, waves in enumerate(others, 1):
            spectrum = _along(axis, waves, spectrum)
        spectrum = jnp.sum(spectrum[..., None] * jax.lax.complex(*self.weights), axis=-2)
        for axis, waves in enumerate(others, 1):
            spectrum = _along(axis, waves.conj().T, spectrum)
        both_signs = np.minimum(np.arange(count) + 1, 2, dtype=np.float32)[:, None] * parts
        return jnp.tensordot(both_signs, jnp.stack([spectrum.real, spectrum.imag]), [(0, 1), (0, 1)])


def _waves(numbers: np.ndarray, size: int) -> Complex[np.ndarray, "numbers size"]:
    return (np.exp(-2j * np.pi * np.outer(numbers, np.arange(size)) / size) / size**0.5).astype(np.complex64)


def _along(axis: int, matrix: np.ndarray, values: Array) -> Array:
    return jnp.moveaxis(jnp.tensordot(matrix, values, (1, axis)), 0, axis)


class Block(eqx.Module):
    """Unlike the published layer it is residual, which learns several times sooner."""

    convolution: SpectralConvolution
    mix: Dense
    output: Dense

    def __init__(self, settings: FnoArchitecture, shape: tuple[int, ...], *, key: PRNGKeyArray) -> None:
        first, *others = jax.random.split(key, 3)
        self.convolution = SpectralConvolution(shape, settings.modes, settings.width, key=first)
        self.mix, self.output = (Dense(settings.width, settings.width, GAIN, key=key) for key in others)

    def __call__(self, hidden: Float[Array, "*shape width"]) -> Float[Array, "*shape width"]:
        return hidden + self.output(jax.nn.gelu(self.convolution(hidden) + self.mix(hidden)))


class Operator(eqx.Module):
    lift: Dense
    blocks: tuple[Block, ...]
    expand: Dense
    project: Dense

    def __init__(
        self, settings: FnoArchitecture, shape: tuple[int, ...], inputs: int, outputs: int, *, key: PRNGKeyArray
    ) -> None:
        keys, width = iter(jax.random.split(key, settings.layers + 3)), settings.width
        self.lift = Dense(inputs, width, GAIN, key=next(keys))
        self.blocks = tuple(Block(settings, shape, key=next(keys)) for _ in range(settings.layers))
        self.expand = Dense(width, 2 * width, GAIN, key=next(keys))
        self.project = Dense(2 * width, outputs, GAIN, key=next(keys))

    def __call__(self, inputs: Float[Array, "*shape inputs"]) -> Float[Array, "*shape outputs"]:
        hidden = self.lift(inputs)
        for block in self.blocks:
            hidden = block(hidden)
        return self.project(jax.nn.gelu(self.expand(hidden)))


class Fno(AbstractPointModel):
    unsymmetric: AbstractGeometry = eqx.field(static=True)
    nodes: Float[np.ndarray, "*shape dim"]
    observed: Float[np.ndarray, "nodes channels"]  # one where training ever saw a value, else zero
    operator: Operator

    def __init__(
        self,
        settings: FnoArchitecture,
        geometry: AbstractGeometry,
        sizes: Sizes,
        data: TrainingData | None = None,
        seed: int = 0,
    ) -> None:
        self.unsymmetric, shape = geometry, data.grid.shape if data else (1, 1)
        self.nodes = data.points.reshape(*shape, -1) if data else np.zeros(0)
        self.observed = data.observed.astype(np.float32) if data else np.zeros(0)
        self.operator = Operator(settings, shape, sum(sizes) + len(shape), sizes.channels, key=jax.random.key(seed))

    @property
    def geometry(self) -> AbstractGeometry:
        return self.unsymmetric

    @property
    def learned(self) -> PyTree:
        return self.operator

    @property
    def sparse_variants(self) -> dict[str, AbstractPointModel]:
        return {"zero-filled": ZeroFilled(self)}

    def summarise(self, static: Sample) -> Float[np.ndarray, "nodes static"]:
        return self.on_grid(static)

    def on_grid(self, readings: Sample, fade: float = np.inf) -> Float[np.ndarray, "nodes channels"]:
        values = np.where(np.asarray(readings.weights) > 0, readings.values, np.nan)
        return self._moved(np.asarray(readings.points), values, self._points, fade).astype(np.float32)

    def step(self, frame: Frame, drivers: Drivers, time: Float[ArrayLike, ""], gap: Float[ArrayLike, ""]) -> Array:
        shape = self.nodes.shape[:-1]
        places = np.indices(shape, np.float32).reshape(len(shape), -1).T / np.array(shape, np.float32)
        inputs = jnp.hstack([self.observed * frame, places, drivers.at(time)])
        change = self.operator(inputs.reshape(*shape, -1))
        return change.reshape(jnp.shape(frame)) * gap + frame

    @eqx.filter_jit
    def evolve(self, start: Frame, drivers: Drivers, frames: int) -> Float[Array, "frames+1 nodes channels"]:
        def onward(frame: Array, time: Array) -> tuple[Array, Array]:
            return self.step(frame, drivers, time, 1.0), frame

        last, earlier = jax.lax.scan(onward, jnp.asarray(start), jnp.arange(frames, dtype=float))
        return jnp.concatenate([earlier, last[None]])

    def assimilate(self, snapshots: Sequence[Snapshot], drivers: Drivers) -> list[Frame]:
        """Each moment starts afresh."""
        return [self.on_grid(snapshot.observed) for snapshot in snapshots]

    def predict(
        self,
        state: Frame,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Points,
    ) -> Forecast:
        blended = at_times(np.asarray(self.evolve(state, drivers, frames_spanned(times))), times)
        moved = self._moved(self._points, np.hstack(list(blended)), points).reshape(len(points), len(times), -1)
        # Interpolation would make zeros of a forecast that has blown up.
        return Forecast(np.where(np.isfinite(blended).all(axis=1, keepdims=True), moved.swapaxes(0, 1), np.nan))

    @property
    def _points(self) -> Float[np.ndarray, "nodes dim"]:
        return self.nodes.reshape(-1, self.nodes.shape[-1])

    def _moved(self, known: np.ndarray, values: np.ndarray, at: np.ndarray, fade: float = np.inf) -> np.ndarray:
        if np.array_equal(known, at) and np.isfinite(values).all():
            return values
        return interpolate(self.geometry.domain, known, values, at, fade)


def at_times(frames: Any, times: Any) -> Any:
    """Linearly between frames that are one apart, on the host or the device."""
    before = times.astype(int).clip(max=len(frames) - 2)
    return frames[before] + (times - before)[:, None, None] * (frames[before + 1] - frames[before])


class ZeroFilled(AbstractPointModel):
    """The same operator, started from the training mean wherever there is no reading."""

    fno: Fno

    @property
    def geometry(self) -> AbstractGeometry:
        return self.fno.geometry

    @property
    def learned(self) -> PyTree:
        return self.fno.learned

    def summarise(self, static: Sample) -> Float[np.ndarray, "nodes static"]:
        return self.fno.summarise(static)

    def assimilate(self, snapshots: Sequence[Snapshot], drivers: Drivers) -> list[Frame]:
        return [self.fno.on_grid(snapshot.observed, fade=1000 * SAME_POINT) for snapshot in snapshots]

    def predict(
        self,
        state: Frame,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Points,
    ) -> Forecast:
        return self.fno.predict(state, drivers, times, points)
