"""`Model.core`: a filter in the dataset's coordinates, units and time, for a user's own JAX code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from enfpde.data.observations import Conditions
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.vectors import VectorBasis
from enfpde.inference.covariates import Given
from enfpde.inference.distribution import Distribution
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser, Summarise
from enfpde.messages.errors import InputError

Map = Float[Array, "points fields"]
Belief = Any  # each kind of filter has its own beliefs, sites and links
Sites = Any
Link = Any


class AbstractNames(ABC):
    """What a user's names for axes, fields and drivers stand for."""

    @abstractmethod
    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> tuple[Coordinates, Given]:
        """Return the coordinates and the covariates of some points."""

    @abstractmethod
    def conditions(self, given: Mapping[str, Any]) -> Conditions: ...

    @abstractmethod
    def turning(self, coordinates: Coordinates) -> VectorBasis | None: ...

    @abstractmethod
    def forcing(self, given: Mapping[str, ArrayLike], frames: float, summarise: Summarise) -> Forcing | None:
        """Return the forcing over so many frames from now."""


class AbstractCore(eqx.Module):
    """A belief about the field, and all that follows from it. Values, times and durations are in the dataset's units.

    `sites` runs on the host. The others are pure, and work under `jit`, `vmap` and `grad`. Of what `prior` takes, the
    parameters may be traced.
    """

    normaliser: Normaliser = eqx.field(static=True)
    summarise: Summarise = eqx.field(static=True)
    names: AbstractNames = eqx.field(static=True)

    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> Sites:
        """Prepare places, from a table with a column for each coordinate and covariate, to update and to decode."""
        coordinates, covariates = self.names.sites(points)
        return self._sites(coordinates, covariates)._replace(turning=jax.device_put(self.names.turning(coordinates)))

    def prior(
        self, time: float = np.nan, given: Mapping[str, Any] | None = None, capacity: int | None = None
    ) -> Belief:
        """Return the belief with no readings, at a time on the dataset's clock.

        Args:
            time: It sets the phase of any cycle.
            given: Parameters as numbers, and static fields as arrays on the training grid. One that was the same in
                all training trajectories may be left out.
            capacity: How many values a belief of the forms `kriging` and `linear` carries. The oldest leave first.
        """
        return self._prior(self.names.conditions(given or {}), time, capacity)

    def update(self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike | None = None) -> Belief:
        """Take in `values` of shape (points, fields), with NaN for a gap. `std` is the noise of each reading.

        One that is NaN, or less than the noise that the run has learned, counts as that.
        """
        return self.assimilate(belief, sites, values, std)[0]

    def assimilate(
        self, belief: Belief, sites: Sites, values: ArrayLike, std: ArrayLike | None = None
    ) -> tuple[Belief, Link]:
        """Do as `update`, and also return the link to the belief before that `smooth` needs."""
        turning = sites.turning
        std = jnp.asarray(0.0 if std is None else std)
        channels = len(self.normaliser.scaling.spread)
        expected = (len(sites.places), channels) if turning is None else turning.matrices.shape[::2]
        if jnp.shape(values) != expected:
            raise InputError(f"The values need the shape (points, fields), {expected}, not {jnp.shape(values)}.")
        values = jnp.asarray(values)
        std = jnp.broadcast_to(jnp.nan_to_num(std), expected)
        if turning is not None:
            values = turning.lifted(values)
            std = turning.lifted_std(std)
        return self._assimilate(belief, sites, values, std)

    def advance(self, belief: Belief, duration: float, forcing: Mapping[str, ArrayLike] | None = None) -> Belief:
        """Return the belief so much later.

        `forcing` has each of the run's by name: one value that holds throughout, or several at even steps from now
        to the end. A value is a number, or for a field a NumPy array on the training grid.
        """
        if not 0 <= duration < np.inf:
            raise InputError(f"A belief advances by a duration of zero or more, not by {duration}.")
        frames = float(duration) / self.frame_interval
        return self._advance(belief, frames, self.names.forcing(forcing or {}, frames, self.summarise))

    def decode(self, belief: Belief, sites: Sites) -> tuple[Map, Map]:
        """Return the mean and standard deviation of what a sound sensor would read, each (points, fields)."""
        mean, std = self._distribution(belief, sites).moments()
        if sites.turning is None:
            return mean, std
        return sites.turning.projected(mean), sites.turning.projected_std(std)

    def sample(
        self,
        belief: Belief,
        sites: Sites,
        key: PRNGKeyArray,
        n: int,
        leads: Sequence[float] | None = None,
        forcing: Mapping[str, ArrayLike] | None = None,
    ) -> Float[Array, "n *leads points fields"]:
        """Draw what sound sensors might read. With `leads`, each member is one history over those durations from now.

        The `forcing` is as for `advance`, up to the last of them.
        """
        distinct, order = np.unique([0.0] if leads is None else np.asarray(leads, float), return_inverse=True)
        if distinct[0] < 0:
            raise InputError(f"A lead is zero or more, not {distinct[0]}.")
        frames = (distinct / self.frame_interval).tolist()
        schedule = self.names.forcing(forcing or {}, frames[-1], self.summarise)
        drawn = self._members(belief, sites, key, n, frames, schedule)[:, order]
        drawn = drawn if sites.turning is None else sites.turning.projected(drawn)
        return drawn[:, 0] if leads is None else drawn

    @abstractmethod
    def smooth(self, beliefs: Sequence[Belief], links: Sequence[Link]) -> list[Belief]:
        """Revise each belief of a series by its later readings. `assimilate` gave the links with all but the first."""

    @property
    def frame_interval(self) -> float:
        return self.normaliser.study_area.frame_interval

    @abstractmethod
    def _sites(self, coordinates: Coordinates, covariates: Given) -> Sites: ...

    @abstractmethod
    def _prior(self, conditions: Conditions, time: float, capacity: int | None) -> Belief: ...

    @abstractmethod
    def _assimilate(self, belief: Belief, sites: Sites, values: Array, std: Array) -> tuple[Belief, Link]: ...

    @abstractmethod
    def _advance(self, belief: Belief, frames: float, forcing: Forcing | None) -> Belief: ...

    @abstractmethod
    def _distribution(self, belief: Belief, sites: Sites) -> Distribution: ...

    @abstractmethod
    def _members(
        self, belief: Belief, sites: Sites, key: PRNGKeyArray, count: int, leads: list[float], forcing: Forcing | None
    ) -> Float[Array, "members leads points channels"]:
        """Draw members at the `leads`, which ascend and count frames."""
