"""`Model.core` for the forms that have a network."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from enfpde.data.observations import Conditions
from enfpde.geometry.grid import Coordinates
from enfpde.inference import stepping
from enfpde.inference.core import AbstractCore
from enfpde.inference.covariates import Given
from enfpde.inference.distribution import Distribution
from enfpde.inference.ensemble import smoother, update
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.decoding import decode
from enfpde.inference.ensemble.members import members
from enfpde.inference.ensemble.process import AbstractProcess, extrapolate
from enfpde.inference.ensemble.site_builder import SiteBuilder
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units
from enfpde.inference.model import Drivers, Forcing
from enfpde.inference.programs import compiled


class EnsembleCore(AbstractCore):
    process: AbstractProcess
    units: Units
    site_builder: SiteBuilder = eqx.field(static=True)

    def smooth(self, beliefs: Sequence[Belief], links: Sequence[update.SmootherGain]) -> list[Belief]:
        return smoother.smooth(self.process, beliefs, links)

    def _sites(self, coordinates: Coordinates, covariates: Given) -> EnsembleSites:
        return self.site_builder.sites(coordinates, self.site_builder.crowding(coordinates))

    def _prior(self, conditions: Conditions, time: float, capacity: int | None) -> Belief:
        return prior_under(self.process, self.site_builder, conditions, time)

    def _assimilate(
        self, belief: Belief, sites: EnsembleSites, values: Array, std: Array
    ) -> tuple[Belief, update.SmootherGain]:
        belief = stepping.settle(self.process, belief)
        scaled = self.units.scaled(belief, sites, values, std, self.process.errors.noise)
        return update.assimilate(self.process, belief, sites, *scaled)

    def _advance(self, belief: Belief, frames: float, forcing: Forcing | None) -> Belief:
        return stepping.advance(self.process, belief, frames, forcing, False)[0]

    def _distribution(self, belief: Belief, sites: EnsembleSites) -> Distribution:
        return _distribution(self.process, self.units, belief, sites)

    def _members(
        self,
        belief: Belief,
        sites: EnsembleSites,
        key: PRNGKeyArray,
        count: int,
        leads: list[float],
        forcing: Forcing | None,
    ) -> Float[Array, "members leads points channels"]:
        by_lead = members(self.process, self.units, belief, sites, key, count, leads, forcing)
        return jnp.stack(list(by_lead), axis=1)


def prior_under(process: AbstractProcess, site_builder: SiteBuilder, conditions: Conditions, time: float) -> Belief:
    """Return the belief with no readings, under these conditions and at this time."""
    normaliser = site_builder.normaliser
    drivers = normaliser.drivers(site_builder.summarise, conditions._replace(forcing=None), time)
    belief = _prior(process, drivers)
    edge = normaliser.parameters(normaliser.within_range(conditions.parameters))
    is_traced = isinstance(edge, jax.core.Tracer)
    if not is_traced and np.all(edge == drivers.scalars.parameters):
        return belief
    return _extrapolate(process, belief, edge)


@compiled
def _prior(process: AbstractProcess, drivers: Drivers) -> Belief:
    return process.prior(jax.tree.map(lambda part: jnp.asarray(part, float), drivers))


_extrapolate = compiled(extrapolate)


@compiled
def _distribution(process: AbstractProcess, units: Units, belief: Belief, sites: EnsembleSites) -> Distribution:
    belief = stepping.settle(process, belief)
    return units.distribution(belief, sites, *decode(process, belief, sites))
