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

from enfpde.data.observations import Conditions, Leads, Observations
from enfpde.geometry.grid import Coordinates
from enfpde.geometry.kriging import Places
from enfpde.inference import stepping
from enfpde.inference.binning import PER_FRAME
from enfpde.inference.core import AbstractNames
from enfpde.inference.distribution import Bounds, Distribution, finite_bounds
from enfpde.inference.ensemble.assimilation import Assimilator
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.constraints import Constraints
from enfpde.inference.ensemble.core import EnsembleCore, prior_under
from enfpde.inference.ensemble.errors import ErrorModel
from enfpde.inference.ensemble.forecasts import InitialBelief, outlooks
from enfpde.inference.ensemble.members import members
from enfpde.inference.ensemble.placement import BeliefErrors
from enfpde.inference.ensemble.process import AbstractProcess
from enfpde.inference.ensemble.site_builder import SiteBuilder
from enfpde.inference.ensemble.smoother import smooth
from enfpde.inference.ensemble.support import Support
from enfpde.inference.ensemble.units import Units
from enfpde.inference.ensemble.update import SmootherGain
from enfpde.inference.filtering import AbstractFilter
from enfpde.inference.forecast import Forecast
from enfpde.inference.forecaster import AbstractModel, cut_at
from enfpde.inference.model import Forcing
from enfpde.inference.normaliser import Normaliser
from enfpde.inference.quality_control import Fault, Flags
from enfpde.inference.sensors import SensorHistory
from enfpde.inference.threads import one_blas_thread
from enfpde.messages.errors import InputError
from enfpde.messages.options import Option


class AbstractNetworkModel(AbstractModel):
    errors: ErrorModel
    constraints: Constraints
    support: Support

    @property
    @abstractmethod
    def nodes(self) -> Places:
        """The places that the values of the state belong to."""

    @abstractmethod
    def process(self) -> AbstractProcess:
        """Return the model as the filter sees it, with its arrays on the device."""

    @abstractmethod
    def site_builder(self, normaliser: Normaliser) -> SiteBuilder: ...

    def forecaster(self, normaliser: Normaliser, bounds: Bounds | None = None) -> "EnsembleFilter":
        bounds = finite_bounds(bounds)
        units = Units(jax.device_put(normaliser.scaling.spread.astype(np.float32)), bounds)
        return EnsembleFilter(
            self, normaliser, bounds, assimilator=Assimilator(self.process(), units, self.site_builder(normaliser))
        )


