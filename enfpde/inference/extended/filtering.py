"""A model that has a network, as a forecaster: filter, smooth where later readings bear on a lead, and advance."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from enfpde.distribution import Bounds, Distribution, finite_bounds
from enfpde.errors import InputError
from enfpde.forecaster import Conditions, Coordinates, Forecast, Leads, Observations
from enfpde.inference import stepping
from enfpde.inference.binning import PER_FRAME
from enfpde.inference.core import AbstractNames
from enfpde.inference.extended import filter
from enfpde.inference.extended.belief import Belief
from enfpde.inference.extended.core import ExtendedCore, prior_under
from enfpde.inference.extended.errors import BeliefErrors
from enfpde.inference.extended.intake import Reader
from enfpde.inference.extended.members import members
from enfpde.inference.extended.outlook import Start, outlooks
from enfpde.inference.extended.process import AbstractProcess
from enfpde.inference.extended.surveyor import Surveyor
from enfpde.inference.extended.units import Units
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecaster import AbstractModel, cut_at
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.quality_control import Fault, Flags
from enfpde.inference.sensors import SensorHistory


class AbstractNetworkModel(AbstractModel):
    @abstractmethod
    def process(self) -> AbstractProcess:
        """On the device."""

    @abstractmethod
    def surveyor(self, normaliser: Normaliser) -> Surveyor: ...

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "ExtendedFilter":
        bounds = finite_bounds(bounds)
        units = Units(jax.device_put(normaliser.scaling.spread.astype(np.float32)), bounds)
        return ExtendedFilter(self, normaliser, bounds, reader=Reader(self.process(), units, self.surveyor(normaliser)))


class ExtendedAnalysis(NamedTuple):
    leads: list[float]
    beliefs: list[Belief]  # at those leads, given all the readings
    forcing: Forcing | None
    flags: Flags


@dataclass(frozen=True, eq=False, kw_only=True)
class ExtendedFilter(AbstractFilter):
    reader: Reader

    def core(self, names: AbstractNames) -> ExtendedCore:
        process, units, surveyor = self.reader.process, self.reader.units, self.reader.surveyor
        return ExtendedCore(self.normaliser, surveyor.summarise, names, process, units, surveyor)

    def prior_errors(self, conditions: Conditions, at: Coordinates) -> BeliefErrors:
        process, surveyor = self.reader.process, self.reader.surveyor
        prior = prior_under(process, surveyor, conditions, np.nan)
        return BeliefErrors.of(process, self.reader.units, prior, surveyor.sites(at))

    def state_of(self, observations: Observations) -> PyTree:
        return self.analyse(observations).beliefs[-1].state

    def analyse(self, observations: Observations, since: float = np.inf) -> ExtendedAnalysis:
        """It keeps the beliefs from the last readings before the lead `since` on."""
        reader, world = self.reader, self.normaliser.world
        table, bins, owners = self._bin(observations)
        interval = world.frame_interval
        flags = Flags.blank(table.values.shape)
        history = None
        if self.quality_control:
            history = SensorHistory(table.coordinates, world.domain.places(table.coordinates), table.values.shape[1])
        forcing = self.normaliser.forcing_of(reader.surveyor.summarise, observations.conditions.forcing)
        belief = reader.prior(table.only(bins[0]))
        leads = [float(table.leads[bins[0]].mean())]
        beliefs = [belief]
        links = list[filter.Link]()
        for rows in bins:
            readings = table.only(rows)
            lead = float(readings.leads.mean())
            if (frames := (lead - leads[-1]) / interval) > 0:
                later = forcing and forcing.later(leads[-1] / interval)
                belief = stepping.advance(reader.process, belief, jnp.asarray(frames, np.float32), later, False)[0]
            suspicions = history.add(rows, readings.values) if history else None
            belief, link, found = reader.taken(belief, readings, suspicions, self.vectors)
            flags.faults[rows], flags.expected[rows], flags.sizes[rows] = found
            if history:
                history.note_faults(rows, readings.values, found.faults != Fault.NONE)
            if frames <= 0 or lead <= since + 1e-6 * interval:
                leads, beliefs, links = [lead], [belief], []
            else:
                leads, beliefs, links = [*leads, lead], [*beliefs, belief], [*links, link]
        return ExtendedAnalysis(leads, filter.smooth(reader.process, beliefs, links), forcing, flags.only(owners))

    def outlooks(self, analyses: Sequence[ExtendedAnalysis], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        """Each lead is forecast from the last readings before it. Starts with the same leads to go, go together."""
        process, units, interval = self.reader.process, self.reader.units, self.normaliser.world.frame_interval
        with_errors = self.error_bars or self.bounds is not None  # then they bear on the mean
        alike = defaultdict[tuple[Any, ...], list[tuple[Start, int, np.ndarray]]](list)
        for index, (analysis, own) in enumerate(zip(analyses, leads, strict=True)):
            distinct, order = np.unique(own, return_inverse=True)
            spans = cut_at(analysis.leads, distinct, interval)
            done = 0
            for lead, belief, span in zip(analysis.leads, analysis.beliefs, spans, strict=True):
                start = Start(belief, analysis.forcing and analysis.forcing.later(lead / interval))
                if len(span):
                    kind = tuple(span.round(6)), start.forcing and np.shape(start.forcing.times)
                    alike[kind].append((start, index, order - done))
                done += len(span)

        found = [np.empty((1 + with_errors, len(own), len(at), len(units.spread)), np.float32) for own in leads]
        first = 0
        for sites, count in self.reader.sites(at):
            for (span, _), parts in alike.items():
                for part, moments in outlooks(
                    process, units, [start for start, _, _ in parts], np.array(span), sites, with_errors
                ):
                    _, index, frames = parts[part]
                    within = (frames >= 0) & (frames < len(span))
                    found[index][:, within, first : first + count] = moments[frames[within], :, :count].swapaxes(0, 1)
            first += count
        return [self._forecast_of(Distribution(own[0], own[-1], self.bounds)) for own in found]

    def members(
        self, analysis: ExtendedAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]:
        reader, interval, now = self.reader, self.normaliser.world.frame_interval, analysis.leads[-1]
        if leads.min() < now - interval / PER_FRAME:
            raise InputError(
                "With a network, members start at the latest reading. Ask for no earlier time, or leave out --members."
            )
        distinct, order = np.unique(leads, return_inverse=True)
        frames = jnp.asarray(cut_at([now], distinct, interval)[0])
        belief = analysis.beliefs[-1]
        forcing = analysis.forcing and analysis.forcing.later(now / interval)
        keys = jax.random.split(jax.random.key(np.random.SeedSequence(seed).generate_state(1)[0]), count)
        parts = []
        for part, (sites, size) in enumerate(reader.sites(at)):
            drawn = members(reader.process, reader.units, belief, sites, keys, frames, forcing, part)
            parts.append(np.stack(list(drawn), axis=1)[:, :, :size])
        return np.concatenate(parts, axis=2)[:, order]
