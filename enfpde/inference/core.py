"""The filter in the dataset's coordinates, units and time: `Model.core`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree
from scipy.spatial import KDTree

from enfpde.errors import InputError
from enfpde.forecaster import Conditions, Coordinates
from enfpde.geometry.kriging import Stencil
from enfpde.geometry.vectors import Turning
from enfpde.inference import filter
from enfpde.inference.atlas import Atlas
from enfpde.inference.belief import Belief, Map
from enfpde.inference.members import members
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.inference.process import AbstractProcess
from enfpde.inference.sites import Groups, Sites
from enfpde.inference.units import Units
from enfpde.law import Law

AROUND = 9  # points, which surround any place between them


@dataclass(frozen=True, eq=False)
class Surveyor:
    """The part of a core that runs on the host, and that no compiled program depends on."""

    normaliser: Normaliser
    atlas: Atlas
    basis_at: Callable[[Float[np.ndarray, "points dim"], Stencil | None], PyTree]
    summarise: Summarise
    has_fine: bool
    values_per_site: int  # of the basis

    def sites(self, coordinates: Coordinates, weights: np.ndarray | None = None, size: int | None = None) -> Sites:
        """To be read, they need `weights`, and may be padded to a `size`."""
        atlas, normaliser = self.atlas, self.normaliser
        places, stencil = normaliser.world.domain.places(coordinates), None
        climate = normaliser.scaling.background(coordinates)[:, None]
        variance = np.zeros_like(climate[:, 0])
        if self.has_fine:
            stencil, variance = atlas.of_anomalies.stencil(self._support, places)
        else:  # the basis fades beyond the training points, and would claim to know a field of zero there
            beyond = np.maximum(self._support.query(places)[0] / self._widest_gap - 1, 0)
            variance = variance - np.expm1(-(beyond[:, None] ** 2))
        if atlas.climate.size:
            usual, of_climate = atlas.of_climate.stencil(self._support, places)
            climate = usual(atlas.climate) + np.eye(atlas.climate.shape[1], 1) * climate
            variance = variance + of_climate
        basis = self.basis_at(normaliser.embed(coordinates), stencil)
        sites = Sites(
            places, np.ones(len(places)) if weights is None else weights, climate, basis, stencil, variance, None
        )
        sites = sites.padded(size or len(places))
        if weights is not None and self.has_fine:
            sites = sites._replace(groups=Groups.of(places, atlas.places, len(sites.places)))
        return jax.device_put(sites)

    def crowding(self, coordinates: Coordinates) -> Float[np.ndarray, " points"]:
        """The weights of the nearest training points."""
        return self.atlas.weights[self._support.query(self.normaliser.world.domain.places(coordinates))[1]]

    @cached_property
    def _widest_gap(self) -> float:
        return self._support.query(self.atlas.places, [min(AROUND, self._support.n)])[0].max() + 1e-30

    @cached_property
    def _support(self) -> KDTree:
        return KDTree(self.atlas.places)


class AbstractNames(ABC):
    """What a user's names for axes, fields and drivers stand for."""

    @abstractmethod
    def coordinates(self, points: pd.DataFrame | Mapping[str, Any]) -> Coordinates: ...

    @abstractmethod
    def conditions(self, given: Mapping[str, Any]) -> Conditions: ...

    @abstractmethod
    def turning(self, coordinates: Coordinates) -> Turning | None: ...

    @abstractmethod
    def forcing(self, given: Mapping[str, ArrayLike], frames: float, summarise: Summarise) -> Forcing | None:
        """Over so many frames from now."""


