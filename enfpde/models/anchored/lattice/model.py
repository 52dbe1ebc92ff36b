"""What a run stores of it, and how the filter sees it: the whole field is the fine part, with no other state."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from enfpde.geometry.base import AbstractGeometry
from enfpde.geometry.kriging import Stencil
from enfpde.inference.extended.atlas import Atlas
from enfpde.inference.extended.belief import Belief, Map
from enfpde.inference.extended.filtering import AbstractNetworkModel
from enfpde.inference.extended.fine import Fine
from enfpde.inference.extended.process import AbstractProcess, States, first_belief
from enfpde.inference.extended.sites import Sites
from enfpde.inference.extended.surveyor import Surveyor
from enfpde.inference.model import Drivers, Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.skill import Skill
from enfpde.models.anchored.errors import Errors
from enfpde.models.anchored.lattice.filters import Filters
from enfpde.models.anchored.lattice.network import Network, Stepper
from enfpde.models.anchored.support import on_support


class LatticeProcess(AbstractProcess):
    fine: Fine
    noise: Float[Array, " channels"]
    stepper: Stepper
    skill: Skill

    def prior(self, drivers: Drivers) -> Belief:
        return first_belief(jnp.zeros(1), jnp.zeros((1, 1)), drivers, self.fine)

    def observe(self, sites: Sites, states: States) -> Float[Array, "sites channels columns"]:
        return jnp.zeros((*sites.variance.shape, states.shape[1]))

    def step(self, belief: Belief, frames: Array) -> Belief:
        assert belief.fine is not None
        lost, damping = self.skill.over(belief.age, frames, jnp.ones(1))
        later = damping * self.stepper(belief.fine.mean, belief.drivers.at(0.0), frames)
        return belief._replace(fine=self.fine.faded(belief.fine, later, jnp.split(lost, 2)[1]))

    def error_root(self, belief: Belief) -> States:
        return jnp.zeros((1, 1))

    def error_variance(self, belief: Belief, sites: Sites) -> Map:
        return jnp.broadcast_to(belief.extrapolation.variance(belief.age), sites.variance.shape)

    def fine_lost(self, belief: Belief) -> Float[Array, " channels"]:
        return jnp.split(self.skill.at(belief.age, jnp.ones(1))[0], 2)[1]


class LatticeModel(AbstractNetworkModel):
    place: AbstractGeometry = eqx.field(static=True)
    stepper: Stepper
    errors: Errors
    atlas: Atlas
    points: Float[np.ndarray, "points dim"]  # of the support

    @classmethod
    def empty(cls, geometry: AbstractGeometry, layers: int) -> Self:
        """The structure that weights are loaded into."""
        array: Any = np.zeros(0)
        network = eqx.filter_eval_shape(Network, 1, 0, 1, layers, 0, key=jax.random.key(0))
        return cls(
            geometry, Stepper(network, Filters(array, array), *8 * [array]), Errors.none(1, 1), Atlas.empty(), array
        )

    @property
    def form(self) -> str:
        return "lattice"

    @property
    def geometry(self) -> AbstractGeometry:
        return self.place

    @property
    def learned(self) -> PyTree:
        return self.stepper.network

    def summarise(self, static: Sample) -> Float[np.ndarray, "points static"]:
        return on_support(static, self.geometry.domain, self.points)

    def process(self) -> LatticeProcess:
        return jax.device_put(LatticeProcess(self.errors.fine, self.errors.noise, self.stepper, self.errors.skill))

    def surveyor(self, normaliser: Normaliser) -> Surveyor:
        def no_basis(points: np.ndarray, stencil: Stencil | None) -> None:
            return None

        return Surveyor(normaliser, self.atlas, no_basis, self.summarise, True, len(self.errors.noise))
