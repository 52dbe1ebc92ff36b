"""A model that has a core, as a forecaster: filter, smooth where later readings bear on a lead, and advance."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from enfpde.forecaster import Coordinates, Forecast, Leads, Observations
from enfpde.inference import filter
from enfpde.inference.belief import Belief
from enfpde.inference.binning import Group, bin_in_cells, bin_in_time
from enfpde.inference.core import Core, Surveyor
from enfpde.inference.forecaster import AbstractForecaster, AbstractModel, Bounds, cut_at
from enfpde.inference.intake import Reader
from enfpde.inference.members import members
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.outlook import Start, outlooks
from enfpde.inference.process import AbstractProcess
from enfpde.inference.screening import Screen, Verdict
from enfpde.inference.sensors import Sensors
from enfpde.inference.units import Units
from enfpde.law import Law, Warp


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


class State(NamedTuple):
    """All that later readings need of earlier ones. Leads count from its time."""

    belief: Belief
    sensors: Sensors


class Analysis(NamedTuple):
    """What the readings of one start come to."""

    leads: list[float]
    beliefs: list[Belief]  # at those leads, given all the readings
    forcing: Forcing | None
    verdict: Verdict  # on each of the observations
    sensors: Sensors

    @property
    def state(self) -> State:
        return State(self.beliefs[-1], self.sensors._replace(leads=self.sensors.leads - self.leads[-1]))


@dataclass(frozen=True, eq=False)
class CoreForecaster(AbstractForecaster):
    reader: Reader
    error_bars: bool = True
    screen: Screen | None = None  # without which every reading is kept

    @property
    def core(self) -> Core:
        return self.reader.core

    def means_only(self) -> Self:
        return replace(self, error_bars=False)

    def state_of(self, observations: Observations) -> PyTree:
        return self.analysed(observations).beliefs[-1].state

    def forecast(self, observations: Observations, leads: Leads, at: Coordinates) -> Forecast:
        return self.outlooks([self.analysed(observations, leads.min(), remembers=False)], [leads], at)[0]

    def analysed(
        self, observations: Observations, since: float = np.inf, state: State | None = None, remembers: bool = True
    ) -> Analysis:
        """With beliefs from the last readings before the lead `since` on. A `state` is that of lead zero.

        Unless it `remembers`, a lone group of readings leaves no record of its sensors.
        """
        core, reader, interval, shape = self.core, self.reader, self.core.frame_interval, observations.values.shape
        groups, verdict = self._grouped(observations), Verdict.blank(shape)
        forcing = self.normaliser.forcing_of(core.surveyor.summarise, observations.conditions.forcing)
        belief, sensors = state or (reader.prior(groups[0].readings), Sensors.none(shape[1]))
        leads, beliefs, links = [0.0 if state else groups[0].lead], [belief], list[filter.Link]()
        for group in groups:
            readings, record, frames = group.readings, None, (group.lead - leads[-1]) / interval
            if frames > 0:
                later = forcing and forcing.later(leads[-1] / interval)
                belief = filter.advanced(core.process, belief, jnp.asarray(frames, np.float32), later)
            if remembers or len(groups) > 1:
                places = partial(self.normaliser.world.domain.places, readings.coordinates)
                sensors, record = sensors.after(readings, places, interval)
            belief, link, own = reader.taken(belief, readings, self.screen, record)
            sensors = sensors.judged(own) if record else sensors
            for whole, part in zip(verdict, own, strict=True):
                whole[group.rows] = part[group.owners]
            if frames <= 0 or group.lead <= since + 1e-6 * interval:
                leads, beliefs, links = [max(group.lead, leads[-1])], [belief], []
            else:
                leads, beliefs, links = [*leads, group.lead], [*beliefs, belief], [*links, link]
        return Analysis(leads, core.smooth(beliefs, links), forcing, verdict, sensors)

    def outlooks(self, analyses: Sequence[Analysis], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        """Each lead is forecast from the last readings before it. Starts with the same leads to go, go together."""
        units, interval = jax.device_get(self.core.units), self.core.frame_interval
        with_errors = self.error_bars or units.warp is not None  # then they bear on the mean
        alike = defaultdict[tuple[Any, ...], list[tuple[Start, int, np.ndarray]]](list)
        for index, (analysis, own) in enumerate(zip(analyses, leads, strict=True)):
            distinct, order = np.unique(own, return_inverse=True)
            spans, done = cut_at(analysis.leads, distinct, interval), 0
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
                for part, law in outlooks(
                    self.core, [start for start, _, _ in parts], np.array(span), sites, with_errors
                ):
                    _, index, frames = parts[part]
                    within = (frames >= 0) & (frames < len(span))
                    found[index][:, within, first : first + count] = law[frames[within], :, :count].swapaxes(0, 1)
            first += count
        return [self._forecast_of(Law(own[0], own[-1], units.bounds, units.warp)) for own in found]

    def members(
        self, analysis: Analysis, leads: Leads, at: Coordinates, keys: PRNGKeyArray
    ) -> Float[np.ndarray, "members leads points channels"]:
        """From the latest readings on."""
        core, (distinct, order) = self.core, np.unique(leads, return_inverse=True)
        frames, now = cut_at(analysis.leads[-1:], distinct, core.frame_interval)[0], analysis.leads[-1]
        belief, forcing = analysis.beliefs[-1], analysis.forcing and analysis.forcing.later(now / core.frame_interval)
        parts = [
            np.stack(
                list(members(core.process, core.units, belief, sites, keys, jnp.asarray(frames), forcing, part)), 1
            )[:, :, :count]
            for part, (sites, count) in enumerate(self.reader.sites(at))
        ]
        return np.concatenate(parts, axis=2)[:, order]

    def _forecast_of(self, law: Law) -> Forecast:
        with np.errstate(all="ignore"):  # a forecast that has blown up is the caller's to name
            mean, std = law.moments()
        return Forecast(mean, std, law) if self.error_bars else Forecast(mean)

    def _grouped(self, observations: Observations) -> list[Group]:
        groups, world = bin_in_time(observations, self.core.frame_interval), self.normaliser.world
        return [bin_in_cells(group, world) for group in groups] if world.cell_means else groups
