"""Readings on the host, into a belief on the device, with quality control."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from math import ceil, log

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Int

from enfpde.data.observations import Observations
from enfpde.data.scaling import Channels
from enfpde.geometry.grid import Coordinates
from enfpde.inference.ensemble import update
from enfpde.inference.ensemble.belief import Belief
from enfpde.inference.ensemble.core import prior_under
from enfpde.inference.ensemble.decoding import decode_some
from enfpde.inference.ensemble.process import AbstractLocalProcess, AbstractProcess
from enfpde.inference.ensemble.site_builder import SiteBuilder
from enfpde.inference.ensemble.sites import EnsembleSites
from enfpde.inference.ensemble.units import Units
from enfpde.inference.quality_control import (
    Fault,
    Flags,
    NoiseModel,
    Residuals,
    nearest_of_the_same_field,
    screen,
    with_whole_vectors,
)
from enfpde.inference.sensors import Mask, Suspicions

BASIS_VALUES = 2**26  # at the sites that are read or decoded at once
MOST_SITES = 2**17  # at once, unless the support has more points. Each takes some kilobytes beside its basis.
KEPT_SITES = 4  # sets of places, since the same sensors report again and again
KEPT_GAINS = 2  # of the prior, since many starts have the same sensors
FEWEST_SITES = 16  # at once, however large the basis
SMALL_SUPPORT = 128  # points, any share of which is padded to them all
FEW_DROPPED = 0.1  # readings for each column of the ensemble, which are quicker to take out than to start anew
DENSE = 0.9  # of the support's points. From so many, nothing sharpens the prior.


@dataclass(eq=False)
class _CachedGain:
    """A gain, and what else depends only on where the readings are and how good they are."""

    gain: update.Gain

    @cached_property
    def precisions(self) -> Array:
        return update.leave_one_out_precisions(self.gain)


class Assimilator:
    """It keeps sites and gains, since forecasts often follow each other at the same points."""

    def __init__(self, process: AbstractProcess, units: Units, site_builder: SiteBuilder) -> None:
        self.process = process
        self.units = units
        self.site_builder = site_builder
        affordable = max(BASIS_VALUES // site_builder.values_per_site, FEWEST_SITES)
        self._most_sites = min(affordable, max(MOST_SITES, len(site_builder.support.places)))
        self._sites = lru_cache(KEPT_SITES)(self._new_sites)
        self._gains_of_prior = list[tuple[EnsembleSites, tuple[bytes, bytes], _CachedGain]]()
        self._last_prior = dict[tuple[bytes, ...], Belief]()

    def with_process(self, process: AbstractProcess) -> "Assimilator":
        """Return the assimilator of another process on the same basis, with the sites that this one has built."""
        other = Assimilator(process, self.units, self.site_builder)
        other._sites = self._sites
        return other

    def prior(self, readings: Observations) -> Belief:
        """Return the prior at the time of some simultaneous readings."""
        conditions = readings.conditions
        time = readings.start + float(readings.leads.mean())
        scalars = self.site_builder.normaliser.scalars(conditions.parameters, time)
        key = tuple(map(_key, (*scalars, conditions.coordinates, conditions.static)))
        if key not in self._last_prior:
            prior = prior_under(self.process, self.site_builder, conditions, time)
            is_local = isinstance(self.process, AbstractLocalProcess)  # whose members all start at the control
            self._last_prior = {key: prior.without_patterns() if is_local else prior}
        return self._last_prior[key]

    def first(self, readings: Observations) -> Belief:
        """Return the analysis of some simultaneous readings alone."""
        return self.assimilate(self.prior(readings), readings)[0]

    def assimilate(
        self, forecast: Belief, readings: Observations, suspicions: Suspicions | None = None, vectors: Channels = ()
    ) -> tuple[Belief, update.SmootherGain | None, Flags]:
        """Take in simultaneous readings, or an even share of them if they are too many for the memory.

        Args:
            forecast: The belief at their time.
            readings: The readings.
            suspicions: What their sensors' histories say of them. With none, there is no quality control.
            vectors: The channels that are set aside together.

        Returns:
            The analysis, which has members only if it needs them; its link to the analysis before, if there was one;
            and the findings of quality control.
        """
        flags = Flags.blank(readings.values.shape)
        rows: slice | np.ndarray = slice(None)
        if len(readings.values) > self._most_sites:
            rows = np.sort(np.random.default_rng(0).permutation(len(readings.values))[: self._most_sites])
        readings = readings.only(rows)
        background, memory = (forecast, None) if forecast.fresh else update.inflate(self.process, forecast)
        step = _Update.of(self, background, readings)
        accepted = np.isfinite(readings.values)
        if suspicions is not None:
            found = step.check(Suspicions(*(part[rows] for part in suspicions)), vectors)
            flags.faults[rows], flags.expected[rows], flags.sizes[rows] = found
            accepted &= found.faults == Fault.NONE
        analysis, increment = step.analyse(accepted)
        return analysis, memory and update.SmootherGain(memory, increment), flags

    def sites(self, at: Coordinates) -> Iterator[tuple[EnsembleSites, int]]:
        """Yield the sites in parts of a bounded size, each with the number of its sites that are no padding."""
        parts = np.array_split(at, -(-len(at) // self._most_sites))
        sites_of = self._sites if len(parts) < KEPT_SITES else self._new_sites  # more would only push each other out
        for part in parts:
            yield sites_of(_key(part), None), len(part)

    def _new_sites(self, coordinates: bytes, weights: bytes | None) -> EnsembleSites:
        builder = self.site_builder
        at = np.frombuffer(coordinates).reshape(-1, len(builder.normaliser.study_area.grid.axes))
        # Sizes are rounded up, so that few programs are compiled: to a power of two, or if large to an eighth of one.
        step = 2 ** (len(at) - 1).bit_length() // (8 if len(at) > 1024 else 1)
        size = max(-(-len(at) // step) * step, FEWEST_SITES)
        support = len(builder.support.places)
        if len(at) == support or len(at) < support <= SMALL_SUPPORT:
            size = support
        return builder.sites(at, None if weights is None else np.frombuffer(weights), size)

    def first_gain(self, background: Belief, sites: EnsembleSites, known: Mask, variance: Array) -> _CachedGain:
        """Return the first gain of an update. All priors have the same errors, so that of one start serves the next."""
        key = known.tobytes(), np.asarray(variance).tobytes()
        if background.fresh:
            for kept_sites, kept_key, kept in self._gains_of_prior:
                if kept_sites is sites and kept_key == key:
                    return kept
        gain = _CachedGain(update.gain_of(self.process, background, sites, jax.device_put(known), variance))
        if background.fresh:
            self._gains_of_prior = [*self._gains_of_prior, (sites, key, gain)][-KEPT_GAINS:]
        return gain


@dataclass(eq=False)
class _Update:
    """The update of one background by some of these readings. Its arrays are padded, and its arguments are not."""

    assimilator: Assimilator
    background: Belief
    sites: EnsembleSites
    values: Array
    variance: Array
    count: int
    _first_gain: dict[int, _CachedGain] = field(default_factory=dict)  # by the identity of the background
    _last_gain: dict[tuple[int, bytes], _CachedGain] = field(default_factory=dict)
    _last_correction: dict[tuple[int, bytes], tuple[Belief, update.Increment]] = field(default_factory=dict)

    @classmethod
    def of(cls, assimilator: Assimilator, background: Belief, readings: Observations) -> "_Update":
        sites = assimilator._sites(_key(readings.coordinates), _key(readings.weights))
        count = len(readings.values)
        values, std = np.full((2, *sites.variance.shape), np.nan, np.float32)
        values[:count] = readings.values
        std[:count] = 0 if readings.std is None else readings.std
        scaled = assimilator.units.scaled(background, sites, values, std, assimilator.process.errors.noise)
        return cls(assimilator, background, sites, *scaled, count)

    def analyse(self, accepted: Mask) -> tuple[Belief, update.Increment]:
        """Return the analysis of the accepted readings, with members if they leave enough unknown."""
        process = self.assimilator.process
        background = self.background
        is_sparse = accepted.any(axis=1).sum() <= DENSE * len(self.assimilator.site_builder.support.places)
        if process.sharpens and is_sparse and background.fresh:
            values = jax.device_put(np.where(self._pad(accepted), self.values, np.nan))
            analysis, link = update.assimilate(process, background, self.sites, values, self.variance)
            return analysis if process.needs_members(analysis) else analysis.without_patterns(), link.increment
        gain = self._gain(background, accepted).gain
        corrected = self._last_correction.get((id(background), accepted.tobytes()))
        analysis, increment = corrected or update.correct(process, background, self.sites, self.values, gain)
        if not process.needs_members(analysis):
            return analysis.without_patterns(), increment
        if isinstance(process, AbstractLocalProcess):
            analysis = update.add_members(process, background, analysis, self.sites, gain)
        return analysis, increment

    def check(self, suspicions: Suspicions, vectors: Channels) -> Flags:
        """Return the findings of quality control."""
        known = np.isfinite(self._unpad(self.values))
        rows, fields = np.nonzero(known)

        def residuals_given(accepted: np.ndarray) -> Residuals:
            mask = known.copy()
            mask[known] = accepted
            return Residuals(*self._leave_one_out_residuals(mask)[:, known])

        nearest = cache(partial(nearest_of_the_same_field, np.asarray(self.sites.places)[rows], fields))
        stuck = suspicions.stuck[known]
        suspect = suspicions.suspect[known]
        accepted, residuals = screen(NoiseModel.default(), residuals_given, ~stuck, suspect, nearest)
        flags = Flags.blank(known.shape)
        flags.faults[known] = np.select([stuck, ~accepted], [Fault.STUCK, Fault.IMPLAUSIBLE])
        flags.sizes[known] = residuals.sizes
        if not accepted.all():
            expected = np.array(self.values)
            expected[rows, fields] -= residuals.values
            unscaled = self.assimilator.units.unscaled(self.background, self.sites, jax.device_put(expected))
            flags.expected[:] = self._unpad(unscaled)
        return flags._replace(faults=with_whole_vectors(flags.faults, vectors))

    def _leave_one_out_residuals(self, accepted: Mask) -> np.ndarray:
        """Return each reading minus its prediction from the background and the other accepted, and its variance."""
        process = self.assimilator.process
        cached = self._gain(self._checked_against, accepted)
        arguments = process, self._checked_against, self.sites, self.values, cached.gain
        corrected, residuals = update.correct_and_cross_check(*arguments, cached.precisions)
        self._last_correction = {(id(self._checked_against), accepted.tobytes()): corrected}
        found = np.array([self._unpad(residuals), 1 / self._unpad(cached.precisions)])
        values = self._unpad(self.values)
        rows = np.flatnonzero(np.any(np.isfinite(values) & ~accepted, axis=1))
        if len(rows):
            rows = _repeated_to_a_round_size(rows)
            mean, variance = jax.device_get(decode_some(process, corrected[0], self.sites, jax.device_put(rows)))
            of_others = np.array([values[rows] - mean, variance + self._unpad(self.variance)[rows]])
            found[:, rows] = np.where(accepted[rows], found[:, rows], of_others)
        return found

    @cached_property
    def _checked_against(self) -> Belief:
        """The background of quality control. That needs one covariance, so a localised ensemble lends its variance."""
        process = self.assimilator.process
        if not update.is_localised(process, self.background):
            return self.background
        return update.move_to_fine_scales(process, self.background, 1.0).without_patterns()

    def _gain(self, background: Belief, accepted: Mask) -> _CachedGain:
        key = id(background), accepted.tobytes()
        if key not in self._last_gain:
            self._last_gain = {key: self._new_gain(background, self._pad(accepted))}
        return self._last_gain[key]

    def _new_gain(self, background: Belief, known: Mask) -> _CachedGain:
        """Return a gain. Where only a few readings have been set aside, it follows from the first one."""
        process = self.assimilator.process
        first = self._first_gain.get(id(background))
        if first is None:
            first = self.assimilator.first_gain(background, self.sites, known, self.variance)
            self._first_gain[id(background)] = first
        had = np.asarray(first.gain.known)
        if np.array_equal(known, had):
            return first
        dropped = np.flatnonzero(had & ~known)
        is_few = len(dropped) <= FEW_DROPPED * background.columns and not np.any(known & ~had)
        if is_few and not isinstance(process, AbstractLocalProcess):
            rows = jax.device_put(_repeated_to_a_round_size(dropped))
            return _CachedGain(update.gain_without(process, background, self.sites, first.gain, rows))
        return _CachedGain(update.gain_of(process, background, self.sites, jax.device_put(known), self.variance))

    def _unpad(self, padded: Array) -> np.ndarray:
        return np.asarray(padded)[: self.count]

    def _pad(self, own: np.ndarray) -> np.ndarray:
        return np.pad(own, ((0, len(self.values) - self.count), (0, 0)))


def _repeated_to_a_round_size(rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " size"]:
    """Repeat some indices up to a power of four, so that few programs are compiled."""
    return np.resize(rows, 4 ** max(ceil(log(len(rows), 4)), 1))


def _key(array: ArrayLike) -> bytes:
    return np.asarray(array, float).tobytes()
