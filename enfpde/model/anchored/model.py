"""Basis, prior, dynamics and calibration, put together."""

from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry, Motion
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.dynamics import Dynamics, to_flat, to_state
from enfpde.model.anchored.encoder import Evidence, Prior
from enfpde.model.anchored.uncertainty import Calibration
from enfpde.model.base import AbstractModel, Sample, frames_spanned
from enfpde.model.integrator import integrate

MEMBERS = 16


class Whitening(NamedTuple):
    """The dynamics see contexts through one matrix that all anchors share, which keeps the symmetry."""

    matrix: Float[np.ndarray, "context context"]

    def apply(self, contexts: Float[np.ndarray, "*states size"]) -> Float[np.ndarray, "*states size"]:
        return (contexts.reshape(-1, len(self.matrix)) @ self.matrix).reshape(contexts.shape).astype(np.float32)

    @property
    def inverse(self) -> "Whitening":
        return Whitening(np.linalg.inv(self.matrix))


class AnchoredModel(AbstractModel):
    basis: Basis
    prior: Prior
    whitening: Whitening
    static: Float[np.ndarray, "anchors static"]  # the static fields' contexts, whitened
    dynamics: Dynamics
    calibration: Calibration

    @property
    def geometry(self) -> AbstractGeometry:
        return self.basis.anchors.geometry

    @property
    def motions(self) -> Motion:
        return self.basis.anchors.constellation.motions

    def predict(
        self, observed: Sample, times: Float[np.ndarray, " times"], points: Float[np.ndarray, "points dim"]
    ) -> Forecast:
        mean, spread = self.ensemble(observed, times, points)
        return Forecast(mean, self.calibration.std(times, spread))

    def ensemble(
        self, observed: Sample, times: Float[np.ndarray, " times"], points: Float[np.ndarray, "points dim"]
    ) -> Float[np.ndarray, "2 times points channels"]:
        """The forecast from the posterior's mean, and the RMS departure from it of forecasts from its samples."""
        posterior = self.prior.given(Evidence.of(self.basis, observed))
        starts = self.whitening.apply(np.vstack([posterior.mean, posterior.sample(MEMBERS)]))
        states = evolve(self.dynamics, self.static.T[:, None], starts, times.astype(np.float32), frames_spanned(times))
        contexts = self.whitening.inverse.apply(np.asarray(states)).reshape(-1, self.basis.size)
        parts = []
        for _, block in self.basis.blocks(points):
            values = (contexts @ block.T).reshape(len(times), 1 + MEMBERS, -1, self.basis.channels)
            parts.append([values[:, 0], np.sqrt(np.mean((values[:, 1:] - values[:, :1]) ** 2, axis=1))])
        return np.concatenate(parts, axis=2)

    def carried_by(self, motion: Motion) -> Self:
        if self.static.size == 0:  # then it knows no places, except by a lack of symmetry
            return self
        sources = np.argsort(self.basis.anchors.permutation(motion))
        return replace(self, static=self.static[sources], prior=self.prior.reordered(self.basis.columns(sources)))


@eqx.filter_jit
def evolve(
    dynamics: Dynamics,
    static: Float[np.ndarray, "static #batch anchors"],
    starts: Float[np.ndarray, "batch size"],
    times: Float[np.ndarray, " times"],
    frames: int,
) -> Float[Array, "times batch size"]:
    velocity, start = dynamics.velocity(jnp.asarray(static)), to_state(jnp.asarray(starts), static.shape[-1])
    return jax.vmap(to_flat)(integrate(velocity, jnp.add, start, jnp.asarray(times), frames, dynamics.steps_per_frame))
