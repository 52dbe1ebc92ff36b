"""The paper's model in the dataset's coordinates, units and time: `Model.core`."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from enfpde.geometry.base import Pose
from enfpde.geometry.vectors import VectorBasis
from enfpde.inference.core import AbstractNames
from enfpde.inference.ensemble.support import in_harmonics
from enfpde.inference.mean import harmonics
from enfpde.inference.model import Drivers, Sample
from enfpde.inference.normaliser import Normaliser
from enfpde.messages.errors import InputError
from enfpde.models.paper.latents import Latents
from enfpde.models.paper.model import PaperModel


class PaperSites(NamedTuple):
    points: Float[Array, "points dim"]  # embedded
    weights: Float[Array, "points fields"]
    climate: Float[Array, "points harmonics fields"]  # what the field departs from, in the dataset's units
    turning: VectorBasis | None  # from the fields to the model's channels, where those differ


class PaperState(NamedTuple):
    poses: Pose
    contexts: Float[Array, "latents context"]
    drivers: Drivers  # the parameters, static fields and phase of the cycle


class PaperCore(eqx.Module):
    """Readings become latents, which move on in time and give the field anywhere.

    `sites` and `drivers` run on the host. The others are pure, and work under `jit`, `vmap` and `grad`. The networks
    are `model.decoder`, `model.encoder` and `model.dynamics`.
    """

    model: PaperModel
    spread: Float[Array, " fields"]
    bounds: Float[Array, "2 fields"]
    normaliser: Normaliser = eqx.field(static=True)
    names: AbstractNames = eqx.field(static=True)

    def __init__(self, model: PaperModel, normaliser: Normaliser, bounds: ArrayLike, names: AbstractNames) -> None:
        self.model = model
        self.normaliser = normaliser
        self.names = names
        self.spread = jnp.asarray(normaliser.scaling.spread)
        self.bounds = jnp.asarray(bounds)

    def sites(self, points: pd.DataFrame | Mapping[str, Any]) -> PaperSites:
        """Prepare a table with a column for each coordinate.

        The sites serve to encode and to decode, any number of times.
        """
        normaliser = self.normaliser
        study_area = normaliser.study_area
        coordinates = self.names.sites(points)[0]
        climate = normaliser.scaling.background(coordinates)[:, None]
        if normaliser.scaling.anomalies:
            climate = in_harmonics(study_area.climate_at(coordinates))
        everything = Sample.of(normaliser.embed(coordinates), np.zeros_like(climate[:, 0]))
        embedded, _, weights = self.model.weighted(everything, coordinates, study_area)
        turning = jax.device_put(self.names.turning(coordinates))
        return PaperSites(jnp.asarray(embedded), jnp.asarray(weights), jnp.asarray(climate), turning)

    def drivers(self, time: float = np.nan, given: Mapping[str, Any] | None = None) -> Drivers:
        """Return the drivers for a time on the dataset's clock, and for parameters and static fields by name."""
        return jax.device_put(self.normaliser.drivers(self.model.summarise, self.names.conditions(given or {}), time))

    def encode(self, sites: PaperSites, values: ArrayLike, drivers: Drivers | None = None) -> PaperState:
        """Return the state that fits `values` of shape (points, fields), which have NaN for a gap."""
        turning = sites.turning
        values = jnp.asarray(values)
        if jnp.shape(values) != (expected := sites.weights.shape if turning is None else turning.matrices.shape[::2]):
            raise InputError(f"The values need the shape (points, fields), {expected}, not {jnp.shape(values)}.")
        values = values if turning is None else turning.lifted(values)
        drivers = drivers or self._usual_drivers()
        known = jnp.isfinite(values)
        scaled = (jnp.where(known, values, 0) - _climate(sites, drivers)) / self.spread
        return PaperState(*self.model.encode(Sample(sites.points, scaled, known * sites.weights)), drivers)

    def advance(self, state: PaperState, duration: float, forcing: Mapping[str, ArrayLike] | None = None) -> PaperState:
        """Advance a state by a `duration`, which is a Python float in the dataset's time unit.

        `forcing` is as for the anchored model's core.
        """
        if not 0 <= duration < np.inf:
            raise InputError(f"A state advances by a duration of zero or more, not by {duration}.")
        frames = round(duration / self.normaliser.study_area.frame_interval, 6)
        drivers = state.drivers._replace(forcing=self.names.forcing(forcing or {}, frames, self.model.summarise))
        path = self.model.evolve(Latents(*state[:2]), drivers, jnp.array([frames], float), max(ceil(frames), 1))
        poses, contexts = jax.tree.map(lambda part: part[0], path)
        return PaperState(poses, contexts, state.drivers.later(frames))

    def decode(self, state: PaperState, sites: PaperSites) -> Float[Array, "points fields"]:
        return _decode(self, state, sites)

    def _usual_drivers(self) -> Drivers:
        with jax.ensure_compile_time_eval():
            return self.drivers()


@eqx.filter_jit
def _decode(core: PaperCore, state: PaperState, sites: PaperSites) -> Float[Array, "points fields"]:
    scaled = core.model.decoder(Latents(*state[:2]), sites.points)
    values = jnp.clip(_climate(sites, state.drivers) + core.spread * scaled, *core.bounds)
    return values if sites.turning is None else sites.turning.projected(values)


def _climate(sites: PaperSites, drivers: Drivers) -> Float[Array, "points fields"]:
    turns = jnp.sum(jnp.asarray(drivers.scalars.turns))  # there is one cycle, or none
    return jnp.einsum("h,phc->pc", harmonics(turns, sites.climate.shape[1]), sites.climate)
