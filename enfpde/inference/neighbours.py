"""Overlapping neighbourhoods of readings, which make the cost of conditioning linear in their number.

Each neighbourhood is conditioned on exactly. A point between several takes a weighted mean of their answers, and the
weights change continuously, so that maps have no seams. The neighbourhoods depend on the readings alone, so the answer
at a point does not depend on which other points are asked about.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

OWN = 96  # readings for each centre, at most
NEAR = 288  # the nearest readings that a neighbourhood takes
OF_EACH_FIELD = 16  # and the fewest of each field, so that a seldom one is never crowded out
THINNING = 16  # of the readings among which the far ones are the nearest
BLENDED = 4  # centres that a point is predicted from, so that maps have no seams
OVERLAP = 1.25  # times as far as its nearest centre, at most

Locations = Float[np.ndarray, "points axes"]  # in space and time, scaled so that plain distances are fair
Rows = Int[np.ndarray, " rows"]


class Neighbourhoods:
    """Up to `exact` readings form a single neighbourhood."""

    def __init__(self, locations: Locations, fields: Int[np.ndarray, " points"], exact: int, near: int = NEAR) -> None:
        self._locations = locations
        self._fields = fields
        self._near = near
        self.clusters = split_into_clusters(locations, OWN) if len(locations) > exact else []
        centres = [locations[rows].mean(axis=0) for rows in self.clusters]
        self.centres = np.array(centres or [np.zeros(locations.shape[1])])

    def __len__(self) -> int:
        return len(self.centres)

    def members(self, centre: int) -> Rows:
        """Return the readings of a neighbourhood: those around it, a few farther off, and some of every field."""
        if len(self) == 1:
            return np.arange(len(self._locations))
        found = [self._served.get(centre, np.zeros(0, int))]
        for rows, tree, count in self._searches:
            found.append(rows[tree.query(self.centres[centre], range(1, min(count, len(rows)) + 1))[1]])
        return np.unique(np.concatenate(found))

    def owned(self) -> Iterator[tuple[int, Rows]]:
        """Yield each neighbourhood with the readings to which its centre is the nearest."""
        nearest = self._centre_tree.query(self._locations)[1]
        return _group(nearest, np.arange(len(nearest)))

    def shares(self, locations: Locations) -> Iterator[tuple[int, Rows, Float[np.ndarray, " rows"]]]:
        """Yield each neighbourhood that bears on some of the locations, with those, and its weight at each."""
        if len(self) == 1:
            yield 0, np.arange(len(locations)), np.ones(len(locations))
            return
        inside = locations.clip(self._locations.min(axis=0), self._locations.max(axis=0))
        apart, centres = self._centre_tree.query(inside, BLENDED + 1)
        reach = np.minimum(OVERLAP * apart[:, :1], apart[:, -1:])
        weights = np.maximum(reach - apart, 0) ** 2
        weights[:, 0] += 1e-18  # for a tie among all of them
        weights /= weights.sum(axis=1, keepdims=True)
        rows, ranks = np.nonzero(weights)
        for centre, pairs in _group(centres[rows, ranks], np.arange(len(rows))):
            yield centre, rows[pairs], weights[rows[pairs], ranks[pairs]]

    @cached_property
    def _centre_tree(self) -> KDTree:
        return KDTree(self.centres)

    @cached_property
    def _served(self) -> dict[int, Rows]:
        """A reading belongs to every neighbourhood that has a say at its own location."""
        return {centre: rows for centre, rows, _ in self.shares(self._locations)}

    @cached_property
    def _searches(self) -> list[tuple[Rows, KDTree, int]]:
        everyone = np.arange(len(self._locations))
        shuffled = np.random.default_rng(0).permutation(everyone)
        subsets = [(everyone, self._near)]
        stride = THINNING
        while stride == THINNING or stride * self._near // THINNING < len(everyone):
            subsets.append((shuffled[::stride], 3 * self._near // THINNING))
            stride *= THINNING
        if len(fields := np.unique(self._fields)) > 1:
            subsets += [(np.flatnonzero(self._fields == field), OF_EACH_FIELD) for field in fields]
        return [(rows, KDTree(self._locations[rows]), count) for rows, count in subsets]


def split_into_clusters(locations: Locations, size: int) -> list[Rows]:
    """Cut the points in two along their widest axis, again and again, into equal parts of at most `size`."""
    clusters = []
    waiting = [np.arange(len(locations))]
    while waiting:
        if len(rows := waiting.pop()) <= size:
            clusters.append(rows)
            continue
        own = locations[rows]
        order = np.argsort(own[:, own.std(axis=0).argmax()], kind="stable")
        parts = -(-len(rows) // size)
        waiting += np.split(rows[order], [len(rows) * (parts // 2) // parts])
    return clusters


def _group(keys: Rows, rows: Rows) -> Iterator[tuple[int, Rows]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(rows[order], starts[1:]), strict=False)
