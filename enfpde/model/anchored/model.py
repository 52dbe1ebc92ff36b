"""Basis, prior and dynamics, put together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry, Motion
from enfpde.model.anchored.analogues import Analogues
from enfpde.model.anchored.basis import Basis
from enfpde.model.anchored.dynamics import Dynamics, to_flat, to_state
from enfpde.model.anchored.encoder import Evidence, Prior, Square, local_shapes
from enfpde.model.anchored.smoother import Ensemble, States, smooth
from enfpde.model.base import AbstractModel, Drivers, Moment, Sample, frames_spanned
from enfpde.model.integrator import integrate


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
    analogues: Analogues
    whitening: Whitening
    mean_shapes: Float[np.ndarray, "anchors features"]  # of the training mean, if it is a static field
    shape_gain: float  # brings those of any static field to a size of about one
    dynamics: Dynamics
    slip: Square  # the covariance of the dynamics' error over one frame

    @property
    def geometry(self) -> AbstractGeometry:
        return self.basis.anchors.geometry

    @property
    def motions(self) -> Motion:
        return self.basis.anchors.constellation.motions

    def summarise(self, static: Sample) -> Float[np.ndarray, "anchors static"]:
        return self.shape_gain * np.hstack([self.mean_shapes, local_shapes(self.basis, static)])

    def assimilate(self, moments: Sequence[Moment], drivers: Drivers) -> list[Ensemble]:
        def advance(states: States, start: float, end: float) -> States:
            return self._evolve(states, drivers.later(start), np.array([end - start]))[0]

        evidence = ((time, Evidence.of(self.basis, observed)) for time, observed in moments)
        first = next(evidence)
        return smooth(self.analogues.sharpen(self.prior, first[1]), self.slip, chain([first], evidence), advance)

    def predict(
        self,
        state: Ensemble,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Float[np.ndarray, "points dim"],
    ) -> Forecast:
        """The forecast from the ensemble's mean, and the RMS departure from it of those from its samples."""
        contexts, parts = self._evolve(state, drivers, times).reshape(-1, self.basis.size), []
        for _, block in self.basis.blocks(points):
            values = (contexts @ block.T).reshape(len(times), len(state), -1, self.basis.channels)
            parts.append([values[:, 0], np.sqrt(np.mean((values[:, 1:] - values[:, :1]) ** 2, axis=1))])
        return Forecast(*np.concatenate(parts, axis=2))

    def carried_by(self, motion: Motion) -> Self:
        if self.mean_shapes.size == 0:  # then it knows no places, except by a lack of symmetry
            return self
        sources = np.argsort(self.basis.anchors.permutation(motion))
        order = self.basis.columns(sources)
        prior, analogues = self.prior.reordered(order), self.analogues.reordered(order)
        return replace(self, mean_shapes=self.mean_shapes[sources], prior=prior, analogues=analogues)

    def _evolve(
        self, starts: States, drivers: Drivers, times: Float[np.ndarray, " times"]
    ) -> Float[np.ndarray, "times states size"]:
        states = _evolve(
            self.dynamics, drivers, self.whitening.apply(starts), times.astype(np.float32), frames_spanned(times)
        )
        return self.whitening.inverse.apply(np.asarray(states))


@eqx.filter_jit
def _evolve(
    dynamics: Dynamics, drivers: Drivers, starts: States, times: Float[np.ndarray, " times"], frames: int
) -> Float[Array, "times states size"]:
    velocity, start = dynamics.velocity(drivers), to_state(jnp.asarray(starts), len(dynamics.graph.orbits))
    return jax.vmap(to_flat)(integrate(velocity, jnp.add, start, jnp.asarray(times), frames, dynamics.steps_per_frame))
