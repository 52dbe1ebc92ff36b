"""Which readings to set aside: those that the belief and the other readings make implausible, and those that stick.

As in the adaptive buddy check of Dee et al. (2001), the tolerance widens where a reading's neighbours
depart from the forecast too, which keeps a real extreme. Values are scaled.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.scaling import Channels
from enfpde.forecaster import Coordinates, Observations
from enfpde.geometry.kriging import Places
from enfpde.inference.binning import addresses

LIMIT = 4.0  # standard deviations
HARMLESS = 0.05  # of the field's spread. It joins each standard deviation, since a smaller fault does no harm.
NEIGHBOURS = 8
FEWEST, UNWITNESSED = 4, 2.0  # readings that can bear each other out, and the tolerance where there are fewer
ALIKE = 3  # readings in a neighbourhood with one value, which is then the field's own
TYPICAL = 0.6745  # the median size of a standard normal number
MOST_ROUNDS = 40
MOST_PARDONS = 3  # after which a reading stays, or two that contradict each other would take turns for ever
FLUKE = 1e-4  # the chance under which a run of one value is a fault
FORGOTTEN = 48  # frames of silence, after which a sensor's record goes

Values = Float[np.ndarray, "readings channels"]
Mask = Bool[np.ndarray, "readings channels"]


class Fault(IntEnum):
    NONE = 0
    IMPLAUSIBLE = 1
    STUCK = 2


class Verdict(NamedTuple):
    faults: Int[np.ndarray, "readings channels"]
    expected: Values  # in the dataset's units, where there is a fault
    sizes: Values  # of the misses, in standard deviations

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.int8), np.full(shape, np.nan, np.float32), np.zeros(shape, np.float32))


class Record(NamedTuple):
    """What their sensors' past says of some readings."""

    stuck: Mask
    doubted: Mask


class Evidence(Protocol):
    """What a belief makes of some readings."""

    def misses(self, kept: Mask) -> tuple[Values, Values]:
        """Of each reading from what the belief and the other `kept` ones make of it, and the variance of that."""

    def departures(self) -> Values:
        """From the belief alone, in its standard deviations. It follows a call of `misses`."""


class Screen(NamedTuple):
    credible: Float[np.ndarray, "2 channels"]  # in the dataset's units. A reading beyond them is no witness.
    vectors: Channels  # whose components go together

    def kept(
        self, evidence: Evidence, values: Values, usable: Mask, doubted: Mask, places: Places
    ) -> tuple[Mask, Values, Values]:
        """Those of the `usable` readings that hold together, and the misses of all with their sizes.

        The `doubted` start outside. A wild reading makes its neighbours look wrong too, so the worst go first, and each
        round hears all again. Once that has settled, it is known how far sound readings miss today.
        """
        witnesses = usable & ~doubted & (self.credible[0] <= values) & (values <= self.credible[1])
        kept, pardons = usable & ~doubted, np.zeros(values.shape, int)
        scale, roughness = None, np.ones(values.shape)
        for _ in range(MOST_ROUNDS):
            misses, variance = evidence.misses(kept)
            sizes = np.where(usable & (pardons < MOST_PARDONS), abs(misses) / np.sqrt(variance + HARMLESS**2), 0)
            surprise = sizes / (1 if scale is None else scale)
            if len(suspects := np.flatnonzero((surprise > LIMIT).any(axis=1))):
                surprise[suspects] /= _tolerance(evidence.departures(), witnesses, places, suspects)
            unchecked = 1 + (UNWITNESSED - 1) * np.minimum(variance, 1)  # by all but the climate, whose tails are long
            surprise = np.minimum(surprise, sizes / np.where(witnesses, np.maximum(roughness, unchecked), 1))
            worst = np.max(surprise, axis=0, where=kept, initial=2 * LIMIT)
            sound = self._whole(usable & (surprise <= np.where(kept, worst / 2, LIMIT)))
            if np.array_equal(sound, kept):
                if scale is not None or np.array_equal(kept, usable):
                    break
                scale = _medians(sizes, usable) / TYPICAL
                scale = np.where(scale * TYPICAL > LIMIT, 1, np.maximum(scale, 1))  # where most miss, none is excused
                roughness = _roughness(sizes, kept, places)
            kept, pardons = sound, pardons + (sound & ~kept)
        return kept, misses, sizes

    def _whole(self, sound: Mask) -> Mask:
        for vector in map(list, self.vectors):
            sound[:, vector] = sound[:, vector].all(axis=1, keepdims=True)
        return sound


