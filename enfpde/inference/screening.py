"""Which readings to set aside: those that the belief and the other readings make implausible.

As in the adaptive buddy check of Dee et al. (2001), the tolerance widens where a reading's neighbours
depart from the forecast too, which keeps a real extreme. Values are scaled.
"""

from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from enfpde.data.scaling import Channels
from enfpde.geometry.kriging import Places

LIMIT = 4.0  # standard deviations
HARMLESS = 0.05  # of the field's spread. It joins each standard deviation, since a smaller fault does no harm.
NEIGHBOURS = 8
FEWEST, UNWITNESSED = 4, 2.0  # readings that can bear each other out, and the tolerance where there are fewer
TYPICAL = 0.6745  # the median size of a standard normal number
MOST_ROUNDS = 40
MOST_PARDONS = 3  # after which a reading stays, or two that contradict each other would take turns for ever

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


class Evidence(Protocol):
    """What a belief makes of some readings."""

    def misses(self, kept: Mask) -> tuple[Values, Values]:
        """Of each reading from what the belief and the other `kept` ones make of it, and the variance of that."""

    def departures(self) -> Values:
        """From the belief alone, in its standard deviations. It follows a call of `misses`."""


class Neighbourhoods:
    """Of some places. Their tree is built once a reading is suspect."""

    def __init__(self, places: Places) -> None:
        self._places = places

    def of(self, rows: Int[np.ndarray, "*rows"]) -> Int[np.ndarray, "*rows neighbourhood"]:
        """Each of the rows, and then its neighbours."""
        return self._tree.query(self._places[rows], range(1, min(NEIGHBOURS + 1, len(self._places)) + 1))[1]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._places, balanced_tree=False, compact_nodes=False)  # quick to build, for few questions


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
        scale, roughness, around = None, np.ones(values.shape), Neighbourhoods(places)
        for _ in range(MOST_ROUNDS):
            misses, variance = evidence.misses(kept)
            sizes = np.where(usable & (pardons < MOST_PARDONS), abs(misses) / np.sqrt(variance + HARMLESS**2), 0)
            surprise = sizes / (1 if scale is None else scale)
            if len(suspects := np.flatnonzero((surprise > LIMIT).any(axis=1))):
                surprise[suspects] /= _tolerance(evidence.departures(), witnesses, around, suspects)
            unchecked = 1 + (UNWITNESSED - 1) * np.minimum(variance, 1)  # by all but the climate, whose tails are long
            surprise = np.minimum(surprise, sizes / np.where(witnesses, np.maximum(roughness, unchecked), 1))
            worst = np.max(surprise, axis=0, where=kept, initial=2 * LIMIT)
            sound = self._whole(usable & (surprise <= np.where(kept, worst / 2, LIMIT)))
            if np.array_equal(sound, kept):
                if scale is not None or np.array_equal(kept, usable):
                    break
                scale = _medians(sizes, usable) / TYPICAL
                scale = np.where(scale * TYPICAL > LIMIT, 1, np.maximum(scale, 1))  # where most miss, none is excused
                roughness = _roughness(sizes, kept, around)
            kept, pardons = sound, pardons + (sound & ~kept)
        return kept, misses, sizes

    def _whole(self, sound: Mask) -> Mask:
        for vector in map(list, self.vectors):
            sound[:, vector] = sound[:, vector].all(axis=1, keepdims=True)
        return sound


def _roughness(sizes: Values, kept: Mask, around: Neighbourhoods) -> Values:
    """How far the sound neighbours of each suspect miss. Rain is rough where it falls, and flat elsewhere."""
    suspects, found = np.flatnonzero((sizes > LIMIT).any(axis=1)), np.ones_like(sizes)
    others = around.of(suspects)[:, 1:]
    squares = np.where(kept, sizes, 0)[others] ** 2
    found[suspects] = np.sqrt(squares.sum(axis=1) / np.maximum(kept[others].sum(axis=1), 1))
    return found


def _tolerance(departures: Values, witnesses: Mask, around: Neighbourhoods, suspects: np.ndarray) -> Values:
    """How far the field departs from the forecast about each suspect, beyond what it does in the whole network.

    That takes a majority of some neighbourhood that the suspect belongs to, which faults seldom have by chance.
    """
    if len(departures) < FEWEST:
        return np.full((len(suspects), departures.shape[1]), UNWITNESSED)
    sizes = np.where(witnesses, abs(departures - _medians(departures, witnesses)), 0)
    centres = around.of(suspects)
    shown = np.quantile(sizes[around.of(centres)], 0.5, axis=2, method="lower")
    return np.maximum(np.minimum(sizes[centres], shown).max(axis=1), 1)


def _medians(values: Values, among: Mask) -> Float[np.ndarray, " channels"]:
    return np.ma.median(np.ma.array(values, mask=~among), axis=0).filled(0)