class EnsembleAnalysis(NamedTuple):
    leads: list[float]
    beliefs: list[Belief]  # at those leads, given all the readings
    forcing: Forcing | None
    flags: Flags


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleFilter(AbstractFilter):
    assimilator: Assimilator

    def core(self, names: AbstractNames) -> EnsembleCore:
        process = self.assimilator.process
        units = self.assimilator.units
        site_builder = self.assimilator.site_builder
        return EnsembleCore(self.normaliser, site_builder.summarise, names, process, units, site_builder)

    def prior_errors(self, conditions: Conditions, at: Coordinates) -> BeliefErrors:
        process = self.assimilator.process
        site_builder = self.assimilator.site_builder
        prior = prior_under(process, site_builder, conditions, np.nan)
        return BeliefErrors.of(process, self.assimilator.units, prior, site_builder.sites(at))

    def state_of(self, observations: Observations) -> PyTree:
        return self.analyse(observations).beliefs[-1].state

    @one_blas_thread()
    def analyse(self, observations: Observations, since: float = np.inf) -> EnsembleAnalysis:
        """Filter and smooth the readings, and keep the beliefs from the last readings before the lead `since` on."""
        assimilator = self.assimilator
        study_area = self.normaliser.study_area
        table, bins, owners = self._bin(observations)
        interval = study_area.frame_interval
        flags = Flags.blank(table.values.shape)
        history = None
        if self.quality_control:
            history = SensorHistory(
                table.coordinates, study_area.domain.places(table.coordinates), table.values.shape[1]
            )
        forcing = self.normaliser.forcing_of(assimilator.site_builder.summarise, observations.conditions.forcing)
        belief = assimilator.prior(table.only(bins[0]))
        leads = [float(table.leads[bins[0]].mean())]
        beliefs = [belief]
        links = list[SmootherGain]()
        for rows in bins:
            readings = table.only(rows)
            lead = float(readings.leads.mean())
            if (frames := (lead - leads[-1]) / interval) > 0:
                later = forcing and forcing.later(leads[-1] / interval)
                belief = stepping.advance(assimilator.process, belief, jnp.asarray(frames, np.float32), later, False)[0]
            suspicions = history.add(rows, readings.values) if history else None
            belief, link, found = assimilator.assimilate(belief, readings, suspicions, self.vectors)
            flags.faults[rows], flags.expected[rows], flags.sizes[rows] = found
            if history:
                history.note_faults(rows, readings.values, found.faults != Fault.NONE)
            if link is None or frames <= 0 or lead <= since + 1e-6 * interval:
                leads = [lead]
                beliefs = [belief]
                links = []
            else:
                leads = [*leads, lead]
                beliefs = [*beliefs, belief]
                links = [*links, link]
        return EnsembleAnalysis(leads, smooth(assimilator.process, beliefs, links), forcing, flags.only(owners))

    def outlooks(self, analyses: Sequence[EnsembleAnalysis], leads: Sequence[Leads], at: Coordinates) -> list[Forecast]:
        """Forecast each lead from the last readings before it. Starts with the same leads to go are batched."""
        process = self.assimilator.process
        units = self.assimilator.units
        interval = self.normaliser.study_area.frame_interval
        with_errors = self.error_bars or self.bounds is not None  # then they bear on the mean
        alike = defaultdict[tuple[Any, ...], list[tuple[InitialBelief, int, np.ndarray]]](list)
        for index, (analysis, own) in enumerate(zip(analyses, leads, strict=True)):
            distinct, order = np.unique(own, return_inverse=True)
            spans = cut_at(analysis.leads, distinct, interval)
            done = 0
            for lead, belief, span in zip(analysis.leads, analysis.beliefs, spans, strict=True):
                start = InitialBelief(belief, analysis.forcing and analysis.forcing.later(lead / interval))
                if len(span):
                    kind = tuple(span.round(6)), start.forcing and np.shape(start.forcing.times)
                    alike[kind].append((start, index, order - done))
                done += len(span)

        found = [np.empty((1 + with_errors, len(own), len(at), len(units.spread)), np.float32) for own in leads]
        first = 0
        for sites, count in self.assimilator.sites(at):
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
        self, analysis: EnsembleAnalysis, leads: Leads, at: Coordinates, count: int, seed: Sequence[int]
    ) -> Float[np.ndarray, "members leads points channels"]:
        assimilator = self.assimilator
        interval = self.normaliser.study_area.frame_interval
        now = analysis.leads[-1]
        if leads.min() < now - interval / PER_FRAME:
            raise InputError(
                "With a network, members start at the latest reading. Ask for no earlier time, "
                f"or leave out {Option.MEMBERS}."
            )
        distinct, order = np.unique(leads, return_inverse=True)
        frames = jnp.asarray(cut_at([now], distinct, interval)[0])
        belief = analysis.beliefs[-1]
        forcing = analysis.forcing and analysis.forcing.later(now / interval)
        key = jax.random.key(np.random.SeedSequence(seed).generate_state(1)[0])
        parts = []
        for part, (sites, size) in enumerate(assimilator.sites(at)):
            drawn = members(assimilator.process, assimilator.units, belief, sites, key, count, frames, forcing, part)
            parts.append(np.stack(list(drawn), axis=1)[:, :, :size])
        return np.concatenate(parts, axis=2)[:, order]