class Core(eqx.Module):
    """A belief about the field, and all that follows from it. Values, times and durations are in the dataset's units.

    `sites` and `prior` run on the host. The others are pure, and work under `jit`, `vmap` and `grad`.
    """

    process: AbstractProcess
    units: Units
    surveyor: Surveyor = eqx.field(static=True)
    names: AbstractNames | None = eqx.field(static=True, default=None)  # which only `sites` and `prior` need

    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> Sites:
        """From a table with a column for each coordinate. They serve to update and to decode, any number of times."""
        assert self.names is not None
        coordinates = self.names.coordinates(points)
        sites = self.surveyor.sites(coordinates, self.surveyor.crowding(coordinates))
        return sites._replace(turning=jax.device_put(self.names.turning(coordinates)))

    def prior(self, time: float = np.nan, given: Mapping[str, Any] | None = None) -> Belief:
        """The belief with no readings, at a time on the dataset's clock.

        `given` has parameters as numbers, and static fields as arrays on the training grid.
        One that was the same in all training trajectories may be left out.
        """
        assert self.names is not None
        return self.prior_under(self.names.conditions(given or {}), time)

    def prior_under(self, conditions: Conditions, time: float) -> Belief:
        normaliser, summarise = self.surveyor.normaliser, self.surveyor.summarise
        drivers = normaliser.drivers(summarise, conditions._replace(forcing=None), time)
        belief, edge = (
            filter.prior(self.process, drivers),
            normaliser.parameters(normaliser.within_range(conditions.parameters)),
        )
        return (
            belief if np.all(edge == drivers.scalars.parameters) else filter.extrapolating(self.process, belief, edge)
        )

    def update(self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike | None = None) -> Belief:
        """`values` is (points, fields), with NaN for a gap. `std` is the noise of each reading.

        One that is NaN, or less than the noise that the run has learned, counts as that.
        """
        return self.assimilate(belief, sites, values, std)[0]

    def advance(self, belief: Belief, duration: float, forcing: Mapping[str, ArrayLike] | None = None) -> Belief:
        """`forcing` has each of the run's by name: one value that holds throughout, or several at even steps from now
        to the end. A value is a number, or for a field a NumPy array on the training grid.
        """
        if not 0 <= duration < np.inf:
            raise InputError(f"A belief advances by a duration of zero or more, not by {duration}.")
        frames = float(duration) / self.frame_interval
        return filter.advanced(self.process, belief, frames, self._forcing(forcing, frames))

    def decode(self, belief: Belief, sites: Sites) -> tuple[Map, Map]:
        """The mean and standard deviation of what a sound sensor would read, each (points, fields)."""
        mean, std = law_of(self.process, self.units, belief, sites).moments()
        return (
            (mean, std) if sites.turning is None else (sites.turning.projected(mean), sites.turning.projected_std(std))
        )

    def sample(
        self,
        belief: Belief,
        sites: Sites,
        key: PRNGKeyArray,
        n: int,
        leads: Sequence[float] | None = None,
        forcing: Mapping[str, ArrayLike] | None = None,
    ) -> Float[Array, "n *leads points fields"]:
        """What sound sensors might read. With `leads`, each member is one history over those durations from now.

        The `forcing` is as for `advance`, up to the last of them.
        """
        distinct, order = np.unique([0.0] if leads is None else np.asarray(leads, float), return_inverse=True)
        if distinct[0] < 0:
            raise InputError(f"A lead is zero or more, not {distinct[0]}.")
        keys, frames = jax.random.split(key, n), (distinct / self.frame_interval).tolist()
        schedule = self._forcing(forcing, frames[-1])
        drawn = jnp.stack(list(members(self.process, self.units, belief, sites, keys, frames, schedule)), axis=1)[
            :, order
        ]
        drawn = drawn if sites.turning is None else sites.turning.projected(drawn)
        return drawn[:, 0] if leads is None else drawn

    def assimilate(
        self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike | None = None
    ) -> tuple[Belief, filter.Link]:
        """`update`, with the link to the belief before that `smooth` needs."""
        turning, std = sites.turning, jnp.asarray(0.0 if std is None else std)
        if jnp.shape(values) != (expected := sites.variance.shape if turning is None else turning.matrices.shape[::2]):
            raise InputError(f"The values need the shape (points, fields), {expected}, not {jnp.shape(values)}.")
        belief, values = filter.settled(self.process, belief), jnp.asarray(values)
        if turning is not None:
            values, std = turning.lifted(values), turning.lifted_std(jnp.broadcast_to(jnp.nan_to_num(std), expected))
        scaled = self.units.scaled(belief, sites, values, std, self.process.noise)
        return filter.assimilated(self.process, belief, sites, *scaled)

    def smooth(self, beliefs: Sequence[Belief], links: Sequence[filter.Link]) -> list[Belief]:
        """Each belief of a series, revised by later readings. `assimilate` gave the links with all but the first."""
        smoothed, hindsight = [beliefs[-1]], None
        for belief, link in zip(beliefs[-2::-1], links[::-1], strict=True):
            hindsight = filter.looked_back(link, hindsight, belief.fine and belief.fine.variance)
            smoothed.append(filter.revised(self.process, belief, hindsight))
        return smoothed[::-1]

    @property
    def frame_interval(self) -> float:
        return self.surveyor.normaliser.world.frame_interval

    def _forcing(self, given: Mapping[str, ArrayLike] | None, frames: float) -> Forcing | None:
        return None if self.names is None else self.names.forcing(given or {}, frames, self.surveyor.summarise)


@filter.compiled
def law_of(process: AbstractProcess, units: Units, belief: Belief, sites: Sites) -> Law:
    belief = filter.settled(process, belief)
    return units.law(belief, sites, *filter.decoded(process, belief, sites))
