"""What models are given: scaled values at embedded points, with time counted in frames."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from enfpde.data.climate import Cycle


class Sizes(NamedTuple):
    """What a dataset fixes about a model."""

    channels: int
    scalars: int = 0
    static: int = 0


class Sample(NamedTuple):
    """A value that is missing is zero, and so is its weight."""

    points: Float[ArrayLike, "*batch points dim"]
    values: Float[ArrayLike, "*batch points channels"]
    weights: Float[ArrayLike, "*batch points channels"]

    @classmethod
    def of(cls, points: ArrayLike, values: np.ndarray | Array, weights: ArrayLike = 1.0) -> Self:
        """From values with NaN in the gaps, and weights per point. It stays where the values are, host or device."""
        xp: Any = jnp if isinstance(values, Array) else np
        known = xp.isfinite(values)
        parts = points, xp.where(known, values, 0), known * xp.asarray(weights)[..., None]
        return cls(*(xp.asarray(part, np.float32) for part in parts))

    def error_of(self, decoded: Float[ArrayLike, "*batch points channels"]) -> Float[Array, ""]:
        """The MSE where there are values."""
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


class Drivers(NamedTuple):
    """What the dynamics know beside the state."""

    static: Float[ArrayLike, "*batch latents static"]  # the static fields about each latent
    scalars: Scalars

    def later(self, time: ArrayLike) -> Self:
        return self._replace(scalars=self.scalars.later(time))

    def at(self, time: Float[ArrayLike, "*#batch"]) -> Float[Array, "*batch latents drivers"]:
        scalars = jnp.repeat(self.scalars.at(time)[..., None, :], jnp.shape(self.static)[-2], axis=-2)
        return jnp.concatenate([self.static, scalars], axis=-1)


class Snapshot(NamedTuple):
    """The observations of one time."""

    time: float
    observed: Sample


def frames_spanned(times: Float[np.ndarray, " times"]) -> int:
    return max(int(np.ceil(times[-1])), 1)
