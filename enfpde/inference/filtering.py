"""A model that has a core, as a forecaster: filter, smooth where later readings bear on a lead, and advance."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.inference import filter
from enfpde.inference.belief import Belief
from enfpde.inference.binning import bin_in_cells, bin_in_time
from enfpde.inference.core import Core, Surveyor, Units, decoded
from enfpde.inference.forecaster import AbstractForecaster, AbstractModel, Bounds, cut_at
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.process import AbstractProcess
from enfpde.inference.sites import Sites
from enfpde.inference.warp import Warp

BASIS_VALUES = 2**26  # at the sites that are read or decoded at once
KEPT_SITES = 4
FEWEST_SITES = 16
SMALL_SUPPORT = 128  # points, any share of which is padded to them all
LEADS_AT_ONCE = 8
DENSE = 0.9  # of the support's points. From so many, nothing sharpens the prior.

Carried = tuple[Belief, Forcing | None]


class AbstractFilteringModel(AbstractModel):
    @abstractmethod
    def process(self) -> AbstractProcess:
        """On the device."""

    @abstractmethod
    def surveyor(self, normaliser: Normaliser) -> Surveyor: ...

    @property
    def warp(self) -> Warp | None:
        """Of the values, before anything else is done to them."""
        return None

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "CoreForecaster":
        spread = normaliser.scaling.spread
        bounds = np.array([[-np.inf], [np.inf]]) * np.ones_like(spread) if bounds is None else bounds
        units = Units(*jax.device_put((spread.astype(np.float32), bounds.astype(np.float32), self.warp)))
        return CoreForecaster(self, normaliser, Reader(Core(self.process(), units, self.surveyor(normaliser))))


class Reader:
    """Forecasts often follow each other at the same points, and most of their cost depends on nothing else."""

    def __init__(self, core: Core) -> None:
        self.core, self._most = core, max(BASIS_VALUES // core.surveyor.values_per_site, FEWEST_SITES)
        self._sites, self._first_gain = lru_cache(KEPT_SITES)(self._new_sites), lru_cache(1)(self._new_first_gain)

    def of(self, process: AbstractProcess) -> "Reader":
        """For another process on the same basis, with the sites that this one has found."""
        other = Reader(replace(self.core, process=process))
        other._sites = self._sites
        return other

    def first(self, readings: Observations) -> Belief:
        """From the prior, at the time of the readings, which is one for all."""
        prior = self.core.prior_under(readings.conditions, readings.start + float(readings.leads.mean()))
        sites, values, key = self._prepared(readings)
        if self.core.process.sharpens and len(readings.values) <= DENSE * len(self.core.surveyor.atlas.places):
            return self.core.update(prior, sites, values)
        scaled, _ = self.core.units.scaled(prior, sites, values, np.zeros((), np.float32))
        self._prior = prior  # whose errors are those of any other
        gain = self._first_gain(key, np.isfinite(values).tobytes())
        return filter.corrected(self.core.process, prior, sites, scaled, gain)[0]

    def later(self, belief: Belief, readings: Observations) -> tuple[Belief, filter.Link]:
        return self.core.assimilate(belief, *self._prepared(readings)[:2])

    def sites(self, at: Coordinates) -> Iterator[tuple[Sites, int]]:
        """In parts of a bounded size, each with the number of its sites that are no padding."""
        for part in np.array_split(at, -(-len(at) // self._most)):
            yield self._sites(_key(part), None), len(part)

    def _prepared(self, readings: Observations) -> tuple[Sites, np.ndarray, tuple[bytes, bytes]]:
        """Of more readings than the basis can be held at, it takes an even share."""
        if len(readings.values) > self._most:
            readings = readings.only(np.sort(np.random.default_rng(0).permutation(len(readings.values))[: self._most]))
        sites = self._sites(*(key := (_key(readings.coordinates), _key(readings.weights))))
        values = np.full(sites.variance.shape, np.nan, np.float32)
        values[: len(readings.values)] = readings.values
        return sites, values, key

    def _new_sites(self, coordinates: bytes, weights: bytes | None) -> Sites:
        surveyor = self.core.surveyor
        at = np.frombuffer(coordinates).reshape(-1, len(surveyor.normaliser.world.grid.axes))
        # Sizes are rounded up, so that few programs are compiled: to a power of two, or if large to an eighth of one.
        step = 2 ** (len(at) - 1).bit_length() // (8 if len(at) > 1024 else 1)
        size, support = max(-(-len(at) // step) * step, FEWEST_SITES), len(surveyor.atlas.places)
        if len(at) == support or len(at) < support <= SMALL_SUPPORT:
            size = support
        return surveyor.sites(at, None if weights is None else np.frombuffer(weights), size)

    def _new_first_gain(self, key: tuple[bytes, bytes], known: bytes) -> filter.Gain:
        shape = (sites := self._sites(*key)).variance.shape
        mask, variance = jax.device_put((np.frombuffer(known, bool).reshape(shape), np.zeros(shape, np.float32)))
        return filter.gain_of(self.core.process, self._prior, sites, mask, variance)


@dataclass(frozen=True, eq=False)
class CoreForecaster(AbstractForecaster):
    reader: Reader
    error_bars: bool = True

    @property
    def core(self) -> Core:
        return self.reader.core

    def means_only(self) -> Self:
        return replace(self, error_bars=False)

    def state_of(self, observations: Observations) -> PyTree:
        return self._analysed(self._grouped(observations), 0, self._forcing(observations))[-1].state

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        """Each lead is forecast from the last readings before it, as all the readings show that time."""
        interval, (distinct, order) = self.core.frame_interval, np.unique(leads, return_inverse=True)
        groups, forcing = self._grouped(observations), self._forcing(observations)
        spans = cut_at(times := [float(group.leads.mean()) for group in groups], distinct, interval)
        earliest = next(index for index, span in enumerate(spans) if len(span))
        with_errors = self.error_bars or self.core.units.warp is not None  # then they bear on the mean
        starts = [
            (_lightened(self.core.process, belief, with_errors), span, forcing and forcing.later(time / interval))
            for belief, span, time in zip(
                self._analysed(groups, earliest, forcing), spans[earliest:], times[earliest:], strict=True
            )
            if len(span)
        ]
        parts = [
            np.concatenate([self._onward(*start, sites)[:, :, :count] for start in starts], axis=1)
            for sites, count in self.reader.sites(at)
        ]
        mean, std = np.concatenate(parts, axis=2)[:, order]
        return Forecast(mean, std if self.error_bars else None)

    def _grouped(self, observations: Observations) -> list[Observations]:
        groups, world = bin_in_time(observations, self.core.frame_interval), self.normaliser.world
        return [bin_in_cells(group, world) for group in groups] if world.cell_means else groups

    def _forcing(self, observations: Observations) -> Forcing | None:
        return self.normaliser.forcing_of(self.core.surveyor.summarise, observations.conditions.forcing)

    def _analysed(self, groups: list[Observations], earliest: int, forcing: Forcing | None) -> list[Belief]:
        """At the times of the groups, from the `earliest` on."""
        core, leads = self.core, [float(group.leads.mean()) for group in groups]
        beliefs, links = [self.reader.first(groups[0])], list[filter.Link]()
        for index, (group, frames) in enumerate(zip(groups[1:], np.diff(leads) / core.frame_interval, strict=True), 1):
            since = forcing and forcing.later(leads[index - 1] / core.frame_interval)
            belief = filter.advanced(core.process, beliefs[-1], jnp.asarray(frames, np.float32), since)
            belief, link = self.reader.later(belief, group)
            beliefs, links = ([*beliefs, belief], [*links, link]) if index > earliest else ([belief], [])
        return core.smooth(beliefs, links)

    def _onward(
        self, belief: Belief, frames: np.ndarray, forcing: Forcing | None, sites: Sites
    ) -> Float[np.ndarray, "2 leads sites channels"]:
        steps, parts = np.diff(frames, prepend=0).astype(np.float32), []
        for start in range(0, len(steps), LEADS_AT_ONCE):
            own = steps[start : start + LEADS_AT_ONCE]
            padded = np.pad(own, (0, LEADS_AT_ONCE - len(own)), constant_values=np.nan)
            (belief, forcing), part = _outlook(self.core.process, self.core.units, belief, forcing, sites, padded)
            parts.append(np.asarray(part)[: len(own)])
        return np.concatenate(parts).swapaxes(0, 1)


@filter.compiled
def _lightened(process: AbstractProcess, belief: Belief, error_bars: bool) -> Belief:
    return process.lightened(belief) if error_bars else belief.thinned(1)


@filter.compiled
def _outlook(
    process: AbstractProcess,
    units: Units,
    belief: Belief,
    forcing: Forcing | None,
    sites: Sites,
    steps: Float[Any, " leads"],
) -> tuple[Carried, Array]:
    """Means and standard deviations after each of the steps. One that is NaN costs nothing."""

    def at_lead(carried: Carried, frames: Array) -> tuple[Carried, Array]:
        belief = filter.advanced(process, carried[0], span := jnp.nan_to_num(frames), forcing := carried[1])
        skipped = jnp.zeros((2, *sites.variance.shape))
        return (belief, forcing and forcing.later(span)), jax.lax.cond(
            jnp.isnan(frames), lambda: skipped, lambda: jnp.stack(decoded(process, units, belief, sites))
        )

    return jax.lax.scan(at_lead, (belief, forcing), jnp.asarray(steps))


def _key(array: np.ndarray) -> bytes:
    return np.asarray(array, float).tobytes()
