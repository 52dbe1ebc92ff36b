"""`Model.core` for the forms that have a network."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.distribution import Distribution
from enfpde.forecaster import Conditions, Coordinates
from enfpde.inference import stepping
from enfpde.inference.core import AbstractCore
from enfpde.inference.covariates import Given
from enfpde.inference.extended import filter
from enfpde.inference.extended.belief import Belief
from enfpde.inference.extended.members import members
from enfpde.inference.extended.process import AbstractProcess
from enfpde.inference.extended.sites import Sites
from enfpde.inference.extended.surveyor import Surveyor
from enfpde.inference.extended.units import Units
from enfpde.inference.model import Forcing


class ExtendedCore(AbstractCore):
    process: AbstractProcess
    units: Units
    surveyor: Surveyor = eqx.field(static=True)

    def smooth(self, beliefs: Sequence[Belief], links: Sequence[filter.Link]) -> list[Belief]:
        return filter.smooth(self.process, beliefs, links)

    def _sites(self, coordinates: Coordinates, covariates: Given) -> Sites:
        return self.surveyor.sites(coordinates, self.surveyor.crowding(coordinates))

    def _prior(self, conditions: Conditions, time: float, capacity: int | None) -> Belief:
        return prior_under(self.process, self.surveyor, conditions, time)

    def _assimilate(self, belief: Belief, sites: Sites, values: Array, std: Array) -> tuple[Belief, filter.Link]:
        belief = stepping.settle(self.process, belief)
        scaled = self.units.scaled(belief, sites, values, std, self.process.noise)
        return filter.assimilated(self.process, belief, sites, *scaled)

    def _advance(self, belief: Belief, frames: float, forcing: Forcing | None) -> Belief:
        return stepping.advance(self.process, belief, frames, forcing, False)[0]

    def _distribution(self, belief: Belief, sites: Sites) -> Distribution:
        return _distribution(self.process, self.units, belief, sites)

    def _members(
        self, belief: Belief, sites: Sites, key: PRNGKeyArray, count: int, leads: list[float], forcing: Forcing | None
    ) -> Float[Array, "members leads points channels"]:
        keys = jax.random.split(key, count)
        return jnp.stack(list(members(self.process, self.units, belief, sites, keys, leads, forcing)), axis=1)


def prior_under(process: AbstractProcess, surveyor: Surveyor, conditions: Conditions, time: float) -> Belief:
    normaliser = surveyor.normaliser
    drivers = normaliser.drivers(surveyor.summarise, conditions._replace(forcing=None), time)
    belief = filter.prior(process, drivers)
    edge = normaliser.parameters(normaliser.within_range(conditions.parameters))
    return belief if np.all(edge == drivers.scalars.parameters) else filter.extrapolating(process, belief, edge)


@stepping.compiled
def _distribution(process: AbstractProcess, units: Units, belief: Belief, sites: Sites) -> Distribution:
    belief = stepping.settle(process, belief)
    return units.distribution(belief, sites, *filter.decoded(process, belief, sites))