class Sensors(NamedTuple):
    """What each place has read lately."""

    addresses: Float[np.ndarray, " sensors"]
    leads: Float[np.ndarray, " sensors"]  # of its last reading
    values: Values  # its last
    counts: Int[np.ndarray, "3 sensors channels"]  # its repeats of that value, its repeats of earlier ones, its changes
    doubted: Mask  # whether that value was set aside

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(
            np.zeros(0),
            np.zeros(0),
            np.zeros((0, channels)),
            np.zeros((3, 0, channels), int),
            np.zeros((0, channels), bool),
        )

    def rows_of(self, coordinates: Coordinates) -> Int[np.ndarray, " readings"]:
        """−1 for a new place."""
        return pd.Index(self.addresses).get_indexer(addresses(coordinates))

    def after(self, readings: Observations, places: Callable[[], Places], frame_interval: float) -> tuple[Self, Record]:
        """With simultaneous readings, one for each place; and what the record says of them.

        How often a sound sensor repeats itself is learned from its own record and the network's. Rain that has
        stopped and water that has frozen repeat too, but so do their neighbours.
        """
        rows, values = self.rows_of(readings.coordinates), readings.values
        before, (run, repeats, changes) = np.full(values.shape, np.nan), np.zeros((3, *values.shape), int)
        old = np.flatnonzero(rows >= 0)
        before[old], (run[old], repeats[old], changes[old]) = self.values[rows[old]], self.counts[:, rows[old]]
        doubted = np.zeros(values.shape, bool)
        doubted[old] = self.doubted[rows[old]]
        same, changed = values == before, abs(values - before) > 0
        run, repeats, changes = (run + same) * ~changed, repeats + run * changed, changes + changed

        usual = (repeats.sum(axis=0) + 1) / (np.sum(repeats + changes, axis=0) + 2)
        chance = (repeats + NEIGHBOURS * usual) / (repeats + changes + NEIGHBOURS)
        stuck = same & (run > 1) & (chance**run < FLUKE) & (same.sum(axis=0) <= changed.sum(axis=0))
        if len(suspects := np.flatnonzero(stuck.any(axis=1))):
            alike = values[_around(KDTree(places()), suspects)] == values[suspects, None]
            stuck[suspects] &= alike.sum(axis=1) < ALIKE

        silent = self.leads > readings.leads.max() - FORGOTTEN * frame_interval
        silent[rows[old]] = False
        return type(self)(
            np.append(self.addresses[silent], addresses(readings.coordinates)),
            np.append(self.leads[silent], readings.leads),
            np.vstack([self.values[silent], np.where(np.isnan(values), before, values)]),
            np.hstack([self.counts[:, silent], [run, repeats, changes]]),
            np.vstack([self.doubted[silent], doubted]),
        ), Record(stuck, doubted)

    def judged(self, verdict: Verdict) -> Self:
        """On the readings that `after` was last given."""
        doubted = np.vstack([self.doubted[: len(self.leads) - len(verdict.faults)], verdict.faults != Fault.NONE])
        return self._replace(doubted=doubted)


def _roughness(sizes: Values, kept: Mask, places: Places) -> Values:
    """How far the sound neighbours of each suspect miss. Rain is rough where it falls, and flat elsewhere."""
    suspects, found = np.flatnonzero((sizes > LIMIT).any(axis=1)), np.ones_like(sizes)
    others = _around(KDTree(places), suspects)[:, 1:]
    squares = np.where(kept, sizes, 0)[others] ** 2
    found[suspects] = np.sqrt(squares.sum(axis=1) / np.maximum(kept[others].sum(axis=1), 1))
    return found


def _tolerance(departures: Values, witnesses: Mask, places: Places, suspects: np.ndarray) -> Values:
    """How far the field departs from the forecast about each suspect, beyond what it does in the whole network.

    That takes a majority of some neighbourhood that the suspect belongs to, which faults seldom have by chance.
    """
    if len(places) < FEWEST:
        return np.full((len(suspects), departures.shape[1]), UNWITNESSED)
    sizes = np.where(witnesses, abs(departures - _medians(departures, witnesses)), 0)
    tree = KDTree(places, balanced_tree=False, compact_nodes=False)  # quick to build, for few questions
    centres = _around(tree, suspects)
    shown = np.quantile(sizes[_around(tree, centres)], 0.5, axis=2, method="lower")
    return np.maximum(np.minimum(sizes[centres], shown).max(axis=1), 1)


def _around(tree: KDTree, rows: np.ndarray) -> Int[np.ndarray, "*rows neighbourhood"]:
    """Each of the rows, and then its neighbours."""
    return tree.query(tree.data[rows], range(1, min(NEIGHBOURS + 1, tree.n) + 1))[1]


def _medians(values: Values, among: Mask) -> Float[np.ndarray, " channels"]:
    return np.ma.median(np.ma.array(values, mask=~among), axis=0).filled(0)
