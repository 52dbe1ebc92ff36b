"""The filter in the dataset's coordinates, units and time: `Model.core`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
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
from enfpde.inference.atlas import Atlas, harmonics
from enfpde.inference.belief import Belief, Map
from enfpde.inference.model import Drivers, Forcing
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.inference.process import AbstractProcess
from enfpde.inference.sites import Groups, Sites
from enfpde.inference.warp import Warp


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


class Units(eqx.Module):
    spread: Float[Array, " channels"]
    bounds: Float[Array, "2 channels"]
    warp: Warp | None = None

    @filter.compiled
    def scaled(self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike) -> tuple[Map, Map]:
        values = jnp.asarray(values)
        if self.warp is not None:
            slope = jax.lax.stop_gradient(self.warp.slope(jnp.nan_to_num(values)))  # the gain stays a constant
            values, std = self.warp(values), slope * jnp.nan_to_num(std)
        variance = jnp.broadcast_to(jnp.nan_to_num(std) ** 2 / self.spread**2, values.shape)
        return (values - _usual(belief, sites)) / self.spread, variance

    def unscaled(self, belief: Belief, sites: Sites, anomalies: Map) -> Map:
        values = _usual(belief, sites) + self.spread * anomalies
        return jnp.clip(values if self.warp is None else self.warp.inverse(values), *self.bounds)

    def moments(self, belief: Belief, sites: Sites, anomalies: Map, variance: Map) -> tuple[Map, Map]:
        mean, std = _usual(belief, sites) + self.spread * anomalies, self.spread * jnp.sqrt(variance)
        if self.warp is not None:
            mean, std = self.warp.moments(mean, std)
        return jnp.clip(mean, *self.bounds), std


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
        surveyor = self.surveyor
        drivers = surveyor.normaliser.drivers(surveyor.summarise, conditions._replace(forcing=None), time)
        return _prior(self.process, drivers)

    def update(self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike | None = None) -> Belief:
        """`values` is (points, fields), with NaN for a gap. `std` is noise beyond that of the training data."""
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
        mean, std = decoded(self.process, self.units, belief, sites)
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
        beliefs, frames = [belief], (distinct / self.frame_interval).tolist()
        schedule = self._forcing(forcing, frames[-1])
        for before, lead in pairwise([0, *frames]):
            beliefs.append(
                filter.advanced(self.process, beliefs[-1], lead - before, schedule and schedule.later(before))
            )
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *beliefs[1:])
        members = _members(self.process, self.units, stacked, sites, jax.random.split(key, n))[:, order]
        members = members if sites.turning is None else sites.turning.projected(members)
        return members[:, 0] if leads is None else members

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
        scaled = self.units.scaled(belief, sites, values, std)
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
def decoded(process: AbstractProcess, units: Units, belief: Belief, sites: Sites) -> tuple[Map, Map]:
    belief = filter.settled(process, belief)
    return units.moments(belief, sites, *filter.decoded(process, belief, sites))


@filter.compiled
def _prior(process: AbstractProcess, drivers: Drivers) -> Belief:
    return process.prior(jax.tree.map(lambda part: jnp.asarray(part, float), drivers))


@filter.compiled
def _members(process: AbstractProcess, units: Units, beliefs: Belief, sites: Sites, keys: PRNGKeyArray) -> Array:
    """The model's error and the local one each keep, from lead to lead, as much as they had of their variance."""
    shape, columns = sites.variance.shape, beliefs.root.shape[-1]

    def drawn(key: PRNGKeyArray, belief: Belief) -> tuple[Array, Map]:
        errors, (state_key, local_key) = process.error_root(belief).shape[1], jax.random.split(key)
        local = (
            jax.random.normal(local_key, shape) if process.fine is None else process.fine.draw(sites.places, local_key)
        )
        return jax.random.normal(state_key, (errors,)), local

    def at_lead(last: tuple[Any, ...], own: tuple[Belief, Array]) -> tuple[tuple[Any, ...], Array]:
        (draws, last_size, last_lost), belief = last, filter.settled(process, own[0])
        root, lost = process.error_root(belief), process.fine_lost(belief)
        size, local = jnp.sum(root**2), jnp.sqrt(filter.local_variance(belief, sites))
        kept = jnp.minimum(last_size / (size + 1e-30), 1), jnp.exp(jnp.minimum(last_lost - lost, 0))
        reach = jnp.sum(process.observe(sites, root) ** 2, axis=-1)
        gain = jnp.sqrt(process.error_variance(belief, sites) / (reach + 1e-30))

        def member(key: PRNGKeyArray, draws: tuple[Array, Map]) -> tuple[tuple[Array, ...], Map]:
            new_key, noise_key = jax.random.split(jax.random.fold_in(key, own[1]))
            pairs = zip(kept, draws, drawn(new_key, belief), strict=True)
            error, detail = (jnp.sqrt(share) * old + jnp.sqrt(1 - share) * new for share, old, new in pairs)
            field = filter.realised(process, belief, sites, jax.random.normal(key, (columns,)))
            field += gain * process.observe(sites, root @ error[:, None])[..., 0] + local * detail
            noise = jnp.sqrt(process.noise) * jax.random.normal(noise_key, shape)
            return (error, detail), units.unscaled(belief, sites, field + noise)

        draws, members = jax.vmap(member)(keys, draws)
        return (draws, size, lost), members

    first = jax.tree.map(lambda part: part[0], beliefs)
    nothing = jax.tree.map(jnp.zeros_like, jax.vmap(drawn, (0, None))(keys, first))
    start = nothing, jnp.zeros(()), jnp.full(shape[1], -jnp.inf)
    return jax.lax.scan(at_lead, start, (beliefs, 1 + jnp.arange(len(beliefs.age))))[1].swapaxes(0, 1)


def _usual(belief: Belief, sites: Sites) -> Map:
    turns = jnp.sum(jnp.asarray(belief.drivers.scalars.turns))  # there is one cycle, or none
    return jnp.einsum("h,phc->pc", harmonics(turns, sites.climate.shape[1]), sites.climate)
