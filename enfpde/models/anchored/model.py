"""States, prior and dynamics, put together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from enfpde.forecaster import Forecast
from enfpde.geometry.base import AbstractGeometry, Motion
from enfpde.inference.model import AbstractModel, Drivers, Sample, Snapshot
from enfpde.models.anchored.design import design_at, local_shapes
from enfpde.models.anchored.dynamics import Dynamics, to_flat, to_state
from enfpde.models.anchored.linear import Ensemble, States
from enfpde.models.anchored.priors import AbstractPrior
from enfpde.models.anchored.space import StateSpace
from enfpde.models.integrator import integrate_flat


class AnchoredModel(AbstractModel):
    space: StateSpace
    prior: AbstractPrior
    mean_shapes: Float[np.ndarray, "anchors features"]  # of the training mean, if it is a static field
    shape_gain: float  # brings those of any static field to a size of about one
    dynamics: Dynamics

    @property
    def geometry(self) -> AbstractGeometry:
        return self.space.basis.anchors.geometry

    @property
    def motions(self) -> Motion:
        return self.space.basis.anchors.constellation.motions

    @property
    def learned(self) -> PyTree:
        return self.space.basis.layers, self.dynamics.network

    def summarise(self, static: Sample) -> Float[np.ndarray, "anchors static"]:
        return self.shape_gain * np.hstack([self.mean_shapes, local_shapes(self.space.basis, static)])

    def assimilate(self, snapshots: Sequence[Snapshot], drivers: Drivers, spread: bool = True) -> list[Ensemble]:
        def advance(states: States, start: float, end: float) -> States:
            return self._evolve(states, drivers.later(start), np.array([end - start]))[0]

        evidence = ((time, self.space.evidence(observed)) for time, observed in snapshots)
        return self.prior.assimilate(evidence, advance, spread)

    def predict(
        self,
        state: Ensemble,
        drivers: Drivers,
        times: Float[np.ndarray, " times"],
        points: Float[np.ndarray, "points dim"],
    ) -> Forecast:
        """The forecast from the ensemble's mean, and the RMS departure from it of those from its samples."""
        states, basis = self._evolve(state, drivers, times), self.space.basis
        mean = self.space.decode(states[:, 0], points)
        if len(state) == 1:
            return Forecast(mean)
        departures = self.space.contexts((states[:, 1:] - states[:, :1]).reshape(-1, basis.size))
        squares = np.zeros((len(points), basis.channels, len(times)), np.float32)
        for chosen, values in design_at(basis, points).decode_by_tile(departures):
            members = values.reshape(len(chosen), basis.channels, len(times), -1)
            squares[chosen] = np.einsum("...m,...m", members, members)
        return Forecast(mean, np.moveaxis(np.sqrt(squares / (len(state) - 1)), -1, 0))

    def carried_by(self, motion: Motion) -> Self:
        if self.mean_shapes.size == 0:  # then it knows no places, except by a lack of symmetry
            return self
        targets = self.space.basis.anchors.permutation(motion)
        sources = np.argsort(targets)
        space, prior = self.space.renumbered(targets), self.prior.renumbered(targets, self.space.basis.columns(sources))
        return replace(self, mean_shapes=self.mean_shapes[sources], space=space, prior=prior)

    def _evolve(
        self, starts: States, drivers: Drivers, times: Float[np.ndarray, " times"]
    ) -> Float[np.ndarray, "times states size"]:
        return np.asarray(_evolve(self.dynamics, drivers, starts.astype(np.float32), times.astype(np.float32)))


@eqx.filter_jit
def _evolve(
    dynamics: Dynamics, drivers: Drivers, starts: States, times: Float[np.ndarray, " times"]
) -> Float[Array, "times states size"]:
    velocity, start = dynamics.velocity(drivers), to_state(jnp.asarray(starts), len(dynamics.graph))
    return jax.vmap(to_flat)(integrate_flat(velocity, start, jnp.asarray(times), dynamics.steps_per_frame))
