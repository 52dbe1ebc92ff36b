"""What a run of the form `lattice` stores, and how the filter sees it. The state is the field on the support."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import Places, Stencil
from enfpde.inference.ensemble.belief import Belief, Map, State, States
from enfpde.inference.ensemble.constraints import Constraints, Nodal
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.filtering import AbstractNetworkModel
from enfpde.inference.ensemble.process import AbstractLocalProcess, Fields
from enfpde.inference.ensemble.site_builder import SiteBuilder
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.support import Support
from enfpde.inference.model import Drivers, Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.models.anchored.lattice.filters import Filters
from enfpde.models.anchored.lattice.network import LatticeNetwork, LatticeStepper
from enfpde.models.anchored.support import on_support

POINTS_AT_ONCE = 2**14  # of all the members that take a step together, which then stay in the processor's cache


class LatticeProcess(AbstractLocalProcess):
    stepper: LatticeStepper

    def observe(self, sites: EnsembleSites, states: States) -> Float[Array, "sites channels columns"]:
        assert sites.stencil is not None
        return sites.stencil(self.to_support(states))

    def propagate(self, states: States, drivers: Drivers, frames: Array) -> States:
        driving = drivers.at(0.0)

        def step(state: State) -> State:
            return self.stepper(state.reshape(self.stepper.mean.shape), driving, frames).ravel()

        # Batches of one size compile once. The last is filled up with copies.
        members = states.shape[1]
        batches = -(-members // max(POINTS_AT_ONCE // len(self.stepper.mean), 1))
        rows = np.arange(batches * -(-members // batches)).reshape(batches, -1) % members
        return jax.lax.map(jax.vmap(step), states.T[rows]).reshape(rows.size, -1)[:members].T

    def by_node(self, state: State) -> Nodal:
        return state.reshape(*self.stepper.mean.shape, 1)

    def from_nodes(self, values: Map) -> Map:
        return values

    def to_support(self, states: States) -> Fields:
        return states.reshape(*self.stepper.mean.shape, states.shape[1])

    def from_support(self, fields: Fields) -> States:
        return fields.reshape(len(self.climate), fields.shape[-1])

    def absorb(self, belief: Belief) -> Belief:
        assert belief.fine is not None
        fine = belief.fine._replace(mean=jnp.zeros_like(belief.fine.mean))
        return belief._replace(state=belief.state + belief.fine.mean.ravel(), fine=fine)


class LatticeModel(AbstractNetworkModel):
    place: AbstractGeometry = eqx.field(static=True)
    stepper: LatticeStepper
    points: Float[np.ndarray, "points dim"]  # of the support

    @classmethod
    def empty(cls, geometry: AbstractGeometry, layers: int) -> Self:
        """Return the structure that weights are loaded into."""
        array: Any = np.zeros(0)
        network = eqx.filter_eval_shape(LatticeNetwork, 1, 0, 1, 1, layers, 0, np.zeros(1), key=jax.random.key(0))
        stepper = LatticeStepper(network, Filters(array, array), *8 * [array])
        return cls(ErrorModel.none(1, 1), Constraints.none(), Support.empty(), geometry, stepper, array)

    @property
    def form(self) -> str:
        return "lattice"

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    @property
    def learned(self) -> PyTree:
        return self.stepper.network

    @property
    def nodes(self) -> Places:
        return self.support.places

    def summarise(self, static: Sample) -> Float[np.ndarray, "points static"]:
        return on_support(static, self.geometry.domain, self.points)

    def process(self) -> LatticeProcess:
        climate: Any = np.zeros(self.stepper.mean.size, np.float32)
        return jax.device_put(LatticeProcess(self.errors, self.constraints, climate, self.stepper))

    def site_builder(self, normaliser: Normaliser) -> SiteBuilder:
        def no_basis(points: np.ndarray, stencil: Stencil | None) -> None:
            return None

        def summarise(static: Sample) -> np.ndarray:  # a bound method would put the weights among the static parts
            return self.summarise(static)

        return SiteBuilder(normaliser, self.support, no_basis, summarise, True, len(self.errors.noise))
