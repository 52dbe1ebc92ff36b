"""An operator as a model. Readings are interpolated to the training points, and forecasts from them and in time."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.interpolation import interpolate
from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.forecaster import AbstractPointModel
from enfpde.inference.model import Drivers, Sample, Snapshot, frames_spanned
from enfpde.models.stepping.base import AbstractOperator

Frame = Float[ArrayLike, "nodes channels"]
Points = Float[np.ndarray, "points dim"]


class Stepper(AbstractPointModel):
    unsymmetric: AbstractGeometry = eqx.field(static=True)
    nodes: Float[np.ndarray, "*shape dim"]
    observed: Float[np.ndarray, "nodes channels"]  # one where training ever saw a value, else zero
    operator: AbstractOperator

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
        def on_nodes(values: Array) -> Array:
            return values.reshape(*self.nodes.shape[:-1], values.shape[-1])

        start, chart = on_nodes(jnp.multiply(self.observed, frame)), self.geometry.domain.chart(jnp.asarray(self.nodes))
        change = self.operator.change(start, lambda lead: on_nodes(drivers.at(time + lead)), chart, gap)
        return change.reshape(jnp.shape(frame)) + frame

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

    stepper: Stepper

    @property
    def geometry(self) -> AbstractGeometry:
        return self.stepper.geometry

    @property
    def learned(self) -> PyTree:
        return self.stepper.learned

    def summarise(self, static: Sample) -> Float[np.ndarray, "nodes static"]:
        return self.stepper.summarise(static)

    def assimilate(self, snapshots: Sequence[Snapshot], drivers: Drivers) -> list[Frame]:
        return [self.stepper.on_grid(snapshot.observed, fade=1000 * SAME_POINT) for snapshot in snapshots]

    def predict(
        self,
        state: Frame,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Points,
    ) -> Forecast:
        return self.stepper.predict(state, drivers, times, points)
