"""Readings on the host, into a belief on the device."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from enfpde.data.scaling import Channels
from enfpde.forecaster import Coordinates, Observations
from enfpde.inference.extended import filter
from enfpde.inference.extended.belief import Belief
from enfpde.inference.extended.core import prior_under
from enfpde.inference.extended.process import AbstractProcess
from enfpde.inference.extended.sites import Sites
from enfpde.inference.extended.surveyor import Surveyor
from enfpde.inference.extended.units import Units
from enfpde.inference.quality_control import (
    Fault,
    Flags,
    NoiseModel,
    Residuals,
    nearest_of_the_same_field,
    screen,
    with_whole_vectors,
)
from enfpde.inference.sensors import Mask, Suspicions, Values
from enfpde.inference.stepping import settle

BASIS_VALUES = 2**26  # at the sites that are read or decoded at once
KEPT_SITES = 4
FEWEST_SITES = 16
SMALL_SUPPORT = 128  # points, any share of which is padded to them all
DENSE = 0.9  # of the support's points. From so many, nothing sharpens the prior.


@dataclass(eq=False)
class _Weighing:
    """A gain, and what else depends on nothing but where and how well the readings are known."""

    gain: filter.Gain

    @cached_property
    def precisions(self) -> Array:
        return filter.precisions(self.gain)


class _FirstWeighing(NamedTuple):
    key: tuple[Sites, bytes, bytes]
    weighing: _Weighing


class Reader:
    """Forecasts often follow each other at the same points, and most of their cost depends on nothing else."""

    def __init__(self, process: AbstractProcess, units: Units, surveyor: Surveyor) -> None:
        self.process, self.units, self.surveyor = process, units, surveyor
        self._most = max(BASIS_VALUES // surveyor.values_per_site, FEWEST_SITES)
        self._sites, self._first = lru_cache(KEPT_SITES)(self._new_sites), list[_FirstWeighing]()
        self._last_prior = dict[tuple[bytes, ...], Belief]()

    def of(self, process: AbstractProcess) -> "Reader":
        """For another process on the same basis, with the sites that this one has found."""
        other = Reader(process, self.units, self.surveyor)
        other._sites = self._sites
        return other

    def prior(self, readings: Observations) -> Belief:
        """At the time of the readings, which is one for all."""
        conditions, time = readings.conditions, readings.start + float(readings.leads.mean())
        scalars = self.surveyor.normaliser.scalars(conditions.parameters, time)
        if (key := tuple(map(_key, (*scalars, conditions.coordinates, conditions.static)))) not in self._last_prior:
            self._last_prior = {key: prior_under(self.process, self.surveyor, conditions, time)}
        return self._last_prior[key]

    def first(self, readings: Observations) -> Belief:
        return self.taken(self.prior(readings), readings)[0]

    def taken(
        self, belief: Belief, readings: Observations, suspicions: Suspicions | None = None, vectors: Channels = ()
    ) -> tuple[Belief, filter.Link, Flags]:
        """Simultaneous readings. Of more than the basis can be held at, it takes an even share.

        With no `suspicions` of their sensors, there is no quality control.
        """
        process, count = self.process, len(readings.values)
        flags = Flags.blank(readings.values.shape)
        rows = np.sort(np.random.default_rng(0).permutation(count)[: self._most]) if count > self._most else slice(None)
        belief, carried = (belief, None) if belief.fresh else filter.widened(process, settle(process, belief))
        update = _Update.of(self, belief, readings := readings.only(rows))
        kept = np.isfinite(readings.values)
        if suspicions is not None:
            found = update.check(Suspicions(*(part[rows] for part in suspicions)), vectors)
            flags.faults[rows], flags.expected[rows], flags.sizes[rows] = found
            kept &= found.faults == Fault.NONE
        sparse = kept.any(axis=1).sum() <= DENSE * len(self.surveyor.atlas.places)
        belief, link = update.sharpened(kept) if process.sharpens and sparse and belief.fresh else update.made(kept)
        return belief, link if carried is None else link._replace(carried=carried), flags

    def sites(self, at: Coordinates) -> Iterator[tuple[Sites, int]]:
        """In parts of a bounded size, each with the number of its sites that are no padding."""
        parts = np.array_split(at, -(-len(at) // self._most))
        sites_of = self._sites if len(parts) < KEPT_SITES else self._new_sites  # more would only push each other out
        for part in parts:
            yield sites_of(_key(part), None), len(part)

    def _new_sites(self, coordinates: bytes, weights: bytes | None) -> Sites:
        surveyor = self.surveyor
        at = np.frombuffer(coordinates).reshape(-1, len(surveyor.normaliser.world.grid.axes))
        # Sizes are rounded up, so that few programs are compiled: to a power of two, or if large to an eighth of one.
        step = 2 ** (len(at) - 1).bit_length() // (8 if len(at) > 1024 else 1)
        size, support = max(-(-len(at) // step) * step, FEWEST_SITES), len(surveyor.atlas.places)
        if len(at) == support or len(at) < support <= SMALL_SUPPORT:
            size = support
        return surveyor.sites(at, None if weights is None else np.frombuffer(weights), size)

    def _weighing(self, belief: Belief, sites: Sites, known: Mask, variance: Array, recurs: bool) -> _Weighing:
        """All priors have the same state and errors, so the first weighing of one start serves the next."""
        key = sites, known.tobytes(), np.asarray(variance).tobytes()
        for kept, weighing in self._first if belief.fresh else ():
            if kept[0] is sites and kept[1:] == key[1:]:
                return weighing
        weighing = _Weighing(filter.gain_of(self.process, belief, sites, jax.device_put(known), variance))
        if belief.fresh and recurs:
            self._first = [*self._first[-1:], _FirstWeighing(key, weighing)]
        return weighing


@dataclass(eq=False)
class _Update:
    """Of one belief by some of these readings. Its arrays are padded to the sites, and its arguments are not."""

    reader: Reader
    belief: Belief
    sites: Sites
    values: Array
    variance: Array
    count: int
    _last: dict[bytes, _Weighing] = field(default_factory=dict)
    _made: dict[bytes, tuple[Belief, filter.Link]] = field(default_factory=dict)

    @classmethod
    def of(cls, reader: Reader, belief: Belief, readings: Observations) -> "_Update":
        sites = reader._sites(_key(readings.coordinates), _key(readings.weights))
        values, std = np.full((2, *sites.variance.shape), np.nan, np.float32)
        values[: (count := len(readings.values))], std[:count] = (
            readings.values,
            0 if readings.std is None else readings.std,
        )
        return cls(reader, belief, sites, *reader.units.scaled(belief, sites, values, std, reader.process.noise), count)

    def made(self, kept: Mask) -> tuple[Belief, filter.Link]:
        return self._made.get(kept.tobytes()) or filter.corrected(*self._arguments, self._weighing(kept).gain)

    def sharpened(self, kept: Mask) -> tuple[Belief, filter.Link]:
        values = np.where(self._padded(kept), self.values, np.nan)
        return filter.assimilated(self._process, self.belief, self.sites, jax.device_put(values), self.variance)

    def misses(self, kept: Mask) -> tuple[Values, Values]:
        """Return each reading minus its prediction from the belief and the other `kept` ones, and the variance."""
        gain, precisions = (weighing := self._weighing(kept)).gain, weighing.precisions
        made, misses = filter.cross_checked(*self._arguments, gain, precisions)
        self._made, found = {kept.tobytes(): made}, (self._own(misses), 1 / self._own(precisions))
        if np.array_equal(kept, np.isfinite(self._own(self.values))):
            return found
        inside, outside = np.array(found), self._against(*filter.decoded(self._process, made[0], self.sites))
        return tuple(np.where(kept, inside, outside))

    def check(self, suspicions: Suspicions, vectors: Channels) -> Flags:
        known = np.isfinite(self._own(self.values))
        rows, fields = np.nonzero(known)

        def residuals_given(accepted: np.ndarray) -> Residuals:
            kept = known.copy()
            kept[known] = accepted
            return Residuals(*(part[known] for part in self.misses(kept)))

        nearest = cache(partial(nearest_of_the_same_field, np.asarray(self.sites.places)[rows], fields))
        stuck, suspect = suspicions.stuck[known], suspicions.suspect[known]
        accepted, residuals = screen(NoiseModel.default(), residuals_given, ~stuck, suspect, nearest)
        flags = Flags.blank(known.shape)
        flags.faults[known] = np.select([stuck, ~accepted], [Fault.STUCK, Fault.IMPLAUSIBLE])
        flags.sizes[known] = residuals.sizes
        if not accepted.all():
            expected = np.array(self.values)
            expected[rows, fields] -= residuals.values
            flags.expected[:] = self._own(self.reader.units.unscaled(self.belief, self.sites, jax.device_put(expected)))
        return flags._replace(faults=with_whole_vectors(flags.faults, vectors))

    @property
    def _process(self) -> AbstractProcess:
        return self.reader.process

    @property
    def _arguments(self) -> tuple[AbstractProcess, Belief, Sites, Array]:
        return self._process, self.belief, self.sites, self.values

    def _against(self, mean: Array, variance: Array) -> tuple[Values, Values]:
        return self._own(self.values) - self._own(mean), self._own(variance) + self._own(self.variance)

    def _weighing(self, kept: Mask) -> _Weighing:
        if (key := kept.tobytes()) not in self._last:
            recurs = not self._last  # the next start has other faults
            weighing = self.reader._weighing(self.belief, self.sites, self._padded(kept), self.variance, recurs)
            self._last = {key: weighing}
        return self._last[key]

    def _own(self, padded: Array) -> np.ndarray:
        return np.asarray(padded)[: self.count]

    def _padded(self, own: np.ndarray) -> np.ndarray:
        return np.pad(own, ((0, len(self.values) - self.count), (0, 0)))


def _key(array: ArrayLike) -> bytes:
    return np.asarray(array, float).tobytes()
