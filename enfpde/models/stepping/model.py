"""An operator as a model. Readings are interpolated to the training points, and forecasts from them and in time."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree
from scipy.spatial import KDTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.interpolation import interpolate
from enfpde.geometry.regridding import SAME_POINT
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractPointModel
from enfpde.inference.model import Drivers, Sample, TimedSample, frames_spanned
from enfpde.models.stepping.base import AbstractOperator

AT_THE_NODE = 1000 * SAME_POINT  # a distance of fading at which a reading tells only of the node that it lies on

Frame = Float[ArrayLike, "nodes channels"]
Points = Float[np.ndarray, "points dim"]


class GridModel(AbstractPointModel):
    unsymmetric: AbstractGeometry = eqx.field(static=True)
    nodes: Float[np.ndarray, "*shape dim"]
    observed: Float[np.ndarray, "nodes channels"]  # one where training ever saw a value, else zero
    operator: AbstractOperator

    @property
    def geometry(self) -> AbstractGeometry:
        return self.unsymmetric

    @property
    def learned(self) -> PyTree:
        return self.operator.learned

    @property
    def sparse_variants(self) -> dict[str, AbstractPointModel]:
        return {"zero-filled": ZeroFilled(self)}

    def summarise(self, static: Sample) -> Float[np.ndarray, "nodes static"]:
        return self.on_grid(static)

    def on_grid(self, readings: Sample, fade: float = np.inf) -> Float[np.ndarray, "nodes channels"]:
        return self._moved(np.asarray(readings.points), _with_gaps(readings), self._points, fade).astype(np.float32)

    def step(self, frame: Frame, drivers: Drivers, time: Float[ArrayLike, ""], gap: Float[ArrayLike, ""]) -> Array:
        def on_nodes(values: Array) -> Array:
            return values.reshape(*self.nodes.shape[:-1], values.shape[-1])

        start = on_nodes(jnp.multiply(self.observed, frame))
        chart = self.geometry.domain.chart(jnp.asarray(self.nodes))
        change = self.operator.change(start, lambda lead: on_nodes(drivers.at(time + lead)), chart, gap)
        return change.reshape(jnp.shape(frame)) + frame

    @eqx.filter_jit
    def evolve(self, start: Frame, drivers: Drivers, frames: int) -> Float[Array, "frames+1 nodes channels"]:
        def onward(frame: Array, time: Array) -> tuple[Array, Array]:
            return self.step(frame, drivers, time, 1.0), frame

        last, earlier = jax.lax.scan(onward, jnp.asarray(start), jnp.arange(frames, dtype=float))
        return jnp.concatenate([earlier, last[None]])

    def assimilate(self, snapshots: Sequence[TimedSample], drivers: Drivers, fade: float = np.inf) -> list[Frame]:
        """Return the analysis at each snapshot: the one before it, stepped forward and corrected by its readings.

        The first is the interpolation of its readings. No reading has an effect much farther away than `fade`.
        """
        analyses: list[Frame] = [self.on_grid(snapshots[0].observed, fade)]
        for earlier, snapshot in pairwise(snapshots):
            if self._is_whole_frame(snapshot.observed):
                analyses.append(self.on_grid(snapshot.observed, fade))
                continue
            background = self._advance(analyses[-1], drivers.later(earlier.time), snapshot.time - earlier.time)
            analyses.append(self._correct(background, snapshot.observed, fade))
        return analyses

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

    def _is_whole_frame(self, readings: Sample) -> bool:
        """Return whether the readings give every value that training saw, so that earlier ones can add nothing."""
        is_read = self.on_grid(readings._replace(values=np.ones(np.shape(readings.values))), AT_THE_NODE) > 0.5
        return bool(np.all(is_read | (self.observed == 0)))

    def _advance(self, state: Frame, drivers: Drivers, frames: float) -> Float[np.ndarray, "nodes channels"]:
        """Return the state so many frames later, as `predict` has it."""
        # One frame at a time, so that gaps of all lengths share a compiled program and need no more memory.
        for frame in range(ceil(frames)):
            before, after = np.asarray(self.evolve(state, drivers.later(float(frame)), 1))
            state = before + min(frames - frame, 1) * (after - before)
        return np.asarray(state, np.float32)

    def _correct(
        self, background: Float[np.ndarray, "nodes channels"], readings: Sample, fade: float
    ) -> Float[np.ndarray, "nodes channels"]:
        """Return the background plus the interpolated innovations, which fade with the distance from the readings.

        The background's errors are taken to be correlated as far as the background itself is.
        """
        if not np.isfinite(background).all():  # the operator has blown up, so the earlier readings are lost
            return self.on_grid(readings, fade)
        points = np.asarray(readings.points)
        innovations = _with_gaps(readings) - self._moved(self._points, background, points)
        charted = np.asarray(self.geometry.domain.charted(self._points), float)
        analysis = background.copy()
        for channel, is_observed in enumerate(self.observed.T > 0):
            length = correlation_length(charted[is_observed], background[is_observed, channel])
            reach = min(max(length, AT_THE_NODE), fade)
            analysis[:, [channel]] += self._moved(points, innovations[:, [channel]], self._points, reach)
        return analysis

    @property
    def _points(self) -> Float[np.ndarray, "nodes dim"]:
        return self.nodes.reshape(-1, self.nodes.shape[-1])

    def _moved(self, known: np.ndarray, values: np.ndarray, at: np.ndarray, fade: float = np.inf) -> np.ndarray:
        if np.array_equal(known, at) and np.isfinite(values).all():
            return values
        return interpolate(self.geometry.domain, known, values, at, fade)


def _with_gaps(readings: Sample) -> Float[np.ndarray, "points channels"]:
    """Return the values of the readings, with NaN where there is none."""
    return np.where(np.asarray(readings.weights) > 0, readings.values, np.nan)


def correlation_length(points: Float[np.ndarray, "points chart"], anomalies: Float[np.ndarray, " points"]) -> float:
    """Return the length L for which a correlation exp(−r²/L²) explains the differences between neighbouring points.

    Under it, values that are a short distance r apart differ by 2 r²/L² times their mean square, in the mean square.
    A uniform field has an infinite length.
    """
    # Two neighbours for each axis, so that every direction counts.
    neighbours = min(2 * points.shape[1], len(points) - 1)
    if neighbours < 1:
        return np.inf
    distances, nearest = KDTree(points).query(points, range(2, neighbours + 2))
    anomalies = anomalies.astype(float)
    squared_differences = np.sum((anomalies[nearest] - anomalies[:, None]) ** 2)
    if squared_differences == 0:
        return np.inf
    return float(np.sqrt(2 * np.mean(anomalies**2) * np.sum(distances**2) / squared_differences))


def at_times(frames: Any, times: Any) -> Any:
    """Linearly between frames that are one apart, on the host or the device."""
    before = times.astype(int).clip(max=len(frames) - 2)
    return frames[before] + (times - before)[:, None, None] * (frames[before + 1] - frames[before])


class ZeroFilled(AbstractPointModel):
    """The same operator, started from the training mean wherever there is no reading."""

    stepper: GridModel

    @property
    def geometry(self) -> AbstractGeometry:
        return self.stepper.geometry

    @property
    def learned(self) -> PyTree:
        return self.stepper.learned

    def summarise(self, static: Sample) -> Float[np.ndarray, "nodes static"]:
        return self.stepper.summarise(static)

    def assimilate(self, snapshots: Sequence[TimedSample], drivers: Drivers) -> list[Frame]:
        return self.stepper.assimilate(snapshots, drivers, fade=AT_THE_NODE)

    def predict(
        self,
        state: Frame,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Points,
    ) -> Forecast:
        return self.stepper.predict(state, drivers, times, points)
