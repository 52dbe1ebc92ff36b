"""Places, with all that the core needs to read or forecast there."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree
from scipy.spatial import KDTree

from enfpde.geometry.kriging import NEIGHBOURS, Places, Stencil
from enfpde.geometry.vectors import VectorBasis

ALL_AT_ONCE = 256  # readings. From more, each place takes its nearest few.
NOBODY = -1  # in place of the number of a neighbour that a site lacks


class Groups(NamedTuple):
    """Which readings bear on each other and on the support. One row serves all, or each place has its own."""

    earlier: Int[Any, "#sites members"]  # than each site in a random order, and then the site itself (Vecchia, 1988)
    nearest: Int[Any, "#points members"]  # to each point of the support

    @classmethod
    def of(cls, places: Places, support: Places, size: int) -> Self:
        """Group the places by nearness. They are the first of `size` sites, whose others are padding."""
        if size <= ALL_AT_ONCE:
            return cls(*2 * [np.arange(size, dtype=np.int32)[None]])
        earlier = np.full((size, NEIGHBOURS + 1), NOBODY, np.int32)
        earlier[:, -1] = np.arange(size)
        order = np.random.default_rng(0).permutation(len(places))
        for start in (2**power for power in range((len(places) - 1).bit_length())):
            ranks = np.arange(start, min(2 * start, len(places)))
            near = KDTree(places[order[: ranks[-1] + 1]]).query(places[order[ranks]], 2 * NEIGHBOURS)[1]
            first = np.argsort(near >= ranks[:, None], axis=1, kind="stable")[:, :NEIGHBOURS]
            near = np.take_along_axis(near, first, axis=1)
            earlier[order[ranks], :-1] = np.where(near < ranks[:, None], order[near % len(order)], NOBODY)
        nearest = KDTree(places).query(support, NEIGHBOURS)[1]
        return cls(earlier, np.where(nearest < len(places), nearest, NOBODY).astype(np.int32))


class EnsembleSites(NamedTuple):
    places: Float[Any, "sites chart"]
    weights: Float[Any, " sites"]  # smaller where they crowd
    climate: Float[Any, "sites harmonics channels"]  # in the dataset's units
    basis: PyTree  # as the process reads it
    stencil: Stencil | None  # from the support
    variance: Float[Any, "sites channels"]  # of what the support cannot tell, scaled
    groups: Groups | None  # which only an update needs
    turning: VectorBasis | None = None  # from a user's fields to the channels, where those differ

    def padded(self, size: int) -> Self:
        """Pad with copies of the last site, so that one compiled program serves unlike numbers of them."""
        rows = np.minimum(np.arange(size), len(self.places) - 1)
        return self if size == len(self.places) else self.only(rows)

    def only(self, rows: Int[Any, " rows"]) -> Self:
        """Return some of the sites, at which a belief can be decoded."""
        return jax.tree.map(lambda part: part[rows], self._replace(groups=None))
