"""What models are given: scaled values at embedded points, with time counted in frames."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from enfpde.data.climate import Cycle
from enfpde.data.scaling import Channels


class Sizes(NamedTuple):
    """What a dataset fixes about a model."""

    channels: int
    scalars: int = 0  # of `Drivers.numbers`
    static: int = 0  # the fields behind `Drivers.maps`
    vectors: Channels = ()  # that turn with the symmetry


class Sample(NamedTuple):
    """Readings at embedded points. A value that is missing is zero, and so is its weight.

    Example:
        >>> readings = nn.Sample.of(points, np.array([[0.3], [np.nan]]))
        >>> readings.weights.tolist()
        [[1.0], [0.0]]
    """

    points: Float[ArrayLike, "*batch points dim"]
    values: Float[ArrayLike, "*batch points channels"]
    weights: Float[ArrayLike, "*batch points channels"]

    @classmethod
    def of(cls, points: ArrayLike, values: np.ndarray | Array, weights: ArrayLike = 1.0) -> Self:
        """Make a sample from values with NaN in the gaps. It stays where the values are, on the host or the device."""
        xp: Any = jnp if isinstance(values, Array) else np
        known = xp.isfinite(values)
        parts = points, xp.where(known, values, 0), known * xp.asarray(weights)[..., None]
        return cls(*(xp.asarray(part, np.float32) for part in parts))

    def error_of(self, decoded: Float[ArrayLike, "*batch points channels"]) -> Float[Array, ""]:
        """Return the MSE of decoded values, over those that the sample has."""
        return jnp.sum(self.weights * jnp.subtract(decoded, self.values) ** 2) / jnp.maximum(jnp.sum(self.weights), 1)


class Scalars(NamedTuple):
    """What drives the dynamics alike everywhere: a trajectory's parameters, and the phase of a cycle."""

    parameters: Float[ArrayLike, "*batch parameters"]
    turns: Float[ArrayLike, "*batch cycles"]  # at time zero; NaN if unknown
    pace: Float[ArrayLike, "*batch cycles"]  # turns per frame

    @classmethod
    def of(cls, parameters: np.ndarray, start: np.ndarray | float, cycle: Cycle, frame_interval: float) -> Self:
        turns = cycle.turns(np.asarray(start))[..., None][..., : bool(cycle.phases)].astype(np.float32)
        return cls(parameters, turns, np.full_like(turns, frame_interval / cycle.period))

    def later(self, time: Float[ArrayLike, "*#batch"]) -> Self:
        # Adding zero makes an array of a float with no call to JAX, which would slow each forecast.
        return self._replace(turns=self.turns + self.pace * (time + np.zeros((), np.float32))[..., None])

    def at(self, time: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch scalars"]:
        angles = 2 * np.pi * self.later(time).turns
        return jnp.nan_to_num(jnp.concatenate([self.parameters, jnp.cos(angles), jnp.sin(angles)], axis=-1))


class Forcing(NamedTuple):
    """What is known at all times. Between its knots it changes linearly."""

    times: Float[ArrayLike, "*batch knots"]  # two or more, in frames from now
    numbers: Float[ArrayLike, "*batch knots numbers"]
    fields: Float[ArrayLike, "*batch knots #latents features"]  # summarised as static fields are

    def later(self, time: Float[ArrayLike, "*#batch"]) -> Self:
        return self._replace(times=self.times - (time + np.zeros((), np.float32))[..., None])

    def at(self, time: Float[ArrayLike, "*#batch"]) -> tuple[Array, Array]:
        """Return the numbers and the fields at a time, each followed by its change per frame."""
        value, rate = self._weights(time)
        numbers, fields = zip(self._combined(value), self._combined(rate), strict=True)
        return jnp.concatenate(numbers, axis=-1), jnp.concatenate(fields, axis=-1)

    def over(self, start: Float[Array, ""], end: Float[Array, ""]) -> Self:
        """Return the forcing with a knot at each of the two times, which count from the first."""
        numbers, fields = zip(*(self._combined(self._weights(time)[0]) for time in (start, end)), strict=True)
        return type(self)(jnp.stack([0, jnp.maximum(end - start, 1e-6)]), jnp.stack(numbers), jnp.stack(fields))

    def _weights(self, time: Float[ArrayLike, "*#batch"]) -> tuple[Array, Array]:
        since = jnp.asarray(self.later(time).times)
        index = jnp.clip(jnp.sum(since < 1e-4, axis=-1) - 1, 0, since.shape[-1] - 2)
        before, after = (jax.nn.one_hot(index + step, since.shape[-1]) for step in (0, 1))
        rate = (after - before) / jnp.sum((after - before) * since, axis=-1, keepdims=True)
        elapsed = jnp.clip(-jnp.sum(before * since, axis=-1, keepdims=True), 0, 1 / rate.max(axis=-1, keepdims=True))
        return before + elapsed * rate, rate

    def _combined(self, weights: Float[Array, "*batch knots"]) -> tuple[Array, Array]:
        numbers = weights[..., None] * self.numbers
        fields = weights[..., None, None] * self.fields
        return numbers.sum(axis=-2), fields.sum(axis=-3)


class Drivers(NamedTuple):
    """What the dynamics know beside the state."""

    static: Float[ArrayLike, "*batch latents static"]  # the static fields about each latent
    scalars: Scalars
    forcing: Forcing | None = None

    def later(self, time: ArrayLike) -> Self:
        return self._replace(scalars=self.scalars.later(time), forcing=self.forcing and self.forcing.later(time))

    def numbers(self, time: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch numbers"]:
        return jnp.concatenate([self.scalars.at(time), *(self.forcing.at(time)[:1] if self.forcing else ())], axis=-1)

    def maps(self, time: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch latents maps"]:
        if self.forcing is None or not jnp.size(self.forcing.fields):
            return jnp.asarray(self.static)
        return jnp.concatenate([self.static, self.forcing.at(time)[1]], axis=-1)

    def at(self, time: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch latents drivers"]:
        numbers = jnp.repeat(self.numbers(time)[..., None, :], jnp.shape(self.static)[-2], axis=-2)
        return jnp.concatenate([self.maps(time), numbers], axis=-1)


class TimedSample(NamedTuple):
    """The observations of one time."""

    time: float
    observed: Sample


def frames_spanned(times: Float[np.ndarray, " times"]) -> int:
    return max(int(np.ceil(times[-1])), 1)
